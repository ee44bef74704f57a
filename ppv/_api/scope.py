"""`scope` and `shapley`, which need no order of the steps."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppv._api.calling import announced, open_source, verb
from ppv._core.orders import subsets
from ppv._inputs.request import Arguments
from ppv._inputs.source import Source
from ppv._inputs.steps import Steps
from ppv._measures.variance import Variance
from ppv._ranking.sampled import sampled_shapley
from ppv._results import build
from ppv._results.decomposition import Decomposition
from ppv._results.scope import Scope

MAX_SCOPE_STEPS = 7
MAX_EXACT_STEPS, MAX_SHAPLEY_STEPS = 10, 50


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
    reason = f"`scope` takes at most {MAX_SCOPE_STEPS} steps, because it estimates every subset"
    source = _opened(MAX_SCOPE_STEPS, reason, data, arguments)
    ledger = source.ledger(subsets(range(len(source.description.steps))), Variance())
    return announced(Scope._from_ledger(ledger, source.description))


@verb(Arguments)
def shapley(data: Any, arguments: Arguments) -> Decomposition:
    """How much of the variance belongs to each step, whatever the order?

    Averages each step's term over all orders, which gives its Shapley effect. Use it when the
    steps have no natural order. Up to 10 steps it takes every order. Up to 50 it samples them,
    and counts that in the errors.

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
    reason = f"`shapley` takes at most {MAX_SHAPLEY_STEPS} steps"
    source, measure = _opened(MAX_SHAPLEY_STEPS, reason, data, arguments), Variance()
    description, count = source.description, len(source.description.steps)
    if count <= MAX_EXACT_STEPS:
        ledger = source.ledger(subsets(range(count)), measure)
        terms = ledger.shapley(count)
    else:
        # Without a seed the orders are fixed, so that a trace alone always gives one answer.
        rng = np.random.default_rng(arguments.random_seed or 0)
        ledger, terms, orders = sampled_shapley(source, measure, rng, arguments.progressbar)
        note = f"From a sample of {orders} orders; the errors include that."
        description = replace(description, notes=(*description.notes, note))
    dataset = build.order_free(ledger, description, terms, measure)
    return announced(Decomposition(dataset, _outcomes=source.outcomes))


def _opened(limit: int, reason: str, data: Any, arguments: Arguments) -> Source:
    def check(count: int) -> None:
        if count > limit:
            raise ValueError(
                f"{reason}; got {count}. Merge steps into tuples, or use `decompose` with one "
                "order, or `rank`."
            )

    if arguments.by is not None:
        check(len(Steps.parse(arguments.by)))
    source = open_source(data, arguments.request())
    check(len(source.description.steps))
    return source
