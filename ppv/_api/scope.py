"""`scope` and `shapley`, which estimate every subset of the steps."""

from typing import Any

from ppv._api.calling import announced, open_source, verb
from ppv._core.ledger import Ledger
from ppv._core.orders import subsets
from ppv._inputs.request import Arguments
from ppv._inputs.source import Source
from ppv._inputs.steps import Steps
from ppv._measures.variance import Variance
from ppv._results import build
from ppv._results.decomposition import Decomposition
from ppv._results.scope import Scope

MAX_SCOPE_STEPS = 7
MAX_SHAPLEY_STEPS = 10


@verb(Arguments)
def scope(data: Any, arguments: Arguments) -> Scope:
    """What are all the ways to split this variance with these steps?

    Gives the C-scope: every order, with steps merged or left latent (Proposition 4.2). Each of
    the 2^K subsets is estimated once. The limit is 7 steps, which have 94,585 decompositions.

    Parameters
    ----------
    data, target, by
        As for `decompose`, whose options it takes too. The order of `by` does not matter.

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
    source, ledger = _every_subset(MAX_SCOPE_STEPS, "scope", data, arguments)
    return announced(Scope._from_ledger(ledger, source.description))


@verb(Arguments)
def shapley(data: Any, arguments: Arguments) -> Decomposition:
    """How much of the variance belongs to each step, whatever the order?

    Averages each step's term over all orders, which gives its Shapley effect. Use it when the
    steps have no natural order. The limit is 10 steps, which have 1,024 subsets to estimate.

    Parameters
    ----------
    data, target, by
        As for `decompose`, whose options it takes too.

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
    source, ledger = _every_subset(MAX_SHAPLEY_STEPS, "shapley", data, arguments)
    dataset = build.order_free(ledger, source.description, Variance())
    return announced(Decomposition(dataset, _outcomes=source.outcomes))


def _every_subset(
    limit: int, function: str, data: Any, arguments: Arguments
) -> tuple[Source, Ledger]:
    def check(count: int) -> None:
        if count > limit:
            raise ValueError(
                f"`{function}` takes at most {limit} steps, because it estimates every subset of "
                f"them; got {count}. Merge steps into tuples, or use `decompose` with one order."
            )

    if arguments.by is not None:
        check(len(Steps.parse(arguments.by)))
    source = open_source(data, arguments.request())
    check(count := len(source.description.steps))
    return source, source.ledger(subsets(range(count)), Variance())
