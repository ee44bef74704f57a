"""Models that each have a trace."""

import pickle
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.random import SeedSequence

from ppv._averages.pooling import ALL_EFFECTS, PooledExperiment, Selection
from ppv._averages.studies import Pool, check_pool_size, without_studies
from ppv._core.estimate import Array
from ppv._core.ledger import Ledger
from ppv._core.orders import Subset
from ppv._inputs.contrasts import contrast_weights
from ppv._inputs.elements import labels_along
from ppv._inputs.labels import arranged
from ppv._inputs.opening import is_bambi, open_fit
from ppv._inputs.request import Request
from ppv._inputs.source import Source
from ppv._inputs.steps import Each, Steps
from ppv._inputs.studies.source import Studies
from ppv._inputs.studies.source import seeds as study_seeds
from ppv._inputs.studies.study import Series, named_in_errors, series_of, with_series
from ppv._inputs.traces.columns import split_element
from ppv._inputs.traces.trace import TARGET_GROUPS, Trace
from ppv._inputs.uncertain import NOTE, Spare, uncertain_entries
from ppv._measures.measure import Measure
from ppv._messages import listing, suggestion, track
from ppv._results.description import Axes, Description


@dataclass(frozen=True)
class Fit:
    """One fitted model. `data` is a trace, or an object that holds one as `idata`."""

    name: str
    data: Any
    model: Any = None

    def __getstate__(self) -> dict[str, Any]:
        if not is_bambi(self.model):
            return vars(self)
        from ppv._averages.pickling import bambi_bytes

        return vars(self) | {"model": bambi_bytes(self.model)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        model = state["model"]
        vars(self).update(state, model=pickle.loads(model) if isinstance(model, bytes) else model)

    @property
    def trace(self) -> Trace:
        return Trace.of(getattr(self.data, "idata", self.data))

    @property
    def names(self) -> list[str]:
        """Everything in this fit that `by` or `new` could name."""
        found = [*self.trace.names(*TARGET_GROUPS), *getattr(self.data, "_steps", ())]
        if is_bambi(self.model):
            components = self.model.conditional_parameters.values()
            return found + [factor for part in components for factor in part.group_specific_groups]
        return found + (
            [] if self.model is None else [*self.model.named_vars, *self.model.dim_lengths]
        )

    def own(self, request: Request, within: Steps, seed: np.random.Generator) -> Request:
        """The request to an average, less what this fit does not have."""
        names = self.names
        steps = [*names, *uncertain_entries(request.new_data)]
        by = within.renamed(lambda name: [name] if _has(steps, name) else [])
        by = with_series(by, lambda series: self._own_study(series, names))
        new = [name for name in request.new_names if name in names] or None
        return replace(request, by=by, new=new, model=self.model, random_seed=seed)

    def _own_study(self, series: Series, names: Sequence[str]) -> Series:
        study, model = series.study, self.model
        if model is None:
            raise ValueError(
                f"The study {study.name!r} is simulated from each fit's model, and {self.name!r} "
                "has none. Pass them to `ppv.average` as `models=`, beside traces."
            )
        rows = None if study.new_data is None else _usable(model, study.new_data)
        if rows is not None and not is_bambi(model) and not rows and model.observed_RVs:
            # A model without predictors takes only the number of rows, from a placeholder.
            count = max(np.size(study.new_data[name]) for name in study.new_data)
            rows = {model.observed_RVs[-1].name: np.full(count, np.nan)}
        new = [name for name in study.new_names if name in names]
        return series.with_study(new_data=rows, new=new)


def check_observations(fits: Sequence[Fit]) -> None:
    """Weights compare models only if all were fitted to the same observations."""
    observed = [(fit, fit.trace.groups.get("observed_data")) for fit in fits]
    known = [
        (fit, [array.values.ravel() for array in data.values()]) for fit, data in observed if data
    ]

    for fit, arrays in known[1:]:
        first, expected = known[0]
        if len(arrays) != len(expected) or not all(
            any(_same(a, b) for b in expected) for a in arrays
        ):
            raise ValueError(
                f"The fits {first.name!r} and {fit.name!r} have different observations, so they "
                "cannot be averaged. Fit every model to the same data, in the same order and units."
            )


def _same(one: Array, other: Array) -> bool:
    """Equal to the precision of the coarser, as one sampler may store singles."""
    if one.shape != other.shape or not {one.dtype.kind, other.dtype.kind} <= set("biuf"):
        return np.array_equal(one, other)
    precision = max((np.finfo(a.dtype).eps for a in (one, other) if a.dtype.kind == "f"), default=0)
    return np.allclose(one, other, rtol=4 * precision, atol=0, equal_nan=True)


@dataclass(frozen=True)
class Fits:
    fits: Sequence[Fit]

    def labels(self, each: Each) -> list[str]:
        """Those that any fit has along the dimension. One that lacks a label learns nothing."""
        assert each.dim is not None
        for name in each.var_names or ():
            if not any(_has(fit.names, name) for fit in self.fits):
                raise ValueError(f"`each` names {name!r}, which no fit has. Check `var_names`.")
        if not (found := [label for fit in self.fits for label in labels_along(fit.trace, each)]):
            posteriors = [fit.trace.groups.get("posterior", xr.Dataset()) for fit in self.fits]
            dims = [dim for posterior in posteriors for dim in posterior.dims]
            raise ValueError(
                f"`each` names {each.dim!r}, but no fit has a parameter along it. "
                f"{suggestion(each.dim, dict.fromkeys(dims))}"
            )
        return found

    def open(self, rows: Array, weights: Array, request: Request, within: Steps) -> Source:
        everywhere = [name for fit in self.fits for name in fit.names]
        everywhere += uncertain_entries(request.new_data)
        studies = [series.study for series in series_of(within)]
        for study in studies:
            with named_in_errors(study):
                _check_used(self.fits, study.new_data)
        new = [*request.new_names, *(name for study in studies for name in study.new_names)]
        for name in [*within.merged().variables, *new]:
            if not _has(everywhere, name):
                raise ValueError(
                    f"{name!r} is neither a factor nor a variable of any fit. "
                    f"{suggestion(name, dict.fromkeys([*request.factors, *everywhere]))}"
                )
        return FitsSource([self.fits[row] for row in rows], weights, request, within)


class FitsSource(Source):
    """The sources of some fits, with their prediction points in the order of the first."""

    split = True

    def __init__(
        self, fits: Sequence[Fit], weights: Array, request: Request, within: Steps
    ) -> None:
        self.fits, self.request = fits, request
        self.weights, self.progressbar = weights, request.progressbar
        rng = np.random.default_rng(request.random_seed)
        seeds = rng.spawn(len(fits))
        self.streams = study_seeds(series_of(within), rng.spawn(1)[0])
        requests = [fit.own(request, within, seed) for fit, seed in zip(fits, seeds, strict=True)]
        axes = None
        if request.contrast is not None or (request.options and request.new_data is not None):
            # The points must agree before they are summed, and weights go by the first fit's order.
            apart: dict[str, Any] = {"contrast": None, "options": None}
            unstudied = [
                replace(own, by=without_studies(own.steps([])), **apart) for own in requests
            ]
            plain = _open_all(fits, unstudied)
            _point_orders(fits, plain)
            axes = plain[0].description.axes
            if request.contrast is not None:
                contrast = contrast_weights(request.contrast, axes)
                requests = [replace(own, contrast=contrast) for own in requests]
        self.sources = _open_all(fits, requests, axes)
        self.orders = _point_orders(fits, self.sources)
        self.outcomes = self._outcomes if all(own.outcomes for own in self.sources) else None

        descriptions = [source.description for source in self.sources]
        group = descriptions[0].facts.get("group")
        notes = [f"Draws are from the group {group!r} of each fit."] if group else []
        notes += [note for own in descriptions for note in own.notes if note.startswith(NOTE)]
        self.description = replace(
            descriptions[0],
            notes=tuple(dict.fromkeys(notes)),
            facts={"group": group} if group else {},
            warnings=tuple(
                dict.fromkeys(text for found in descriptions for text in found.warnings)
            ),
        )

    def ledgers(self, wanted: Sequence[Subset], measure: Measure) -> Iterator[Ledger]:
        sources = track(self.sources, len(self.sources), "Models", self.progressbar)
        pairs = zip(sources, self.orders, strict=True)
        yield Ledger.stack([own.ledger(wanted, measure).arranged(order) for own, order in pairs])

    def pool(self, places: Array, weights: Array, steps: Steps, small: bool) -> Pool:
        sources: list[Any] = [self.sources[place] for place in places]
        selection = Selection.of([own.layout for own in sources], weights)
        check_pool_size(selection.layout.size, self.description.axes.points * sources[0].classes)
        layers = selection.layers(sources, [self.orders[place] for place in places])
        experiments, effects = {}, {}
        for number, series in enumerate(self.streams):
            own = [(source.studies, series_of(source.steps)[number]) for source in sources]
            members = [studies.experiments[twin] for studies, twin in own]
            _check_same_outcomes(series, [self.fits[place] for place in places], members)
            experiments[series] = PooledExperiment(members, selection, weights)
            experiments[series].check_size(series.sizes)
            if any(studies.effects[twin] for studies, twin in own):
                effects[series] = ALL_EFFECTS
        streams = {
            series: SeedSequence(stream.entropy, spawn_key=(*stream.spawn_key, int(places[0])))
            for series, stream in self.streams.items()
        }
        pool = Pool(selection.layout, layers, sources[0].classes, steps, self.request)
        pool.studies = Studies(experiments, streams, self.progressbar, effects)
        return pool

    def _outcomes(self) -> Iterator[tuple[Array, Array]]:
        values, weights = [], []
        for source, order, weight in zip(self.sources, self.orders, self.weights, strict=True):
            if weight and source.outcomes:
                blocks, own = zip(*source.outcomes(), strict=True)
                values.append(np.hstack(blocks)[:, order])
                weights.append(weight * own[0])
        yield np.vstack(values), np.concatenate(weights)


def _has(names: Sequence[str], name: str) -> bool:
    return name in names or split_element(name)[0] in names


def _open_all(
    fits: Sequence[Fit], requests: Sequence[Request], axes: Axes | None = None
) -> list[Source]:
    """Give each model the new data that it has a use for; the others get the new rows' labels."""
    given = requests[0].new_data
    usable = [_usable(fit.model, given) for fit in fits]
    _check_used(fits, given)
    sources: dict[int, Source] = {}
    for place in sorted(range(len(fits)), key=lambda place: not len(usable[place])):
        fit, own = fits[place], usable[place]
        if given is not None and not len(own) and sources:
            axes = axes or next(iter(sources.values())).description.axes
            own = _usable(fit.model, {dim: axes.coords[dim].values for dim in axes.sizes})
        if uncertain := uncertain_entries(given):
            own = {name: Spare(value) for name, value in uncertain.items()} | {**own}
        try:
            request = replace(requests[place], new_data=None if given is None else own)
            sources[place] = open_fit(fit.data, request)
        except ValueError as error:
            raise ValueError(f"In the fit {fit.name!r}: {error}") from error
    return [sources[place] for place in range(len(fits))]


def _check_used(fits: Sequence[Fit], given: Any) -> None:
    usable = [_usable(fit.model, given) for fit in fits]
    for name in given if isinstance(given, Mapping | pd.DataFrame) else ():
        if not any(name in own for own in usable) and not any(is_bambi(fit.model) for fit in fits):
            raise ValueError(f"`new_data` names {name!r}, which no model of this average has.")


def _check_same_outcomes(series: Series, fits: Sequence[Fit], experiments: Sequence[Any]) -> None:
    """Outcomes are matched by name, unless there is only one."""
    found = [
        own.outcomes if len(own.outcomes) > 1 else [*own.outcomes.values()] for own in experiments
    ]
    for fit, own in zip(fits, found, strict=True):
        if own != found[0] or list(own) != list(found[0]):
            raise ValueError(
                f"The study {series.study.name!r} has outcomes {found[0]} in the fit "
                f"{fits[0].name!r}, and {own} in {fit.name!r}. Give its `new_data` the rows for "
                "every model, and give the observed variables the same names and order."
            )


def _usable(model: Any, given: Any) -> Any:
    if model is None or is_bambi(model) or not isinstance(given, Mapping | pd.DataFrame):
        return {} if given is None else given
    return {
        name: given[name] for name in given if name in model.named_vars or name in model.dim_lengths
    }


def _point_orders(fits: Sequence[Fit], sources: Sequence[Source]) -> list[Array]:
    pairs = zip(fits, sources, strict=True)
    return [
        _point_order(sources[0].description, source.description, fits[0], fit)
        for fit, source in pairs
    ]


def _point_order(first: Description, other: Description, first_fit: Fit, fit: Fit) -> Array:
    """Where the first fit's prediction points lie in another's."""
    ours, theirs = first.axes.numbered(), other.axes.numbered()

    def refuse(difference: str) -> ValueError:
        return ValueError(
            f"The fits {first_fit.name!r} and {fit.name!r} have different prediction coordinates: "
            f"{difference}. Predict at the same points with every model."
        )

    groups = {first.facts.get("group"), other.facts.get("group")}
    if groups == {"predictions", "posterior_predictive"}:
        raise refuse("one has 'predictions' and the other only 'posterior_predictive'")
    if (classes := first.facts.get("classes")) != other.facts.get("classes", classes) and classes:
        raise refuse(f"the classes are {classes} and {other.facts['classes']}")
    if first.options != other.options:
        raise refuse(f"the options are {listing(first.options)} and {listing(other.options)}")
    if dict(ours.sizes) != dict(theirs.sizes):
        raise refuse(f"sizes {dict(ours.sizes)} and {dict(theirs.sizes)}")
    dim: Hashable
    for dim in ours.dims:
        found = arranged(theirs, dim, ours.get_index(dim))
        if found is None or len(np.unique(found)) < found.size:
            raise refuse(
                f"{dim!r} is {listing(ours.get_index(dim), 4)} in one and "
                f"{listing(theirs.get_index(dim), 4)} in the other"
            )
        theirs = found
    return theirs.transpose(*ours.dims).values.ravel()
