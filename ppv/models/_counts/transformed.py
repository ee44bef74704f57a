"""The moments of a function of a new count, given G and given the unit's own rate."""

import numpy as np

from ppv._core.blocks import Moments
from ppv._core.estimate import Array
from ppv._inputs.transforms.laws import Law
from ppv._inputs.transforms.rules import Summary, over_normal
from ppv._inputs.transforms.transform import Transform
from ppv.models._counts.datatree import MAX_RATE
from ppv.models._counts.mixing import AtomicMixing, Mixing


def transformed_moments(
    transform: Transform, mixing: Mixing, rate: Array
) -> tuple[Moments, Moments]:
    """`rate` has one from each draw of G, with shape (draw, 1)."""
    law = Law("poisson", transform)
    is_spread = isinstance(mixing, AtomicMixing) or bool(mixing.sigmas.any())
    # A lognormal rate gives every power of the count a mean, but no exponential.
    if not (is_spread and np.isinf(transform.growth(1))):
        mean, between, within = (part[:, None] for part in _over_rates(law, mixing))
        if np.isfinite(between + within).all():
            return Moments(mean, between + within), Moments(*law.moments(rate), within)
    missing = Moments(np.zeros(rate.shape), undefined=np.ones(1, dtype=bool))
    return missing, missing


def _over_rates(law: Law, mixing: Mixing) -> Summary:
    def at(thetas: Array) -> tuple[Array, Array]:
        return law.moments(np.exp(np.minimum(thetas, np.log(MAX_RATE))))

    if not isinstance(mixing, AtomicMixing):
        return over_normal(lambda nodes: at(mixing.mus[:, None] + mixing.sigmas[:, None] * nodes))
    means, variances = at(mixing.thetas)
    mean = mixing.average(means)
    between = mixing.average(np.square(means - np.repeat(mean, mixing.sizes)))
    return Summary(mean, between, mixing.average(variances))
