"""Calling a model that the user supplies."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ppv._core.estimate import Array

type Candidate = Callable[..., Any]


def checked_candidates(candidates: Any, argument: str) -> Mapping[str, Candidate]:
    if (
        not isinstance(candidates, Mapping)
        or not candidates
        or not all(map(callable, candidates.values()))
    ):
        raise TypeError(
            f"`{argument}` must map names to functions that fit counts, such as "
            f"{{'REP': ppv.models.rep}}; got {candidates!r}."
        )
    return candidates


def fit_candidate(candidate: Candidate, y: Array, rng: np.random.Generator) -> Any:
    """Fit a copy of `y`, with a seed if the function takes one and has not been given one."""
    seed = int(rng.integers(2**31))
    parameter = inspect.signature(candidate).parameters.get("random_seed")
    takes_seed = parameter is not None and parameter.default in (None, parameter.empty)
    return candidate(y.copy(), **({"random_seed": seed} if takes_seed else {}))
