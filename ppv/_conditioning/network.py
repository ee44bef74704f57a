"""Small networks, as learned bases. One model and one way of training serve four priors.

The loss is the mean squared error, plus 2σ²/n times

    sparsity × Σ log(1 + |weight|)  +  rank × Σ log(1 + s / 3) × 3

where s are the singular values of the inputs' weights. The log spares the large weights that a
jump or a crease needs. Each round bounds the penalty by a quadratic, and descends on that.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppv._core.blocks import runs
from ppv._core.estimate import Array

BATCH, ROUNDS = 128, 16
# Steps in a round at 4,000 draws. They grow as the root of the draws.
STEPS = 100
# Rounds off the corner of a penalty, so that it has a gradient at zero.
CORNER = 0.01


@dataclass(frozen=True)
class Network:
    """`arities` has the number of rows of each unit in each layer, as in `units.py`.

    Switches start `steep` along one input each. A weight's steps grow with its size by `growth`.
    If `aligned`, each row of the first layer keeps to one of that many inputs.
    """

    arities: tuple[tuple[int, ...], ...]
    rate: float
    sparsity: float
    rank: float = 0
    steep: float = 0
    growth: float = 0
    aligned: int = 0

    @cached_property
    def edges(self) -> Array:
        return np.cumsum([0, *(arity for layer in self.arities for arity in layer), 1])

    @cached_property
    def layers(self) -> Array:
        return np.cumsum([0, *map(len, self.arities), 1])

    @cached_property
    def sees(self) -> Array:
        """Which units feed each row."""
        earlier = np.repeat(self.layers[:-1], np.diff(self.edges[self.layers]))
        return np.arange(self.layers[-2]) < earlier[:, None]

    def free(self, width: int) -> Array:
        """Ones for the weights that may differ from zero, given so many inputs."""
        first = np.ones((self.edges[-1], width + 1), dtype="f4")
        if self.aligned:
            rows = np.arange(self.edges[self.layers[1]])
            first[rows, :-1] = rows[:, None] % self.aligned == np.arange(width)
        return np.r_[first.ravel(), self.sees.ravel()]


# For creases, for a few smooth directions, and for jumps.
NETWORKS = (
    Network(((4,) * 8 + (16,) * 2, (4, 4, 2, 2, 2, 2)), rate=0.1, sparsity=3, rank=3, steep=3),
    Network(((1,) * 10 + (2,) * 8, (1, 1, 2, 2, 2, 2)), rate=0.05, sparsity=0.5, rank=15),
    Network(
        ((1,) * 12 + (2,) * 6, (1, 1) + (2,) * 6, (2, 2)), rate=0.04, sparsity=4, steep=6, growth=2
    ),
)


def aligned_network(width: int) -> Network:
    """For steps in the first `width` inputs, and for extremes of subsets, which its biases pick."""
    arities = (max(width, 3),) * 8 + (1,) * width, (4,) * 4 + (2,) * 4 + (1, 1)
    return Network(arities, rate=0.06, sparsity=1.2, steep=3, growth=1, aligned=width)


def fit_network(
    network: Network, inputs: Array, target: Array, weights: Array, size: float, seed: int
) -> Array:
    """Predictions at all draws, from those that have `weights` and are worth `size` in all.

    `inputs` (input, draw) and `target` are standardised.
    """
    # Imported late, because numba is slow to load.
    from ppv._conditioning.units import FORGET_SQUARE, descend, forward

    rng, edges, layers = np.random.default_rng(seed), network.edges, network.layers
    table = np.ones((len(target), len(inputs) + 1), dtype="f4")
    table[:, :-1] = inputs.T
    state = np.zeros((3, edges[-1] * (table.shape[1] + layers[-2])), dtype="f4")
    free = network.free(len(inputs))
    state[0] = starting_weights(network, len(inputs), rng) * free
    steps = ROUNDS * int(STEPS * np.sqrt(len(target) / 4000))
    # The rate rises while Adam's averages fill, and falls to nothing over the second half.
    done = np.arange(1, steps + 1)
    rates = network.rate * np.minimum(done * FORGET_SQUARE, 2 * (1 - done / steps)).clip(max=1)
    draws, noise = batches(weights, steps, rng), 1.0
    for turn, part in enumerate(runs(steps, steps // ROUNDS), 1):
        # The penalty comes in slowly, or it would kill units before they had learned anything.
        strength = noise / size * min(3 * turn / ROUNDS, 1)
        penalty = quadratic_bound(network, state[0], len(inputs), strength)
        pace, own = free * (1 + network.growth * np.abs(state[0])), rates[part].astype("f4")
        noise = descend(state, edges, layers, table, target, draws[part], own, pace, *penalty)
    fitted = np.empty_like(target)
    for part in runs(len(target), 8 * BATCH):
        work = np.zeros((3, edges[-1] + 2, len(table[part])), dtype="f4")
        forward(state[0], edges, layers, table[part], work)
        fitted[part] = work[0, edges[-1] - 1]
    return fitted


def starting_weights(network: Network, width: int, rng: np.random.Generator) -> Array:
    """A and V, flattened. The output starts near zero."""
    sees, arities = network.sees, np.diff(network.edges)
    first = rng.normal(size=(len(sees), width + 1)) / np.sqrt(width + 1)
    first[sees.any(axis=1)] /= 2
    if network.aligned:
        first[:, -1] = rng.normal(size=len(first)) / 2
    later = rng.normal(size=sees.shape) * sees / np.sqrt(sees.sum(axis=1, keepdims=True) + 1) / 3
    # Every row is a switch but a gate's value, and a maximum over earlier units.
    switches = ~(sees.any(axis=1) & np.repeat(arities > 2, arities))
    switches[network.edges[:-1][arities == 2]] = False
    rows, signs = np.flatnonzero(switches), np.repeat((-1) ** np.arange(len(arities)), arities)
    first[rows, np.arange(len(rows)) % (network.aligned or width)] += network.steep * signs[rows]
    first[-1] = 0
    return np.r_[first.ravel(), later.ravel()]


def quadratic_bound(
    network: Network, weights: Array, width: int, strength: float
) -> tuple[Array, Array]:
    """The `decay` and `metric` of the quadratic that touches the penalty at these `weights`."""
    sizes, split = np.hypot(weights, CORNER), network.edges[-1] * (width + 1)
    decay = np.float32(strength * network.sparsity) / (sizes * (1 + sizes))
    decay[width : split : width + 1] = 0
    metric = np.zeros((width + 1, width + 1), dtype="f4")
    if network.rank:
        first = weights[:split].reshape(-1, width + 1)[:, :-1]
        values, vectors = np.linalg.eigh(first.T @ first)
        singular = np.sqrt(np.abs(values) + width * CORNER**2)
        scales = strength * network.rank / (singular * (1 + singular / 3))
        metric[:-1, :-1] = vectors * scales @ vectors.T
    return decay, metric


def batches(weights: Array, steps: int, rng: np.random.Generator) -> Array:
    """Draws with shape (step, BATCH), in shuffled passes that follow the `weights`."""
    count, edges = int(np.count_nonzero(weights)), np.cumsum(weights)
    offsets = rng.random((min(-(-steps * BATCH // count), ROUNDS), count))
    passes = np.searchsorted(edges, (np.arange(count) + offsets) * edges[-1] / count)
    return np.resize(rng.permuted(passes, axis=1), (steps, BATCH))
