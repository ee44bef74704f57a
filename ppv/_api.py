"""`decompose`, `scope` and `shapley`."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Unpack

from numpy.typing import ArrayLike

from ppv._estimators.orders import in_sequence, prefixes, subsets
from ppv._estimators.variance import variance_left
from ppv._messages import warn
from ppv._results import build
from ppv._results.decomposition import Decomposition
from ppv._results.scope import Scope
from ppv._results.stored import Stored
from ppv._sources.dispatch import is_bambi, open_source
from ppv._sources.request import Named, Options, Request, Seed, Source
from ppv._sources.steps import By, parse

MAX_SCOPE_STEPS = 7
MAX_SHAPLEY_STEPS = 10


def decompose(
    data: Any,
    target: Named | None = None,
    by: By | None = None,
    *,
    mean: Named | None = None,
    sd: Named | float | None = None,
    var: Named | float | None = None,
    model: Any = None,
    new_data: Any = None,
    new: str | Sequence[str] | None = None,
    contrast: Any = None,
    group: str | None = None,
    coords: Mapping[Hashable, Any] | None = None,
    sample_dims: str | Sequence[str] | None = None,
    weights: Named | ArrayLike | None = None,
    independent: bool | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Decomposition:
    """Where does this prediction's uncertainty come from?

    Splits the posterior predictive variance by the iterated law of total variance
    (Proposition 4.1 of Dustin, Chaudhuri and Clarke). Each term is the variance that learning
    one step of `by` would remove, once the earlier steps are known.

    Parameters
    ----------
    data : DataTree, Dataset, DataFrame, dict of arrays, CmdStanPy fit or ModelAverage
        The draws, or a table of models. They are never changed. `read` opens a file.
    target : str, DataArray, Series or list of str, optional
        What is predicted: simulated outcomes or any posterior quantity, of any shape. It is
        looked for in ``predictions``, ``posterior_predictive`` and ``posterior``, in that
        order. With `model`, it is an observed variable, a Deterministic or a variable added
        for forecasting. It may be left out if there is only one outcome. A Series is matched to
        a table's rows by its index, and a list of columns lies along the dimension ``column``.
    by : list or mapping, optional
        The steps, outermost first. A step is a variable's name, a named DataArray over the
        draws, ``...`` for all other parameters, the name of a dimension in `new`, or a tuple
        of those, learned at once. A mapping gives the steps names. Whatever is left out falls
        into the last term, ``residual``. The default is a model average's factors or, with
        `model` or `mean`, ``[..., *new]``.
    mean, sd, var : str or DataArray, optional
        The outcome's mean given each draw, with one of `sd` and `var` (which may be a number).
        Use these in place of `target`: they spare the noise of simulated outcomes.
    model : pymc.Model or bambi.Model, optional
        The model that made the trace, from which exact moments are read. It is never changed.
    new_data : mapping, Dataset or DataFrame, optional
        Values for the model's ``pm.Data``, and labels for its dimensions, at which to predict.
    new : str or list of str, optional
        Dimensions (or variables) to redraw from their conditional prior, as for a new group.
        Bambi models need none: unseen labels in `new_data` are new groups.
    contrast : "sum", "mean", array, mapping or DataArray, optional
        Decompose a weighted sum of the prediction points, such as a total or a difference.
    group : str, optional
        The group in which to look for the target.
    coords : mapping, optional
        The prediction points, chains or draws to keep.
    sample_dims : str or list of str, optional
        The dimensions that hold the draws. By default ``chain`` and ``draw``, or ``sample``.
    weights : str or array, optional
        A weight for each draw, such as an importance weight. Not on the log scale. By default
        R's ``.log_weight``, if the draws have it.
    independent : bool, optional
        True says that the draws are not a chain, so that their order means nothing. False says
        that they are. By default they are a chain unless they were designed, joined or sorted.
    random_seed : int or Generator, optional
        Seeds whatever must be simulated. A trace alone needs no random numbers.
    progressbar : bool, default True
        Show a progress bar if the work takes more than a second.

    Returns
    -------
    Decomposition

    Warns
    -----
    ReliabilityWarning
        If a term cannot be trusted. The message names the term and a remedy.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> a, b, noise = rng.normal(size=(3, 4000))
    >>> draws = pd.DataFrame({"a": a, "b": b, "y": 2 * a + b + noise})
    >>> ppv.decompose(draws, "y", by=["a", "b"]).share.round(1).values
    array([0.7, 0.2, 0.2])
    """
    arguments = dict(locals())
    source = open_source(arguments.pop("data"), Request(**arguments))
    order = in_sequence(len(source.context.steps))
    dataset = build.ordered(source.ledger(prefixes(order), variance_left), source.context, order)
    return announced(Decomposition(dataset, _outcomes=source.outcomes))


def scope(
    data: Any, target: Named | None = None, by: By | None = None, **options: Unpack[Options]
) -> Scope:
    """What are all the ways to split this variance with these steps?

    Gives the C-scope: every order, with steps merged or left latent (Proposition 4.2). Each of
    the 2^K subsets is estimated once. The limit is 7 steps, which have 94,585 decompositions.

    Parameters
    ----------
    data, target, by, **options
        As for `decompose`. The order of `by` does not matter.

    Returns
    -------
    Scope

    Examples
    --------
    >>> a, b = np.random.default_rng(0).normal(size=(2, 4000))
    >>> draws = pd.DataFrame({"a": a, "b": a + b, "y": a + b})
    >>> s = ppv.scope(draws, "y", by=["a", "b"])
    >>> len(s), s["a", "b"].share.round(1).values, s["b", "a"].share.round(1).values
    (5, array([0.5, 0.5, 0. ]), array([1., 0., 0.]))
    """
    source = _open_at_most(MAX_SCOPE_STEPS, "scope", data, Request(target, by, **options))
    ledger = source.ledger(subsets(range(len(source.context.steps))), variance_left)
    return announced(Scope._from_ledger(ledger, source.context))


def shapley(
    data: Any, target: Named | None = None, by: By | None = None, **options: Unpack[Options]
) -> Decomposition:
    """How much of the variance belongs to each step, whatever the order?

    Averages each step's term over all orders, which gives its Shapley effect. Use it when the
    steps have no natural order. The limit is 10 steps, which have 1,024 subsets to estimate.

    Parameters
    ----------
    data, target, by, **options
        As for `decompose`.

    Returns
    -------
    Decomposition

    Examples
    --------
    >>> a, b = np.random.default_rng(0).normal(size=(2, 4000))
    >>> draws = pd.DataFrame({"a": a, "b": b, "y": a * b})
    >>> ppv.shapley(draws, "y", by=["a", "b"]).share.round(1).values
    array([0.5, 0.5, 0. ])
    """
    source = _open_at_most(MAX_SHAPLEY_STEPS, "shapley", data, Request(target, by, **options))
    ledger = source.ledger(subsets(range(len(source.context.steps))), variance_left)
    dataset = build.order_free(ledger, source.context)
    return announced(Decomposition(dataset, _outcomes=source.outcomes))


def announced[T: Stored](result: T) -> T:
    """Issue the result's warnings, and return it."""
    for message in result.warnings:
        warn(message)
    return result


def _open_at_most(limit: int, function: str, data: Any, request: Request) -> Source:
    def check(count: int) -> None:
        if count > limit:
            raise ValueError(
                f"`{function}` takes at most {limit} steps, because it estimates every subset of "
                f"them; got {count}. Merge steps into tuples, or use `decompose` with one order."
            )

    if request.by is not None:
        check(len(parse(request.by)))
    source = open_source(data, request)
    check(len(source.context.steps))
    return source


def levels(model: Any) -> list[tuple[str, ...]]:
    """What are the levels of this model's hierarchy?

    A variable lies one level below the deepest variable in its prior. A non-centred offset
    counts as the effect that it stands for, so both forms of a model have the same levels.
    Variables that no data bear on, such as forecasts, are left out.

    Parameters
    ----------
    model : pymc.Model or bambi.Model

    Returns
    -------
    list of tuple of str
        The free variables of each level, top level first. Pass it as `by`.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     mu, tau, z = pm.Normal("mu"), pm.HalfNormal("tau"), pm.Normal("z", shape=3)
    ...     y = pm.Normal("y", mu + tau * z, observed=[1, 0, 2])
    >>> ppv.levels(model)
    [('mu', 'tau'), ('z',)]
    """
    import pymc as pm

    from ppv._sources.pymc.graph import Graph
    from ppv._sources.pymc.hierarchy import levels_of

    if is_bambi(model):
        from ppv._sources.bambi import bambi_levels

        return bambi_levels(model)
    if not isinstance(model, pm.Model):
        raise TypeError(f"`levels` needs a PyMC or Bambi model; got {type(model).__name__}.")
    return levels_of(Graph.copy_of(model))
