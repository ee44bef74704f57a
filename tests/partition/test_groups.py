"""Kinds of group effect, against closed forms and brute force."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

import ppv
from ppv._inputs.partition import replicates
from tests.partition.cases import (
    DRAWS,
    ETA,
    NODES,
    OMEGA,
    ROWS,
    SIGMA,
    SITE,
    SITES,
    TAU,
    WEIGHTS,
    A,
    B,
    X,
    assert_close,
    integrated,
    intercepts,
    posterior,
    start,
    terms,
)

Y = {"observed": np.ones(ROWS, dtype=int), "dims": "obs"}
ROOM = np.arange(ROWS) % (2 * SITES)


def normal(*shape):
    return np.random.default_rng(5).normal(size=(DRAWS, *shape))


def bernoulli(eta):
    return special.expit(eta), special.expit(eta) * special.expit(-eta)


def lognormal_terms(*variances):
    """The terms of a Poisson outcome whose log mean has normal effects with these variances."""
    known = np.cumsum([0 * TAU, *variances], axis=0)
    rate = np.exp(ETA + known[-1][:, None] / 2)
    groups = np.diff(np.exp(known), axis=0) * np.mean(rate**2, axis=1)
    return [rate.var(axis=1), *groups, rate.mean(axis=1)]


def test_correlated_slopes():
    with start(effect=["one", "x"]) as m:
        chol, *_ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.HalfNormal.dist())
        u = pm.Normal("u", dims=("site", "effect")) @ chol.T
        pm.Bernoulli("y", logit_p=m["eta"] + u[m["where"], 0] + u[m["where"], 1] * m["x"], **Y)
    idata = posterior(chol=np.c_[TAU, -OMEGA, SIGMA], u=(["site", "effect"], normal(SITES, 2)))
    sd = np.hypot(TAU[:, None] - OMEGA[:, None] * X, SIGMA[:, None] * X)
    assert_close(ppv.partition(idata, model=m, new="site"), integrated(bernoulli, sd=sd))
    link = ppv.partition(idata, model=m, new="site", scale="link")
    assert_close(link, [ETA.var(axis=1), np.mean(sd**2, axis=1), np.pi**2 / 3], 1e-9)


def nested(centred):
    with start(room=range(2 * SITES)) as m:
        site, room = m["tau"] * pm.Normal("z", dims="site"), pm.Data("r", ROOM, dims="obs")
        if centred:
            within = pm.Data("within", np.arange(2 * SITES) % SITES, dims="room")
            effect = pm.Normal("v", site[within], m["omega"], dims="room")[room]
        else:
            effect = site[m["where"]] + m["omega"] * pm.Normal("v", dims="room")[room]
        pm.Poisson("y", pt.exp(m["eta"] + effect), **Y)
    return {"data": posterior(v=(["room"], normal(2 * SITES))), "model": m}


@pytest.mark.parametrize("centred", [False, True])
def test_nested_groups(centred):
    result = ppv.partition(**nested(centred), new=["site", "room"])
    expected = lognormal_terms(TAU**2, OMEGA**2)
    assert_close(result, expected)
    within = np.array(expected[1:3]) / sum(expected[1:])
    np.testing.assert_allclose(result.group_icc.values.reshape(-1, 2).T, within, atol=5e-4)
    np.testing.assert_allclose(result.icc.values.ravel(), within.sum(axis=0), atol=5e-4)


def test_the_order_of_the_groups():
    result = ppv.partition(**nested(False), new=["room", "site"])
    assert_close(result, lognormal_terms(OMEGA**2, TAU**2))
    with pytest.raises(ValueError, match="put the outer group before"):
        ppv.partition(**nested(True), new=["room", "site"])


def test_groups_must_be_named():
    with pytest.raises(ValueError, match=r"pass new=\['site', 'room'\].*new=\[\]"):
        ppv.partition(**nested(False))
    result = ppv.partition(**nested(False), new=[], scale="link")
    fitted = TAU[:, None] * posterior().posterior.z.values.reshape(DRAWS, -1)[:, SITE]
    fitted += ETA + OMEGA[:, None] * normal(2 * SITES)[:, ROOM]
    np.testing.assert_allclose(terms(result)[0], fitted.var(axis=1))
    assert "at their fitted values: 'z', 'v'" in repr(result)


def test_an_effect_of_two_crossed_groups_needs_both():
    with start(year=range(4)) as m:
        year = pm.Data("when", np.arange(ROWS) // 12, dims="obs")
        eta = m["eta"] + m["tau"] * pm.Normal("z", dims="site")[m["where"]]
        eta += pm.Normal("v", 0, m["omega"], dims="year")[year]
        eta += pm.Normal("w", 0, m["sigma"], dims=("site", "year"))[m["where"], year]
        pm.Poisson("y", pt.exp(eta), **Y)
    idata = posterior(v=(["year"], normal(4)), w=(["site", "year"], normal(SITES, 4)))
    result = ppv.partition(idata, model=m, new=["site", "year"])
    assert_close(result, lognormal_terms(TAU**2, OMEGA**2 + SIGMA**2))


@pytest.mark.parametrize("new_data", [None, {"x": X, "where": SITE}])
def test_an_effect_for_each_row_is_residual_unless_it_is_named(new_data):
    def overdispersed(eta, sigma, **kw):
        pm.Poisson("y", pt.exp(eta + pm.Normal("e", 0, sigma, dims="obs")), **kw)

    options = {"model": intercepts(overdispersed), "new_data": new_data}
    idata, (*first, extra, noise) = (
        posterior(e=(["obs"], normal(ROWS))),
        lognormal_terms(TAU**2, SIGMA**2),
    )
    assert_close(ppv.partition(idata, new="site", **options), [*first, extra + noise])
    assert_close(ppv.partition(idata, new=["site", "obs"], **options), [*first, extra, noise])
    link = ppv.partition(idata, new="site", scale="link", **options)
    assert_close(link, [ETA.var(axis=1), TAU**2, SIGMA**2 + np.log1p(1 / noise)], 1e-9)


def test_fitted_labels_are_new_groups_too():
    model = intercepts(lambda eta, s, **kw: pm.Normal("y", eta, s, **kw))
    rows = {"site": [2, "other"], "where": [0, 0, 1], "x": [0, 1, 2]}
    result = ppv.partition(posterior(), model=model, new="site", new_data=rows)
    assert_close(result, [B**2 * 2 / 3, TAU**2, SIGMA**2], 1e-9)


def test_new_rows_need_no_index():
    model = intercepts(lambda eta, s, **kw: pm.Normal("y", eta, s, **kw))
    result = ppv.partition(
        posterior(), model=model, new="site", new_data=pd.DataFrame({"x": [0, 2]})
    )
    assert_close(result, [B**2, TAU**2, SIGMA**2], 1e-9)


def test_effects_that_sum_to_zero():
    with start() as m:
        pm.Normal("y", m["eta"] + pm.ZeroSumNormal("z", m["tau"], dims="site")[SITE], **Y)
    result = ppv.partition(posterior(), model=m, new="site")
    assert_close(result, [ETA.var(axis=1), TAU**2 * (1 - 1 / SITES), 1], 1e-9)


def test_membership_of_several_groups():
    weights = np.random.default_rng(0).dirichlet(np.ones(2 * SITES), ROWS)
    with start(room=range(2 * SITES)) as m:
        rooms = weights @ pm.Normal("v", 0, m["omega"], dims="room")
        pm.Normal("y", m["eta"] + rooms + pm.Normal("z", dims="site")[SITE], **Y)
    idata = posterior(v=(["room"], normal(2 * SITES)))
    with pytest.raises(ValueError, match=r"pass new='room'.*Add 'site'"):
        ppv.partition(idata, model=m)
    result = ppv.partition(idata, model=m, new=["room", "site"])
    assert_close(result, [ETA.var(axis=1), OMEGA**2 * (weights**2).sum() / ROWS, 1, 1], 1e-9)


def kinship(size):
    """Families of four full siblings, some inbred."""
    family = np.arange(size) // 4
    return 0.5 * (family[:, None] == family) + np.diag(0.5 + np.arange(size) / 800)


PEDIGREES = {
    "covariance": lambda s, k: pm.MvNormal("u", 0, s**2 * k, dims="animal"),
    "factor": lambda s, k: pm.MvNormal("u", 0, chol=s * np.linalg.cholesky(k), dims="animal"),
    "precision": lambda s, k: pm.MvNormal("u", 0, tau=np.linalg.inv(k) / s**2, dims="animal"),
    "offsets": lambda s, k: s * (np.linalg.cholesky(k) @ pm.Normal("u", dims="animal")),
    "data": lambda s, k: pt.linalg.cholesky(s**2 * pm.Data("K", k)) @ pm.Normal("u", dims="animal"),
}


def animals(form, size, effect):
    with start(animal=range(size)) as m:
        u = PEDIGREES[form](m["tau"], kinship(size))
        pm.Bernoulli(
            "y", logit_p=m["eta"] + effect(u, pm.Data("who", np.arange(ROWS), dims="obs")), **Y
        )
    return {"data": posterior(u=(["animal"], normal(size))), "model": m, "new": "animal"}


@pytest.mark.parametrize("form", PEDIGREES)
def test_a_pedigree_has_its_marginal_variance(form):
    case, own = animals(form, 240, lambda u, who: u[who]), kinship(240).diagonal()
    result = ppv.partition(**case)
    assert_close(result, integrated(bernoulli, sd=TAU[:, None] * np.sqrt(own[:ROWS])))
    assert result.dataset.attrs["method"] == "quadrature"
    link = ppv.partition(**case, scale="link", new_data={"x": [0, 2], "who": [7, 200]})
    assert_close(link, [B**2, TAU**2 * own[[7, 200]].mean(), np.pi**2 / 3], 1e-9)


def test_a_row_that_sees_two_relatives_has_their_covariance():
    case, k = animals("covariance", 60, lambda u, who: u[who] + u[who + 1]), kinship(60)
    own = (k.diagonal()[:-1] + k.diagonal()[1:] + 2 * k.diagonal(1))[:ROWS]
    assert_close(ppv.partition(**case), integrated(bernoulli, sd=TAU[:, None] * np.sqrt(own)))


def test_unborn_animals_are_not_conditioned_on_their_fitted_relatives():
    case = animals("data", 50, lambda u, who: u[who])
    rows = {"animal": range(52), "K": kinship(52), "who": [50, 51], "x": [0, 2]}
    result = ppv.partition(**case, scale="link", new_data=rows)
    assert_close(result, [B**2, TAU**2 * kinship(52).diagonal()[50:].mean(), np.pi**2 / 3], 1e-9)


def student_effects(nu):
    with start() as m:
        u = pm.StudentT("z", nu=nu, sigma=m["tau"], dims="site")
        pm.Normal("y", m["eta"] + u[m["where"]], m["sigma"], **Y)
    return ppv.partition(posterior(), model=m, new="site")


def test_heavy_tailed_effects():
    assert_close(student_effects(2.5), [ETA.var(axis=1), 5 * TAU**2, SIGMA**2], 1e-9)
    with pytest.raises(ValueError, match="does not exist at 80 of the draws"):
        student_effects(2)


def test_effects_on_both_the_mean_and_the_noise():
    with start() as m:
        u, v = (pm.Normal(name, dims="site")[m["where"]] for name in "zv")
        pm.Normal("y", m["eta"] + m["tau"] * u, pt.exp(m["omega"] * v / 2), **Y)
    result = ppv.partition(posterior(v=(["site"], normal(SITES))), model=m, new="site")
    assert_close(result, [ETA.var(axis=1), TAU**2, np.exp(OMEGA**2 / 2)])


def switching():
    """Each site is one of two kinds, and each room's effect is cut off at zero."""
    with start(room=range(2 * SITES)) as m:
        kind = pm.Bernoulli("z", 0.3, dims="site")[m["where"]]
        room = pt.maximum(pm.Normal("v", dims="room"), 0)[pm.Data("r", ROOM, dims="obs")]
        pm.Normal("y", m["eta"] + m["tau"] * kind + m["omega"] * room, m["sigma"], **Y)
    idata = posterior(z=(["site"], normal(SITES) > 0), v=(["room"], normal(2 * SITES)))
    expected = [ETA.var(axis=1), 0.21 * TAU**2, OMEGA**2 * (1 - 1 / np.pi) / 2, SIGMA**2]
    return {"data": idata, "model": m, "new": ["site", "room"], "random_seed": 1}, np.array(
        expected
    )


def test_simulation_goes_on_until_its_noise_is_small_and_reports_it():
    case, expected = switching()
    result = ppv.partition(**case, by="x")
    truth = expected / expected.sum(axis=0)
    errors = result.share.values.reshape(-1, 4).T - truth
    assert (errors.std(axis=1) < 0.2 * truth.std(axis=1)).all()
    assert (np.abs(errors.mean(axis=1)) < 4 * errors.std(axis=1) / np.sqrt(DRAWS) + 1e-3).all()
    [note] = [note for note in result.notes if "simulated" in note]
    stated = float(note.split("sd up to ")[1].split()[0])
    assert 0.7 < stated / errors.std(axis=1).max() < 2
    assert result.dataset.identical(ppv.partition(**case, by="x").dataset)


def test_noise_that_cannot_be_brought_down_is_a_warning(monkeypatch):
    monkeypatch.setattr(replicates, "MAX_VALUES", 1)
    with pytest.warns(ppv.ReliabilityWarning, match="noise has widened the intervals"):
        ppv.partition(**switching()[0])


def test_three_crossed_groups_under_a_logit():
    with start(room=range(2 * SITES), year=range(4)) as m:
        eta = m["eta"] + m["tau"] * pm.Normal("z", dims="site")[m["where"]]
        eta += m["omega"] * pm.Normal("v", dims="room")[ROOM]
        eta += m["sigma"] * pm.Normal("w", dims="year")[np.arange(ROWS) // 12]
        pm.Bernoulli("y", logit_p=eta, **Y)
    idata = posterior(v=(["room"], normal(2 * SITES)), w=(["year"], normal(4)))
    result = ppv.partition(idata, model=m, new=["site", "room", "year"], coords={"obs": [3, 9]})
    known, eta, explained = np.cumsum([TAU**2, OMEGA**2, SIGMA**2], axis=0), ETA[:, [3, 9]], [0 * A]
    for own in known[..., None]:
        rest = np.sqrt(known[-1][:, None] - own) * NODES[:, None, None, None]

        def given(at, rest=rest):
            return np.tensordot(WEIGHTS, special.expit(at + rest), 1), 0

        explained.append(integrated(given, eta, np.sqrt(own))[1])
    first, _, last = integrated(bernoulli, eta, np.sqrt(known[-1][:, None]))
    assert_close(result, [first, *np.diff(explained, axis=0), last])


def test_a_multivariate_outcome_is_not_pooled_unasked():
    with start(trait=["height", "mass"]) as m:
        mu = (m["eta"] + m["tau"] * pm.Normal("z", dims="site")[m["where"]])[:, None] * [1, 2]
        pm.MvNormal("y", mu, np.eye(2), observed=np.ones((ROWS, 2)), dims=("obs", "trait"))
    with pytest.raises(ValueError, match=r"coords=\{'trait': 'height'\}.*slice\(None\)"):
        ppv.partition(posterior(), model=m, new="site")
    one = ppv.partition(posterior(), model=m, new="site", coords={"trait": "mass"})
    assert_close(one, [4 * ETA.var(axis=1), 4 * TAU**2, 1], 1e-9)
    both = ppv.partition(posterior(), model=m, new="site", coords={"trait": slice(None)})
    assert_close(both, [np.c_[ETA, 2 * ETA].var(axis=1), 2.5 * TAU**2, 1], 1e-9)


def test_a_series_of_effects_has_its_stationary_variance():
    with start() as model:
        first = pm.Normal.dist(0, model["tau"] / 0.8)
        u = pm.AR("z", [0.6], model["tau"], init_dist=first, dims="site")
        pm.Normal("y", model["eta"] + u[model["where"]], model["sigma"], observed=X, dims="obs")
    found = ppv.partition(posterior(), model=model, new="site")
    assert_close(found, [ETA.var(axis=1), (TAU / 0.8) ** 2, SIGMA**2], 1e-9)


def test_groups_that_were_summed_out_are_not_taken_for_predictors():
    same = (SITE[:, None] == SITE) * 1.0
    with start() as summed:
        cov = summed["tau"] ** 2 * same + summed["sigma"] ** 2 * np.eye(ROWS)
        pm.MvNormal("y", summed["eta"], cov, observed=X, dims="obs")
    with pytest.raises(ValueError, match="write their effect out"):
        ppv.partition(posterior(), model=summed)
    fitted = ppv.partition(posterior(), model=summed, new=[])
    assert "what the rows of y share" in str(fitted.notes)
    with pytest.raises(ValueError, match="no groups, so there is no ICC"):
        _ = fitted.icc
    with start() as written:
        u = pm.MvNormal("u", 0, written["tau"] ** 2 * (same + 1e-9 * np.eye(ROWS)))
        pm.Normal("y", written["eta"] + u, written["sigma"], observed=X, dims="obs")
    found = ppv.partition(posterior(), model=written, new="u")
    assert_close(found, [ETA.var(axis=1), TAU**2, SIGMA**2], 1e-6)


def test_a_fixed_prior_is_pointed_out():
    with start() as model:
        u = pm.Normal("z", 0, 10, dims="site")
        pm.Normal("y", model["eta"] + u[model["where"]], model["sigma"], observed=X, dims="obs")
    assert "not informed: 'z'." in ppv.partition(posterior(), model=model, new="site").notes[-1]
