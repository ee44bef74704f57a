"""A process or a field that is learned first gives the same terms however it is written."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import ppv
from tests.helpers import N, assert_terms, trace

FITTED = 6


def by_scan(z, drift, sd):
    return pytensor.scan(
        lambda z, before, drift, sd: before + drift + sd * z,
        sequences=[z],
        outputs_info=[pt.zeros(())],
        non_sequences=[drift, sd],
        return_updates=False,
    )


@pytest.mark.parametrize("labels", [[9], [7, 9], [6, 7, 8, 9]], ids=str)
@pytest.mark.parametrize("form", ["walk", "steps", "offsets", "scan"])
def test_a_walk_is_its_level_whichever_dates_are_skipped(form, labels, rng):
    level, b = rng.normal(2, 0.6, (N, FITTED)), rng.normal(1, 0.3, N)
    d, s = rng.normal(0.2, 0.15, N), rng.uniform(0.25, 0.35, N)
    steps = np.diff(level, prepend=0)
    with pm.Model(coords={"t": range(FITTED)}) as model:
        drift, sd = pm.Normal("d"), pm.HalfNormal("s")
        if form == "walk":
            x = pm.GaussianRandomWalk("e", drift, sd, init_dist=pm.Normal.dist(), dims="t")
        elif form == "steps":
            x = pm.Normal("e", drift, sd, dims="t").cumsum()
        else:
            z = pm.Normal("e", dims="t")
            x = (drift + sd * z).cumsum() if form == "offsets" else by_scan(z, drift, sd)
        pm.Normal("y", x + pm.Normal("b"), 0.5, observed=np.zeros(FITTED), dims="t")
    e = {"walk": level, "steps": steps}.get(form, (steps - d[:, None]) / s[:, None])
    result = ppv.decompose(
        trace(d=d, s=s, b=b, e=(["t"], e)),
        model=model,
        new="t",
        new_data={"t": labels},
        coords={"t": 9},
        by=["t", ...],
        random_seed=1,
    )
    future = (level[:, -1] + 4 * d).var() + 4 * np.mean(s**2)
    assert_terms(result, {"t": future, "parameters": b.var(), "residual": 0.25})


@pytest.mark.parametrize("centred", [True, False])
def test_an_offspring_includes_what_its_parents_pass_on(centred, rng):
    kinship = np.array([[1, 0, 0.5], [0, 1, 0.5], [0.5, 0.5, 1]])
    s, u, mu = rng.uniform(0.9, 1.1, N), rng.normal(0, 0.8, (N, 2)), rng.normal(0, 0.2, N)
    with pm.Model(coords={"animal": range(2), "other": range(2)}) as model:
        a, sd = pm.Data("a", kinship[:2, :2], dims=("animal", "other")), pm.HalfNormal("s")
        if centred:
            effect = pm.MvNormal("e", 0, sd**2 * a, dims="animal")
        else:
            effect = sd * (pt.linalg.cholesky(a) @ pm.Normal("e", dims="animal"))
        mean = pm.Normal("mu") + effect[pm.Data("i", [0, 1], dims="obs")]
        pm.Normal("y", mean, 1, observed=[0, 1.0], dims="obs")
    result = ppv.decompose(
        trace(s=s, mu=mu, e=(["animal"], u if centred else u / s[:, None])),
        model=model,
        new="animal",
        new_data={"animal": range(3), "other": range(3), "a": kinship, "i": [2]},
        by=["animal", ...],
        random_seed=1,
    )
    own = u.mean(1).var() + np.mean(s**2) / 2
    assert_terms(result, {"animal": own, "parameters": mu.var(), "residual": 1})


def test_a_latent_gp_is_its_value_when_it_is_rotated(rng):
    x = np.r_[np.arange(5.0), 4.7]
    kernel = np.exp(-np.square(x - x[:, None]) / 2) + 1e-6 * np.eye(6)
    f, a = rng.normal(0, 0.5, (N, 5)), rng.normal(0, 0.3, N)
    with pm.Model() as model:
        gp = pm.gp.Latent(cov_func=pm.gp.cov.ExpQuad(1, 1.0))
        field = gp.prior("f", pm.Data("x", x[:5, None]))
        pm.Normal("y", pm.Normal("a") + field, 0.5, observed=np.zeros(5), shape=field.shape)
    rotated = np.linalg.solve(np.linalg.cholesky(kernel[:5, :5]), f.T).T
    at = {"new": "f", "new_data": {"x": [[4.7]]}, "by": ["f", ...], "random_seed": 1}
    result = ppv.decompose(trace(a=a, f_rotated_=rotated), model=model, **at)
    slopes = np.linalg.solve(kernel[:5, :5], kernel[5, :5])
    own = (f @ slopes).var() + kernel[5, 5] - slopes @ kernel[5, :5]
    assert_terms(result, {"f": own, "parameters": a.var(), "residual": 0.25})
