"""`decompose`."""

from typing import Any

from ppv._api.calling import announced, in_order, open_source, verb
from ppv._inputs.request import Arguments
from ppv._measures.variance import Variance
from ppv._results.decomposition import Decomposition


@verb(Arguments)
def decompose(data: Any, arguments: Arguments) -> Decomposition:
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
        Dimensions (or variables) with new levels, which are drawn given the fit. If `new_data`
        labels them, those that the fit has seen are kept. An observed parent is simulated.
        Bambi models need none: unseen labels in `new_data` are new groups.
    contrast : "sum", "mean", array, mapping or DataArray, optional
        Decompose a weighted sum of the prediction points, such as a total or a difference.
    transform : callable, optional
        Decompose this function of the outcome, such as ``lambda y: y > 300`` or ``np.exp``. It
        takes an array, and treats each outcome alike. With `model`, its moments come from the
        likelihood's own distribution; else it is applied to the draws. It cannot go with `mean`.
    transform_of : {"points", "contrast"}, optional
        Needed if there is both a `transform` and a `contrast`: whether each point is transformed
        before they are summed, or the sum itself.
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
    source = open_source(data, arguments.request())
    return announced(Decomposition(in_order(source, Variance()), _outcomes=source.outcomes))
