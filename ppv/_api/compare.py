"""Decompositions of different models, side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppv._inputs.labels import arranged, as_index, positions
from ppv._messages import listing
from ppv._results.decomposition import Decomposition, EntropyDecomposition, Terms
from ppv._results.description import RESIDUAL


def compare(
    results: Mapping[str, Decomposition | EntropyDecomposition],
    observed: Any = None,
    *,
    ci_prob: float | None = None,
) -> pd.DataFrame:
    """Set the decompositions of one prediction by different models side by side.

    Parameters
    ----------
    results : mapping of str to Decomposition
        They must have one target and the same prediction points. Several points are averaged.
    observed : array, optional
        Held-out outcomes: one for each prediction point or, for a single point, any number.
    ci_prob : float, optional
        By default ArviZ's ``stats.ci_prob``.

    Returns
    -------
    DataFrame
        A row for each result. ``table["total"]`` is a column; ``table["variance"]``,
        ``table["share"]`` and ``table["mcse"]`` have one for each term, NaN where a model lacks
        it. With `observed`, ``coverage`` and ``width`` are those of the normal interval, and
        ``quantile_coverage`` and ``quantile_width`` those from predictive draws.

    Examples
    --------
    >>> average = ppv.models.challenger()
    >>> lists = {"all": average, "logit": average.sel(link="logit")}
    >>> table = ppv.compare({name: ppv.decompose(a, "p") for name, a in lists.items()})
    >>> table["total"].round(3).to_dict()
    {'all': 0.119, 'logit': 0.105}
    """
    _check_comparable(results)
    terms = [term for result in results.values() for term in result.dataset["term"].values.tolist()]
    terms = [*dict.fromkeys(term for term in terms if term != RESIDUAL), RESIDUAL]
    if observed is not None:
        observed = _outcomes(observed, next(iter(results.values())).total)
    rows = {}
    for name, result in results.items():
        data = result.dataset.mean(result.total.dims, skipna=False).reindex(term=terms)
        quantity = result._quantity
        data["share"] = data[quantity] / data["total"]
        row = {(column, ""): float(data[column]) for column in ("total", "total_mcse")}
        for column in (quantity, "share", "mcse"):
            row |= {
                (column, term): value
                for term, value in zip(terms, data[column].values, strict=True)
            }
        if observed is not None:
            row |= {
                (column, ""): value
                for column, value in _calibration(result, observed, ci_prob).items()
            }
        rows[name] = row
    table = pd.DataFrame(
        list(rows.values()), pd.Index(list(rows), name="model", tupleize_cols=False)
    )
    return table.set_axis(pd.MultiIndex.from_tuples(table.columns), axis=1)


def _check_comparable(results: Any) -> None:
    if not isinstance(results, Mapping) or not results:
        raise TypeError("`compare` takes a mapping from names to results, such as {'REP': result}.")
    for name, result in results.items():
        if not isinstance(result, Decomposition | EntropyDecomposition):
            raise TypeError(
                f"{name!r} is a {type(result).__name__}. Pass the results of `ppv.decompose`."
            )
    (first_name, first), *others = results.items()
    # A target that was given as moments or as a table has no name of its own.
    targets = dict.fromkeys(r.target for r in results.values() if not r.target.startswith("the "))
    if len(targets) > 1:
        raise ValueError(
            f"The results are for different targets ({listing(targets)}), so they cannot be "
            "compared. If these are one outcome, give it one name in each trace."
        )
    for name, result in others:
        if result._quantity != first._quantity:
            raise ValueError(
                f"{first_name!r} and {name!r} cannot be compared: one is a variance, one an "
                "entropy."
            )
        if not _same_points(first.total, result.total):
            raise ValueError(
                f"{first_name!r} and {name!r} cannot be compared: their prediction points differ "
                f"(sizes {dict(first.total.sizes)} and {dict(result.total.sizes)}, or their "
                "labels). Choose the same ones with `.sel`."
            )


def _same_points(one: xr.DataArray, other: xr.DataArray) -> bool:
    """A dimension of length one may be missing from either."""
    for dim in {*one.dims, *other.dims}:
        if dim in one.dims and dim in other.dims:
            if one.sizes[dim] != other.sizes[dim] or arranged(other, dim, one[dim]) is None:
                return False
        elif max(one.sizes.get(dim, 1), other.sizes.get(dim, 1)) > 1:
            return False
    return True


def _calibration(result: Terms, observed: xr.DataArray, ci_prob: float | None) -> dict[str, float]:
    if not isinstance(result, Decomposition):
        raise ValueError("An entropy has no prediction interval. Leave out `observed`.")
    interval, found = result.interval(ci_prob).squeeze(drop=True), {}
    for prefix, suffix in (("", ""), ("quantile_", "_quantile")):
        lower, upper = interval[f"lower{suffix}"], interval[f"upper{suffix}"]
        width = float((upper - lower).mean(skipna=False))
        inside = (lower <= observed) & (observed <= upper)
        found[f"{prefix}coverage"] = np.nan if np.isnan(width) else float(inside.mean())
        found[f"{prefix}width"] = width
    return found


def _outcomes(observed: Any, total: xr.DataArray) -> xr.DataArray:
    """The outcomes under the first result's labels, by which they are then matched to each."""
    if isinstance(observed, pd.Series) and total.ndim == 1:
        places = positions(total.get_index(total.dims[0]), as_index(observed.index))
        if (places >= 0).all():
            observed = observed.iloc[places]
    if (
        isinstance(observed, xr.DataArray)
        and total.size > 1
        and set(observed.dims) == set(total.dims)
    ):
        observed = observed.reindex_like(total).transpose(*total.dims)
    y = np.asarray(observed, dtype=float)
    if total.size > 1 and y.shape != total.shape:
        raise ValueError(
            f"`observed` has shape {y.shape}, but the predictions have shape {total.shape}."
        )
    if not y.size or not np.isfinite(y).all():
        raise ValueError(
            "`observed` has missing values, or lacks some points. Select the points that it has."
        )
    return (
        total.copy(data=y).squeeze().reset_coords(drop=True)
        if total.size > 1
        else xr.DataArray(y.ravel())
    )
