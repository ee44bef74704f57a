"""What must hold for any input at all, on seeded random ones."""

import numpy as np
import pytest

import ppv
from tests.helpers import draws

pytestmark = pytest.mark.filterwarnings("ignore::ppv.ReliabilityWarning")

COLUMNS = [
    lambda z: z,
    lambda z: np.exp(3 * z),
    lambda z: 1 / z,
    lambda z: 1.0 * (z > 1.5),
    lambda z: np.rint(2 * z),
    lambda z: np.rint(50 * z),
    lambda z: np.maximum(z, 0),
    lambda z: 0 * z,
    lambda z: 1e9 + z,
]
TARGETS = [
    lambda z, noise: noise,
    lambda z, noise: z[0] + z[-1],
    lambda z, noise: z.prod(axis=0) + noise / 10,
    lambda z, noise: 1.0 * (z.sum(axis=0) + noise > 2),
    lambda z, noise: -np.exp(2 * z[0] + noise),
    lambda z, noise: np.rint(z.max(axis=0)),
    lambda z, noise: 1e-12 * (np.sign(z[0]) + noise),
]


def awkward(seed):
    """Few draws or many, with ties, heavy tails, copied columns and uneven weights."""
    rng = np.random.default_rng(seed)
    size, width = rng.choice([20, 60, 400, 2000]), rng.choice([1, 2, 3, 7, 30])
    z = rng.normal(size=(width, size))[:, rng.integers(size, size=size) if seed % 5 == 0 else ...]
    z = z.reshape(width, size)
    x = np.stack([COLUMNS[rng.integers(len(COLUMNS))](row) for row in z], axis=1)
    y = TARGETS[seed % len(TARGETS)](z, rng.normal(size=size))
    weights = np.exp(2 * rng.normal(size=size)) if seed % 3 == 0 else None
    return draws(x=np.c_[x, x[:, 0]], y=y), weights


@pytest.mark.parametrize("seed", range(14))
def test_awkward_draws_give_finite_terms_and_ordered_limits(seed):
    data, weights = awkward(seed)
    result = ppv.decompose(data, "y", ["x"], weights=weights)
    assert np.isfinite(result.variance).all() and np.isfinite(result.mcse).all()
    assert not (result.share_lower > result.share_upper).any()
    assert not ((result.share_lower < 0) | (result.share_upper > 1)).any()
