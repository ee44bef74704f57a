"""What a result says of its uncertain inputs."""

import numpy as np

from ppv._inputs.pymc.graphs.dependence import Dependence
from ppv._inputs.pymc.inputs.placing import Inputs
from ppv._inputs.pymc.inputs.sharing import Sharing
from ppv._inputs.uncertain import NOTE
from ppv._messages import listing


def describe(inputs: Inputs) -> tuple[list[str], dict[str, str]]:
    """Sentences for the reader, and facts for programs."""
    if not inputs.placed:
        return [], {}
    given = inputs.given
    found = [
        f"{NOTE} {given[name].label!r}: {given[name].origin}, {_extent(inputs, name)}."
        for name in inputs.placed
    ]
    found += [
        f"{NOTE} {given[name].label!r} has that term; its coefficient is a parameter."
        for name in inputs.placed
        if given[name].label in inputs.parameters.graph.free
    ]
    lots = Sharing(inputs, inputs.placed).lots
    joint = [inputs.labels(lot) for lot in lots]
    found += [f"{NOTE}s drawn together: {listing(labels)}." for labels in joint if len(labels) > 1]
    if len(lots) > 1:
        others = "otherwise " * (len(lots) < len(given))
        found.append(f"{NOTE}s are {others}independent of each other.")
    return found, {"uncertain_inputs": ", ".join(given[name].label for name in inputs.placed)}


def _extent(inputs: Inputs, name: str) -> str:
    """Whether the points share the input's value."""
    own, dims = inputs.given[name], inputs.parameters.graph.dims[name]
    if len(own.shared) == len(dims):
        return "with one value shared by all points"
    if own.draws[..., 0].size == 1 and not own.shared:
        return "with a single value"
    dims = tuple("row" if dim == "__obs__" else dim for dim in dims)
    each = [dim for place, dim in enumerate(dims) if place not in own.shared]
    names = ["row" if dim == "__obs__" else repr(dim) for dim in each]
    text = f"a value for each {' and '.join(names) if all(each) else 'element'}"
    text = f"with {text}, {'drawn together' if own.table else _dependence(inputs, name)}"
    if own.shared:
        text += f" and shared along {listing(dims[place] for place in own.shared)}"
    return text


def _dependence(inputs: Inputs, name: str) -> str:
    tensor = inputs.tensors[name]
    sources = [source for source, names in inputs.feeds.items() if name in names]
    if not all(getattr(source.owner.op, "ndim_supp", 1) == 0 for source in sources):
        return "drawn together"
    dependence = Dependence([tensor], sources, [], inputs.parameters.evaluate)
    codes = dependence.codes(tensor)
    alike = [p for p, n in enumerate(codes.shape) if n > 1 and (codes == codes.take([0], p)).all()]
    for place in alike:
        codes = codes.take([0], place)
    sets = [dependence.sets[code] for code in np.ravel(codes)]
    count, dims = len(frozenset().union(*sets)), inputs.parameters.graph.dims[name]
    if count == 1 and alike:
        return "all moved by one shared draw"
    if count < sum(map(len, sets)) or (alike and (len(sets) == 1 or not all(dims))):
        return "drawn together"
    if alike:
        return f"moving together along {listing(dims[p] for p in alike)} and otherwise independent"
    return "drawn independently"
