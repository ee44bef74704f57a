"""Multilevel models, at fitted and unseen groups."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
from scipy import special, stats

import ppv
from tests.zoo.runner import Case, made_up, near, noise, slow

INDEX, X, Y = np.arange(12) % 4, noise(12), noise(12, 1).ravel()


def _intercepts(labels, centred=False):
    with pm.Model(coords={"site": labels, "obs": range(12)}) as model:
        s, x = pm.Data("s", INDEX, dims="obs"), pm.Data("x", X, dims="obs")
        a, b, tau = pm.Normal("a"), pm.Normal("b"), pm.HalfNormal("tau")
        if centred:
            u = pm.Normal("u", a, tau, dims="site")
        else:
            u = pm.Deterministic("u", a + tau * pm.Normal("z", dims="site"), dims="site")
        pm.Normal("y", u[s] + b * x, pm.HalfNormal("sigma"), observed=Y, dims="obs")
    return model


def _fitted_and_unseen(labels, centred=False, weights=None, **options):
    """The last two labels are unseen. The rows are in one of each, a fitted one, and the first."""
    model, x = _intercepts(labels[:4], centred), np.array([0.5, -1, 2, 0])

    def predict(p, site):
        fitted = p.u if centred else p.a + p.tau * p.z
        mean = np.c_[fitted, p.a + p.tau * site(2)][:, [5, 2, 4, 5]] + p.b * x
        if weights is None:
            return mean, p.sigma**2
        return mean @ weights, p.sigma[:, 0] ** 2 * np.sum(np.square(weights))

    data = {"site": [labels[5], labels[2], labels[4]], "s": [0, 1, 2, 0], "x": x}
    return Case(model, made_up(model), predict, new="site", new_data=data, **options)


def text_labels():
    return _fitted_and_unseen(list("dbcafe"))


def integer_labels():
    return _fitted_and_unseen([3, 1, 0, 2, 7, 4], centred=True)


def date_labels():
    return _fitted_and_unseen(pd.date_range("2020-01-01", periods=6))


def period_labels():
    return _fitted_and_unseen(pd.period_range("2020Q1", periods=6, freq="Q"), centred=True)


def tuple_labels():
    return _fitted_and_unseen(pd.MultiIndex.from_product([["a", "b", "c"], [1, 2]]))


def total_over_fitted_and_unseen():
    return _fitted_and_unseen(list("abcdef"), weights=[1, 1, 1, 1], contrast="sum")


def contrast_of_fitted_and_unseen():
    weights = [1, -1, 0.5, 0.25]
    return _fitted_and_unseen(list("abcdef"), True, weights, contrast=weights)


def fitted_groups_reordered():
    model = _intercepts(list("abcd"))
    data = {"site": ["d", "a"], "s": [0, 1, 0], "x": 0}

    def predict(p):
        return p.a + p.tau * p.z[:, [3, 0, 3]], p.sigma**2

    return Case(model, made_up(model), predict, new_data=data)


def slope_before_the_rest():
    model = _intercepts(list("abcd"))

    def predict(p, site):
        return p.a + p.tau * site() + 3 * p.b, p.sigma**2

    options = {"new": "site", "new_data": {"s": [0], "x": [3]}, "by": ["b", ..., "site"]}
    return Case(model, made_up(model), predict, **options)


def offset_before_the_parameters():
    model = _intercepts(list("abcd"))

    def predict(p, z):
        return p.a + p.tau * z() + 3 * p.b, p.sigma**2

    options = {"new": "z", "new_data": {"s": [0], "x": [3]}, "by": ["z", ...]}
    return Case(model, made_up(model), predict, **options)


@slow
def shapley_of_coefficients():
    with pm.Model() as model:
        a, b, c = pm.Normal("a"), pm.Normal("b"), pm.Normal("c")
        pm.Normal("y", a + b * c * pm.Data("x", X), 0.3, observed=Y, shape=model["x"].shape)

    def predict(p):
        return p.a + p.b * p.c * np.array([1, 4]), 0.09

    options = {"new_data": {"x": [1, 4]}, "by": ["a", "b", "c"], "verb": ppv.shapley}
    return Case(model, made_up(model), predict, **options)


def no_dims_and_no_data():
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("a"), pm.HalfNormal("tau"), shape=4)
        pm.Poisson("y", pm.math.exp(u[INDEX] + 0.2 * X), observed=INDEX)

    def predict(p, u):
        rate = np.exp((p.a + p.tau * u(4))[:, INDEX] + 0.2 * X)
        return rate, rate

    return Case(model, made_up(model), predict, new="u")


def poststratified_total():
    with pm.Model(coords={"state": list("abcd"), "age": ["young", "old"]}) as model:
        s, k = pm.Data("s", INDEX), pm.Data("k", np.arange(12) % 2)
        u = pm.HalfNormal("tau") * pm.Normal("z", dims="state")
        logit = pm.Normal("age_effect", dims="age")[k] + u[s]
        pm.Binomial("y", pm.Data("n", np.full(12, 9)), logit_p=logit, observed=INDEX, shape=s.shape)
    s, k, n = [0, 0, 1, 1, 2, 2], [0, 1] * 3, np.array([50, 80, 30, 20, 60, 70])

    def predict(p, state):
        u = p.tau * np.c_[state(), p.z[:, 1], state()]
        chance = special.expit(p.age_effect[:, k] + u[:, s])
        return chance @ n, (chance * (1 - chance)) @ n

    data = {"state": ["x", "b", "w"], "s": s, "k": k, "n": n}
    return Case(model, made_up(model), predict, new="state", new_data=data, contrast="sum")


def _nested():
    with pm.Model(coords={"school": ["A", "B"], "room": list("abcd")}) as model:
        school_of, r = pm.Data("school_of", [0, 0, 1, 1], dims="room"), pm.Data("r", INDEX)
        u = pm.Normal("u", pm.Normal("a"), pm.HalfNormal("tau"), dims="school")
        v = pm.Normal("v", u[school_of], pm.HalfNormal("omega"), dims="room")
        pm.Normal("y", v[r], 0.5, observed=Y, shape=r.shape)
    return model


def nested_groups():
    model = _nested()

    def predict(p, school, room):
        new = np.c_[p.u[:, 1], p.a + p.tau * school()] + p.omega * room(2)
        return np.c_[new, p.v[:, 0]], 0.25

    data = {"school": ["B", "C", "A"], "room": list("efa"), "school_of": [0, 1, 2], "r": [0, 1, 2]}
    return Case(model, made_up(model), predict, new=["school", "room"], new_data=data)


def new_room_in_a_fitted_school():
    model = _nested()

    def predict(p, room):
        return p.u[:, 1:] + p.omega * room(), 0.25

    data = {"room": ["e"], "school_of": [1], "r": [0]}
    return Case(model, made_up(model), predict, new="room", new_data=data)


def crossed_groups_with_an_interaction():
    with pm.Model(coords={"person": list("abcd"), "item": [10, 20, 30]}) as model:
        i, j = pm.Data("i", INDEX), pm.Data("j", np.arange(12) % 3)
        skill = pm.Normal("skill", 0, pm.HalfNormal("tau"), dims="person")
        ease = pm.Normal("ease", pm.Normal("a"), 0.8, dims="item")
        both = pm.Normal("both", 0, 0.5, dims=("person", "item"))
        logit = skill[i] + ease[j] + both[i, j]
        pm.Bernoulli("y", logit_p=logit, observed=Y > 0, shape=i.shape)

    def predict(p, person, item):
        skill, ease = (
            np.c_[p.skill[:, 1], p.tau * person()],
            np.c_[p.ease[:, 2], p.a + 0.8 * item()],
        )
        both = np.c_[p.both[:, 1, 2], 0.5 * item(3)]
        chance = special.expit(skill[:, [0, 0, 1, 1]] + ease[:, [0, 1, 0, 1]] + both)
        return chance, chance * (1 - chance)

    data = {"person": ["b", "e"], "item": [30, 40], "i": [0, 0, 1, 1], "j": [0, 1, 0, 1]}
    return Case(model, made_up(model), predict, new=["person", "item"], new_data=data)


def _correlated_slopes(centred):
    with pm.Model(coords={"site": list("abcd"), "effect": ["level", "slope"]}) as model:
        s, x = pm.Data("s", INDEX), pm.Data("x", X)
        chol, _, _ = pm.LKJCholeskyCov("packed", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        mu = pm.Normal("mu", dims="effect")
        if centred:
            u = pm.MvNormal("u", mu, chol=chol, dims=("site", "effect"))
        else:
            u = mu + pt.dot(chol, pm.Normal("z", dims=("effect", "site"))).T
        pm.Normal("y", u[s, 0] + u[s, 1] * x, 0.5, observed=Y, shape=x.shape)

    def predict(p, site):
        def effects(z):
            return p.mu + np.c_[p.packed[:, 0] * z[:, 0], (p.packed[:, 1:] * z).sum(axis=1)]

        old = p.u[:, 2] if centred else effects(p.z[:, :, 2])
        return np.c_[effects(site(2)) @ [1, 2], old @ [1, -1]], 0.25

    data = {"site": ["e", "c"], "s": [0, 1], "x": [2, -1]}
    trace = made_up(model, packed=near([1, -0.6, 0.7]))
    return Case(model, trace, predict, new="site", new_data=data)


def lkj_slopes_centred():
    return _correlated_slopes(True)


def lkj_slopes_not_centred():
    return _correlated_slopes(False)


def group_level_predictor():
    uranium = noise(4)
    with pm.Model(coords={"county": list("abcd")}) as model:
        w, c = pm.Data("uranium", uranium, dims="county"), pm.Data("c", INDEX)
        mean = pm.Normal("a") + pm.Normal("g") * (w - w.mean())
        u = pm.Normal("u", mean, pm.HalfNormal("tau"), dims="county")
        pm.Normal("y", u[c], 0.5, observed=Y, shape=c.shape)

    def predict(p, county):
        return np.c_[p.u[:, 3], p.a + p.g * (2 - uranium.mean()) + p.tau * county()], 0.25

    data = {"county": ["d", "e"], "uranium": [uranium[3], 2], "c": [0, 1]}
    return Case(model, made_up(model), predict, new="county", new_data=data)


def eight_schools():
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        se = pm.Data("se", np.arange(1.0, 9), dims="school")
        theta = pm.Normal("mu") + pm.HalfCauchy("tau", 5) * pm.Normal("z", dims="school")
        pm.Normal("y", theta, se, observed=Y[:8], dims="school")

    def predict(p, school):
        return p.mu + p.tau * np.c_[school(), p.z[:, 1]], np.array([0.25, 4])

    data = {"school": ["I", "B"], "se": [0.5, 2]}
    return Case(model, made_up(model), predict, new="school", new_data=data)


def beta_binomial_rates():
    with pm.Model(coords={"player": list("abcd")}) as model:
        phi, n = pm.Beta("phi", 2, 2), pm.Data("n", [9, 9, 9, 9], dims="player")
        rate = pm.Beta("rate", 2 + 8 * phi, 10 - 8 * phi, dims="player")
        pm.Binomial("y", n, rate, observed=[1, 2, 3, 4], dims="player")

    def predict(p, player):
        rate = np.c_[p.rate[:, 0], player.rng.beta(2 + 8 * p.phi, 10 - 8 * p.phi)]
        return rate * [20, 30], rate * (1 - rate) * [20, 30]

    data = {"player": ["a", "z"], "n": [20, 30]}
    return Case(model, made_up(model), predict, new="player", new_data=data)


def _ranked(target, function):
    with _intercepts(list("abcd")) as model:
        pm.Deterministic("best", model["u"].max())
        pm.Deterministic("ranked", pt.sort(model["u"]), dims="site")
        pair = model["u"][pm.Data("pair", [0, 1])]
        pm.Deterministic("beats", pair[0] > pair[1])

    def predict(p, site):
        return function(p.a + p.tau * np.c_[site(), p.z[:, 2], site()]), 0

    data = {"site": ["e", "c", "f"]} | ({"pair": [0, 1]} if target == "beats" else {})
    options = {"new": "site", "new_data": data}
    return Case(model, made_up(model), predict, target, **options)


def best_of_fitted_and_unseen():
    return _ranked("best", lambda u: u.max(axis=1))


def sorted_groups():
    return _ranked("ranked", np.sort)


def unseen_beats_fitted():
    return _ranked("beats", lambda u: u[:, 0] > u[:, 1])


def multiple_membership():
    with pm.Model(coords={"teacher": list("abcd")}) as model:
        shares = pm.Data("shares", np.eye(4)[INDEX], dims=("pupil", "teacher"))
        u = pm.Normal("u", 0, pm.HalfNormal("tau"), dims="teacher")
        pm.Poisson("y", pt.exp(pm.Normal("a") + shares @ u), observed=INDEX, dims="pupil")
    shares = np.array([[0.5, 0.25, 0.25], [0, 0.5, 0.5]])

    def predict(p, teacher):
        rate = np.exp(p.a + np.c_[p.u[:, 1], p.tau * teacher(2)] @ shares.T)
        return rate, rate

    data = {"teacher": ["b", "e", "f"], "shares": shares}
    return Case(model, made_up(model), predict, new="teacher", new_data=data)


def student_effects_and_a_scale_for_each_group():
    with pm.Model(coords={"site": list("abcd")}) as model:
        s = pm.Data("s", INDEX)
        u = pm.StudentT("u", nu=8, mu=pm.Normal("a"), sigma=pm.HalfNormal("tau"), dims="site")
        scale = pm.LogNormal("scale", pm.Normal("m"), 0.3, dims="site")
        pm.Normal("y", u[s], scale[s], observed=Y, shape=s.shape)

    def predict(p, site):
        u = np.c_[p.a + p.tau * stats.t(8).ppf(site.uniform()), p.u[:, 0]]
        return u, np.c_[np.exp(p.m + 0.3 * site()), p.scale[:, 0]] ** 2

    data = {"site": ["e", "a"], "s": [0, 1]}
    return Case(model, made_up(model), predict, new="site", new_data=data)


def named_dims_groups():
    with pm.Model(coords={"site": list("abcd"), "obs": range(12), "k": ["p", "q"]}) as model:
        s, x = pmd.Data("s", INDEX, dims="obs"), pmd.Data("x", noise(12, 2), dims=("obs", "k"))
        u = pmd.Normal("u", pmd.Normal("a"), pmd.HalfNormal("tau"), dims="site")
        mean = u.isel(site=s) + ((x - x.mean("obs")) * pmd.Normal("b", dims="k")).sum("k")
        pmd.Normal("y", mean, 0.5, observed=pmd.Data("seen", Y, dims="obs"), dims="obs")
    x = np.array([[1.0, 2], [0, -1], [3, 3]])

    def predict(p, site):
        u = np.c_[p.a + p.tau * site(), p.u[:, 1]][:, [0, 1, 0]]
        return u + p.b @ (x - noise(12, 2).mean(axis=0)).T, 0.25

    data = {"site": ["e", "b"], "s": [0, 1, 0], "x": x}
    return Case(model, made_up(model), predict, new="site", new_data=data)


def group_means_of_a_predictor():
    """The predictor is split into a part within groups and a part between them."""
    with pm.Model(coords={"site": list("abcd")}) as model:
        s, x = pm.Data("s", INDEX), pm.Data("x", X)
        sums, counts = (pt.zeros(4)[s].inc(value) for value in (x, 1))
        mean = pm.Normal("u", dims="site")[s] + pm.Normal("b") * (x - (sums / counts)[s])
        pm.Normal("y", mean, 0.5, observed=Y, shape=x.shape)

    def predict(p):
        return p.u[:, [1, 3]] + p.b * ([2, 5] - X.reshape(3, 4).mean(axis=0)[[1, 3]]), 0.25

    return Case(model, made_up(model), predict, new_data={"s": [1, 3], "x": [2, 5]})


def reference_level():
    with pm.Model(coords={"arm": ["low", "high"]}) as model:
        k = pm.Data("k", np.arange(12) % 3)
        effects = pt.concatenate([[0], pm.Normal("effect", dims="arm")])
        pm.Normal("y", pm.Normal("a") + effects[k], 0.5, observed=Y, shape=k.shape)

    def predict(p):
        return p.a + p.effect[:, 1:] * [1, 0], 0.25

    return Case(model, made_up(model), predict, new_data={"k": [2, 0]})


def effects_centred_by_hand():
    with pm.Model(coords={"site": list("abcd")}) as model:
        s, u = pm.Data("s", INDEX), pm.Normal("u", 0, pm.HalfNormal("tau"), dims="site")
        pm.Normal("y", pm.Normal("a") + (u - u.mean())[s], 0.5, observed=Y, shape=s.shape)

    def predict(p, site):
        return p.a + np.c_[p.tau * site(), p.u[:, 1]] - p.u.mean(axis=1, keepdims=True), 0.25

    data = {"site": ["e", "b"], "s": [0, 1]}
    return Case(model, made_up(model), predict, new="site", new_data=data)


def match_against_a_new_team():
    with pm.Model(coords={"team": list("abcd")}) as model:
        home, away = pm.Data("home", INDEX), pm.Data("away", (INDEX + 1) % 4)
        attack, defence = (pm.Normal(name, 0, 0.4, dims="team") for name in ("attack", "defence"))
        rate = pt.exp(pm.Normal("a") + attack[home] - defence[away])
        pm.Poisson("y", rate, observed=INDEX, shape=home.shape)

    def predict(p, team):
        attack, defence = np.c_[p.attack[:, 2], 0.4 * team()], np.c_[0.4 * team(), p.defence[:, 2]]
        rate = np.exp(p.a + attack - defence)
        return rate @ [1, -1], rate.sum(axis=1)

    data = {"team": ["c", "e"], "home": [0, 1], "away": [1, 0]}
    return Case(model, made_up(model), predict, new="team", new_data=data, contrast=[1, -1])


def table_of_groups_by_visits():
    with pm.Model(coords={"rat": list("abcd"), "visit": range(3)}) as model:
        age = pm.Data("age", [1.0, 2, 6], dims="visit")
        slope = pm.Normal("slope", pm.Normal("b"), 0.3, dims="rat")
        mean = pm.Normal("u", dims="rat")[:, None] + pt.outer(slope, age - age.mean())
        pm.Normal("y", mean, 0.5, observed=Y.reshape(4, 3), dims=("rat", "visit"))

    def predict(p, rat):
        u, slope = np.c_[p.u[:, 3], rat()], np.c_[p.slope[:, 3], p.b + 0.3 * rat()]
        return u[..., None] + slope[..., None] * [4, 6], 0.25

    data = {"rat": ["d", "e"], "visit": [3, 4], "age": [7, 9]}
    return Case(model, made_up(model), predict, new="rat", new_data=data)


def slopes_by_einsum():
    with pm.Model(coords={"site": list("abcd"), "k": ["p", "q"]}) as model:
        s, x = pm.Data("s", INDEX), pm.Data("x", noise(12, 2))
        b = pm.Normal("b", pm.Normal("mu", dims="k"), 0.5, dims=("site", "k"))
        pm.Normal("y", pt.einsum("nk,nk->n", x, b[s]), 0.5, observed=Y, shape=s.shape)

    def predict(p, site):
        return np.c_[(p.mu + 0.5 * site(2)) @ [1, 2], p.b[:, 1] @ [3, -1]], 0.25

    data = {"site": ["e", "b"], "s": [0, 1], "x": [[1, 2], [3, -1]]}
    return Case(model, made_up(model), predict, new="site", new_data=data)


def stacked_effects_in_a_nested_model():
    with pm.Model(coords={"site": list("abcd")}) as model:
        s, x = pm.Data("s", INDEX), pm.Data("x", X)
        with pm.Model("part"):
            both = pt.stack([pm.Normal("u", dims="site"), pm.Normal("v", dims="site")], axis=1)
        design = pt.stack([pt.ones_like(x), x], axis=1)
        pm.Normal("y", (design * both[s]).sum(axis=1), 0.5, observed=Y, shape=s.shape)

    def predict(p, site):
        u, v = (getattr(p, f"part::{name}")[:, 1] for name in "uv")
        return np.c_[site() + 2 * site(), u + 3 * v], 0.25

    data = {"site": ["e", "b"], "s": [0, 1], "x": [2, 3]}
    return Case(model, made_up(model), predict, new="site", new_data=data)


def crossed_groups_in_the_other_order():
    with pm.Model(coords={"person": list("abcd"), "item": list("pqr")}) as model:
        i, j = pm.Data("i", INDEX), pm.Data("j", np.arange(12) % 3)
        u, v = pm.Normal("u", 1, 1, dims="person"), pm.Normal("v", 2, 0.5, dims="item")
        pm.Normal("y", pm.Normal("a") + u[i] * v[j], 0.5, observed=Y, shape=i.shape)

    def predict(p, person, item):
        return p.a + (1 + person()) * (2 + 0.5 * item()), 0.25

    options = {"new": ["person", "item"], "by": ["item", ..., "person"]}
    return Case(model, made_up(model), predict, new_data={"i": [0], "j": [0]}, **options)


def shapley_of_a_group_and_the_parameters():
    model = _intercepts(list("abcd"))

    def predict(p, site):
        return p.a + p.tau * np.c_[site(), p.z[:, 1]] + p.b, p.sigma**2

    data = {"site": ["e", "b"], "s": [0, 1], "x": 1}
    options = {"new": "z", "by": ["z", ...], "verb": ppv.shapley}
    return Case(model, made_up(model), predict, new_data=data, **options)


def repeated_for_each_visit():
    with pm.Model(coords={"site": list("abcd")}) as model:
        u = pm.Normal("u", pm.Normal("a"), 0.7, dims="site")
        pm.Normal("y", pt.repeat(u, 3) + pt.tile(pm.Normal("v", shape=3), 4), 0.5, observed=Y)

    def predict(p, site):
        return (np.repeat(p.a + 0.7 * site(4), 3, axis=1) + np.tile(p.v, 4)).sum(axis=1), 3

    return Case(model, made_up(model), predict, new="site", contrast="sum")


def index_that_counts_from_one():
    with pm.Model(coords={"site": list("abcd")}) as model:
        s, u = pm.Data("s", INDEX + 1), pm.Normal("u", pm.Normal("a"), 0.7, dims="site")
        pm.Normal("y", u[s - 1], 0.5, observed=Y, shape=s.shape)

    def predict(p, site):
        return np.c_[p.u[:, 2], p.a + 0.7 * site()], 0.25

    data = {"site": ["e", "c"], "s": [2, 1]}
    return Case(model, made_up(model), predict, new="site", new_data=data)


def lookup_of_a_lookup():
    with pm.Model(coords={"school": ["A", "B"], "room": list("abcd")}) as model:
        school_of, r = pm.Data("school_of", [0, 0, 1, 1], dims="room"), pm.Data("r", INDEX)
        u, v = pm.Normal("u", dims="school"), pm.Normal("v", 0, 0.6, dims="room")
        pm.Normal("y", u[school_of[r]] + v[r], 0.5, observed=Y, shape=r.shape)

    def predict(p, school, room):
        u = np.c_[p.u[:, 1], school(), p.u[:, 0]]
        return u + np.c_[0.6 * room(2), p.v[:, 0]], 0.25

    data = {"school": ["B", "C", "A"], "room": list("efa"), "school_of": [0, 1, 2], "r": [0, 1, 2]}
    return Case(model, made_up(model), predict, new=["school", "room"], new_data=data)


def some_fitted_rooms_with_their_schools():
    with pm.Model(coords={"school": ["A", "B"], "room": list("abcd")}) as model:
        school_of, r = pm.Data("school_of", [0, 0, 1, 1], dims="room"), pm.Data("r", INDEX)
        level = pm.Normal("u", dims="school")[school_of] + pm.Normal("v", dims="room")
        pm.Normal("y", level[r], 0.5, observed=Y, shape=r.shape)

    def predict(p):
        return p.u[:, [1, 0]] + p.v[:, [3, 1]], 0.25

    return Case(model, made_up(model), predict, new_data={"room": ["d", "b"], "r": [0, 1]})


def spread_of_the_fitted_and_unseen():
    with _intercepts(list("abcd")) as model:
        pm.Deterministic("spread", model["u"].std())

    def predict(p, site):
        return (p.tau * np.c_[p.z[:, :2], site()]).std(axis=1), 0

    options = {"new": "site", "new_data": {"site": ["a", "b", "e"]}}
    return Case(model, made_up(model), predict, "spread", **options)


def totals_by_group_as_the_outcome():
    with pm.Model(coords={"site": list("abcd")}) as model:
        s, x = pm.Data("s", INDEX), pm.Data("x", X)
        totals = pt.zeros(model.dim_lengths["site"])[s].inc(pm.Normal("b") * x)
        pm.Normal("y", totals + pm.Normal("u", dims="site"), 0.5, observed=Y[:4], dims="site")

    def predict(p, site):
        return p.b * [4, 3] + np.c_[site(), p.u[:, 1]], 0.25

    data = {"site": ["e", "b"], "s": [0, 1, 0], "x": [1, 3, 3]}
    return Case(model, made_up(model), predict, new="site", new_data=data)


def mean_of_the_items_in_each_basket():
    with pm.Model() as model:
        x = pm.Data("x", noise(12, 3))
        pm.Normal("y", pt.tanh(pm.Normal("b") * x).mean(axis=1), 0.5, observed=Y, shape=x.shape[0])
    x = noise(2, 5)

    def predict(p):
        return np.tanh(p.b[..., None] * x).mean(axis=2), 0.25

    return Case(model, made_up(model), predict, new_data={"x": x})


def group_added_for_the_forecast():
    with _intercepts(list("abcd"), centred=True) as model:
        trace = made_up(model)
        u = pm.Normal("another", model["a"], model["tau"])
        pm.Normal("later", u + 2 * model["b"], model["sigma"])

    def predict(p, another):
        return p.a + p.tau * another() + 2 * p.b, p.sigma**2

    return Case(model, trace, predict, "later", new="another")


def truncated_effects():
    with pm.Model(coords={"site": list("abcd")}) as model:
        s, u = pm.Data("s", INDEX), pm.TruncatedNormal("u", pm.Normal("a"), 1, lower=0, dims="site")
        pm.Poisson("y", u[s], observed=INDEX, shape=s.shape)

    def predict(p, site):
        rate = np.c_[p.a - special.ndtri(site.uniform() * special.ndtr(p.a)), p.u[:, 1]]
        return rate, rate

    data = {"site": ["e", "b"], "s": [0, 1]}
    return Case(model, made_up(model, u=np.exp), predict, new="site", new_data=data)


def dummies_made_from_the_index():
    with pm.Model(coords={"site": list("abcd")}) as model:
        s, u = pm.Data("s", INDEX), pm.Normal("u", dims="site")
        dummies = pt.eq(s[:, None], pt.arange(u.shape[0]))
        pm.Normal("y", dummies @ u, 0.5, observed=Y, shape=s.shape)

    def predict(p, site):
        return np.c_[p.u[:, 2], site()], 0.25

    data = {"site": list("abcde"), "s": [2, 4]}
    return Case(model, made_up(model), predict, new="site", new_data=data)


def dummies_from_an_identity_matrix():
    with pm.Model(coords={"site": list("abcd")}) as model:
        s, u = pm.Data("s", INDEX), pm.Normal("u", dims="site")
        pm.Normal("y", pt.eye(u.shape[0])[s] @ u, 0.5, observed=Y, shape=s.shape)

    def predict(p, site):
        return np.c_[p.u[:, 2], site()], 0.25

    data = {"site": ["e", "c"], "s": [1, 0]}
    return Case(model, made_up(model), predict, new="site", new_data=data)


def flattened_table_of_effects():
    with pm.Model(coords={"site": list("abcd"), "arm": ["p", "q"]}) as model:
        s, k = pm.Data("s", INDEX), pm.Data("k", np.arange(12) % 2)
        u = pm.Normal("u", dims=("site", "arm"))
        pm.Normal("y", u.flatten()[2 * s + k], 0.5, observed=Y, shape=s.shape)

    def predict(p, site):
        return np.c_[p.u[:, 2, 1], site()], 0.25

    data = {"site": ["e", "c"], "s": [1, 0], "k": [1, 0]}
    return Case(model, made_up(model), predict, new="site", new_data=data)


def first_group_fixed_at_zero():
    with pm.Model(coords={"site": list("abcd")}) as model:
        s, u = pm.Data("s", INDEX), pm.Normal("u", dims="site")[0].set(0)
        pm.Normal("y", pm.Normal("a") + u[s], 0.5, observed=Y, shape=s.shape)

    def predict(p, site):
        return p.a + np.c_[site(), p.u[:, 2], 0 * p.a], 0.25

    data = {"site": ["e", "c", "a"], "s": [0, 1, 2]}
    return Case(model, made_up(model), predict, new="site", new_data=data)


def total_weighted_in_the_model():
    with _intercepts(list("abcd"), centred=True) as model:
        w = pm.Data("w", np.ones(4), dims="site")
        pm.Deterministic("average", (w / w.sum() * model["u"]).sum())

    def predict(p, site):
        return np.c_[p.u[:, 1], p.a + p.tau * site()] @ [0.25, 0.75], 0

    data = {"site": ["b", "e"], "w": [2, 6]}
    return Case(model, made_up(model), predict, "average", new="site", new_data=data)
