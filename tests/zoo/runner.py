"""Makes up a model's draws, and checks a decomposition against forward simulation.

A model of the zoo is a function without arguments that returns a `Case`; `case.run()` is the call
that a user would make. The truth comes from `case.predict` alone, by simulating it twice with some
steps held the same: half the mean squared difference is the variance that those steps leave.
"""

import inspect
from functools import cache
from itertools import permutations
from types import SimpleNamespace

import arviz_base
import numpy as np
import pandas as pd
import pytensor
import pytest
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations
from pymc.pytensorf import constant_fold
from scipy import special

import ppv

CHAINS, DRAWS = 4, 2000
SIMULATIONS = 100_000
ERRORS = 4.5
SUPPORTS = {
    "log": lambda x: np.exp(x / 2 - 0.5),
    "logodds": special.expit,
    "simplex": lambda x: special.softmax(x, axis=-1),
}


class Case:
    """A call of `verb`, and what it should find.

    `predict(p, *noises)` gives the target's mean and variance at each point, for rows of draws `p`
    and a `Noise` for each entry of `new`. A single parameter is a column. What no step reveals
    comes from `p.noise`. For an entropy, it gives the class probabilities.
    """

    def __init__(self, model, trace, predict, target="y", verb=ppv.decompose, **options):
        self.model, self.trace, self.predict = model, trace, predict
        self.target, self.verb, self.options = target, verb, options
        new = options.get("new", [])
        self.new = [new] if isinstance(new, str) else list(new)
        self.steps = options.get("by", [..., *self.new])

    def run(self):
        options = {"random_seed": 1, "progressbar": False} | self.options
        return self.verb(self.trace, self.target, model=self.model, **options)


class Noise:
    """Called with a shape, it gives standard normal values of that shape for each row."""

    def __init__(self, *seed):
        self.rng = np.random.default_rng(seed)

    def __call__(self, *shape):
        return self.rng.normal(size=(SIMULATIONS, *(shape or [1])))

    def uniform(self, *shape):
        return special.ndtr(self(*shape))


def slow(function):
    function.is_slow = True
    return function


def models(*modules):
    """The models of these modules, by name: their public functions without arguments."""
    return {
        name: function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__
        and not name.startswith("_")
        and not inspect.signature(function).parameters
    }


def parameters(*modules):
    return [
        pytest.param(function, id=name, marks=[pytest.mark.slow] * hasattr(function, "is_slow"))
        for name, function in models(*modules).items()
    ]


def made_up(model, draws=DRAWS, **given):
    """A trace as `pm.sample` would leave it, of independent draws around arbitrary centres.

    Some variables may be `given`, as functions of the unconstrained draws that they would have had.
    """
    rng, posterior = np.random.default_rng(0), {}
    for rv in model.free_RVs:
        shape = _shape(getattr(rv, "values", rv))
        values = rng.normal(0, 0.7, shape) + rng.normal(0, 0.25, (draws, *shape))
        support = SUPPORTS.get(getattr(model.rvs_to_transforms[rv], "name", ""), np.asarray)
        values = given.get(rv.name, support)(values)
        posterior[rv.name] = values.reshape(CHAINS, -1, *shape)
    _, dims = coords_and_dims_for_inferencedata(model)
    # A tuple is one label, and not a row of them.
    coords = {
        dim: pd.Index(list(own), tupleize_cols=False)
        for dim, own in model.coords.items()
        if own is not None
    }
    groups = {
        "posterior": posterior,
        "constant_data": find_constants(model),
        "observed_data": find_observations(model),
    }
    return arviz_base.from_dict({k: v for k, v in groups.items() if v}, coords=coords, dims=dims)


def near(centre, scale=0.2):
    """For `made_up`: draws around a centre of one's own choosing."""
    return lambda values: np.asarray(centre) + scale * values


def noise(*shape):
    """Data whose values do not matter."""
    return np.random.default_rng(shape).normal(size=shape)


def _shape(rv):
    [shape] = constant_fold([rv.shape], raise_not_constant=False)
    if not isinstance(shape, np.ndarray):
        shape = shape.eval(mode=pytensor.compile.mode.Mode("py", None))
    return tuple(shape)


@cache
def _rows(step, is_known):
    return np.random.default_rng([is_known, *str(step).encode()]).permutation(SIMULATIONS)


def simulate(case, known=None):
    """`predict`, with the `known` steps as in the first simulation and all else drawn afresh."""
    names = {n for step in known or () for n in (step if isinstance(step, tuple) else [step])}
    named = {n for step in case.steps for n in (step if isinstance(step, tuple) else [step])}
    p = SimpleNamespace(noise=Noise(0, known is None))
    for name, array in case.trace["posterior"].data_vars.items():
        values = array.values.reshape(-1, *array.shape[2:] or [1])
        # A parameter that is a step of its own is independent of the others.
        key = name if name in named and name not in case.new else ...
        setattr(p, name, values[_rows(key, known is None or key in names) % len(values)])
    noises = [Noise(1 + k, known is None or name in names) for k, name in enumerate(case.new)]
    return case.predict(p, *noises)


def truth(case):
    """Simulated values whose averages are the mean and each term, with the simulations first."""

    def moments(known):
        mean, var = np.broadcast_arrays(*simulate(case, known))
        return mean.reshape(SIMULATIONS, -1) * 1.0, var.reshape(SIMULATIONS, -1)

    mean, var = moments(None)
    count, left = len(case.steps), {}
    orders = permutations(range(count)) if case.verb is ppv.shapley else [range(count)]
    terms = np.zeros((SIMULATIONS, count + 1, mean.shape[1]))
    for number, order in enumerate(orders, 1):
        sets = [frozenset(order[:size]) for size in range(count + 1)]
        for known in set(sets) - left.keys():
            left[known] = (mean - moments([case.steps[k] for k in known])[0]) ** 2 / 2 + var
        for step, before, after in zip(order, sets, sets[1:], strict=False):
            terms[:, step] += (left[before] - left[after] - terms[:, step]) / number
    terms[:, -1] = left[frozenset(range(count))]
    return mean, terms


def check(case):
    (_check_entropy if case.verb is ppv.decompose_entropy else _check_variance)(case, case.run())


def _check_entropy(case, result):
    """For the parameters and then one new group. The first is learned from cells of equal draws."""
    p = simulate(case)
    draws = case.trace["posterior"].dataset.sizes["draw"] * CHAINS
    by_draw = p[np.argsort(_rows(..., True) % draws)].reshape(draws, -1, *p.shape[1:])
    left = [special.entr(q).sum(axis=-1) for q in (p.mean(axis=0), by_draw.mean(axis=1), p)]
    left = np.array([left[0], left[1].mean(axis=0), left[2].mean(axis=0), 0 * left[0]])
    expected = -np.diff(left, axis=0)
    # The entropy of a mean of m simulations is too low by about 1/m of what they leave unknown.
    bias = expected[1] / by_draw.shape[1]
    allowed = ERRORS * (result.mcse.values + np.sqrt(p.var(axis=0).sum(axis=-1) / SIMULATIONS))
    assert np.all(result.mcse.values <= 0.02 * left[0])
    assert np.all(abs(result.entropy.values - expected) <= allowed + bias), (result, expected)


def _check_variance(case, result):
    mean, terms = truth(case)
    expected, error = terms.mean(axis=0), terms.std(axis=0) / np.sqrt(SIMULATIONS)
    found, mcse = (a.values.reshape(len(a), -1) for a in (result.variance, result.mcse))
    assert found.shape == expected.shape
    total, draws = expected.sum(axis=0), case.trace["posterior"].dataset.sizes
    draws = draws["chain"] * draws["draw"]
    assert np.all(mcse <= 0.1 * total), "The errors are too wide to test anything."

    # Both sides use the same draws, so where ppv simulates nothing its error does not count.
    integrates = set(result.method.values) <= {"exact", "quadrature"}
    is_exact = integrates and case.steps[0] is ... and len(case.steps) <= 2
    allowed = ERRORS * np.hypot(error, total / draws if is_exact else mcse) + 1e-9
    centre_error = np.sqrt(mean.var(axis=0) * (1 / SIMULATIONS + (not integrates) / draws))
    centre = result.mean.values.ravel()
    assert np.all(abs(centre - mean.mean(axis=0)) <= ERRORS * centre_error + 1e-9), (
        f"mean {centre} for {mean.mean(axis=0)}"
    )
    assert np.all(abs(found - expected) <= allowed), f"terms\n{found}\nfor\n{expected}"
