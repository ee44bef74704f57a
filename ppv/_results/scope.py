"""Every decomposition of one posterior predictive variance."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice, pairwise
from typing import Self

import numpy as np
import pandas as pd

from ppv._core.estimate import Array, Estimate
from ppv._core.ledger import Ledger, Method
from ppv._core.orders import NOTHING, Order, Subset, all_orders, prefixes, scope_size, subsets
from ppv._diagnostics.doubts import Doubt
from ppv._measures.variance import Variance
from ppv._messages import suggestion
from ppv._results import build
from ppv._results.decomposition import Decomposition
from ppv._results.description import RESIDUAL, Axes, Description
from ppv._results.display import Report, Table, number, percent, plus_minus, span
from ppv._results.stored import Stored
from ppv._results.warnings import warnings_for

MAX_ORDERS_SHOWN = 25
MAX_SUMMARY_ROWS = 5_000_000

type Block = str | Sequence[str]


class Scope(Stored):
    """All the decompositions that some steps allow: the C-scope.

    Iterate over it, or index it by an order: ``s["b", "a"]`` learns b and then a, ``s["a"]``
    leaves b latent, and ``s["a+b"]`` or ``s[[("a", "b")]]`` learns both at once.

    Attributes
    ----------
    dataset : xarray.Dataset
        The variance left by each subset of the steps, from which every order follows.
    """

    _quantity = "left"

    @classmethod
    def _from_ledger(cls, ledger: Ledger, description: Description) -> Self:
        known = subsets(range(len(description.steps)))
        left = Estimate.stack([ledger.left[steps] for steps in known])
        blank = np.zeros(description.axes.points, dtype=bool)
        doubts = [[ledger.doubts.get((steps, doubt), blank) for doubt in Doubt] for steps in known]
        dataset = description.axes.dataset(
            {
                "left": (["known_steps"], left.value),
                "left_deviations": (["draw_batch", "known_steps"], left.deviations),
                "floor": ([], ledger.floor.value),
                "floor_deviations": (["draw_batch"], ledger.floor.deviations),
                "doubted": (["known_steps", "doubt_kind"], np.array(doubts)),
                "mean": ([], ledger.mean.value),
                "total": ([], ledger.total.value),
            }
        ).assign_coords(
            known_steps=[description.name(steps) for steps in known],
            doubt_kind=[doubt.name for doubt in Doubt],
            method=("known_steps", [ledger.methods[steps].name for steps in known]),
        )
        parts = [(description.name(steps), [steps]) for steps in known]
        dataset.attrs = description.attrs | {
            "steps": json.dumps(description.steps),
            "warnings": "\n".join(warnings_for(ledger, description, parts)),
            "format_version": build.FORMAT_VERSION,
        }
        return cls(dataset)

    @property
    def steps(self) -> tuple[str, ...]:
        """The names of the steps."""
        return tuple(json.loads(self.dataset.attrs["steps"]))

    def __len__(self) -> int:
        return scope_size(len(self.steps))

    def __iter__(self) -> Iterator[Decomposition]:
        return map(self._decomposition, self._orders())

    def __getitem__(self, order: Block | Sequence[Block]) -> Decomposition:
        if not isinstance(order, str | tuple | list):
            raise TypeError(f"Index a Scope by an order such as {self.steps[:2]}, not {order!r}.")
        blocks = tuple(map(self._block, [order] if isinstance(order, str) else order))
        if not blocks or not all(blocks) or sum(map(len, blocks)) > len(prefixes(blocks)[-1]):
            raise KeyError(f"An order names one or more steps, each once; got {order!r}.")
        return self._decomposition(blocks)

    def summary(self, round_to: int | None = None) -> pd.DataFrame:
        """A table with one row for each order, term and prediction point.

        Parameters
        ----------
        round_to : int, optional
            Decimal places. By default nothing is rounded.
        """
        axes = self._description.axes
        if (size := len(self) * len(self.steps) * axes.points) > MAX_SUMMARY_ROWS:
            raise ValueError(
                f"The summary would have about {size:,} rows; the limit is {MAX_SUMMARY_ROWS:,}. "
                "Pass `coords` to `scope`, or index it by one order."
            )
        frame = self._summary(list(self._orders()))
        return frame if round_to is None else frame.round(round_to)

    def _summary(self, orders: Sequence[Order]) -> pd.DataFrame:
        """Terms recur from order to order, so each distinct one is tabulated once."""
        ledger, description = self._ledger, self._description
        places: dict[tuple[Subset, ...], int] = {}
        rows = []
        for order in orders:
            names, known = [description.name(block) for block in order], prefixes(order)
            for name, parts in zip(
                [*names, RESIDUAL], [*pairwise(known), (known[-1],)], strict=True
            ):
                rows.append((" > ".join(names), name, places.setdefault(parts, len(places))))
        order_names, term_names, row_places = map(np.array, zip(*rows, strict=True))
        terms = [ledger.gain(*p) if len(p) == 2 else ledger.residual(*p) for p in places]
        columns = build.term_columns(terms, ledger, Variance())
        methods = np.array([max(ledger.methods[known] for known in p).label for p in places])
        table = description.axes.dataset({k: (["term"], v[row_places]) for k, v in columns.items()})
        table["method"] = ("term", methods[row_places])
        dims = list(table["variance"].dims)
        frame = table.to_dataframe(dims)[[*columns, "method"]].reset_index()
        row = frame["term"].to_numpy()
        return frame.assign(order=order_names[row], term=term_names[row]).set_index(
            ["order", *dims]
        )

    def _orders(self) -> Iterator[Order]:
        return all_orders(range(len(self.steps)))

    def _block(self, block: Block) -> Subset:
        if not isinstance(block, str):
            return NOTHING.union(*map(self._block, block))
        names = [block] if block in self.steps else block.split("+")
        for name in names:
            if name not in self.steps:
                raise KeyError(f"{name!r} is not a step. {suggestion(name, self.steps)}")
        return frozenset(map(self.steps.index, names))

    def _decomposition(self, order: Order) -> Decomposition:
        return Decomposition(build.ordered(self._ledger, self._description, order, Variance()))

    @cached_property
    def _description(self) -> Description:
        own = {"target", "notes", "steps", "warnings", "format_version"}
        facts = {key: value for key, value in self.dataset.attrs.items() if key not in own}
        axes = Axes.of(self.dataset["total"])
        return Description(self.target, self.steps, axes, tuple(self.notes), facts)

    @cached_property
    def _ledger(self) -> Ledger:
        def flat(name: str) -> Array:
            values = self.dataset[name].values
            return values.reshape(*values.shape[: values.ndim - self.dataset["total"].ndim], -1)

        known = subsets(range(len(self.steps)))
        left, deviations, doubted = flat("left"), flat("left_deviations"), flat("doubted")
        kinds = [Doubt[name] for name in self.dataset["doubt_kind"].values]
        methods = [Method[name] for name in self.dataset["method"].values]
        return Ledger(
            Estimate.known(flat("mean"), np.nan),
            Estimate(flat("floor"), flat("floor_deviations")),
            {steps: Estimate(left[i], deviations[:, i]) for i, steps in enumerate(known)},
            dict(zip(known, methods, strict=True)),
            {(known[i], kinds[j]): doubted[i, j] for i, j in np.argwhere(doubted.any(axis=-1))},
        )

    def _report(self) -> Report:
        frame = self._summary(list(islice(self._orders(), MAX_ORDERS_SHOWN)))
        limits, by = frame.reindex(columns=build.LIMITS), ["order", "term"]
        ranged = limits.notna().groupby(by, sort=False).any()
        limits = limits.apply(pd.Series.fillna, value=frame["share"])
        shown = frame[["share", "share_mcse"]].join(limits).groupby(by, sort=False).mean()
        shown[build.LIMITS] = shown[build.LIMITS].where(ranged)
        rows = [
            [str(order), ",  ".join(_shown(term, *row) for (_, term), *row in terms.itertuples())]
            for order, terms in shown.groupby("order", sort=False)
        ]
        points = self._description.axes.points
        caption = f"Every row adds up to {number(float(self.dataset['total'].mean()))}"
        caption += f", on average over {points} points." if points > 1 else "."
        notes = ["'a > b' learns a and then b; 'a+b' learns both at once.", *self.notes]
        if len(self) > len(rows):
            notes.insert(0, f"The first {len(rows)} are shown; .summary() has all.")
        title = f"{len(self)} decompositions of the posterior predictive variance of {self.target}"
        return Report(title, [Table(caption, ["order", "shares"], rows, [])], notes, self.warnings)


def _shown(term: str, share: float, error: float, lower: float, upper: float) -> str:
    if np.isfinite(lower):
        return f"{term} {span(lower, upper)}"
    return f"{term} {percent(share)} {plus_minus(percent(error))}".removesuffix(" n/a")
