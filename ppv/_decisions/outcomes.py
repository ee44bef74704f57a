"""Decompositions of a covariance matrix, and of an entropy."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ppv._api import announced
from ppv._estimators.entropy import entropy_left
from ppv._estimators.estimate import Array
from ppv._estimators.orders import in_sequence, prefixes
from ppv._estimators.variance import variance_left
from ppv._results import build
from ppv._results.context import Axes
from ppv._results.decomposition import CovarianceDecomposition, EntropyDecomposition
from ppv._sources.dispatch import open_source
from ppv._sources.request import Named, Options, Request
from ppv._sources.steps import By

MAX_COVARIANCE_POINTS = 100


def decompose_entropy(
    data: Any,
    target: str | None = None,
    by: By | None = None,
    *,
    probs: Named | None = None,
    class_dim: str | None = None,
    **options: Unpack[Options],
) -> EntropyDecomposition:
    """Where does the uncertainty about a class come from?

    Splits the predictive entropy by the chain rule of mutual information. With the default
    ``by=[...]`` the two terms are the usual epistemic and aleatoric uncertainty.

    Parameters
    ----------
    data, by, **options
        As for `decompose`.
    target : str, optional
        With `model`, a Bernoulli, categorical or ordinal variable.
    probs : str or DataArray, optional
        Without `model`, the class probabilities given each draw.
    class_dim : str, optional
        The dimension of `probs` that holds the classes. By default the one along which they add
        up to one; if there is none, each value is the probability of a yes-or-no event.

    Returns
    -------
    EntropyDecomposition

    Examples
    --------
    >>> draws = pd.DataFrame({"coin": [0, 1] * 100, "p": [0.0, 1.0] * 100})
    >>> ppv.decompose_entropy(draws, probs="p", by=["coin"]).entropy.round(3).values
    array([0.693, 0.   ])
    """
    request = Request(
        target if probs is None else probs, by, classes=True, class_dim=class_dim, **options
    )
    request.refuse(
        ["mean", "sd", "var", "contrast"],
        "does not apply to classes. Pass their probabilities as `probs`.",
    )
    if probs is not None and (target is not None or request.model is not None):
        raise ValueError("Give either `probs`, or a `model` and its target; not both.")
    if probs is None and request.model is None and not hasattr(data, "factors"):
        raise ValueError(
            "Entropy needs class probabilities, not drawn classes. Pass `probs=` or `model=`."
        )
    source = open_source(data, request)
    order = in_sequence(len(source.context.steps))
    ledger = source.ledger(prefixes(order), entropy_left)
    return announced(EntropyDecomposition(build.ordered(ledger, source.context, order, "entropy")))


def decompose_covariance(
    data: Any, target: Named | None = None, by: By | None = None, **options: Unpack[Options]
) -> CovarianceDecomposition:
    """Why do the predictions at different points move together?

    Gives each term as a matrix (equation 5.10), for a target with one dimension of at most 100
    points. Each entry follows from the variances of two points and of their sum. For one
    weighted sum, ``decompose(..., contrast=weights)`` is cheaper and has no limit.

    Parameters
    ----------
    data, target, by, **options
        As for `decompose`. With `mean`, outcomes are taken as independent given a draw.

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
    request = Request(target, by, **options)
    request.refuse(["contrast"], "cannot be combined with a covariance. Use `ppv.decompose`.")
    plain = open_source(data, request)
    axes = plain.context.axes
    if len(axes.sizes) != 1 or axes.points > MAX_COVARIANCE_POINTS:
        raise ValueError(
            f"A covariance needs a target with one dimension of at most {MAX_COVARIANCE_POINTS} "
            f"points; this has sizes {dict(axes.sizes)}. Select with `coords`, or use `contrast`."
        )
    [(dim, size)] = axes.sizes.items()
    # Points are summed in units of their sd, lest a small one be lost in a large one's error.
    variances = plain.ledger([], variance_left).total.value
    if not np.isfinite(variances).all():
        raise ValueError(
            f"The variance of {plain.context.target} does not exist, nor does its covariance."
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

    order = in_sequence(len(source.context.steps))
    ledger = source.ledger(prefixes(order), variance_left).map(to_matrix)
    ledger = replace(
        ledger, doubts={key: where[pairs].ravel() for key, where in ledger.doubts.items()}
    )
    twin = f"{dim}_2"
    coords = dict(axes.coords)
    if labels:
        coords[twin] = xr.Variable(twin, labels[dim].values)
    context = replace(plain.context, axes=Axes({dim: size, twin: size}, coords))
    return announced(CovarianceDecomposition(build.ordered(ledger, context, order, "covariance")))
