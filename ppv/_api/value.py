"""`decompose_value`."""

from dataclasses import dataclass, replace
from typing import Any

from ppv._api.calling import announced, in_order, open_source, posed, verb
from ppv._inputs.opening import Readable
from ppv._inputs.request import Arguments
from ppv._inputs.steps import Steps
from ppv._inputs.traces.target import COLUMN
from ppv._results.value import ValueDecomposition


@dataclass(frozen=True, kw_only=True)
class WithOptions(Arguments):
    options: str | None = None


@verb(WithOptions)
def decompose_value(data: Any, arguments: WithOptions) -> ValueDecomposition:
    """What is it worth to learn something before deciding?

    Splits the expected value of perfect information (EVPI). The first term is the expected value
    of partial perfect information (EVPPI) of its step or, for a `Study`, that of sample
    information (EVSI). Each later term is what its step adds to the earlier ones.

    Parameters
    ----------
    data, by
        As for `decompose`, whose options it takes too. Draws without `by` give the EVPI alone.
    target : str, DataArray or list of str
        What each option is worth, such as its net benefit. More is better, so negate a cost.
        A list names a table's column for each option.
    options : str, optional
        The dimension of the target that holds the options. A list of columns needs none. Any
        other dimension, such as willingness to pay, holds separate decisions.

    Returns
    -------
    ValueDecomposition

    Examples
    --------
    >>> effect, cost = np.random.default_rng(0).normal(size=(2, 4000))
    >>> draws = pd.DataFrame({"effect": effect, "cost": cost, "old": 0, "new": 3 * effect - cost})
    >>> v = ppv.decompose_value(draws, ["old", "new"], by=["effect", "cost"])
    >>> v.value.round(1).values
    array([1.2, 0.1, 0. ])
    """
    options = arguments.options
    if options is None and any(isinstance(x, list) for x in (arguments.target, arguments.mean)):
        options = COLUMN
    if options is None:
        raise ValueError(
            "Say which dimension of the target holds the alternatives, with `options=`, or give a "
            "list of columns as the target, one for each. If the target is a gain over doing "
            "nothing, add that option as a column of zeros."
        )
    request, measure = posed(arguments, options)
    has_default = isinstance(data, Readable) or request.model is not None
    if request.by is None and request.mean is None and not has_default:
        request = replace(request, by=Steps())
    return announced(ValueDecomposition(in_order(open_source(data, request), measure)))
