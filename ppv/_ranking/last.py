"""Each step's term when it is learned last.

That takes a regression on all the other steps. Among many, only the leading steps get one, and
`screen` bounds the rest.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from ppv._core.estimate import Array, Estimate
from ppv._core.ledger import Ledger, Term
from ppv._core.orders import NOTHING, Subset
from ppv._core.ranges import MARGIN, Ranges
from ppv._inputs.source import DrawSource, Source
from ppv._measures.measure import Measure
from ppv._ranking.screen import GAINED, HINTS, LOST, Numbers, Screen

# Up to so many steps are all left out in turn; and past the last limit, a request is refused.
FEW_STEPS, MAX_LEADING, MAX_DIRECT = 12, 64, 200
# A number leads if its share is above this. A bound is printed as a range past twice as much.
SMALL_SHARE = 0.01
# A chi-square with four degrees of freedom passes this about once in twenty million.
STRONG_HINT = 40


@dataclass(frozen=True)
class Last:
    """The `terms` by step, the `ledger` behind them, and the `limits` of those only bounded."""

    ledger: Ledger
    terms: dict[int, Term]
    limits: dict[int, Array] = field(default_factory=dict)


def last_terms(source: Source, measure: Measure, first: Ledger, screens: bool) -> Last:
    """`first` has each step alone. Only variances can be bounded, if `screens`."""
    everything = frozenset(range(len(source.description.steps)))
    numbers = {}
    if screens and len(everything) > FEW_STEPS and isinstance(source, DrawSource):
        numbers = {k: own for k in sorted(everything) if (own := source.number(k)) is not None}
    if len(everything) - len(numbers) > MAX_DIRECT:
        raise ValueError(
            f"{len(everything) - len(numbers):,} steps would each need a regression on all the "
            f"others, and the limit is {MAX_DIRECT}. Pass last=False, or merge steps in `by`."
        )
    ledger = first | source.ledger([everything], measure)
    bounded = Last(ledger, {})
    if numbers and isinstance(source, DrawSource):
        bounded = _bounded(source, ledger, numbers)
    ledger, leading = bounded.ledger, everything.difference(bounded.terms)
    steps = [step for step in sorted(leading) if source.allows(everything - {step})]
    pairs = [(everything - {step}, leading - {step}) for step in steps]
    if wanted := [known for pair in pairs for known in pair if known not in ledger.left]:
        ledger |= source.ledger(wanted, measure)
    for wide, narrow in pairs:
        ledger = _tightened(ledger, wide, ledger.left[narrow])
    terms = {step: ledger.gain(everything - {step}, everything) for step in steps}
    return Last(ledger, terms | bounded.terms, bounded.limits)


def _bounded(source: DrawSource, ledger: Ledger, columns: dict[int, Array]) -> Last:
    """Add leading steps while that is of use, and bound those that are left."""
    everything, steps = frozenset(range(len(source.steps))), np.array(list(columns))
    numbers = Numbers(np.column_stack(list(columns.values())), source.layout)
    total = np.where(ledger.left[NOTHING].value > 0, ledger.total.value, np.inf)
    firsts = [ledger.gain(NOTHING, frozenset([step])).estimate for step in columns]
    clear = np.stack([term.value - MARGIN * term.error for term in firsts])
    # Correlated numbers can all be large at first, so only a few lead for that reason.
    leads, before = _largest(clear / total, SMALL_SHARE, FEW_STEPS), ledger.left[NOTHING].value
    while not leads.all():
        leading = everything.difference(steps[~leads].tolist())
        screened = source.ledger([leading], Screen(leading, numbers))
        lost, left = screened.left[LOST], _with_line(screened, leading)
        ledger = _tightened(ledger, everything, left)
        slack = left - ledger.left[everything]
        excess = (slack.value - MARGIN * slack.error) / total

        room, count = MAX_LEADING - leads.sum(), max(leads.sum() // 2, FEW_STEPS // 2)
        more = _largest(lost.value / total * ~leads[:, None], SMALL_SHARE, room)
        # The fit to all the steps may itself miss a few, so strong hints count while they pay.
        pays = np.minimum(before - left.value, left.value) / total > SMALL_SHARE
        hints = screened.left[HINTS].value * ~(leads | more)[:, None]
        hints *= (excess > SMALL_SHARE) | ((hints > STRONG_HINT) & (pays | ~leads.any()))
        more |= _largest(hints, 0, min(count, room - more.sum()))
        if not more.any():
            minor = {
                int(steps[place]): _row(lost, place) for place in np.flatnonzero(~leads).tolist()
            }
            return _within_slack(ledger, minor, slack, excess > 2 * SMALL_SHARE, everything)
        leads, before = leads | more, left.value
    return Last(ledger, {})


def _within_slack(
    ledger: Ledger, lost: dict[int, Estimate], slack: Estimate, loose: Array, everything: Subset
) -> Last:
    unsettled, total = Ranges(ledger).unsettled.get(everything, False), ledger.total
    # If all the steps may explain more than was found, the slack may be that much larger.
    most = (slack + ledger.left[everything].map(lambda part: part * unsettled)).value.clip(min=0)
    terms, limits = {}, {}
    for step, own in lost.items():
        # A curve may predict a number from the others where a line does not, so 0 is not far.
        doubt = np.hypot(own.value, slack.value.clip(min=0)) / MARGIN
        terms[step] = Term(own.widened(doubt, [step]), (everything,), (0,))
        upper = Estimate.known(own.value + most + MARGIN * (own + slack).error) / total
        limits[step] = np.where(
            loose | unsettled, [0 * upper.value, upper.value.clip(0, 1)], np.nan
        )
    return Last(ledger, terms, limits)


def _with_line(screened: Ledger, leading: Subset) -> Estimate:
    """A line through many columns is noisy, so it counts only where it clearly gains."""
    gained = screened.left[GAINED]
    clear = gained.value > MARGIN * gained.error
    return screened.left[leading] - gained.map(lambda part: part * clear)


def _tightened(ledger: Ledger, known: Subset, narrower: Estimate) -> Ledger:
    """Knowing more cannot leave more. Where a fit to fewer steps is clearly better, take that."""
    gap = ledger.left[known] - narrower
    clear = gap.value > MARGIN * gap.error
    left = ledger.left[known] - gap.map(lambda part: np.where(clear, part, 0))
    return replace(ledger, left=ledger.left | {known: left})


def _row(estimate: Estimate, place: int) -> Estimate:
    return estimate.map(lambda part: part[..., place, :])


def _largest(scores: Array, least: float, count: int) -> Array:
    """Which rows are among the `count` largest at any point, and above `least`."""
    best = np.nan_to_num(scores).max(axis=1)
    chosen = np.zeros(len(best), dtype=bool)
    chosen[np.argsort(-best, kind="stable")[:count]] = True
    return chosen & (best > least)
