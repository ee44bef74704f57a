"""What a count model's fit gives."""

import warnings
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from ppv._api.decompose import decompose
from ppv._core.estimate import Array
from ppv._core.layout import Layout
from ppv._inputs.request import Request
from ppv._inputs.source import Source
from ppv._inputs.steps import By
from ppv._results.decomposition import Decomposition
from ppv._results.display import Report, Reported, Table, number
from ppv._results.intervals import checked_probability
from ppv.models._checks import choice, numbers
from ppv.models._counts.counts import Counts, checked_counts
from ppv.models._counts.mixing import AtomicMixing, Mixing, NormalMixing
from ppv.models._counts.priors import Priors
from ppv.models._counts.source import STEPS, CountSource, RateMoments

MAX_VALUES = 200_000_000


@dataclass(frozen=True, repr=False, eq=False)
class CountFit(Reported):
    """The posterior of `fep`, `rep` or `dpmp`. A unit's own effect is always integrated out.

    G is the distribution of the units' log rates.

    Attributes
    ----------
    model : str
        "FEP" (fixed-effects Poisson), "REP" (random-effects Poisson) or "DPMP"
        (Dirichlet-process mixture of Poissons).
    idata : xarray.DataTree
        For ArviZ. Its posterior holds ``y_mean`` and ``y_var`` (the moments of a count given
        G, summed exactly over any atoms), ``mu``, ``sigma``, for FEP ``theta``, and for DPMP
        ``alpha`` and ``n_clusters``. It has the log likelihood and predictive draws too.
    priors
        The priors that were used, as ``priors.mu``, ``priors.sigma`` and ``priors.alpha``.
    """

    model: str
    idata: xr.DataTree
    priors: Priors
    _observed: Counts
    _mixing: Mixing
    _logs: Array
    _rates: RateMoments | None
    _seed: int
    _steps: ClassVar = STEPS

    def decompose(self, by: By | None = None) -> Decomposition:
        """Split a new count's variance into ``G``, ``effect`` and the Poisson ``residual``.

        ``G`` is what more data would remove. ``effect`` is the spread between units.
        """
        return decompose(self, by=by)

    def pmf(self, counts: ArrayLike | None = None, *, group: str = "posterior") -> xr.DataArray:
        """Draws of P(y | G). Their mean is the predictive distribution.

        Parameters
        ----------
        counts : array, optional
            By default, from 0 to the largest count observed.
        group : {"posterior", "prior"}
        """
        values = (
            np.arange(self._observed.y.max() + 1)
            if counts is None
            else checked_counts(counts, "`counts`")
        )
        logs = self._draws(group, len(values)).log_pmf(values.astype(float))
        return self._labelled(np.exp(logs), "pmf", count=values)

    def cdf(self, grid: ArrayLike | None = None, *, group: str = "posterior") -> xr.DataArray:
        """Draws of the distribution function of G, on a `grid` of log rates.

        By default the grid has 200 points, and covers the posterior's atoms or its normals.
        """
        if grid is None:
            posterior, mixing = self.idata["posterior"], self._mixing
            centre = posterior["theta" if self.model == "FEP" else "mu"]
            reach = 4 * posterior["sigma"] * (self.model != "FEP")
            ends = [float((centre - reach).quantile(0.01)), float((centre + reach).quantile(0.99))]
            if isinstance(mixing, AtomicMixing):
                ends = np.quantile(
                    mixing.thetas, [1e-4, 1 - 1e-4], weights=mixing.weights, method="inverted_cdf"
                ).tolist()
            grid = np.linspace(ends[0], ends[1], 200)
        points = np.ravel(numbers(grid, "`grid`"))
        return self._labelled(self._draws(group, len(points)).cdf(points), "cdf", theta=points)

    def band(self, grid: ArrayLike | None = None, *, ci_prob: float | None = None) -> xr.Dataset:
        """The ``mean`` of G's distribution function, and its pointwise ``lower`` and ``upper``."""
        tail, draws = (1 - checked_probability(ci_prob)) / 2, self.cdf(grid)
        lower, upper = np.quantile(draws.values, [tail, 1 - tail], axis=(0, 1))
        found = {
            "mean": draws.mean(["chain", "draw"]),
            "lower": ("theta", lower),
            "upper": ("theta", upper),
        }
        return xr.Dataset(found, attrs={"ci_prob": 1 - 2 * tail})

    def atoms(self) -> xr.Dataset:
        """Draws of G itself, as a ``weight`` and a log rate ``theta`` for each ``atom``.

        Draws with fewer atoms are padded with weight zero. Only a fit by `dpmp` has atoms.
        """
        if not isinstance(self._mixing, AtomicMixing):
            raise ValueError(f"{self.model} has no atoms: its G is given by `idata.posterior`.")
        weights, thetas = self._mixing.padded()
        atom = np.arange(weights.shape[1])
        weight = self._labelled(weights, "weight", atom=atom)
        return xr.Dataset({"weight": weight, "theta": self._labelled(thetas, "theta", atom=atom)})

    def scores(self) -> pd.Series:
        """How well the model predicts its data.

        Returns
        -------
        Series
            ``log_score``, the mean log predictive probability of the counts; ``loo_log_score``,
            the same with each count left out (by ArviZ's PSIS); ``elpd_loo``, their sum, with
            the largest ``pareto_k`` (unreliable above 0.7); ``dic`` and its effective number
            of parameters ``p_dic``. DIC plugs in the predictive distribution, as G has no
            natural point estimate.
        """
        import arviz_stats

        repeats, logs = self._observed.repeats, self._logs
        predictive = repeats @ (logsumexp(logs, axis=0) - np.log(len(logs)))
        penalty = 2 * (predictive - repeats @ logs.mean(axis=0))
        distinct = self._labelled(logs, "y", count=self._observed.values).to_dataset()
        tree = xr.DataTree.from_dict(
            {
                "posterior": self.idata["posterior"].to_dataset()[["y_mean"]],
                "log_likelihood": distinct,
            }
        )
        # ArviZ's warnings would be about distinct counts; `pareto_k` carries the one that matters.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            loo = arviz_stats.loo(tree, pointwise=True)
        elpd = float(repeats @ loo.elpd_i.values)
        found = {
            "log_score": predictive / repeats.sum(),
            "loo_log_score": elpd / repeats.sum(),
            "elpd_loo": elpd,
            "pareto_k": float(loo.pareto_k.max()),
            "dic": 2 * (penalty - predictive),
            "p_dic": penalty,
        }
        return pd.Series(found, name=self.model)

    def _source(self, request: Request) -> Source:
        if self._rates is None:
            raise ValueError(
                f"The predictive variance is infinite under the prior sigma={self.priors.sigma}, "
                "whatever the data. Give that prior an `upper` bound, or use the default."
            )
        return CountSource(
            self.model,
            self._rates,
            self._mixing,
            self._layout,
            self._seed,
            self._observed.y,
            request,
        )

    @property
    def _layout(self) -> Layout:
        return Layout(np.indices(self.idata["posterior"]["mu"].shape)[0].ravel())

    def _draws(self, group: str, width: int) -> Mixing:
        size = len(self._logs)
        if size * width > MAX_VALUES:
            raise ValueError(
                f"{size:,} draws at {width:,} points exceed {MAX_VALUES:,} values. Ask for fewer "
                "points."
            )
        if choice(group, "`group`", ["posterior", "prior"]) == "posterior":
            return self._mixing
        rng = np.random.default_rng(self._seed)
        drawn = self.priors.draw(rng, size)
        if self.model == "DPMP":
            return AtomicMixing.from_prior(rng, **drawn)
        if self.model == "FEP":
            return NormalMixing(rng.normal(drawn["mu"], drawn["sigma"]), np.zeros(size))
        return NormalMixing(drawn["mu"], drawn["sigma"])

    def _labelled(self, values: Array, name: str, **last: Any) -> xr.DataArray:
        template = self.idata["posterior"]["mu"]
        coords = {dim: template[dim].values for dim in ("chain", "draw")} | last
        return xr.DataArray(values.reshape(*template.shape, -1), coords, list(coords), name)

    def _report(self) -> Report:
        posterior = self.idata["posterior"]
        rows = [
            [str(name), *map(number, np.quantile(values, [0.5, 0.05, 0.95]))]
            for name, values in posterior.data_vars.items()
        ]
        header = ["", "median", "5%", "95%"]
        notes = [
            f"{name}: {prior}" for name, prior in vars(self.priors).items() if prior is not None
        ]
        cautions = []
        if self._rates is None:
            cautions.append("Under this prior on sigma the predictive variance is infinite.")
        caption = "{} chains of {} draws".format(*posterior["mu"].shape)
        return Report(
            f"{self.model} fit to {len(self._observed.y)} counts",
            [Table(caption, header, rows, header[1:])],
            notes,
            cautions,
        )
