"""A fitted average of generalised linear models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppv._averages.average import ModelAverage
from ppv._averages.members import Tabulated, TabulatedSource
from ppv._averages.studies import without_studies
from ppv._core.estimate import Array
from ppv._inputs.request import Request
from ppv._inputs.source import Source
from ppv._inputs.steps import Steps
from ppv._inputs.studies.study import series_of
from ppv._measures.measure import Form
from ppv._results.description import Axes
from ppv.models._checks import choice
from ppv.models._glm.design import (
    Design,
    Observations,
    includes,
    set_name,
)
from ppv.models._glm.gaussian import GaussianModels

if TYPE_CHECKING:
    from ppv.models._glm.importance import SampledModels


@dataclass(frozen=True)
class GLMs:
    """The members of the average. `targets` names the mean and the outcome.

    Bit j of a model's entry in `sets` says whether it has the j-th predictor. `observations`
    reads a study's rows, or gives the fitted ones for None.
    """

    engine: "GaussianModels | SampledModels"
    design: Design
    always: int
    sets: Array
    axes: Axes
    response: str
    predicted: Observations
    observations: Callable[[Any], Observations]
    targets: tuple[str, str] = ("mu", "y")

    def open(self, rows: Array, weights: Array, request: Request, within: Steps) -> Source:
        target = choice(str(request.target or self.targets[1]), "The target", self.targets)
        if request.form is Form.PROBABILITIES and target != self.targets[0]:
            raise ValueError(f"For the entropy of one trial, pass probs={self.targets[0]!r}.")
        moments = partial(self.engine.moments, outcome=target == self.targets[1])
        table = Tabulated(
            target,
            self.axes,
            moments,
            (self.engine.note,),
            split=True,
            block_size=self.engine.block_size,
        )
        own = None
        if request.transform and request.form is Form.MOMENTS:
            from ppv.models._glm.transformed import Transformed

            is_outcome, seed = target == self.targets[1], request.random_seed
            own = Transformed(self, rows, weights, request.transform, is_outcome, seed)
            table = replace(table, moments=own.moments, notes=(own.note,))
            request = replace(request, transform=None)
        source = table.open(rows, weights, request, without_studies(within))
        if not series_of(within):
            return source
        from ppv.models._glm.studies import StudiedGLMs

        assert isinstance(source, TabulatedSource)
        return StudiedGLMs(self, source, request, within, own)


@dataclass(frozen=True, repr=False, eq=False)
class GLMAverage(ModelAverage):
    """A `ModelAverage` over ``link`` and ``variables``."""

    _members: GLMs

    @property
    def inclusion(self) -> pd.Series:
        """The posterior probability that each predictor is in the model."""
        predictors, weights = self._members.design.predictors, self.weights.to_numpy()
        found = [
            weights @ includes(self._members.sets[self._rows], place)
            for place in range(len(predictors))
        ]
        return pd.Series(
            np.minimum(found, 1), pd.Index(predictors, name="predictor"), name="inclusion"
        )

    @property
    def diagnostics(self) -> pd.DataFrame:
        """Each model's weight, its log evidence with the Monte Carlo error, and how it was found.

        ``efficiency`` is the effective fraction of the importance sample's ``draws``. A Gaussian
        model is exact, and has the ``rank`` of its predictors instead.
        """
        engine = self._members.engine
        columns = {"log_evidence": engine.log_evidence.value, "mcse": engine.log_evidence.error}
        return self.weights.to_frame().assign(
            **{k: v[self._rows] for k, v in (columns | engine.diagnostics).items()}
        )

    def pymc_model(
        self, link: str | None = None, variables: str | Sequence[str] | None = None
    ) -> Any:
        """One member as a ``pymc.Model``, with the same priors.

        Its Deterministic ``mu`` (``p`` for Challenger) is the mean at the prediction rows. A
        factor may be left out if it has only one level.
        """
        import pymc as pm

        members = self._members
        optional = members.design.predictors[members.always :]
        named = {
            "link": link,
            "variables": None if variables is None else set_name(variables, optional),
        }
        rows = self.sel(
            **{factor: level for factor, level in named.items() if level is not None}
        )._rows
        if len(rows) > 1:
            raise ValueError(f"{len(rows)} models match. Give both `link` and `variables`.")
        coords = {dim: members.axes.coords[dim].values for dim in members.axes.sizes}
        with pm.Model(coords=coords, model=None) as model:
            mean = members.engine.build(
                pm, rows[0], includes(members.sets[rows[0]], members.design.owners)
            )
            pm.Deterministic(members.targets[0], mean if coords else mean[0], dims=tuple(coords))
        return model
