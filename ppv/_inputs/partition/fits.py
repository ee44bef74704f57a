"""The partition of one fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppv._conditioning.rows import Projection
from ppv._core.blocks import NO_EFFECTS
from ppv._core.estimate import Array
from ppv._diagnostics import mixing, tails
from ppv._diagnostics.doubts import Doubt
from ppv._inputs.opening import Readable, open_fit
from ppv._inputs.partition.predictors import ALL, OTHERS, Predictors, from_arrays
from ppv._inputs.partition.split import Split, over_rows
from ppv._inputs.request import Request
from ppv._inputs.traces.source import TraceSource
from ppv._inputs.traces.trace import Trace
from ppv._messages import listing
from ppv._results.description import RESIDUAL, Axes
from ppv._results.partition import GROUP, PREDICTOR, Partitioned, shares_of

# `by` needs the mean of every row at every draw at once.
MAX_VALUES = 200_000_000


def partition_fit(data: Any, request: Request, by: Any, scale: str) -> Partitioned:
    if isinstance(data, Readable):
        raise TypeError(
            f"A {type(data).__name__} has no rows and groups to split a variance among. Use "
            "`ppv.decompose` for its predictions; or fit the model with PyMC or Bambi, and pass "
            "the trace with `model=`."
        )
    if request.model is None:
        return _of_trace(data, request, by, scale)
    from ppv._inputs.partition.model import of_model

    return of_model(data, request, by, scale)


def _of_trace(data: Any, request: Request, by: Any, scale: str) -> Partitioned:
    if scale != "response":
        raise ValueError(
            "scale='link' needs `model=`, which says what the link is. Without it, give the linear "
            "predictor as `mean` and the latent variance as `var`, such as np.pi**2 / 3."
        )
    request.refuse(["new", "new_data"], "needs the model that made the trace. Pass `model=`.")
    if request.mean is None:
        raise ValueError(
            "`partition` needs the mean and the variance of each row at each draw, which simulated "
            "outcomes do not give. Pass `model=`; or for R² alone, `mean=` with `sd=` or `var=`."
        )
    source = open_fit(data, request)
    assert isinstance(source, TraceSource)
    axes = source.description.axes
    if axes.points < 2:
        raise ValueError(
            "`mean` has one value at each draw, but R² compares rows. Give the mean of every row, "
            "along a dimension of its own."
        )
    check_size(source.sample.size, axes, by)
    moments = (block.read()[NO_EFFECTS] for block in source.blocks())
    rows = ((m.mean.astype(float), [np.asarray(m.var, dtype=float)]) for m in moments)
    split = over_rows(rows, keep=by is not None)

    def predictors() -> Predictors:
        stored = Trace.of(data, request.sample_dims).groups.get("constant_data", xr.Dataset())
        arrays = {**axes.numbered().coords, **stored.data_vars}
        return from_arrays(axes, {str(name): array for name, array in arrays.items()})

    found = assembled(source, split, [], by, predictors)
    note = "Without the model, any group effects in the mean count among the predictors."
    notes = [source.description.notes[0], *source.sample.notes, note, *found.notes]
    return replace(found, notes=notes, facts={"method": "exact", "groups_known": "no"})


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
