"""Naming the terms of a split, and putting its draws back into chains."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ppv._conditioning.rows import Projection
from ppv._core.estimate import Array
from ppv._diagnostics import mixing, tails
from ppv._diagnostics.doubts import Doubt
from ppv._inputs.partition.predictors import ALL, OTHERS, Predictors
from ppv._inputs.partition.split import Split
from ppv._messages import listing
from ppv._results.description import RESIDUAL, Axes
from ppv._results.partition import GROUP, PREDICTOR, Partitioned, shares_of

# `by` needs the mean of every row at every draw at once.
MAX_VALUES = 200_000_000


def check_size(draws: int, axes: Axes, by: Any) -> None:
    if by is not None and draws * axes.points > MAX_VALUES:
        raise ValueError(
            f"`by` needs {draws:,} draws at {axes.points:,} rows at once; the limit is "
            f"{MAX_VALUES:,} values. Select fewer draws or rows with `coords`."
        )


def assembled(
    source: Any,
    split: Split,
    groups: Sequence[str],
    by: Any,
    predictors: Callable[[], Predictors],
    extra: Array | float = 0.0,
) -> Partitioned:
    """Name the terms of a `split`, add the `extra` residual, and put the draws back in order."""
    steps: dict[str, Projection | None] = {ALL: None}
    if by is not None and split.means:
        steps = _without_idle_rest(predictors().split(by, split.means[0]), split)
    # In `y ~ year + (1|year)` a predictor has the name of a group.
    names = [*steps, *(f"new {name}" if name in steps else name for name in groups), RESIDUAL]
    if twice := [name for place, name in enumerate(names) if name in names[:place]]:
        raise ValueError(
            f"Two terms would be called {twice[0]!r}. Give the predictor another name, as in "
            f"by={{'other name': {twice[0]!r}}}, or rename the group."
        )
    terms = np.array([own.terms(list(steps.values())) for own in (split, *split.halves)])
    terms[..., -1] += np.asarray(extra)
    layout, axes = source.layout, source.description.axes
    warnings = []
    if mixing.disagree(np.nan_to_num(shares_of(terms[0])), layout).any():
        warnings.append(f"Do not rely on the intervals: {Doubt.POOR_MIXING.value}.")
    if tails.uneven_weights(layout):
        warnings.append(f"Do not rely on the intervals: {Doubt.UNEVEN_WEIGHTS.value}.")
    places, coords = _as_chains(source.sample.labels, None if layout.uniform else layout.weights)
    notes = [] if layout.uniform else ["The draws were resampled by their weights, and renumbered."]
    if len(axes.sizes) > 1:
        notes.append(f"Each element along {listing(axes.sizes)} is a row; `coords` selects some.")
    return Partitioned(
        source.description.target,
        dict(
            zip(names, [PREDICTOR] * len(steps) + [GROUP] * len(groups) + [RESIDUAL], strict=True)
        ),
        terms[:, places],
        coords,
        axes.points,
        notes=notes,
        warnings=warnings,
    )


def _without_idle_rest(
    steps: dict[str, Projection | None], split: Split
) -> dict[str, Projection | None]:
    """The other predictors get no term if they explain nothing, as those of the noise do not."""
    *named, last = steps
    if last != OTHERS or not named:
        return steps
    rest = split.terms(list(steps.values()))[:, len(named)]
    is_idle = (rest <= 1e-12 * split.between).all()
    return {name: steps[name] for name in named} if is_idle else steps


def _as_chains(labels: dict[Any, Array], weights: Array | None) -> tuple[Array, dict[str, Array]]:
    """Which of the sample's draws goes where in (chain, draw), so that ArviZ can read them.

    They return to the order of their labels. Weights become repeats, by systematic resampling.
    """
    frame = pd.DataFrame({str(dim): values for dim, values in labels.items()})
    order = frame.sort_values(list(frame), kind="stable").index.to_numpy()
    lengths = frame["chain"].value_counts() if "chain" in frame else pd.Series([len(frame)])
    count = len(lengths) if lengths.nunique() == 1 or weights is not None else 1
    size = len(order) // count * count
    coords = {"chain": np.arange(count), "draw": np.arange(size // count)}
    if weights is not None:
        picked = np.searchsorted(weights[order].cumsum(), (np.arange(size) + 0.5) / size)
        return order[picked].reshape(count, -1), coords
    places = order.reshape(count, -1)
    if "chain" in frame and count == len(lengths):
        coords["chain"] = labels["chain"][places[:, 0]]
    draws = frame["draw" if "draw" in frame else frame.columns[-1]].to_numpy()[places]
    if (draws == draws[0]).all() and pd.Index(draws[0]).is_unique:
        coords["draw"] = draws[0]
    return places, coords
