"""`decompose_covariance`."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ppv._api.calling import announced, open_source, verb
from ppv._core.estimate import Array
from ppv._core.orders import in_sequence, prefixes
from ppv._inputs.request import Arguments
from ppv._measures.variance import Covariance, Variance
from ppv._results import build
from ppv._results.decomposition import CovarianceDecomposition
from ppv._results.description import Axes

MAX_COVARIANCE_POINTS = 100


@verb(Arguments)
def decompose_covariance(data: Any, arguments: Arguments) -> CovarianceDecomposition:
    """Why do the predictions at different points move together?

    Gives each term as a matrix (equation 5.10), for a target with one dimension of at most 100
    points. Each entry follows from the variances of two points and of their sum. For one
    weighted sum, ``decompose(..., contrast=weights)`` is cheaper and has no limit.

    Parameters
    ----------
    data, target, by
        As for `decompose`, whose options it takes too.
        With `mean`, outcomes are taken as independent given a draw.

    Returns
    -------
    CovarianceDecomposition

    Examples
    --------
    >>> a = xr.DataArray(np.tile([-1.0, 1.0], 50), dims="draw")
    >>> draws = xr.Dataset({"mu": a * xr.DataArray([1, -2], dims="obs")})
    >>> ppv.decompose_covariance(draws, mean="mu", sd=1).covariance.sel(term="parameters").values
    array([[ 1., -2.],
           [-2.,  4.]])
    """
    request = arguments.request()
    request.refuse(["contrast"], "cannot be combined with a covariance. Use `ppv.decompose`.")
    plain = open_source(data, request)
    axes = plain.description.axes
    if len(axes.sizes) != 1 or axes.points > MAX_COVARIANCE_POINTS:
        raise ValueError(
            f"A covariance needs a target with one dimension of at most {MAX_COVARIANCE_POINTS} "
            f"points; this has sizes {dict(axes.sizes)}. Select with `coords`, or use `contrast`."
        )
    [(dim, size)] = axes.sizes.items()
    # Points are summed in units of their sd, lest a small one be lost in a large one's error.
    variances = plain.ledger([], Variance()).total.value
    if not np.isfinite(variances).all():
        raise ValueError(
            f"The variance of {plain.description.target} does not exist, nor does its covariance."
        )
    scales = np.sqrt(np.where(variances > 0, variances, 1))
    first, second = np.triu_indices(size)
    pairs = np.zeros((size, size), dtype=int)
    pairs[first, second] = pairs[second, first] = np.arange(len(first))
    weights = (np.eye(size)[first] + np.eye(size)[second]) / scales
    labels = {dim: axes.coords[dim]} if dim in axes.coords else {}
    source = open_source(
        data, replace(request, contrast=xr.DataArray(weights, labels, ["pair of points", dim]))
    )

    def to_matrix(sums: Array) -> Array:
        own = sums[..., pairs.diagonal()] / 4
        matrix = (
            (sums[..., pairs] - own[..., None] - own[..., None, :]) / 2 * np.outer(scales, scales)
        )
        return matrix.reshape(*sums.shape[:-1], -1)

    order = in_sequence(len(source.description.steps))
    ledger = source.ledger(prefixes(order), Variance()).map(to_matrix)
    ledger = replace(
        ledger, doubts={key: where[pairs].ravel() for key, where in ledger.doubts.items()}
    )
    twin = f"{dim}_2"
    coords = dict(axes.coords)
    if labels:
        coords[twin] = xr.Variable(twin, labels[dim].values)
    description = replace(plain.description, axes=Axes({dim: size, twin: size}, coords))
    return announced(
        CovarianceDecomposition(build.ordered(ledger, description, order, Covariance()))
    )
