"""A new measure or kind of step needs no change elsewhere, and the work can be sent anywhere."""

import inspect
import pickle
from dataclasses import dataclass
from functools import partial

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy.special import kl_div, xlogy

import ppv
from ppv._api.calling import in_order, open_source
from ppv._conditioning.conditioner import Tile
from ppv._core.blocks import NO_EFFECTS
from ppv._core.estimate import Estimate
from ppv._core.ledger import Ledger
from ppv._core.orders import in_sequence, prefixes
from ppv._core.running import estimate
from ppv._inputs.request import Request
from ppv._inputs.steps import Derived
from ppv._measures.entropy import Entropy
from ppv._measures.measure import Measure
from ppv._measures.variance import Variance
from tests.helpers import N, assert_terms, draws, trace


@dataclass(frozen=True)
class Deviance(Measure):
    """A toy: the Poisson deviance of a rate m from its best guess c, m log(m / c) - m + c."""

    quantity = "deviance"

    def left(self, layers, plan):
        left, layout = {}, plan.layout
        for known, conditioner in plan.conditioners.items():
            rates = layers[plan.given[known].effects].mean
            tile = Tile(rates, layout)
            guesses = conditioner.fit(tile).inside + tile.origin
            finest = layers[max(layers, key=len)].mean
            left[known] = layout.average(xlogy(finest, finest) - xlogy(guesses, guesses))
        mean = layout.average(layers[NO_EFFECTS].mean)
        floor = Estimate.known(np.zeros_like(mean.value))
        return Ledger(mean, floor, left, dict.fromkeys(left, plan.method))

    def divergence(self, means, centres):
        return kl_div(means, centres), np.log(means / centres)

    def notation(self, steps):
        return ["D"] * (steps + 1)


def deviance(data, **arguments):
    dataset = in_order(open_source(data, Request(**arguments)), Deviance())
    return dataset["deviance"].values.ravel(), dataset["mcse"].values.ravel()


def gap(rates):
    """The deviance of equally likely rates from their mean."""
    return np.mean(kl_div(rates, np.mean(rates)))


def test_toy_measure_on_a_trace():
    g, h = np.tile([[0, 0, 1, 1], [0, 1, 0, 1]], N // 4)
    found, _ = deviance(draws(g=g, rate=1.0 + 4 * g + 2 * h), mean="rate", sd=0, by=["g"])
    np.testing.assert_allclose(found, [gap([2, 6]), (gap([1, 3]) + gap([5, 7])) / 2])


def test_toy_measure_on_a_model_with_new_groups(rng):
    with pm.Model(coords={"g": range(2)}) as model:
        effect = pm.Normal("u", 0, 0.5, dims="g")
        pm.Poisson("y", pm.HalfNormal("a") * pm.math.exp(effect[0]))
    data = draws(a=np.tile([1.0, 3], N // 2))
    found, errors = deviance(data, target="y", model=model, new="g", random_seed=0)
    # For a lognormal factor with sd s, E[m log m] - E[m] log E[m] is E[m] s^2 / 2.
    scale = np.exp(0.125)
    assert np.all(np.abs(found - [scale * gap([1, 3]), 2 * scale * 0.125, 0]) <= 4 * errors + 1e-4)
    assert errors.max() < 0.1


def test_toy_measure_on_an_average():
    fits = {
        name: trace(rate=np.tile(rates, N // 2))
        for name, rates in [("a", [1.0, 3]), ("b", [5.0, 7])]
    }
    average = ppv.average(fits, weights={"a": 1, "b": 1})
    found, _ = deviance(average, mean="rate", sd=0, by=["model", ...])
    np.testing.assert_allclose(found, [gap([2, 6]), (gap([1, 3]) + gap([5, 7])) / 2, 0], atol=1e-12)


def test_toy_measure_on_a_count_fit(rng):
    fit = ppv.models.fep(rng.poisson(4, 5), random_seed=0)
    found, _ = deviance(fit)
    rates = fit.idata["posterior"]["y_mean"].values.ravel()
    np.testing.assert_allclose(found, [gap(rates), 0, 0], atol=1e-9)


def test_measure_is_known_by_what_it_does_and_not_by_what_it_is():
    class Wrapped(Entropy):
        def left(self, layers, plan):
            return super().left(layers, plan)

    fits = {name: trace(p=np.full(N, p)) for name, p in [("a", 0.1), ("b", 0.9)]}
    average = ppv.average(fits, weights={"a": 1, "b": 1})
    source = open_source(average, Request("p", form=Wrapped.form))
    assert in_order(source, Wrapped())["total"] == pytest.approx(np.log(2))


@dataclass(frozen=True)
class Sign(Derived):
    """A toy step: only whether a parameter is positive."""

    variable: str
    name: str = "sign"

    def resolve(self, trace, request):
        return [trace.groups["posterior"][self.variable] > 0]


def test_toy_step_on_a_trace_a_model_and_an_average(rng):
    data = trace(b=rng.normal(size=N))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b"), 1, observed=0)
    terms = {"sign": 2 / np.pi, "residual": 2 - 2 / np.pi}
    assert_terms(ppv.decompose(data, mean="b", sd=1, by=Sign("b")), terms)
    assert_terms(ppv.decompose(data, model=model, by=[Sign("b")]), terms)
    average = ppv.average({"a": (data, model), "b": (data, model)}, weights={"a": 1, "b": 1})
    assert_terms(ppv.decompose(average, by=["model", Sign("b")]), {"model": 0, **terms})
    with pytest.raises(ValueError, match="cannot be 'sign'"):
        ppv.models.fep([1, 2, 3]).decompose(by=[Sign("mu")])


def model_request(link):
    with pm.Model(coords={"g": range(6)}) as model:
        pm.Poisson("count", link(pm.Normal("a") + pm.Normal("u", dims="g")), dims="g")
    return Request("count", ["a", "g"], model=model, new="g", random_seed=0)


@pytest.mark.parametrize(
    "ask",
    [
        lambda: Request("y", ["a"]),
        lambda: Request("y", ["a"], contrast=xr.DataArray(np.tri(6), dims=["upto", "obs"])),
        lambda: model_request(pm.math.log1pexp),
        lambda: model_request(abs),
    ],
    ids=["trace", "contrast", "quadrature", "simulation"],
)
def test_blocks_and_plans_pickle_and_run_in_any_order(ask, rng, monkeypatch):
    monkeypatch.setattr("ppv._core.blocks.BLOCK_SIZE", 800)
    a = rng.normal(size=400)
    source = open_source(draws(a=a, y=(["obs"], rng.normal(a[:, None], 1, (400, 6)))), ask())
    wanted = prefixes(in_sequence(len(source.steps)))
    plan = source.plan(wanted[1:], source.reveal)
    blocks = source.blocks(frozenset(given.effects for given in plan.given.values()))
    assert len(blocks) > 2
    parcels = [pickle.dumps((block, partial(Variance().left, plan=plan))) for block in blocks]
    opened = map(pickle.loads, reversed(parcels))
    parts = [estimate(block.read(), estimator, [slice(None)])[0] for block, estimator in opened]
    sent, here = Ledger.concatenate(parts[::-1]), source.ledger(wanted, Variance())
    for known in wanted:
        np.testing.assert_allclose(sent.left[known].value, here.left[known].value, atol=1e-12)


@pytest.mark.parametrize(
    "name", ["scope", "shapley", "assess", "decompose_entropy", "decompose_covariance"]
)
def test_every_verb_spells_out_the_options_of_decompose(name):
    shared, own = (
        list(inspect.signature(f).parameters) for f in (ppv.decompose, getattr(ppv, name))
    )
    assert own[: len(shared)] == shared and shared[:4] == ["data", "target", "by", "mean"]
    with pytest.raises(TypeError, match=f"{name}.*'newdata'"):
        getattr(ppv, name)(None, newdata={})
