"""Proofs that a variable's own distribution says how to draw a new level of it."""

import pymc as pm
from pytensor.graph import ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable

from ppv._inputs.pymc.fit.axes import AxisMap
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    is_array,
    is_distribution,
    kind,
    lookups,
    looped_place,
    operation,
    ordered_places,
    random_parts,
    uncopied,
    value_inputs,
)

IMPROPER = ("FlatRV", "HalfFlatRV", "ICARRV")


def is_independent(axes: AxisMap, rv: Tensor, place: int) -> bool:
    """Whether the elements of `rv` along one of its axes are independent, given its parents."""
    if is_distribution(rv):
        is_batch = place < rv.ndim - rv.owner.op.ndim_supp
        return is_batch and place != looped_place(rv) and not _density_shifts(rv, place)
    axis = axes.of(rv)[place]
    if axis is None:
        return True
    parents = [value for value in axes.graph.names if value is not rv]
    noises = set(random_parts([rv], parents))
    for part in ancestors([rv], blockers=parents):
        if part in parents or not is_array(part) or part.owner is None:
            continue
        if part in noises:
            own = axes.of(part)
            if axis not in own or not is_distribution(part):
                return False
            if not is_independent(axes, part, own.index(axis)):
                return False
        elif (
            not noises.isdisjoint(ancestors([part], blockers=parents))
            and operation(part) != "Shape"
        ):
            loses = axis not in axes.of(part) and any(
                axis in axes.of(v) for v in part.owner.inputs if random_parts([v], parents)
            )
            if loses or axis in axes.links(part):
                return False
    return True


def _density_shifts(rv: Tensor, place: int) -> bool:
    """Whether a user's own density sets each value beside others, as `value[:-1]` does."""
    if kind(rv) or not isinstance(rv.owner.op, RandomVariable):
        return False
    value = rv.type()
    try:
        density = pm.logp(rv, value, warn_rvs=False)
    except Exception:  # A user's function may raise anything, or there may be none.
        return False
    made = {value}
    for node in toposort([density], blockers=rv.owner.inputs):
        for part in filter(is_array, node.outputs):
            if part.ndim == rv.ndim and not made.isdisjoint(value_inputs(part)):
                made.add(part)
                if place in ordered_places(part) or (operation(part) == "Scan" and not place):
                    return True
    return False


def check_prior(axes: AxisMap, name: str) -> None:
    """Raise if a variable's own distribution is not the whole of its prior."""
    graph = axes.graph
    variable = graph.variables[name]
    if (family := kind(uncopied(variable, ["DimShuffle"]))) in IMPROPER:
        raise ValueError(
            f"{name!r} has a {family.removesuffix('RV')} prior, which does not say how to draw a "
            "new level. Give it a proper prior, or leave it out of `new`."
        )
    if name in graph.constraints:
        raise ValueError(
            f"{name!r} has the transform {graph.constraints[name]!r}, which restricts its prior in "
            "a way that its distribution does not show. Write a bound as `pm.Truncated`, or leave "
            f"{name!r} out of `new`."
        )
    for potential, tensor in graph.potentials.items():
        if name in graph.roots([tensor]) and not _is_likelihood(axes, tensor, variable):
            raise ValueError(
                f"{name!r} is shaped by the Potential {potential!r}, which does not say how to "
                "draw a new level. Write that prior as a distribution. If the Potential is part "
                "of the likelihood, pass the model without it; the trace needs no refit."
            )


def _is_likelihood(axes: AxisMap, potential: Tensor, variable: Tensor) -> bool:
    """Whether each of its terms is for a row that looks up one level, as an observation does."""
    terms = uncopied(potential, ["Sum", "Neg"])
    stops = [axes.graph.variables[name] for name in axes.graph.free]
    levels, indices = set(axes.of(variable)) - {None}, set()
    for part in ancestors([terms], blockers=stops):
        if part in stops or not is_array(part) or operation(part) in ("", "Shape"):
            continue
        sources = [v for v in value_inputs(part) if variable in ancestors([v], blockers=stops)]
        had = {axis for source in sources for axis in axes.of(source)} - {None}
        if operation(part) == "AdvancedSubtensor" and had & levels - set(axes.of(part)):
            indices.add(tuple(part.owner.inputs[place] for place in lookups(part).values()))
        elif had and not part.ndim and part.dtype != "bool":
            # A truth value is a check of the parameters. Any other number sums over the rows.
            return False
    return len(indices) == 1 and levels.isdisjoint(axes.of(terms))
