"""`each`."""

from collections.abc import Sequence

from ppv._inputs.steps import Each


def each(dim: str, var_names: str | Sequence[str] | None = None) -> Each:
    """A step for each channel, region or coefficient, to put in `by`.

    Each label along `dim` gets a term, such as ``channel[tv]``, that holds every parameter on
    that label. The terms are in the order of the labels; `shapley` and `rank` need no order.

    Parameters
    ----------
    dim : str
        A dimension of the parameters. For a Bambi model, a grouping factor.
    var_names : str or list of str, optional
        The variables to hold. By default, all that lie along `dim` and that no other step names.
        With a model those are its free variables, and a non-centred offset stands for its effect.

    Examples
    --------
    >>> effect = np.random.default_rng(0).normal(0, [2, 1], (4000, 2))
    >>> draws = xr.Dataset({"b": (["sample", "channel"], effect)}, {"channel": ["tv", "radio"]})
    >>> result = ppv.decompose(draws, draws["b"].sum("channel").rename("y"), ppv.each("channel"))
    >>> result.share.round(1).to_series().to_dict()
    {'channel[tv]': 0.8, 'channel[radio]': 0.2, 'residual': 0.0}
    """
    names = [var_names] if isinstance(var_names, str) else var_names
    if not isinstance(dim, str):
        raise TypeError(f"`each` takes the name of one dimension; got {dim!r}.")
    if names is not None and not (len(names) and all(isinstance(name, str) for name in names)):
        raise TypeError(f"`var_names` must name one or more variables; got {var_names!r}.")
    return Each(dim, None if names is None else tuple(dict.fromkeys(names)))
