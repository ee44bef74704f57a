"""`partition`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike

from ppv._api.calling import announced
from ppv._averages.average import ModelAverage
from ppv._averages.partition import partition_average
from ppv._inputs.partition.fits import partition_fit
from ppv._inputs.partition.question import Question
from ppv._inputs.request import Arguments, Named, Seed
from ppv._inputs.uncertain import refuse_uncertain
from ppv._messages import listing, shows_progress
from ppv._results.partition import Partition


@shows_progress
def partition(
    data: Any,
    target: str | None = None,
    by: Any = None,
    *,
    model: Any = None,
    new: str | Sequence[str] | None = None,
    scale: Literal["response", "link"] = "response",
    new_data: Any = None,
    transform: Callable[..., Any] | None = None,
    mean: Named | None = None,
    sd: Named | float | None = None,
    var: Named | float | None = None,
    fixed: Named | float | None = None,
    group_sd: str | Sequence[str] | Mapping[str, Named | float] | None = None,
    family: Literal["normal", "logit", "probit", "cloglog", "poisson"] | None = None,
    group: str | None = None,
    coords: Mapping[Hashable, Any] | None = None,
    sample_dims: str | Sequence[str] | None = None,
    weights: Named | ArrayLike | None = None,
    independent: bool | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Partition:
    """What are the ICC and R², with their credible intervals?

    Fixes each posterior draw in turn, and splits the variance of a random row in new groups among
    the predictors, each group and the residual. The results are posterior draws. In contrast,
    `decompose` averages over the parameters, and its ± is Monte Carlo error alone.

    Parameters
    ----------
    data : DataTree, Dataset, DataFrame, dict of arrays or ModelAverage
        The draws. An average of fits gives draws from each, in proportion to its weight.
    target : str, optional
        The observed variable, if the model has several.
    by : list or mapping, optional
        Splits the predictors' part, in order: each term is the variance over the rows that it
        explains beyond the earlier ones, interactions with those included. A step is the name of a
        ``pm.Data``, of a column of one (``"age"`` or ``"X[0]"``) or of a variable in a Bambi
        formula; a tuple of those; or ``...`` for the rest. A mapping names the steps, and may hold
        a value for each row. What is left is the term ``other predictors``.
    model : pymc.Model or bambi.Model, optional
        The model that made the trace. It is never changed.
    new : str or list of str, optional
        The dimensions (or variables) of the groups, outermost first. Every level is drawn from its
        prior, given the parameters. A Bambi model needs none. An effect with a level for each row
        is part of the residual unless it is named here. Other effects keep their fitted values,
        and count among the predictors.
    scale : {"response", "link"}, default "response"
        That of the outcome, or of the linear predictor. On the latter, the residual is π²/3 for a
        logit link, 1 for probit and π²/6 for cloglog; for a log link it is the lognormal
        approximation, and otherwise that of the delta method.
    new_data : mapping, Dataset or DataFrame, optional
        The rows over which the predictors vary, as in `decompose`. By default the fitted ones.
    transform : callable, optional
        With `model`, a function of the outcome to split in its place, as in `decompose`.
    mean, sd, var : str or DataArray, optional
        In place of `model`: each row's mean at each draw, with one of `sd` and `var`. They give R²,
        but no ICC.
    group_sd : str, list of str or mapping, optional
        In place of `model`, for a trace from Stan or elsewhere: the sd of each group's normal
        effects on the linear predictor, outermost first. A mapping names the groups. For random
        slopes, give an sd for each row of `fixed`.
    fixed : str or DataArray, optional
        With `group_sd`: each row's linear predictor, without the groups' effects. R² needs it.
    family : {"normal", "logit", "probit", "cloglog", "poisson"}, default "normal"
        With `group_sd`: the likelihood. "normal" needs the residual as `sd` or `var`; the next
        three are for binary outcomes, and "poisson" has a log link.
    group, coords, sample_dims, weights, independent, random_seed, progressbar : optional
        As in `decompose`. Weighted draws are resampled, so that those of the result have none.

    Returns
    -------
    Partition

    Warns
    -----
    ReliabilityWarning
        If the chains disagree, or if simulation noise has widened the intervals.

    Examples
    --------
    >>> slope = np.random.default_rng(0).normal(2, 0.1, size=(4, 500, 1))
    >>> mu = xr.DataArray(slope * [-1, 1], dims=["chain", "draw", "row"])
    >>> result = ppv.partition(xr.Dataset({"mu": mu}), mean="mu", sd=1)
    >>> result.summary(round_to=2).loc["r2[marginal]", ["median", "lower", "upper"]].tolist()
    [0.8, 0.77, 0.82]
    """
    if not isinstance(scale, str) or scale not in ("response", "link"):
        raise ValueError(f"`scale` must be 'response' or 'link'; got {scale!r}.")
    arguments = Arguments(
        target,
        model=model,
        new=new,
        new_data=new_data,
        transform=transform,
        mean=mean,
        sd=sd,
        var=var,
        group=group,
        coords=coords,
        sample_dims=sample_dims,
        weights=weights,
        independent=independent,
        random_seed=random_seed,
        progressbar=progressbar,
    )
    request = arguments.request(of_spread=True)
    refuse_uncertain(new_data, "the rows are already the predictors' distribution. Give values.")
    if isinstance(new, set | frozenset) or not all(isinstance(n, str) for n in request.new_names):
        raise TypeError(
            f"`new` is a name, or a list of names with the outermost first; got {new!r}."
        )
    question = Question(by, scale, fixed, _by_group(group_sd), family)
    split = partition_average if isinstance(data, ModelAverage) else partition_fit
    return announced(Partition(split(data, request, question).dataset()))


def _by_group(sds: Any) -> dict[str, Any] | None:
    if sds is None:
        return None
    if isinstance(sds, Mapping):
        return {str(group): sd for group, sd in sds.items()}
    listed = sds if isinstance(sds, list | tuple) else [sds]
    names: list[Any] = [getattr(sd, "name", sd) for sd in listed]
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise TypeError(
            "`group_sd` is a name, a list of different names, or a mapping such as "
            f"{{'site': 'tau'}}; got {listing(names)}."
        )
    return dict(zip(names, listed, strict=True))
