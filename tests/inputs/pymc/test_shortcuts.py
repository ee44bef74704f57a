"""Each shortcut for large jobs is taken where it holds, and agrees with independent truth."""

import pickle

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special

import ppv
from ppv._api.calling import open_source
from ppv._inputs.pymc.graphs.evaluation import NUMPY, Batched
from ppv._inputs.pymc.solving import shortcuts
from ppv._inputs.request import Arguments
from tests.helpers import N, assert_terms, trace
from tests.zoo import fields, inputs, recursions, series
from tests.zoo.runner import noise

X = noise(60, 3) / 2
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(30)
LINKS = {
    "identity": (lambda eta: eta,) * 2,
    "log": (pt.exp, np.exp),
    "logit": (pt.sigmoid, special.expit),
}
# The mean and the sd of the intercept, given the slopes.
INTERCEPTS = {
    "linear": lambda b: (0.5 * b[:, 0], 0.1),
    "curved": lambda b: (b[:, 0] ** 2, 0.06),
    "funnel": lambda b: (0 * b[:, 0], 0.06 * np.exp(b[:, 1])),
    "wide": lambda b: (0 * b[:, 0], 0.45),
}


def opened(data, target="y", **options):
    return open_source(data, Arguments(target, **options).request())


@pytest.mark.parametrize(
    ("link", "intercept", "is_shared"),
    [
        ("identity", "wide", True),
        ("logit", "linear", True),
        ("log", "curved", True),
        ("log", "funnel", True),
        ("log", "wide", False),
    ],
)
def test_one_regression_serves_all_points(rng, link, intercept, is_shared):
    with pm.Model() as model:
        pm.Normal(
            "y", LINKS[link][0](pm.Normal("a") + X @ pm.Normal("b", shape=3)), 0.5, observed=X[:, 0]
        )
    b = rng.normal(0, 0.2, (N, 3))
    centre, sd = np.broadcast_arrays(*INTERCEPTS[intercept](b))
    data, options = trace(a=rng.normal(centre, sd), b=b), {"by": ["b", ...], "model": model}
    source = opened(data, **options)
    assert (source._imputed(source.steps.learned([0], source.parameters)) is not None) == is_shared

    means = LINKS[link][1]((centre[:, None] + b @ X.T)[..., None] + sd[:, None, None] * NODES)
    given, squares = (np.average(own, -1, WEIGHTS) for own in (means, means**2))
    expected = {"b": given.var(0), "parameters": (squares - given**2).mean(0), "residual": 0.25}
    assert_terms(ppv.decompose(data, **options), expected)


def damped_trend():
    with pm.Model(coords={"time": range(5)}) as model:
        rho, shocks = pm.Beta("rho", 2, 2), pm.HalfNormal("tau") * pm.Normal("z", dims="time")
        slope = pytensor.scan(
            lambda e, x, r: r * x + e, [shocks], [pt.zeros(())], [rho], return_updates=False
        )
        pm.Normal("y", slope.cumsum(), 0.5, observed=np.zeros(5), dims="time")
    return model


@pytest.mark.parametrize("method", ["quadrature", "nested simulation"])
def test_long_loop_by_loadings_and_by_mirrored_replicates(rng, monkeypatch, method):
    monkeypatch.setattr(shortcuts, "MAX_COST", np.inf if method == "quadrature" else 0)
    rho, tau, z = (
        rng.uniform(0.5, 0.9, (N, 1)),
        rng.uniform(0.5, 1, (N, 1)),
        rng.normal(size=(N, 5)),
    )
    data = trace(rho=rho[:, 0], tau=tau[:, 0], z=(["time"], z))
    result = ppv.decompose(
        data, model=damped_trend(), new="time", new_data={"time": range(5, 45)}, random_seed=1
    )
    response = tau * (rho ** np.arange(45)).cumsum(axis=1)
    mean = sum(z[:, [k]] * response[:, 5 - k : 45 - k] for k in range(5))
    added = np.square(response).cumsum(axis=1)[:, :40].mean(0)
    assert set(result.method.values) == {method}
    np.testing.assert_allclose(result.mean, mean.mean(0), atol=1e-9)
    np.testing.assert_allclose(result.variance[0], mean.var(0))
    np.testing.assert_allclose(result.variance[1], added, 1e-5 if method == "quadrature" else 0.04)


@pytest.mark.parametrize(
    ("build", "transform"),
    [
        (series.scan_over_innovations, None),
        (series.walk_looked_up_by_rows, None),
        (series.student_volatility, None),
        (recursions.own_lag_and_the_peak_of_several_steps, None),
        (fields.pedigree, lambda y: y > 0),
    ],
)
def test_blocks_give_the_same_numbers_once_pickled(build, transform):
    case = build()
    source = opened(case.trace, case.target, model=case.model, transform=transform, **case.options)
    [block] = source.blocks(frozenset([frozenset(), source.effects]))
    copied = pickle.loads(cloudpickle.dumps(block)).read()
    for effects, moments in block.read().items():
        np.testing.assert_array_equal(copied[effects].mean, moments.mean)
        np.testing.assert_array_equal(copied[effects].var, moments.var)


@pytest.mark.parametrize(
    "move",
    [
        lambda x, e, i: pt.concatenate([x, e[None], np.ones((1, 3))]),
        lambda x, e, i: x[1:, ::-1][[0, 0, 2]].set(e),
        lambda x, e, i: x[1:3].inc(e),
        lambda x, e, i: x[[1, 1]].inc(e),
        lambda x, e, i: pt.stack([e[0], x[0, 1], 2.0]),
        lambda x, e, i: pt.alloc(e, 2, 3) + x[-2:],
        lambda x, e, i: pt.empty((2, e.shape[0]))[:].set(e),
        lambda x, e, i: (x + e)[i],
        lambda x, e, i: (x + e)[i[:, None], i[0]],
        lambda x, e, i: (x + e)[:, i],
        lambda x, e, i: x[i[0]].set(e),
    ],
)
def test_elements_are_moved_as_at_each_draw_alone(rng, move):
    inputs = pt.matrix(), pt.vector(), pt.lvector()
    values = rng.normal(size=(5, 4, 3)), rng.normal(size=(5, 2, 3)), rng.integers(3, size=(5, 2, 6))
    output = move(*inputs)
    alone = pytensor.function(inputs, output, mode=NUMPY, on_unused_input="ignore")
    expected = [
        [alone(x, *pair) for pair in zip(*rest, strict=True)]
        for x, *rest in zip(*values, strict=True)
    ]
    [found] = Batched([output], inputs[:1], inputs[1:])(dict(zip(inputs, values, strict=True)))
    np.testing.assert_array_equal(np.broadcast_to(found, np.shape(expected)), expected)


def test_interval_under_a_logistic_that_overflows_as_written():
    """All five trials of the far row succeed, and about 73% of the other five."""
    interval = inputs.logistic_that_overflows_as_written().run().interval(0.8)
    assert (interval["lower_quantile"], interval["upper_quantile"]) == (7, 10)
