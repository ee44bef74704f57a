"""Stochastic gradient descent on several training sets at once, in single precision."""

import numpy as np

from ppv._core.estimate import Array

BATCH = 128
# How much of its running averages Adam forgets in a step: of the gradient, and of its square.
FORGET, FORGET_SQUARE = 0.1, 0.01
# Rounds off the corner of a penalty, so that it has a gradient at zero.
CORNER = 1e-4


class Adam:
    """Kingma and Ba's steps, for parameters of this `shape`."""

    def __init__(self, shape: tuple[int, ...], rate: float, steps: int) -> None:
        self.mean, self.square = np.zeros((2, *shape), dtype="f4")
        # The rate rises while the averages fill, and falls to nothing over the second half.
        done = np.arange(steps)
        rates = np.minimum((done + 1) * FORGET_SQUARE, 2 * (1 - done / steps)).clip(max=1)
        self.rates = iter((rate * rates).tolist())

    def step(self, gradient: Array) -> Array:
        self.mean += FORGET * (gradient - self.mean)
        self.square += FORGET_SQUARE * (np.square(gradient) - self.square)
        return -next(self.rates) * self.mean / (np.sqrt(self.square) + np.finfo("f4").eps)


def batches(weights: Array, steps: int, rng: np.random.Generator) -> Array:
    """Draws with shape (step, set, BATCH), in shuffled passes that follow each row of `weights`."""
    found = []
    for row in weights:
        count, edges = np.count_nonzero(row), np.cumsum(row)
        offsets = rng.random((-(-steps * BATCH // count), 1))
        passes = np.searchsorted(edges, (np.arange(count) + offsets) * edges[-1] / count)
        found.append(rng.permuted(passes, axis=1).ravel()[: steps * BATCH].reshape(steps, BATCH))
    return np.stack(found, axis=1)


def with_ones(inputs: Array) -> Array:
    """(input, draw) values as a (draw, input) table whose last column is ones."""
    table = np.ones((inputs.shape[1], len(inputs) + 1), dtype="f4")
    table[:, :-1] = inputs.T
    return table


def soft_sign(values: Array) -> Array:
    """The gradient of Σ |value|."""
    return values / np.sqrt(np.square(values) + CORNER)
