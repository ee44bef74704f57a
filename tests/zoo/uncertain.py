"""Models with uncertain inputs. `predict` gets a noise for each, and then for each of `new`."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy import special, stats

import ppv
from ppv._inputs.uncertain import uncertain_entries
from tests.zoo.runner import Case, made_up, near, noise, slow


class Uncertain(Case):
    def __init__(self, model, predict, target="y", draws=None, **options):
        super().__init__(model, made_up(model, **draws or {}), predict, target, **options)
        self.new = [*uncertain_entries(options["new_data"]), *self.new]
        self.steps = options.get("by", [..., *self.new])


def _chosen(values, uniform, weights=None):
    weights = np.full(len(values), 1 / len(values)) if weights is None else weights
    return np.asarray(values)[np.searchsorted(np.cumsum(weights)[:-1], uniform)]


PRICE = 10 + noise(24)


def _demand():
    with pm.Model(coords={"obs": range(24), "region": list("NESW")}) as model:
        price = pm.Data("price", PRICE, dims="obs")
        where = pm.Data("where", np.arange(24) % 4, dims="obs")
        a, b, tau = pm.Normal("a"), pm.Normal("b"), pm.HalfNormal("tau")
        u = tau * pm.Normal("z", dims="region")
        standard = (price - price.mean()) / price.std()
        rate = pm.Deterministic("rate", pt.exp(a + b * standard / 3 + u[where]), dims="obs")
        pm.Poisson("y", rate, observed=np.ones(24), dims="obs", shape=price.shape)
    return model


def _counts(p, price, z):
    rate = np.exp(p.a + p.b * (price - PRICE.mean()) / PRICE.std() / 3 + p.tau * z)
    return rate, rate


def _total(mean, var):
    return mean.sum(axis=1), np.broadcast_to(var, mean.shape).sum(axis=1)


def shared_price_under_frozen_statistics():
    return Uncertain(
        _demand(),
        lambda p, price: _total(*_counts(p, 11 + 2 * price(), p.z[:, [0, 2, 3]])),
        new_data={"price": pm.Normal.dist(11, 2), "where": [0, 2, 3]},
        contrast="sum",
    )


def independent_prices_in_a_total():
    return Uncertain(
        _demand(),
        lambda p, price: _total(*_counts(p, 11 + 2 * price(3), p.z[:, [0, 2, 3]])),
        new_data={"price": pm.Normal.dist(11, 2, shape=3), "where": [0, 2, 3]},
        contrast="sum",
    )


def prices_before_the_parameters():
    return Uncertain(
        _demand(),
        lambda p, price: _counts(p, stats.gamma.ppf(price.uniform(2), [20, 25]) / 2, p.z[:, :2]),
        new_data={"price": pm.Gamma.dist([20, 25], 2), "where": [0, 1]},
        by=["price", "b", ...],
    )


def price_left_out_of_the_steps():
    return Uncertain(
        _demand(),
        lambda p, price: _counts(p, 8 + 6 * price.uniform(), p.z[:, :1]),
        new_data={"price": pm.Uniform.dist(8, 14), "where": [0]},
        by=[...],
    )


def uncertain_region():
    weights = [0.1, 0.2, 0.3, 0.4]

    def predict(p, where):
        z = np.take_along_axis(p.z, _chosen(range(4), where.uniform(2), weights), axis=1)
        return _total(*_counts(p, np.array([9, 12]), z))

    new_data = {"price": [9, 12], "where": pm.Categorical.dist(weights, shape=2)}
    return Uncertain(_demand(), predict, new_data=new_data, contrast="sum")


def uncertain_region_that_may_be_new():
    def predict(p, price, where, region):
        z = np.take_along_axis(np.c_[p.z[:, 2], region()], _chosen([0, 1], where.uniform()), axis=1)
        return _counts(p, 10 + price(1), z)

    new_data = {
        "price": pm.Normal.dist([10.0], 1),
        "region": ["S", "abroad"],
        "where": xr.DataArray([0, 1], dims="sample"),
    }
    by = ["where", ..., "region", "price"]
    return Uncertain(_demand(), predict, new_data=new_data, new="region", by=by)


@slow
def weighted_draws_in_every_order():
    values, weights = 10 + 2 * noise(300), np.arange(300) / np.arange(300).sum()

    def predict(p, price, region):
        return _counts(p, _chosen(values, price.uniform(), weights), region())

    price = xr.DataArray(values, {"weight": ("sample", np.arange(300))}, "sample")
    new_data = {"price": price, "where": [0]}
    return Uncertain(_demand(), predict, new_data=new_data, new="region", verb=ppv.shapley)


def mixture_of_scenarios_and_noise():
    def predict(p, price):
        level = _chosen([8, 13], price.uniform(), [0.7, 0.3])
        return _counts(p, level + price() / 2, p.z[:, :1])

    price = pm.NormalMixture.dist([0.7, 0.3], mu=[8, 13], sigma=0.5)
    return Uncertain(_demand(), predict, new_data={"price": price, "where": [0]})


SPEND = np.exp(noise(20, 2) / 3)
WEEKS = pd.date_range("2024-01-01", periods=23, freq="W")


def _media():
    with pm.Model(coords={"week": WEEKS[:20], "channel": ["tv", "web"]}) as model:
        spend = pm.Data("spend", SPEND, dims=("week", "channel"))
        decay, beta = pm.Beta("decay", 2, 2, dims="channel"), pm.HalfNormal("beta", dims="channel")
        scaled = spend / spend.max(axis=0)
        padded = pt.concatenate([pt.zeros((2, 2)), scaled])
        stock = scaled + decay * padded[1:-1] + decay**2 * padded[:-2]
        pm.Normal("y", pt.tanh(stock) @ beta, 0.05, observed=np.zeros(20), dims="week")
    return model


def _sales(p, future):
    past = np.broadcast_to(SPEND[-2:], (len(future), 2, 2))
    spend, decay = np.concatenate([past, future], axis=1) / SPEND.max(axis=0), p.decay[:, None]
    stock = spend[:, 2:] + decay * spend[:, 1:-1] + decay**2 * spend[:, :-2]
    return (np.tanh(stock) * p.beta[:, None]).sum(axis=-1), np.full((1, 1), 0.05**2)


@slow
def spending_through_adstock():
    return Uncertain(
        _media(),
        lambda p, spend: _sales(p, np.exp(0.8 * spend(3, 2))),
        new_data={"week": WEEKS[20:], "spend": pm.LogNormal.dist(0, 0.8, shape=(3, 2))},
        by=["spend", ...],
    )


def budgets_shared_along_the_weeks():
    budgets = np.array([[0.2, 2.0], [1.0, 1.0], [3.0, 0.1]])

    def predict(p, spend):
        return _total(*_sales(p, _chosen(budgets, spend.uniform()).repeat(3, axis=1)))

    spend = xr.DataArray(budgets[:, ::-1].T, {"channel": ["web", "tv"]}, ["channel", "sample"])
    return Uncertain(
        _media(), predict, new_data={"week": WEEKS[20:], "spend": spend}, contrast="sum"
    )


def paths_for_one_channel_in_another_order():
    paths = np.exp(noise(200, 3))

    def predict(p, spend):
        tv = _chosen(paths, spend.uniform()[:, 0])
        return _sales(p, np.stack([tv, np.ones_like(tv)], axis=-1))

    values = np.stack([np.ones_like(paths), paths])
    spend = xr.DataArray(
        values, {"channel": ["web", "tv"], "week": WEEKS[20:]}, ["channel", "sample", "week"]
    )
    return Uncertain(_media(), predict, new_data={"spend": spend})


def uncertain_number_of_trials():
    with pm.Model() as model:
        n, x = pm.Data("n", np.full(5, 9)), pm.Data("x", noise(5))
        pm.Binomial("y", n, pm.math.sigmoid(pm.Normal("b") * x), observed=np.ones(5), shape=n.shape)

    def predict(p, n, x):
        trials, chance = stats.poisson.ppf(n.uniform(), 6), special.expit(p.b * (1 + x()))
        return trials * chance, trials * chance * (1 - chance)

    new_data = {"n": pm.Poisson.dist([6]), "x": pm.Normal.dist(1, 1)}
    return Uncertain(model, predict, new_data=new_data)


def input_that_sets_only_the_spread():
    with pm.Model() as model:
        se = pm.Data("se", np.ones(5))
        pm.Normal("y", pm.Normal("a"), se, observed=np.zeros(5), shape=se.shape)
    return Uncertain(
        model,
        lambda p, se: (p.a, np.exp(se() / 4) ** 2),
        new_data={"se": pm.LogNormal.dist([0], 0.25)},
    )


def uncertain_predictor_of_a_new_group():
    with pm.Model(coords={"site": range(5)}) as model:
        size = pm.Data("size", noise(5), dims="site")
        u = pm.Normal("u", pm.Normal("g") * size, pm.HalfNormal("tau"), dims="site")
        pm.Normal("y", u, 0.5, observed=np.zeros(5), dims="site")
    return Uncertain(
        model,
        lambda p, size, site: (p.g * (1 + size()) + p.tau * site(), 0.25),
        draws={"g": near(1)},
        new_data={"site": ["new"], "size": pm.Normal.dist(1, 1)},
        new="site",
    )


def uncertain_value_of_an_observed_parent():
    with pm.Model() as model:
        m = pm.Normal("m", pm.Normal("a"), 1, observed=noise(6))
        pm.Normal("y", pm.Normal("b") * m, 0.5, observed=np.zeros(6))
    return Uncertain(
        model, lambda p, m: (p.b * (2 + m(6)), 0.25), new_data={"m": pm.Normal.dist(2, 1, shape=6)}
    )
