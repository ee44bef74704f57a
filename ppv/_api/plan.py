"""`plan`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ppv._api.calling import announced, open_source, posed, verb
from ppv._inputs.request import Arguments
from ppv._inputs.steps import PARAMETERS, Step, Steps
from ppv._inputs.studies.study import Series, Study, Trial, whole_repeats
from ppv._inputs.traces.target import COLUMN
from ppv._messages import listing
from ppv._results.planning import Designs, plan_dataset
from ppv._results.study_plan import StudyPlan

MAX_CURVE_POINTS = 500


@dataclass(frozen=True, kw_only=True)
class PlanArguments(Arguments):
    studies: Study | Sequence[Study] | Mapping[str, Study] | None = None
    repeats: int | Sequence[int] = (1, 2, 4, 8, 16)
    options: str | None = None
    cost: float | Mapping[str, float] | None = None


@verb(PlanArguments)
def plan(data: Any, arguments: PlanArguments) -> StudyPlan:
    """What would more data buy, and which data?

    Finds the variance that each study is expected to remove, at each size, without refitting.
    A larger study contains the smaller ones, and all use the same draws, so the curves are smooth
    and their differences have small errors.

    Parameters
    ----------
    data, target
        As for `decompose`, whose options it takes too, except `by`. A trace needs its `model`.
        `new_data` and `new` say what is predicted; each study has its own.
    studies : Study, list of Study or mapping of str to Study, optional
        The designs to compare. By default the fitted design, once more.
    repeats : list of int, default (1, 2, 4, 8, 16)
        How many times each study is carried out. These multiply a study's own `repeats`.
    options : str, optional
        The dimension of the target along which the best option is chosen, as in
        `decompose_value`. The plan is then in the target's units: the expected value of sample
        information (EVSI). A list of columns as the target is taken for options.
    cost : float or mapping of str to float, optional
        What one repeat of each study costs, in the target's units. Needs `options`.

    Returns
    -------
    StudyPlan

    Examples
    --------
    >>> flights = {"one at 45 F": ppv.Study({"temperature": 45}), "all 23 again": ppv.Study()}
    >>> plan = ppv.plan(ppv.models.challenger(), "p", studies=flights, repeats=1, random_seed=0)
    >>> plan.share.round(1).values.ravel()
    array([0.6, 0.5])
    """
    arguments.refuse(["by"], "has no place in a plan. Pass the designs as `studies=`.")
    studies, repeats = _studies(arguments.studies), _repeats(arguments.repeats)
    if len(studies) * len(repeats) > MAX_CURVE_POINTS:
        raise ValueError(
            f"{len(studies)} studies at {len(repeats)} sizes are too many; the limit is "
            f"{MAX_CURVE_POINTS} in all. Sizes that double are enough: `needed` interpolates."
        )
    is_list = any(isinstance(given, list) for given in (arguments.target, arguments.mean))
    options = COLUMN if arguments.options is None and is_list else arguments.options
    costs = _costs(arguments.cost, studies, options)

    steps: list[Step] = []
    for study in studies:
        series = Series(study, tuple(study.repeats * size for size in repeats), rival=True)
        sizes = zip(repeats, series.sizes, strict=True)
        steps += [Step(f"{study.name} × {size}", (Trial(series, own),)) for size, own in sizes]
        steps.append(Step(f"{study.name}, without end", (Trial(series, None),)))
    # A study that observes the very group that is predicted can tell more than the parameters.
    endless = [step.members[0] for step in steps[len(repeats) :: len(repeats) + 1]]
    steps.append(Step(PARAMETERS, (*_factors(data), ..., *endless)))

    request, measure = posed(arguments, options)
    source = open_source(data, replace(request, by=Steps(steps)))
    ledger = source.ledger([frozenset([place]) for place in range(len(steps))], measure)
    texts = [f"{s.repeats} × {s.design}" if s.repeats > 1 else s.design for s in studies]
    designs = Designs([study.name for study in studies], texts, repeats, costs)
    return announced(StudyPlan(plan_dataset(ledger, source.description, designs, measure)))


def _factors(data: Any) -> Sequence[str]:
    """Those of an average, even the ones that `sel` has fixed."""
    from ppv._averages.average import ModelAverage

    return list(data._levels) if isinstance(data, ModelAverage) else []


def _studies(given: Any) -> list[Study]:
    given = [Study()] if given is None else [given] if isinstance(given, Study) else given
    is_named = isinstance(given, Mapping)
    found = list(given.values() if is_named else given if isinstance(given, Sequence) else [given])
    if not found or not all(isinstance(study, Study) for study in found):
        raise TypeError(
            f"`studies` must hold one or more `ppv.Study`; got {given!r}. Write, for instance, "
            'studies={"more of the same": ppv.Study()}.'
        )
    if is_named:
        found = [replace(study, name=str(name)) for name, study in given.items()]
    names = [study.name for study in found]
    if len(set(names)) < len(names):
        raise ValueError(
            f"The studies are named {listing(names)}. Give each a `name` of its own, or pass a "
            "mapping from names to studies."
        )
    return found


def _repeats(given: Any) -> list[int]:
    found = sorted(set(map(whole_repeats, given if pd.api.types.is_list_like(given) else [given])))
    if not found:
        raise ValueError("`repeats` is empty. Give some sizes, such as [1, 2, 4, 8].")
    return found


def _costs(given: Any, studies: Sequence[Study], options: str | None) -> list[float] | None:
    if given is None:
        return None
    if options is None:
        raise ValueError(
            "`cost` is weighed against what a study is worth to a decision, and variance has no "
            "price. Name the target's dimension of alternatives with `options=`."
        )
    names = [study.name for study in studies]
    is_named = isinstance(given, Mapping | pd.Series)
    by_name = {str(k): v for k, v in given.items()} if is_named else dict.fromkeys(names, given)
    if set(by_name) != set(names):
        raise ValueError(
            f"`cost` has {listing(by_name)}, and the studies are {listing(names)}. Match them."
        )
    for cost in by_name.values():
        if not isinstance(cost, Real) or not 0 <= float(cost) < np.inf:
            raise ValueError(f"The `cost` of a repeat must be a number, 0 or more; got {cost!r}.")
    return [float(by_name[name]) for name in names]
