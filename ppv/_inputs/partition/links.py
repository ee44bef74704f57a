"""The usual links, and the variance of a residual on their scale."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from ppv._core.estimate import Array

LATENT = "On the {} scale, the residual is {}, that of the latent variable."
LOGNORMAL = (
    "On the log scale, the residual is the lognormal approximation log(1 + variance / mean²), at "
    "the overall mean."
)


@dataclass(frozen=True)
class Link:
    """`function` takes NumPy or PyTensor, and the mean. `slope` is its derivative, from its value.

    `latent` is the variance of the variable whose sign a binary outcome shows, and its name.
    """

    name: str
    function: Callable[[Any, Any], Any]
    slope: Callable[[Array], Array]
    latent: tuple[float, str] = (0, "")


def _probit(xp: Any, p: Any) -> Any:
    return scipy.special.ndtri(p) if xp is np else -np.sqrt(2) * xp.erfcinv(2 * p)


GUMBEL = (np.pi**2 / 6, "π²/6")
OF_PROBABILITY = (
    Link(
        "logit",
        lambda xp, p: xp.log(p) - xp.log1p(-p),
        lambda x: 2 + 2 * np.cosh(x),
        (np.pi**2 / 3, "π²/3"),
    ),
    Link("probit", _probit, lambda x: np.sqrt(2 * np.pi) * np.exp(x**2 / 2), (1, "1")),
    Link("cloglog", lambda xp, p: xp.log(-xp.log1p(-p)), lambda x: np.exp(np.exp(x) - x), GUMBEL),
    Link("loglog", lambda xp, p: -xp.log(-xp.log(p)), lambda x: np.exp(np.exp(-x) + x), GUMBEL),
)
LOG = Link("log", lambda xp, mean: xp.log(mean), lambda x: np.exp(-x))
OF_MEAN = (
    *OF_PROBABILITY,
    LOG,
    Link("softplus", lambda xp, mean: xp.log(xp.expm1(mean)), lambda x: 1 + np.exp(-x)),
    Link("inverse square", lambda xp, mean: mean**-2.0, lambda x: 2 * np.abs(x) ** 1.5),
    Link("inverse", lambda xp, mean: 1 / mean, np.square),
)
