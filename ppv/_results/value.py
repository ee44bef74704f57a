"""The value of information, split into terms."""

import json
from dataclasses import replace

import numpy as np
import xarray as xr

from ppv._results.decomposition import Terms
from ppv._results.display import Report, number

LEGEND = (
    "A row is the expected gain, in the target's units, from learning that source before choosing "
    "an option. ± is one standard error."
)
SETTLED = "Where the EVPI is 0, the same option is best at every draw, so there are no shares."


class ValueDecomposition(Terms):
    """The expected value of perfect information, split into terms.

    It is a `Decomposition` with ``value`` in place of ``variance``. Its ``total`` is the EVPI.
    """

    _quantity = "value"
    _title = "Value of information"

    @property
    def value(self) -> xr.DataArray:
        """Each term: the expected gain from learning its step, after the earlier steps."""
        return self.dataset["value"]

    @property
    def best(self) -> xr.DataArray:
        """The option with the highest expected target, on what is known now."""
        return best_option(self.dataset)

    def _report(self) -> Report:
        report = super()._report()
        settled = [SETTLED] if (self.total == 0).any() else []
        title = f"{self._title} for a choice by {self.target}"
        return replace(report, title=title, notes=[LEGEND, *settled, *report.notes[1:]])

    def _caption(self, point: xr.Dataset) -> str:
        total, error = number(float(point["total"])), number(float(point["total_mcse"]), 2)
        return f"EVPI {total} ± {error}; the best option now is {best_option(point).item()!r}"


def best_option(dataset: xr.Dataset) -> xr.DataArray:
    """A dataset holds the best option's place, and the options' labels as an attribute."""
    labels = np.array(json.loads(dataset.attrs["options"]))
    return dataset["best"].copy(data=np.asarray(labels[dataset["best"].values]))
