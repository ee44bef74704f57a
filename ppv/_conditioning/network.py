"""A small network of gated units, as a learned basis.

    h = gate(W₀ [x, 1]),  k = gate(W₁ [h, 1]),  m(x) = W₂ [h, 1, k],  gate(a, b) = a (1 + tanh b)

One such unit can be a sigmoid, a hinge, a product or a switch. Adam minimises the squared error
plus a penalty, for every training set at once. Arrays have shape (set, unit, draw).
"""

from dataclasses import dataclass

import numpy as np

from ppv._conditioning.descent import CORNER, Adam, batches, soft_sign, with_ones
from ppv._core.estimate import Array

FIRST, SECOND = 16, 8
STEPS, RATE = 2000, 0.03
# The directions that the first layer uses turn slowly, so they are found only this often.
REFRESH = 10


@dataclass(frozen=True)
class Prior:
    """The strengths of three penalties, in units of the noise variance per draw.

    `directions` is on the sum of W₀'s singular values, `inputs` on the sum of its columns'
    lengths, and `weights` on the sum of all absolute weights.
    """

    directions: float
    inputs: float
    weights: float


FEW_DIRECTIONS = Prior(directions=25, inputs=0, weights=0.1)
FEW_INPUTS = Prior(directions=8, inputs=5, weights=1.5)


def fit_networks(inputs: Array, target: Array, weights: Array, prior: Prior, size: float) -> Array:
    """Predictions at all draws from a network for each row of `weights`.

    `inputs` (input, draw) and `target` are standardised. Draws with a total weight of one are
    worth `size` independent ones.
    """
    rng, table, sets = np.random.default_rng(0), with_ones(inputs), len(weights)
    shapes = [(2 * FIRST, table.shape[1]), (2 * SECOND, FIRST + 1), (1, FIRST + 1 + SECOND)]
    start = np.concatenate([rng.normal(size=rows * ins) / np.sqrt(ins) for rows, ins in shapes])
    values = np.tile(start.astype("f4"), (sets, 1))
    gradient, adam = np.zeros_like(values), Adam(values.shape, RATE, STEPS)
    layers, slopes = _layers(values, shapes), _layers(gradient, shapes)
    layers[-1] /= SECOND
    first, first_slopes = layers[0][..., :-1], slopes[0][..., :-1]
    sizes = (size * weights.sum(axis=1, keepdims=True)).astype("f4")
    for step, draws in enumerate(batches(weights, STEPS, rng)):
        strength = backpropagate(layers, table.take(draws, 0).mT, target[draws], slopes) / sizes
        if step % REFRESH == 0:
            whitener = _inverse_root(first.mT @ first)
        lengths = np.sqrt(np.square(first).sum(axis=1, keepdims=True) + CORNER)
        pull = prior.directions * (first @ whitener) + prior.inputs * first / lengths
        first_slopes += strength[:, None] * pull
        gradient += prior.weights * strength * soft_sign(values)
        values += adam.step(gradient)
    return np.concatenate([predict([w[[k]] for w in layers], table.T) for k in range(sets)])


def predict(layers: list[Array], inputs: Array) -> Array:
    """m(x), for `inputs` whose last row is ones."""
    return (layers[2] @ _forward(layers, inputs)[0])[:, 0]


def backpropagate(layers: list[Array], inputs: Array, target: Array, slopes: list[Array]) -> Array:
    """The mean squared error of each set. Half of its gradient is written to `slopes`."""
    units, first_gate, second_gate = _forward(layers, inputs)
    errors = layers[2] @ units - target[:, None]
    pull = errors / target.shape[-1]
    slopes[2][:] = pull @ units.mT
    back = layers[2].mT * pull
    second = _through_gate(back[:, FIRST + 1 :], *second_gate)
    slopes[1][:] = second @ units[:, : FIRST + 1].mT
    first = _through_gate(back[:, :FIRST] + layers[1][..., :FIRST].mT @ second, *first_gate)
    slopes[0][:] = first @ inputs.mT
    return np.vecdot(errors, pull)


def _forward(layers: list[Array], inputs: Array) -> tuple[Array, list[Array], list[Array]]:
    """The units [h, 1, k], and the two factors of each layer's gates."""
    units = np.ones((len(layers[0]), FIRST + 1 + SECOND, inputs.shape[-1]), dtype=inputs.dtype)
    first = _gate(layers[0] @ inputs, units[:, :FIRST])
    second = _gate(layers[1] @ units[:, : FIRST + 1], units[:, FIRST + 1 :])
    return units, first, second


def _gate(sums: Array, out: Array) -> list[Array]:
    half = sums.shape[1] // 2
    opening = np.tanh(sums[:, half:])
    opening += 1
    np.multiply(sums[:, :half], opening, out=out)
    return [sums[:, :half], opening]


def _through_gate(back: Array, value: Array, opening: Array) -> Array:
    by_value = back * opening
    return np.concatenate([by_value, by_value * value * (2 - opening)], axis=1)


def _layers(flat: Array, shapes: list[tuple[int, int]]) -> list[Array]:
    """Views of each set's parameters as matrices."""
    parts = np.split(flat, np.cumsum([rows * ins for rows, ins in shapes])[:-1], axis=1)
    return [part.reshape(-1, *shape) for part, shape in zip(parts, shapes, strict=True)]


def _inverse_root(grams: Array) -> Array:
    values, vectors = np.linalg.eigh(grams)
    return vectors / np.sqrt(np.abs(values[:, None]) + FIRST * CORNER) @ vectors.mT
