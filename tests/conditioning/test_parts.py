"""The regression's parts, each against a plain computation or a known law."""

from functools import partial
from itertools import product

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import eval_legendre, softmax

from ppv._conditioning import units
from ppv._conditioning.conditioner import Tile
from ppv._conditioning.evidence import FALSE_ALARM, agreement, bar, squared_scores
from ppv._conditioning.features import Features, legendre, standardise
from ppv._conditioning.index import add_features, beyond, fit_index
from ppv._conditioning.learners import linked, stack
from ppv._conditioning.network import Network, batches, quadratic_bound, starting_weights
from ppv._conditioning.probes import between_cells, products
from ppv._conditioning.projection import Projection, nest
from ppv._conditioning.pursuit import pursue
from ppv._conditioning.regression import Regression
from ppv._conditioning.residuals import Residuals
from ppv._conditioning.variables import classify
from ppv._conditioning.waves import climb
from ppv._core.layout import Layout
from tests.helpers import N

LAYOUT = Layout(np.repeat(range(4), N // 4))
ROOTS = LAYOUT.root_weights.astype("f4")


def test_nested_projections_match_least_squares_without_each_fold(rng):
    rows, y = rng.normal(size=(9, N)), rng.normal(size=(1, N))
    rows[2] = rows[0] - rows[1]
    basis, sizes = nest(rows.copy(), [4, 5])
    assert sizes == [3, 8]
    projection = Projection(basis, LAYOUT.folds)
    for size, count in zip(sizes, [4, 9], strict=True):
        [outside] = projection.residuals(y, np.array([size]))[1]
        for place, fold in enumerate(LAYOUT.folds):
            rest = np.delete(np.arange(N), fold)
            expected = y[0] - np.linalg.lstsq(rows[:count, rest].T, y[0, rest])[0] @ rows[:count]
            np.testing.assert_allclose(outside[fold], expected[fold], atol=1e-6)
            np.testing.assert_allclose(projection.without(place, size, y)[0], expected, atol=1e-6)


def test_a_search_of_noise_passes_the_bar_as_rarely_as_promised(rng):
    rows, searches = rng.normal(size=(100, 500)), 2000
    noise = rng.normal(size=(500, searches)) * np.abs(rows[0, :, None])
    passed = (squared_scores(rows, noise).max(axis=0) > bar(1, len(rows))).sum()
    assert 0 < passed < searches * FALSE_ALARM + 3 * np.sqrt(searches * FALSE_ALARM)


def test_agreement_is_unbiased_and_knows_its_error(rng):
    sums = rng.normal(size=(4, 50, 2000))
    estimate, error = agreement(sums)
    assert estimate.std() / np.sqrt(np.mean(error**2)) == pytest.approx(1, abs=0.06)
    estimate, _ = agreement(sums + 0.25)
    assert abs(estimate.mean() - 50) < 4 * estimate.std() / np.sqrt(2000)


def test_products_are_every_one_of_their_degree_once(rng):
    places, levels = rng.uniform(-1, 1, (3, 5)), rng.normal(size=(2, 5))
    found = products(legendre(places, 4)[1:], levels)
    for degree, rows in enumerate(found, 1):
        expected = [
            eval_legendre(np.c_[list(powers[:3])], places).prod(0)
            * (levels ** np.c_[list(powers[3:])]).prod(0)
            for powers in product(*[range(5)] * 3, *[range(2)] * 2)
            if sum(powers) == degree
        ]
        np.testing.assert_allclose(np.sort(rows, axis=0), np.sort(expected, axis=0), atol=1e-5)


@pytest.mark.parametrize("share", [0, 0.2])
def test_the_probe_of_cells_measures_what_a_residual_holds(share, rng):
    codes = rng.integers(200, size=N)
    signal = np.sqrt(share) * standardise(rng.normal(size=200)[codes])
    residuals = (signal + rng.normal(size=(1, N))) * ROOTS
    seen, error = between_cells(codes, residuals, LAYOUT.batch // 5, LAYOUT)
    # The error is that of pure noise. A signal adds twice its covariance with the noise.
    assert abs(seen - share) < 4 * np.hypot(error, 3 * np.sqrt(share / N))


@pytest.mark.parametrize(
    "hidden",
    [
        lambda z: z[0] * z[1] * z[2],
        lambda z: np.square(z.sum(axis=0)),
        lambda z: np.sin(2 * z.sum(axis=0)),
        lambda z: np.sin(12 * z[4]),
    ],
)
def test_the_probes_see_structure_and_not_noise(hidden, rng):
    z, noise = rng.normal(size=(10, N)), rng.normal(size=(20, N))
    noise[0] += standardise(hidden(z)) / 2
    residuals = noise * ROOTS
    probes = Regression([classify(z.T)], LAYOUT).probes
    seen, errors = probes.run(residuals + z[0] * ROOTS, Residuals.of(*[residuals] * 2), np.ones(20))
    excess = (seen - 4 * errors).max(axis=0)
    assert excess[0] > 0.02
    assert not excess[1:].any()


def test_a_wave_is_found_from_a_frequency_near_it(rng):
    z, frequency = rng.normal(size=(6, N)), rng.normal(size=6) * 3
    pull = np.sin(frequency @ z + 1) + rng.normal(size=N)
    np.testing.assert_allclose(climb(frequency + 0.5, z, pull), frequency, atol=0.1)


def test_each_point_takes_on_features_of_its_own(rng):
    shared, own, y = rng.normal(size=(3, N)), rng.normal(size=(2, 4, N)), rng.normal(size=(2, N))
    y += own[:, 0] + shared[0]
    basis = nest(shared.copy(), [3])[0]
    straight = Residuals.of(*Projection(basis, LAYOUT.folds).residuals(y, np.array([3, 3])))
    fit = add_features(straight, beyond(own, basis), LAYOUT.folds)
    for point, design in enumerate(np.vstack([shared, rows]) for rows in own):
        fold, rest = LAYOUT.folds[0], slice(N // 4, N)
        inside, outside = (
            y[point] - np.linalg.lstsq(design[:, rows].T, y[point, rows])[0] @ design
            for rows in (slice(None), rest)
        )
        np.testing.assert_allclose(fit.inside[point], inside, atol=1e-3)
        # The two sets are orthogonal over all draws, and only nearly so without a fold.
        assert np.mean(np.square(fit.outside[point, fold] - outside[fold])) < 7 / N


@pytest.mark.parametrize("link", [np.exp, np.tanh, lambda t: np.maximum(t, 0)])
def test_an_index_is_fitted_from_a_poor_start(link, rng):
    z = rng.uniform(-1, 1, (6, N))
    target = (standardise(link(z.sum(axis=0) / 2)) * ROOTS).astype("f4")
    design = (np.vstack([np.ones(N), z]) * ROOTS).astype("f4")
    fit = fit_index([design], design[1:5].sum(axis=0), target, ROOTS, LAYOUT.folds)
    assert fit.loss < 0.003


@pytest.mark.parametrize(
    "mean",
    [lambda z: z[0] * z[1] + z[2] ** 2, lambda z: z[0] * np.abs(z[1]), lambda z: z.max(axis=0)],
)
def test_a_sparse_model_predicts_draws_that_it_never_saw(mean, rng):
    z = rng.normal(size=(10, N))
    families = Features([classify(z.T)], LAYOUT, as_labels=False).families
    target, seen = standardise(mean(z)).astype("f4"), (np.arange(N) >= N // 4).astype("f4")
    projection = Projection(nest(np.vstack([np.ones(N), z]), [11])[0], LAYOUT.folds)
    hidden = np.where(seen, target, np.float32(100))
    fitted, _ = pursue(families, partial(projection.without, 0, 11), hidden, ROOTS, seen, 1, N)
    assert np.mean(np.square(fitted - target)[seen == 0]) < 0.02


SMALL = Network(((1, 2, 3), (2, 4, 1)), rate=0, sparsity=2, rank=5)


def plain_network(weights, table):
    """The equations of `units.py`, a unit at a time."""
    edges, hidden = SMALL.edges, np.zeros((6, len(table)))
    first, later = (w.reshape(edges[-1], -1) for w in np.split(weights, [edges[-1] * 4]))
    for unit in range(6):
        z = (first @ table.T + later @ hidden)[edges[unit] : edges[unit + 1]]
        if len(z) > 2:
            hidden[unit] = (softmax(z, axis=0) * z).sum(axis=0)
        else:
            hidden[unit] = np.tanh(z[0]) if len(z) == 1 else z[0] * (1 + np.tanh(z[1]))
    return first[-1] @ table.T + later[-1] @ hidden


def test_the_compiled_network_has_the_value_and_gradient_of_its_equations(rng):
    weights, table = starting_weights(SMALL, 3, rng), rng.normal(size=(20, 4))
    work, gradient = np.zeros((3, SMALL.edges[-1] + 2, 20), "f4"), np.empty(len(weights), "f4")
    arguments = weights.astype("f4"), SMALL.edges, SMALL.layers, table.astype("f4"), work
    units.forward(*arguments)
    output = work[0, SMALL.edges[-1] - 1]
    # Its exp is good to about one part in a thousand.
    np.testing.assert_allclose(output, plain_network(weights, table), atol=5e-3)
    output[:] = 1 / 20
    units.backward(*arguments, gradient)
    expected = approx_fprime(weights, lambda w: plain_network(w, table).mean())
    free = np.r_[np.ones(SMALL.edges[-1] * 4, bool), SMALL.sees.ravel()]
    np.testing.assert_allclose(gradient[free], expected[free], atol=5e-3)


def test_the_quadratic_bound_has_the_gradient_of_the_penalty(rng):
    rows = SMALL.edges[-1]
    weights = rng.uniform(0.3, 2, rows * 10) * rng.choice([-1, 1], rows * 10)

    def penalty(values):
        first = values[: rows * 4].reshape(rows, 4)[:, :3]
        sizes = np.abs(np.r_[first.ravel(), values[rows * 4 :]])
        return 2 * np.log1p(sizes).sum() + 5 * 3 * np.log1p(np.linalg.svdvals(first) / 3).sum()

    decay, metric = quadratic_bound(SMALL, weights, 3, 1.0)
    gradient = decay * weights
    gradient[: rows * 4] += (weights[: rows * 4].reshape(rows, 4) @ metric).ravel()
    np.testing.assert_allclose(gradient, approx_fprime(weights, penalty), atol=2e-3)


def test_batches_follow_the_weights_and_never_hold_a_left_out_draw(rng):
    weights = np.tile([0, 1, 3, 4], 100) / 800
    counts = np.bincount(batches(weights, 100, rng).ravel() % 4, minlength=4)
    np.testing.assert_allclose(counts / counts.sum(), 100 * weights[:4], rtol=4 * np.sqrt(7 / 4800))


def test_stacking_weighs_fits_by_their_precision_out_of_fold(rng):
    outside = rng.normal(size=(2, N)) * [[1], [2]] * ROOTS
    candidates = np.stack([[np.ones(N), np.zeros(N)], outside], axis=1)
    assert stack(candidates)[0, 0] == pytest.approx(0.8, abs=0.03)


def test_a_rising_curve_restores_a_threshold(rng):
    fit, weights = rng.normal(size=N), 1.0 * (np.arange(N) < N // 2)
    target = np.where(weights, fit > 0.7, 100)
    assert np.mean(np.square(linked(fit, weights, target) - (fit > 0.7))) < 0.002


def test_widening_adds_in_quadrature_and_does_not_cancel(rng):
    estimate = LAYOUT.average(rng.normal(size=(N, 50)))
    amount = np.full(50, 0.2)
    one, *others = (estimate.widened(amount, [seed]) for seed in range(100))
    np.testing.assert_array_equal(one.value, estimate.value)
    np.testing.assert_allclose(one.error, np.hypot(0.2, estimate.error), rtol=0.01)
    variances = [(one - other).error[0] ** 2 for other in others]
    assert np.mean(variances) == pytest.approx(2 * 0.2**2, rel=0.1)


def test_fitted_conditional_means_are_near_the_true_ones(rng):
    z = rng.normal(size=(N, 9))
    mean = z.reshape(N, 3, 3).sum(axis=2).max(axis=1)
    tile = Tile((mean + rng.normal(size=N))[:, None], LAYOUT)
    fit = Regression([classify(z)], LAYOUT).fit(tile)
    for fitted in (fit.inside, fit.outside):
        assert np.mean(np.square(fitted[:, 0] + tile.origin - mean)) < 0.04 * mean.var()
