"""Posterior draws of the parts of a variance, and of the ICC and R²."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ppv._core.estimate import Array
from ppv._messages import listing
from ppv._results.build import FORMAT_VERSION
from ppv._results.description import RESIDUAL
from ppv._results.display import Report, Table, number, percent
from ppv._results.stored import Stored

PREDICTOR, GROUP = "predictor", "group"
SAMPLE_DIMS = ("chain", "draw")
CI_PROB = 0.89
# Noise is worth a warning if it widens an interval by this fraction, and has at least this sd.
MAX_WIDENING, MIN_NOISE = 0.05, 0.002


@dataclass(frozen=True)
class Partitioned:
    """`variances` has shape (estimate, chain, draw, term), and `roles` names the terms.

    After the first estimate come those from two independent halves of a simulation, if any.
    """

    target: str
    roles: Mapping[str, str]
    variances: Array
    coords: Mapping[str, Array]
    rows: int
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    facts: Mapping[str, str] = field(default_factory=dict)

    def without_predictors(self) -> Self:
        """Where nothing is known of them, so that their term of zero would mislead."""
        roles = {term: role for term, role in self.roles.items() if role != PREDICTOR}
        notes = [*self.notes, "The predictors are not among the terms; for R², give `fixed`."]
        variances = self.variances[..., -len(roles) :]
        return replace(self, roles=roles, variances=variances, notes=notes)

    def dataset(self) -> xr.Dataset:
        terms, roles = list(self.roles), np.array(list(self.roles.values()))
        found, *halves = (_statistics(own, roles) for own in self.variances)
        dims = {"variance": ["term"], "share": ["term"], "r2": ["kind"], "group_icc": ["group"]}
        coords = {
            **self.coords,
            "term": terms,
            "kind": ["marginal", "conditional"],
            "group": np.array(terms)[roles == GROUP],
        }
        data = {name: ([*SAMPLE_DIMS, *dims.get(name, [])], own) for name, own in found.items()}
        notes, warnings = list(self.notes), list(self.warnings)
        if halves:
            note, warning = _on_noise(found, *halves)
            notes, warnings = [*notes, note], [*warnings, *warning]
        if count := np.isinf(self.variances[0, ..., -1]).sum():
            notes.append(
                f"The residual variance is infinite at {count} of the draws, where the ICC and R² "
                "are zero."
            )
        attrs = {
            "format_version": FORMAT_VERSION,
            "target": self.target,
            "result": "Partition",
            # As a coordinate, these would keep ArviZ from summarising the whole dataset.
            "roles": " ".join(roles),
            "rows": self.rows,
            "scale": "response",
            **self.facts,
            "notes": "\n".join(notes),
            "warnings": "\n".join(warnings),
        }
        dataset = xr.Dataset(data, coords, attrs)
        dataset = dataset if GROUP in roles else dataset.drop_dims("group").drop_vars("icc")
        return dataset.drop_vars(["r2", "kind"] * (PREDICTOR not in roles))


def shares_of(variances: Array) -> Array:
    """Along the last axis. An infinite term has it all, and nothing has a share of zero."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(np.isinf(variances), 1, variances / variances.sum(axis=-1, keepdims=True))


def noise_in(whole: Array, one: Array, other: Array) -> tuple[Array, Array]:
    """From two halves of a simulation: the sd of its noise, and how far that widens the draws.

    Each array has shape (draw, quantity).
    """
    noise, seen = np.square(one - other).mean(axis=0) / 4, whole.var(axis=0)
    true = np.maximum(seen - noise, 1e-4 * noise + np.finfo(float).tiny)
    return np.sqrt(noise), np.sqrt(1 + noise / true) - 1


def _statistics(variances: Array, roles: Array) -> dict[str, Array]:
    share, within = shares_of(variances), shares_of(variances[..., roles != PREDICTOR])
    marginal = share[..., roles == PREDICTOR].sum(axis=-1)
    conditional = share[..., roles != RESIDUAL].sum(axis=-1)
    return {
        "variance": variances,
        "share": share,
        "icc": within[..., :-1].sum(axis=-1),
        "group_icc": within[..., :-1],
        "r2": np.stack([marginal, conditional], axis=-1),
    }


def _on_noise(*estimates: Mapping[str, Array]) -> tuple[str, list[str]]:
    ratios = [np.dstack([own["share"], own["icc"], own["r2"]]) for own in estimates]
    noise, widening = noise_in(*(np.nan_to_num(own).reshape(-1, own.shape[-1]) for own in ratios))
    worst = widening[noise >= MIN_NOISE / 2].max(initial=0)
    note = f"The groups were simulated, which adds noise of sd up to {noise.max():.2g} to a share"
    if worst >= 1:
        note += ", and makes most of the width of some intervals."
    else:
        note += f", and widens an interval by up to {worst:.1%}." if worst else "."
    if (widening[noise >= MIN_NOISE] <= MAX_WIDENING).all():
        return note, []
    return note, [
        "Simulation noise has widened the intervals. Select fewer draws or rows with `coords`, "
        "which leaves more replicates for each; or pass scale='link', which is more often exact."
    ]


class Posterior(xr.DataArray):
    """Draws of one quantity. ArviZ's plots ask whatever they are given for its "posterior"."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key == "posterior" and key not in self.coords:
            return self.to_dataset(name=self.name or "x")
        return super().__getitem__(key)


@dataclass(frozen=True, repr=False, eq=False)
class Partition(Stored):
    """The variance of a random row in new groups, split at each posterior draw.

    Made by `partition`. Every array has the dimensions ``chain`` and ``draw`` with equal weights,
    so ArviZ reads it as it is.

    Attributes
    ----------
    dataset : xarray.Dataset
        All the arrays. Its attributes give the `scale`, the `link` and the `method`.
    """

    _quantity = "roles"

    @property
    def variance(self) -> xr.DataArray:
        """The variance of each ``term``: the predictors, each group, and the residual."""
        return self._draws("variance")

    @property
    def share(self) -> xr.DataArray:
        """Each ``term`` as a fraction of their sum."""
        return self._draws("share")

    @property
    def icc(self) -> xr.DataArray:
        """The groups' variance over that of the groups and the residual: the adjusted ICC."""
        return self._draws("icc")

    @property
    def group_icc(self) -> xr.DataArray:
        """The part of `icc` that each ``group`` has, such as a repeatability or a heritability."""
        return self._draws("group_icc")

    @property
    def r2(self) -> xr.DataArray:
        """Along ``kind``: "marginal" is the predictors' share; "conditional" adds the groups'."""
        return self._draws("r2")

    def summary(self, ci_prob: float = CI_PROB, round_to: int | None = None) -> pd.DataFrame:
        """The posterior of each quantity, in a row named as ArviZ names it, such as "r2[marginal]".

        Parameters
        ----------
        ci_prob : float, default 0.89
            The probability between `lower` and `upper`, with equal tails.
        round_to : int, optional
            Decimal places. By default nothing is rounded.
        """
        if not (isinstance(ci_prob, Real) and 0 < ci_prob < 1):
            raise ValueError(f"`ci_prob` must be between 0 and 1, such as 0.89; got {ci_prob!r}.")
        rows = {}
        for name in ("icc", "group_icc", "r2", "share", "variance"):
            if name not in self.dataset or (name == "group_icc" and len(self._groups) < 2):
                continue
            array = self.dataset[name].transpose(*SAMPLE_DIMS, ...)
            labels = (
                [f"[{label}]" for label in array[array.dims[-1]].values] if array.ndim > 2 else [""]
            )
            columns = array.values.reshape(-1, len(labels)).T
            rows |= {
                name + k: _described(own, ci_prob) for k, own in zip(labels, columns, strict=True)
            }
        names = ["median", "lower", "upper", "mean", "sd"]
        frame = pd.DataFrame.from_dict(rows, "index", columns=names).rename_axis("quantity")
        return frame if round_to is None else frame.round(round_to)

    def _draws(self, name: str) -> xr.DataArray:
        if name == "r2" and name not in self.dataset:
            raise ValueError("R² needs the predictors' part. Pass `fixed=` to `ppv.partition`.")
        if name not in self.dataset:
            raise ValueError(
                "This partition has no groups, so there is no ICC. Name them in `ppv.partition`: "
                "with `model=` in `new`, and without it in `group_sd`."
            )
        return Posterior(self.dataset[name])

    @property
    def _groups(self) -> list[str]:
        return list(map(str, self.dataset.get("group", xr.Variable("group", [])).values))

    @property
    def _ratios(self) -> dict[str, tuple[str, str]]:
        """The rows of `summary` that are worth showing, each with its name and meaning."""
        if not self._groups:
            return {"r2[conditional]": ("R²", "predictors / total")}
        several = self._groups if len(self._groups) > 1 else []
        ratios = {
            "icc": ("ICC", "groups / (groups + residual)"),
            **{f"group_icc[{g}]": (f"ICC of {g}", f"{g} / (groups + residual)") for g in several},
            "r2[marginal]": ("marginal R²", "predictors / total"),
            "r2[conditional]": ("conditional R²", "(predictors + groups) / total"),
        }
        return {row: own for row, own in ratios.items() if row.split("[")[0] in self.dataset}

    @property
    def _scale(self) -> str:
        attrs = self.dataset.attrs
        return f"link ({attrs['link']})" if "link" in attrs else str(attrs["scale"])

    def _report(self) -> Report:
        table, interval = self.summary(), f"{CI_PROB:.0%} interval"

        def cells(row: str, shown: object) -> list[str]:
            median, lower, upper = map(shown, table.loc[row, ["median", "lower", "upper"]])  # type: ignore[call-overload]
            return [median, f"{lower} to {upper}"]

        ratios = [
            [name, *cells(row, "{:.3f}".format), meaning]
            for row, (name, meaning) in self._ratios.items()
        ]
        terms = list(map(str, self.dataset["term"].values))
        parts = [
            [term, *cells(f"variance[{term}]", number), *cells(f"share[{term}]", percent)]
            for term in terms
        ]
        tables = [
            Table("", ["", "median", interval, "meaning"], ratios, ["median", interval]),
            Table(
                "",
                ["term", "variance", interval, "share", interval],
                parts,
                ["variance", "share", interval],
                [table.loc[f"share[{term}]", "median"] for term in terms],
            ),
        ]
        notes = ["Posterior medians, with equal-tailed credible intervals."]
        roles = self.dataset.attrs["roles"].split()
        if roles.count(PREDICTOR) > 1 or roles.count(GROUP) > 1:
            notes[0] += " Each term is what it adds to those above."
        rows = self.dataset.attrs["rows"]
        title = f"Variance of {self.target}" + f" over {rows} rows" * bool(rows > 1)
        title += f", in new groups of {listing(self._groups)}" if self._groups else ""
        return Report(
            f"{title}, on the {self._scale} scale", tables, [*notes, *self.notes], self.warnings
        )


def _described(values: Array, ci_prob: float) -> list[float]:
    levels = [0.5, (1 - ci_prob) / 2, (1 + ci_prob) / 2]
    if np.isinf(values).any():
        return [*np.quantile(values, levels, method="nearest"), np.inf, np.inf]
    return [*np.quantile(values, levels), values.mean(), values.std(ddof=1)]
