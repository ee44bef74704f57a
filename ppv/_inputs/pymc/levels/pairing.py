"""Two dimensions that run over the same levels, as those of `a[:, None] + a[None, :]` do.

They are one axis, with one set of labels. So whatever is said of one must hold for the other.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from ppv._inputs.labels import positions
from ppv._inputs.pymc.fit.axes import Axis, AxisMap
from ppv._inputs.pymc.fit.fitted import Fitted
from ppv._inputs.pymc.graphs.operations import Tensor, value_ancestors
from ppv._messages import listing

SAME_LEVELS = (
    "Give both the same levels in the same order, with the data for all of them, and select points "
    "with `coords`."
)


def places_in_partner(
    fitted: Fitted, dim: str, labels: pd.Index, other: str, theirs: pd.Index
) -> np.ndarray:
    """Where each level that `other` is given lies among the `labels` of `dim`. All must match.

    If the two were fitted with different labels, their unseen levels pair up in order.
    """
    own, partner = (
        fitted.labels.get(name, pd.RangeIndex(fitted.lengths.get(name, 0))) for name in (dim, other)
    )
    mine, wanted = labels, theirs
    if not own.equals(partner):
        mine, wanted = _numbered(labels, own), _numbered(theirs, partner)
    places = np.arange(len(mine)) if mine.equals(wanted) else positions(wanted, mine)
    if len(mine) != len(wanted) or (places < 0).any() or len(set(places)) < len(places):
        raise ValueError(mismatch(dim, labels, other, theirs))
    return places


def _numbered(labels: pd.Index, fitted: pd.Index) -> pd.Index:
    places = positions(labels, fitted)
    places[places < 0] = len(fitted) + pd.factorize(labels[places < 0], use_na_sentinel=False)[0]
    return pd.Index(places)


def mismatch(dim: str, labels: pd.Index, other: str, theirs: pd.Index) -> str:
    return (
        f"In `new_data`, {other!r} is {listing(theirs, 3)} and {dim!r} is {listing(labels, 3)}, "
        f"but the model pairs them. {SAME_LEVELS}"
    )


def check_partners(
    axes: AxisMap,
    axis: Axis,
    tensors: Sequence[Tensor],
    labelled: Collection[str],
    given: Collection[str],
) -> None:
    """Labels for one of two dimensions may be meant to leave the other as it was.

    That matters if the `tensors` of the target use the axis in two roles, or if `given` data lie
    along the other. `labelled` are the dimensions that have labels in the new data.
    """
    graph = axes.graph
    paired = [dim for dim in graph.lengths if axes.named(dim) == axis]
    silent = [dim for dim in paired if dim not in labelled]
    if axis in axes.shortened or len(silent) in (0, len(paired)):
        return
    data = {graph.variables[name] for name in given}
    indices = {
        frozenset(data & value_ancestors(index, graph.names))
        for own, index in axes.looked_up(tensors)
        if own == axis
    }
    if (
        any(len(axes.places(tensor, axis)) > 1 for tensor in tensors)
        or len(indices - {frozenset()}) > 1
        or any(set(silent) & set(graph.dims[name]) for name in given)
    ):
        raise ValueError(
            f"The model pairs {listing(dim for dim in paired if dim in labelled)} with "
            f"{listing(silent)}, and `new_data` has labels for the first alone, so it is not clear "
            f"which levels of the second are meant. {SAME_LEVELS}"
        )
