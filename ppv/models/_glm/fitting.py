"""`glm_average`: checking its arguments, and fitting every model."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ppv._averages import weights as weighing
from ppv._core.estimate import Array, Estimate
from ppv._inputs.request import Seed
from ppv._messages import listing, shows_progress, warn
from ppv._results.description import Axes
from ppv.models._checks import choice, numbers, whole_numbers
from ppv.models._glm.average import GLMAverage, GLMs
from ppv.models._glm.design import (
    Observations,
    column,
    includes,
    make_design,
    set_name,
    variable_sets,
)
from ppv.models._glm.gaussian import GaussianModels

if TYPE_CHECKING:
    from ppv.models._glm.importance import Response, SampledModels

FAMILY_LINKS = {
    "binomial": ("logit", "cloglog", "probit"),
    "poisson": ("log",),
    "gaussian": ("identity",),
}
MAX_MODELS = {"binomial": 3 * 2**12, "poisson": 2**13, "gaussian": 2**20}
# With the optional predictors, these must fit in the 63 bits of a set.
MAX_ALWAYS = 40
# The efficiency below which importance sampling is doubted, for a model with this much weight.
MIN_EFFICIENCY, MATERIAL_WEIGHT = 0.05, 0.01


@shows_progress
def glm_average(
    frame: pd.DataFrame,
    response: str,
    predictors: Sequence[str],
    *,
    family: str,
    new_data: Any,
    links: str | Sequence[str] | None = None,
    trials: str | int | None = None,
    offset: str | None = None,
    always: Sequence[str] = (),
    models: Sequence[tuple[str, str | Sequence[str]]] | None = None,
    prior: float | Mapping[tuple[str, str], float] = 0.5,
    intercept_sd: float = 5.0,
    slope_sd: float = 2.5,
    g: float | None = None,
    draws: int | None = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> GLMAverage:
    """Average a generalised linear model over its links and over subsets of its predictors.

    The weights are posterior probabilities, from each model's evidence. The targets are ``mu``,
    the mean (for a binomial, the probability), and ``y``, the outcome. The limit is 1,048,576
    Gaussian models, 8,192 Poisson or 12,288 binomial. A Gaussian average leaves out sets with a
    predictor that repeats the others or with too many columns for the rows, unless `models` or
    `prior` lists them.

    Parameters
    ----------
    frame : DataFrame
    response : str
    predictors : list of str
        Columns that may be in or out. Each is standardised; one that is not numeric enters as
        indicators, all together.
    family : {"binomial", "poisson", "gaussian"}
    new_data : DataFrame or mapping
        The rows at which to predict.
    links : str or list of str, optional
        For a binomial, some of "logit", "cloglog" and "probit". By default all three.
    trials : str or int, optional
        For a binomial, the number of trials or the column that has it. By default 1.
    offset : str, optional
        A column that is added to a binomial or Poisson linear predictor, such as log exposure.
    always : list of str, optional
        Predictors that every model has.
    models : list of (link, variables), optional
        Average over these alone, such as ``[("logit", "a+b"), ("probit", "none")]``.
    prior : float or mapping, default 0.5
        The prior probability that each predictor is in (0.5 makes all models equally likely),
        or a probability for each ``(link, variables)``.
    intercept_sd, slope_sd : float
        For a binomial or Poisson, the sd of the normal priors, on the standardised predictors.
    g : float, optional
        For a Gaussian, a fixed value for Zellner's g. By default g is integrated out under the
        Zellner-Siow prior, InverseGamma(1/2, n/2). The intercept is flat and the scale has
        Jeffreys' prior.
    draws : int, optional
        Importance draws for the most probable binomial or Poisson model; others get fewer.
    random_seed : int, default 0
    progressbar : bool, default True

    Returns
    -------
    GLMAverage

    Examples
    --------
    >>> data = ppv.models.load_data("sleepstudy")
    >>> average = ppv.models.glm_average(
    ...     data, "Reaction", ["Days"], family="gaussian", new_data={"Days": [9]}
    ... )
    >>> average.inclusion.round(3).to_dict()
    {'Days': 1.0}
    """
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        raise ValueError("`frame` must be a DataFrame with at least one row.")
    frame, response = frame.rename(columns=str), str(response)
    family = choice(family, "`family`", FAMILY_LINKS)
    links = [
        choice(link, f"A {family} link", FAMILY_LINKS[family])
        for link in _names(FAMILY_LINKS[family] if links is None else links)
    ]
    always = _names(always)
    optional = [name for name in _names(predictors) if name not in always]
    if response in [*always, *optional]:
        raise ValueError(f"The response {response!r} is among the predictors. Remove it from them.")
    # A list of `models` is fitted alone, but the sets of predictors are still all named.
    count, limit = len(links) * 2 ** len(optional), MAX_MODELS["gaussian" if models else family]
    if count > limit:
        raise ValueError(
            f"{len(optional)} predictors and {len(links)} links make {count:,} models; the limit "
            f"is {limit:,}. Drop predictors, or move some of them to `always`."
        )
    if len(always) > MAX_ALWAYS:
        raise ValueError(
            f"`always` has {len(always)} predictors; the limit is {MAX_ALWAYS}. Drop some."
        )
    new = _frame(new_data)
    design = make_design(frame, new, always, optional)
    levels, sets = _model_list(links, optional, models)
    log_prior = _log_prior(prior, levels, sets)

    y = column(frame, response, "the data")
    # From here on a set has a bit for every predictor, those that are always in first.
    included = (sets << len(always)) | (2 ** len(always) - 1)
    engine: GaussianModels | SampledModels
    if family == "gaussian":
        if trials is not None or offset is not None:
            raise ValueError(
                "`trials` and `offset` do not apply to a Gaussian. Subtract an offset from the "
                "response."
            )
        engine = GaussianModels(
            design,
            numbers(y, f"The response {response!r}"),
            len(always),
            sets,
            None if g is None else float(numbers(g, "`g`", above=0)),
            prune=models is None and not isinstance(prior, Mapping | pd.Series),
        )
        if not engine.kept.all():
            levels = levels[engine.kept].reset_index(drop=True)
            log_prior, included = log_prior[engine.kept], included[engine.kept]
    else:
        from ppv.models._glm import importance

        engine = importance.SampledModels(
            design,
            _response(frame, new, y, family, trials, offset),
            list(levels["link"]),
            includes(included[:, None], design.owners),
            (
                float(numbers(intercept_sd, "`intercept_sd`", above=0)),
                float(numbers(slope_sd, "`slope_sd`", above=0)),
            ),
            log_prior,
            draws and int(whole_numbers(draws, "`draws`", least=1)),
            np.random.default_rng(random_seed),
            progressbar,
        )
    weights = weighing.Weights(
        Estimate(engine.log_evidence.value + log_prior, engine.log_evidence.deviations),
        "by evidence",
    )
    used = [name for name in (*always, *optional, trials, offset) if name in frame]
    fitted = frame[list(dict.fromkeys(used))].copy()
    read = partial(_observations, fitted, always, optional, family, trials, offset)
    result = GLMAverage(
        ("link", "variables"),
        levels,
        weights,
        GLMs(engine, design, len(always), included, _axes(new), response, read(new), read),
    )
    if "efficiency" in engine.diagnostics:
        found = result.diagnostics
        poor = found[(found["efficiency"] < MIN_EFFICIENCY) & (found["weight"] > MATERIAL_WEIGHT)]
        if len(poor):
            warn(
                f"Importance sampling is poor for {listing(map('/'.join, poor.index), 3)}; see "
                "`.diagnostics`. Raise `draws`, lower `slope_sd`, or sample `.pymc_model()`."
            )
    return result


def _names(names: str | Sequence[str]) -> list[str]:
    found = [names] if isinstance(names, str) else list(map(str, names))
    if len(set(found)) < len(found):
        raise ValueError(f"The list {listing(found)} repeats a name. Give each once.")
    return found


def _frame(new_data: Any) -> pd.DataFrame:
    single = isinstance(new_data, Mapping | pd.Series) and not any(
        np.ndim(v) for _, v in new_data.items()
    )
    new = pd.DataFrame([dict(new_data)] if single else new_data)
    if not len(new):
        raise ValueError("`new_data` has no rows. Give the predictors' values at which to predict.")
    return new.rename(columns=str)


def _axes(new: pd.DataFrame) -> Axes:
    labels = new.index.map(str) if new.index.nlevels > 1 else new.index
    dim = str(new.index.name or "obs")
    return Axes({dim: len(new)}, {dim: xr.Variable(dim, np.asarray(labels))})


def _model_list(
    links: Sequence[str], optional: Sequence[str], models: Any
) -> tuple[pd.DataFrame, Array]:
    names = variable_sets(optional)
    if models is None:
        levels = pd.DataFrame(
            {"link": np.repeat(links, len(names)), "variables": names * len(links)}
        )
        return levels, np.tile(np.arange(len(names)), len(links))
    pairs = [
        (choice(link, "A link in `models`", links), set_name(chosen, optional))
        for link, chosen in models
    ]
    if not pairs or len(set(pairs)) < len(pairs):
        raise ValueError("`models` must list one or more (link, variables) pairs, each once.")
    levels = pd.DataFrame(pairs, columns=["link", "variables"])
    return levels, pd.Index(names).get_indexer(levels["variables"])


def _log_prior(prior: Any, levels: pd.DataFrame, sets: Array) -> Array:
    if isinstance(prior, Mapping | pd.Series):
        given = weighing.by_name(prior, list(levels.itertuples(index=False, name=None)), "prior")
        return weighing.Weights.fixed(weighing.checked(given, "`prior`"), "").logs.value
    if not 0 < prior < 1:
        raise ValueError(
            f"`prior` must lie strictly between 0 and 1; got {prior}. Use `always` for a certainty."
        )
    return np.bitwise_count(sets) * np.log(prior / (1 - prior))


def _observations(
    frame: pd.DataFrame,
    always: Sequence[str],
    optional: Sequence[str],
    family: str,
    trials: Any,
    offset: str | None,
    new_data: Any,
) -> Observations:
    new = frame if new_data is None else _frame(new_data)
    x = make_design(frame, new, always, optional).new
    sizes = _by_row(new, "`new_data`", 1 if trials is None else trials, whole_numbers, "`trials`")
    offsets = _by_row(new, "`new_data`", offset or 0, numbers, "`offset`")
    return Observations(x, offsets, sizes if family == "binomial" else None)


def _by_row(table: pd.DataFrame, name: str, given: Any, check: Any, argument: str) -> Array:
    """A column of the table, or one number for all its rows."""
    values = column(table, given, name) if isinstance(given, str) else np.full(len(table), given)
    return check(values, argument)


def _response(
    frame: pd.DataFrame,
    new: pd.DataFrame,
    y: pd.Series,
    family: str,
    trials: Any,
    offset: str | None,
) -> "Response":
    from ppv.models._glm.importance import Response

    def read(given: Any, check: Any, argument: str) -> list[Array]:
        tables = ((frame, "the data"), (new, "`new_data`"))
        return [_by_row(table, name, given, check, argument) for table, name in tables]

    counts = whole_numbers(y, f"The response {y.name!r}")
    offsets = read(offset or 0, numbers, "`offset`")
    if family == "poisson":
        if trials is not None:
            raise ValueError(
                "`trials` does not apply to a Poisson. For exposure, pass its log as `offset`."
            )
        return Response(counts, None, offsets[0], None, offsets[1])
    sizes = read(1 if trials is None else trials, whole_numbers, "`trials`")
    over = counts > sizes[0]
    if over.any():
        raise ValueError(
            f"In row {frame.index[over.argmax()]!r}, {y.name!r} is {counts[over][0]:g} out of "
            f"{sizes[0][over][0]:g} trials. Pass the number of trials as `trials`."
        )
    return Response(counts, sizes[0], offsets[0], sizes[1], offsets[1])
