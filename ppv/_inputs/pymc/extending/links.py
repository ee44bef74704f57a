"""Operations that link the levels of an axis, such as a cumulative sum or a Cholesky factor.

Each runs over the fitted levels joined to the unseen ones. That is right only if it leaves the
fitted levels as they were, which is checked.
"""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from pytensor.graph import ancestors

from ppv._inputs.pymc.extending.pieces import picked
from ppv._inputs.pymc.fit.axes import Axis
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    constant,
    indexed_axes,
    operation,
    take,
    uncopied,
)
from ppv._inputs.pymc.graphs.shapes import MisfitError, declared_shape
from ppv._inputs.pymc.levels.spans import View
from ppv._inputs.pymc.levels.ties import MATRICES, SEQUENCES
from ppv._messages import listing

if TYPE_CHECKING:
    from ppv._inputs.pymc.extending.extension import Extension

# With these, a level is set beside one before it, as in a lag or a difference.
SHIFTS = {"Subtensor", "IncSubtensor", "Join"}


class RevisionError(ValueError):
    """More levels along an `axis` would change the fitted ones."""

    def __init__(self, axis: Axis, message: str) -> None:
        super().__init__(message)
        self.axis = axis


class Links:
    def __init__(self, extension: "Extension") -> None:
        self.extension, self.statistics = extension, extension.statistics
        self.axes, self.graph, self.changes = extension.axes, extension.graph, extension.changes

    def linked(self, tensor: Tensor, view: View, axis: Axis) -> Tensor:
        change, name = self.changes.by_axis[axis], operation(tensor)
        is_seen, plain = (
            self.statistics.is_seen(tensor),
            partial(self.extension.rebuilt, tensor, view),
        )
        is_rank = name == "ArgSortOp" and change.labelled and not is_seen
        if name in ("Softmax", "LogSoftmax") or is_rank:
            if is_seen or (is_rank and not self.extension.is_given(tensor)):
                self.extension.freezing.check_complete(tensor, view)
            return plain()
        is_matrix = name in MATRICES or name == "Vectorised"
        is_in_order = change.labelled and change.stepwise and not change.objection
        continues = is_in_order and (name in SEQUENCES | SHIFTS or self.axes.shifted(tensor))
        if (is_matrix and self.axes.of(tensor).count(axis) > 1) or not (is_seen or continues):
            return plain()
        latent = set(self.graph.roots([tensor])) & set(self.axes.variables_on(axis))
        if change.repeated and (is_matrix or not latent):
            return plain()
        if not change.labelled and latent & self.changes.undrawn and (is_matrix or change.stepwise):
            return plain()

        continued = self.continued(tensor, view, axis)
        if not (is_matrix or name in SEQUENCES or axis in self.axes.shortened):
            if change.unseen_count and change.is_numbered_in_order:
                # With every level asked for, the comparison below would pass any operation.
                self.check_continues(tensor, view, axis)
            # Most likely it acts row by row, in a way that the graph does not show. Values that
            # only stand in for others could agree by chance.
            stand_ins = {*self.extension.gaps, *(self.extension.data.inputs if continues else ())}
            if stand_ins.isdisjoint(self.extension.data_behind([tensor])):
                with suppress(ValueError, IndexError, AssertionError):
                    if self.extension.agree(by_row := plain(), continued):
                        return by_row
        if change.objection and not is_matrix:
            raise ValueError(change.objection)
        if change.unseen_count:
            self.check_continues(tensor, view, axis)
        self.check_factor(tensor, view, axis)
        return continued

    def by_place(self, tensor: Tensor, view: View) -> Tensor | None:
        """An array that is laid out by hand holds just the fitted levels, in their order."""
        for axis in self.axes.laid_out(tensor) & view.keys():
            change, span = self.changes.by_axis[axis], view[axis]
            places = self.axes.places(tensor, axis)
            is_whole = np.array_equal(span.places, np.arange(change.fitted))
            is_remade = any(
                own in view or self.extension.given.keys() & self.axes.data_on(own)
                for own in self.axes.sources(tensor, places[0]) - {axis}
            )
            if is_whole or is_remade or declared_shape(tensor)[places[0]] != change.fitted:
                continue
            # New levels may repeat the fitted design, or take values that are all drawn anew.
            roots = set(self.graph.roots([tensor]))
            lends = roots <= self.changes.whole and (
                change.repeated or (roots and not change.labelled)
            )
            if span.places.max() >= change.fitted and not lends:
                raise ValueError(
                    f"The model lays out an array by hand (at its {operation(tensor)}), with a "
                    f"value for each of the {change.fitted} fitted levels of {change.name!r} and "
                    "none for a new one. Look those values up with a `pm.Data`, or make them one "
                    "variable with that dimension. A fixed size must come from the data's shape, "
                    "or from that of such a variable."
                )
            found = self.extension.value(tensor, {**view, axis: change.kept})
            for place in places:
                found = picked(found, span.places % change.fitted, place)
            return found
        return None

    def check_start(self, tensor: Tensor, view: View) -> None:
        """A recursion or a lag that has lost its dimension must not restart at later labels."""
        for axis in (self.axes.stepped(tensor) - set(self.axes.of(tensor))) & view.keys():
            change = self.changes.by_axis[axis]
            is_later = change.labelled and not change.is_numbered_in_order
            is_model = operation(tensor) in SEQUENCES or self.statistics.is_seen(tensor)
            if is_later and is_model and view[axis] is change.asked:
                raise ValueError(
                    f"The model steps through {change.name!r} (at its {operation(tensor)}), and "
                    "would start again at the first label that you ask for. Give every label "
                    "from the first fitted one on, with the data for all of them, and select "
                    "points with `coords`."
                )

    def check_sequences(self, tensor: Tensor) -> None:
        """A scan stops, without a word, at the end of the shortest of its sequences."""
        stepped = self.axes.stepped(tensor) if operation(tensor) == "Scan" else set()
        if grown := stepped & self.changes.grown:
            for axis in stepped - grown:
                if self.axes.variables_on(axis) or self.axes.data_on(axis):
                    raise ValueError(
                        f"A scan steps through {listing(map(self.axes.name, grown))} and "
                        f"{self.axes.name(axis)!r} together, and would stop where the second ends. "
                        "Extend both alike, or give them one dimension."
                    )

    def is_idle_ending(self, tensor: Tensor) -> bool:
        """Whether this sets the last level to the value that it had anyway, as `linspace` does.

        With later levels, that value would move to the last of those.
        """
        if operation(tensor) != "IncSubtensor" or not self.statistics.is_seen(tensor):
            return False
        inputs, own = tensor.owner.inputs, self.axes.of(tensor)
        is_last = any(
            own[place] in self.changes.grown and (constant(inputs[entry]) or 0) < 0
            for place, entry in indexed_axes(tensor, 2)
            if not isinstance(entry, slice)
        )
        return is_last and self.extension.agree(*map(self.extension.fitted, (tensor, inputs[0])))

    def continued(self, tensor: Tensor, view: View, axis: Axis) -> Tensor:
        """`tensor` over the view, picked from its values at the fitted and unseen levels."""
        found = self.extension.value(tensor, {**view, axis: self.changes.by_axis[axis].joined})
        for place in self.axes.places(tensor, axis):
            found = picked(found, view[axis].places, place)
        return found

    def check_continues(self, tensor: Tensor, view: View, axis: Axis) -> None:
        change = self.changes.by_axis[axis]
        joined, kept = (
            self.extension.value(tensor, {**view, axis: s}) for s in (change.joined, change.kept)
        )
        self.check_prefix(joined, kept, tensor, axis)

    def is_larger_inverse(self, cov: Tensor) -> bool:
        """Whether `cov` comes from a precision matrix, and begins with the fitted covariance.

        More levels change the precisions of the fitted ones even where they leave them as they are.
        """
        if operation(uncopied(cov, ["DimShuffle"])) != "MatrixInverse":
            return False
        changed = self.extension.changed(cov)
        found = self.extension.value(
            cov, {**self.extension.asked, **{axis: c.joined for axis, c in changed.values()}}
        )
        for place, (_, change) in changed.items():
            found = picked(found, change.kept.places, place)
        return self.extension.agree(found, self.extension.fitted(cov))

    def check_prefix(self, joined: Tensor, kept: Tensor, like: Tensor, axis: Axis) -> None:
        """Raise unless adding levels leaves the fitted ones as they were."""
        change = self.changes.by_axis[axis]
        if not self.extension.agree(self._leading(joined, kept, like, axis), kept):
            raise RevisionError(
                axis,
                f"In this model, more levels of {change.name!r} would change the fitted ones "
                f"(at its {operation(like) or 'data'}), so the draws say nothing of them. If data "
                "were given for fitted levels, give the fitted values, in the fitted order. "
                "Otherwise include the new levels when you fit the model, without observations, "
                "and leave out `new`.",
            )

    def check_same_rows(self, tensor: Tensor, view: View, axis: Axis) -> None:
        """Rows may be new even if they are as many as the fitted, and then must not be ranked."""
        change, name = self.changes.by_axis[axis], operation(tensor)
        if change.labelled or axis not in self.changes.rows or not self.extension.is_given(tensor):
            return
        if name in (*MATRICES, *SEQUENCES, "Softmax", "LogSoftmax", "Vectorised"):
            return
        if not (self.statistics.is_seen(tensor) and self.statistics.is_data(tensor)):
            return
        both = self.extension.rebuilt(tensor, {**view, axis: change.appended})
        with suppress(MisfitError):
            fitted = self.extension.fitted(tensor)
            if "Sort" in name or not self.extension.agree(
                self._leading(both, fitted, tensor, axis), fitted
            ):
                raise ValueError(
                    f"The model makes each row of data from all the others (at its {name}), so "
                    "other data would change what the parameters mean. Compute that outside the "
                    "model, as a `pm.Data`. Or, to have it computed afresh for the fitted rows, "
                    f"give their labels as new_data[{change.name!r}]."
                )

    def _leading(self, longer: Tensor, shorter: Tensor, like: Tensor, axis: Axis) -> Tensor:
        for place in self.axes.places(like, axis):
            longer = take(longer, slice(shorter.shape[place]), place)
        return longer

    def check_factor(self, tensor: Tensor, view: View, axis: Axis) -> None:
        """In `cholesky(K) @ z`, the draws of z hold only for the K with which they were made."""
        if operation(tensor) != "Dot" or not self.statistics.is_seen(tensor):
            return
        change, latent = self.changes.by_axis[axis], self.axes.variables_on(axis)
        latent = [name for name in self.graph.roots([tensor]) if name in latent]
        factors = [v for v in ancestors(tensor.owner.inputs[:1]) if operation(v) == "Cholesky"]
        for factor in factors if latent and self.extension.is_given(tensor.owner.inputs[0]) else ():
            kept = self.extension.value(factor, {**view, axis: change.kept})
            if axis in self.axes.of(factor) and not self.extension.agree(
                kept, self.extension.fitted(factor)
            ):
                raise ValueError(
                    stale(
                        latent[0],
                        self.extension.data_behind([factor]) & self.extension.given.keys(),
                        change.name,
                    )
                )


def stale(name: str, causes: set[str], dim: str) -> str:
    return (
        f"{name!r} was drawn for the old {listing(sorted(causes))}, so its draws in the trace no "
        f"longer apply. For new levels, pass new={dim!r}; if you label them in "
        f"new_data[{dim!r}], use labels that the fit has not seen."
    )
