"""`levels`."""

from typing import Any

from ppv._inputs.opening import is_bambi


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

    from ppv._inputs.pymc.fit.graph import Graph
    from ppv._inputs.pymc.fit.hierarchy import levels_of

    if is_bambi(model):
        from ppv._inputs.bambi import bambi_levels

        return bambi_levels(model)
    if not isinstance(model, pm.model.core.BaseModel):
        raise TypeError(f"`levels` needs a PyMC or Bambi model; got {type(model).__name__}.")
    return levels_of(Graph.copy_of(model))
