"""Link and variable selection for the Challenger O-rings (section 5.1 of Dustin et al.)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ppv._messages import listing
from ppv._results.description import Axes
from ppv.models._checks import choice, numbers
from ppv.models._data import load_data
from ppv.models._glm.average import GLMAverage
from ppv.models._glm.design import Observations
from ppv.models._glm.fitting import glm_average

RINGS = 6
LAST_PRESSURE = 200
NAMED_LISTS = {
    # The six models that the paper attributes to Draper (1995): m1, m4, m5, m7, m8 and m15.
    "draper": [
        *(("logit", v) for v in ("t", "t+t2", "t+s", "t+t2+s", "none")),
        ("cloglog", "t+t2+s"),
    ],
    # The six that come close to his printed figures: one change at a time from logit with t.
    "draper_inferred": [
        *(("logit", v) for v in ("t", "t+t2", "t+s", "none")),
        ("cloglog", "t"),
        ("probit", "t"),
    ],
}


def challenger(
    *,
    response: str = "damaged",
    slope_sd: float = 2.5,
    square: str = "raw",
    temperature: ArrayLike = 31,
    pressure: ArrayLike = 200,
    models: str | Sequence[tuple[str, str]] | None = None,
    **options: Any,
) -> GLMAverage:
    """Average 3 links by 8 sets of variables over the 23 flights before Challenger.

    The variables are temperature ``t``, its square ``t2`` and leak-check pressure ``s``. The
    targets are ``p``, the probability that an O-ring is damaged, and ``count``, how many of
    the six are. The `new_data` of a `Study` gives each flight's ``temperature`` and, unless it is
    200 psi, its ``pressure``.

    Parameters
    ----------
    response : {"damaged", "damaged_erosion_only"}
        Rings with erosion or blow-by (9 in all), or with erosion (7).
    slope_sd : float, default 2.5
        The sd of the normal prior on each standardised variable. The intercept's is 5.
    square : {"raw", "centred"}
        Whether the mean temperature is subtracted before squaring.
    temperature, pressure : float or array
        Where to predict, in degrees Fahrenheit and psi.
    models : {"draper", "draper_inferred"} or list of (link, variables), optional
        Average over these alone: the six models that the paper attributes to Draper, the six
        that come close to his figures, or any others.
    **options
        Passed to `glm_average`, such as ``links="logit"``.

    Returns
    -------
    GLMAverage

    Examples
    --------
    >>> ppv.decompose(ppv.models.challenger(), "p").variance.round(3).values
    array([0.002, 0.051, 0.066])
    """
    flights = load_data("challenger")
    choice(response, "`response`", ["damaged", "damaged_erosion_only"])
    centre = (
        flights["temperature"].mean()
        if choice(square, "`square`", ["raw", "centred"]) == "centred"
        else 0
    )
    where = {
        "temperature": numbers(temperature, "`temperature`"),
        "pressure": numbers(pressure, "`pressure`"),
    }
    varying = [name for name, values in where.items() if values.ndim]
    if len({where[name].shape for name in varying}) > 1 or any(
        where[name].ndim > 1 for name in varying
    ):
        raise ValueError("`temperature` and `pressure` must be numbers, or lists of one length.")
    launches = pd.DataFrame(
        dict(zip(where, np.broadcast_arrays(*map(np.atleast_1d, where.values())), strict=True))
    )

    def variables(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(
            t=frame["temperature"], t2=(frame["temperature"] - centre) ** 2, s=frame["pressure"]
        )

    average = glm_average(
        variables(flights),
        response,
        ["t", "t2", "s"],
        family="binomial",
        new_data=variables(launches),
        trials=RINGS,
        slope_sd=slope_sd,
        models=NAMED_LISTS[choice(models, "`models`", NAMED_LISTS)]
        if isinstance(models, str)
        else models,
        **options,
    )
    dims = varying[:1]
    coords: dict[Any, xr.Variable] = {
        name: xr.Variable(dims if values.ndim else (), values) for name, values in where.items()
    }
    axes = Axes(dict.fromkeys(dims, len(launches)), coords)
    read = average._members.observations

    def observations(new_data: Any) -> Observations:
        return read(None if new_data is None else variables(_planned(new_data, flights)))

    members = replace(
        average._members, axes=axes, targets=("p", "count"), observations=observations
    )
    return replace(average, _members=members)


def _planned(new_data: Any, flights: pd.DataFrame) -> pd.DataFrame:
    """The flights of a study. Their leak check is at the last pressure, unless they say."""
    given = {"pressure": LAST_PRESSURE} | {name: new_data[name] for name in new_data}
    if "temperature" not in given or (set(given) - {"temperature", "pressure", *flights}):
        raise ValueError(
            f"`new_data` has {listing(new_data)}. Give each flight's 'temperature' and, if it is "
            f"not {LAST_PRESSURE} psi, its 'pressure'."
        )
    names = ["temperature", "pressure"]
    values = [np.atleast_1d(numbers(given[name], f"`new_data[{name!r}]`")) for name in names]
    if any(own.ndim > 1 for own in values) or len({len(own) for own in values} - {1}) > 1:
        raise ValueError("'temperature' and 'pressure' must be numbers, or lists of one length.")
    return pd.DataFrame(dict(zip(names, np.broadcast_arrays(*values), strict=True)))
