"""The regression's parts, each against a plain computation or a known law."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from ppv._conditioning import envelopes, network
from ppv._conditioning.conditioner import Tile
from ppv._conditioning.descent import batches, with_ones
from ppv._conditioning.evidence import FALSE_ALARM, agreement, bar, squared_scores
from ppv._conditioning.features import Features, ranks, standardise
from ppv._conditioning.learners import stack
from ppv._conditioning.link import fit_curve
from ppv._conditioning.probes import Cubics, Neighbours, between_cells, quadratics
from ppv._conditioning.projection import Projection, nest
from ppv._conditioning.proposals import build_dictionary
from ppv._conditioning.pursuit import fit_linear, pursue
from ppv._conditioning.regression import Regression
from ppv._conditioning.variables import classify
from ppv._core.layout import Layout
from tests.helpers import N

LAYOUT = Layout(np.repeat(range(4), N // 4))
ROOTS = LAYOUT.root_weights.astype("f4")


def test_nested_projections_match_least_squares_without_each_fold(rng):
    rows, y = rng.normal(size=(9, N)), rng.normal(size=(N, 1))
    rows[2] = rows[0] - rows[1]
    basis, sizes = nest(rows.copy(), [4, 5])
    assert sizes == [3, 8]
    for size, count in zip(sizes, [4, 9], strict=True):
        inside = y - basis[:size].T @ (basis[:size] @ y)
        outside = inside + Projection(basis, LAYOUT.folds).overfit(inside, np.array([size]))
        for fold in LAYOUT.folds:
            rest = np.delete(np.arange(N), fold)
            slopes = np.linalg.lstsq(rows[:count, rest].T, y[rest])[0]
            expected = y[fold] - rows[:count, fold].T @ slopes
            np.testing.assert_allclose(outside[fold], expected, atol=1e-6)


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


@pytest.mark.parametrize("share", [0, 0.2])
def test_probes_measure_what_a_residual_holds(share, rng):
    z = rng.normal(size=(6, N))
    codes, folds = rng.integers(200, size=N), LAYOUT.batch // 5

    def residual(signal):
        return (np.sqrt(share) * standardise(signal) + rng.normal(size=N)) * ROOTS

    wave, effects = np.sin(9 * z[0]), rng.normal(size=200)[codes]
    for seen, error in (
        quadratics(z, residual(z[0] * z[1] + z[2] ** 2) * ROOTS, LAYOUT.folds),
        Cubics(z).held(residual(z[0] * z[1] * z[2]) * ROOTS, LAYOUT.folds),
        Neighbours(ranks(z[0])[None], folds, LAYOUT, 3).shared(residual(wave)[:, None]),
        between_cells(codes, residual(effects)[:, None], LAYOUT),
    ):
        # The error is that of pure noise. A signal adds twice its covariance with the noise.
        assert abs(seen - share) < 4 * np.hypot(error, 3 * np.sqrt(share / N))


def test_knots_close_in_on_a_jump(rng):
    index = rng.normal(size=N).astype("f4")
    target, fitted = standardise(1.0 * (index > 0.7)).astype("f4"), index
    for _ in range(8):
        curve = fit_curve(index, fitted, target, ROOTS)
        fitted = curve.fitted
    assert curve.loss < 0.005


@pytest.mark.parametrize(
    "mean",
    [
        lambda z: z[0] * z[1] + z[2] ** 2,
        lambda z: np.tanh(z.sum(axis=0)),
        lambda z: z[0] * (z[1] > 0.5),
        lambda z: z.max(axis=0),
    ],
)
def test_a_sparse_model_predicts_draws_that_it_never_saw(mean, rng):
    z = rng.normal(size=(10, N))
    features = Features([classify(z.T)], LAYOUT, as_labels=False)
    target = standardise(mean(z)).astype("f4")
    seen = np.arange(N) < N // 2
    roots = np.sqrt(seen / seen.sum()).astype("f4")
    hidden = np.where(seen, target, np.float32(100))
    start = fit_linear(with_ones(features.numbers).T, hidden, roots)
    found = pursue(build_dictionary(features), start, hidden, roots, 1, N / 2)
    assert np.mean(np.square(found.model.fitted - target)[~seen]) < 0.02


def test_the_network_has_the_gradient_of_its_loss(rng):
    first, second = network.FIRST, network.SECOND
    shapes = [(1, 2 * first, 4), (1, 2 * second, first + 1), (1, 1, first + 1 + second)]
    layers = [rng.normal(size=shape) / 4 for shape in shapes]
    inputs, target = rng.normal(size=(1, 4, 20)), rng.normal(size=(1, 20))
    slopes = [np.empty(shape) for shape in shapes]
    network.backpropagate(layers, inputs, target, slopes)
    for place, layer in enumerate(layers):

        def loss(values, place=place):
            moved = [*layers[:place], values.reshape(shapes[place]), *layers[place + 1 :]]
            return np.mean(np.square(network.predict(moved, inputs) - target)) / 2

        expected = approx_fprime(layer.ravel(), loss)
        np.testing.assert_allclose(slopes[place].ravel(), expected, atol=1e-5)


def test_the_envelopes_have_the_gradient_of_their_loss(rng):
    planes, scales = rng.normal(size=(1, 2, 5, 3)), rng.normal(size=(1, 2, 1))
    table, target = rng.normal(size=(1, 20, 3)), rng.normal(size=(1, 20))

    def loss(values):
        maxima = np.logaddexp.reduce(values[2:].reshape(2, 5, 3) @ table[0].T, axis=1)
        return np.mean(np.square(values[:2] @ maxima - target)) / 2

    _, by_plane, by_scale = envelopes.gradients(planes, scales, table, target)
    expected = approx_fprime(np.r_[scales.ravel(), planes.ravel()], loss)
    np.testing.assert_allclose(np.r_[by_scale.ravel(), by_plane.ravel()], expected, atol=1e-4)


def test_batches_follow_the_weights_and_never_hold_a_left_out_draw(rng):
    weights = np.array([[0, 0, 1, 3], [2, 1, 1, 0]]) / 4
    chosen = batches(weights, 100, rng)
    for row, own in zip(weights, chosen.transpose(1, 0, 2), strict=True):
        counts = np.bincount(own.ravel(), minlength=4)
        np.testing.assert_allclose(counts / own.size, row, rtol=4 * np.sqrt(3 / own.size))


def test_stacking_weighs_fits_by_their_precision_out_of_fold(rng):
    target = rng.normal(size=N)
    outside = target + rng.normal(size=(2, N)) * [[1], [2]]
    fits = np.stack([[np.ones(N), np.zeros(N)], outside], axis=1)
    assert stack(fits, target, LAYOUT.weights)[0, 0] == pytest.approx(0.8, abs=0.03)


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
