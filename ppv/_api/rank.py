"""`rank`."""

from dataclasses import dataclass, replace
from typing import Any

from ppv._api.calling import announced, open_source, posed, verb
from ppv._core.orders import NOTHING
from ppv._inputs.opening import Readable
from ppv._inputs.request import Arguments
from ppv._inputs.steps import Each
from ppv._ranking.last import last_terms
from ppv._results.ranking import Ranking, ranking_dataset

MAX_TERMS = 2_000_000


@dataclass(frozen=True, kw_only=True)
class WithLast(Arguments):
    last: bool = True
    options: str | None = None


@verb(WithLast)
def rank(data: Any, arguments: WithLast) -> Ranking:
    """Which parameter, or which input, matters most to this prediction?

    Gives each step's share of the variance when it is learned first, and when it is learned last.
    For independent inputs these are Sobol's first-order and total indices. A large first share
    says that the step is worth learning; a small last share, that the others make it needless.

    Parameters
    ----------
    data, target
        As for `decompose`, whose options it takes too.
    by : list or mapping, optional
        The steps, in any order. A name or a tuple is one block. By default every scalar parameter
        and every element, and any new groups and uncertain inputs; for an average, its factors.
    last : bool, default True
        False skips the last shares, which take most of the time.
    options : str, optional
        Rank by the value of information for a choice along this dimension of the target, as in
        `decompose_value`. For a list of columns it is ``"column"``.

    Returns
    -------
    Ranking

    Examples
    --------
    >>> a, b, c = np.random.default_rng(0).normal(size=(3, 4000))
    >>> r = ppv.rank(pd.DataFrame({"a": a, "b": b, "c": c, "y": 2 * b + a * b}), "y")
    >>> round(r.first.sel(term="b").item(), 1), r.last.sel(term=["b", "a"]).round(1).values
    (0.8, array([1. , 0.2]))
    """
    request, measure = posed(arguments, arguments.options)
    if request.by is None and not isinstance(data, Readable):
        request = replace(request, by=Each())
    source = open_source(data, request)
    steps, points = source.description.steps, source.description.axes.points
    if not steps:
        raise ValueError("The draws hold nothing but the target, so there is nothing to rank.")
    if len(steps) * points > MAX_TERMS:
        raise ValueError(
            f"{len(steps):,} steps at {points:,} points are more than the limit of {MAX_TERMS:,} "
            "terms. Select points with `coords`, sum them with `contrast`, or name blocks in `by`."
        )
    alone = {k: known for k in range(len(steps)) if source.allows(known := frozenset([k]))}
    ledger = source.ledger([NOTHING, *alone.values()], measure)
    sides = {"first": {step: ledger.gain(NOTHING, known) for step, known in alone.items()}}
    limits = {}
    if arguments.last:
        last = last_terms(source, measure, ledger, screens=arguments.options is None)
        ledger, sides["last"], limits = last.ledger, last.terms, last.limits
    return announced(Ranking(ranking_dataset(ledger, source.description, measure, sides, limits)))
