"""The private names of PyMC and its kin that have no public equal. No other file uses any."""

from typing import Any

from pymc.distributions.transforms import _default_transform as default_transform
from pytensor.graph.replace import _vectorize_node

__all__ = ["default_transform", "tree_sampler", "vectorises"]

vectorises = _vectorize_node.register


def tree_sampler(op: type) -> Any:
    from pymc_bart.utils import _get_posterior_sampler

    return _get_posterior_sampler(op)
