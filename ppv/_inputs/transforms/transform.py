"""The user's function of the outcome."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ppv._core.blocks import NO_EFFECTS, Block, Layers, Moments
from ppv._core.estimate import Array
from ppv._inputs.transforms.formula import HOLE, read_formula
from ppv._results.description import Description

READINGS = ("points", "contrast")
# Outcomes on which a function is tried out: those of the first set that it accepts.
TRIALS = (
    np.array([3, 0, 1e4, 1, 0.25, 2, -1, 40, 0.75, 7, 300, -250, 1e7]),
    np.array([1.0, 0, 1, 1, 0, 1, 0]),
    np.array([3.0, 1, 2, 2, 1, 3, 1]),
)
# Growth is measured between these sizes. A logarithm's comes out below SLOWEST, and counts as none.
FAR, SLOWEST = np.array([1e20, 1e40]), 0.05


class UndefinedError(ValueError):
    """The transform has no finite value at an outcome that can occur."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


@dataclass(frozen=True, eq=False)
class Transform:
    """A function that takes each outcome to one number.

    `numbers` are those in its `formula`, near which it may jump. `of_contrast` says that it is
    applied to the weighted sum of the points, and not to each of them; and `of_sum` that the
    weights are all one.
    """

    function: Callable[[Array], Any]
    formula: str
    numbers: tuple[float, ...] = ()
    of_contrast: bool = False
    of_sum: bool = False

    @classmethod
    def parse(cls, function: Any, reading: Any, contrast: Any) -> Self | None:
        """From the arguments `transform`, `transform_of` and `contrast`."""
        has_contrast, is_sum = contrast is not None, isinstance(contrast, str) and contrast == "sum"
        if reading is not None and (function is None or not has_contrast):
            raise ValueError(
                "`transform_of` says how `transform` meets `contrast`, and needs both. Give them, "
                "or leave it out."
            )
        if function is None or isinstance(function, cls):
            return function
        if not callable(function):
            raise TypeError(
                "`transform` must be a function of the outcome, such as np.exp or lambda y: y > 3; "
                f"got {function!r:.60}."
            )
        if has_contrast and not (isinstance(reading, str) and reading in READINGS):
            given = "" if reading is None else f"`transform_of` is {reading!r}. "
            raise ValueError(
                f"{given}`transform` with `contrast` has two readings. Pass "
                "transform_of='contrast' to transform the sum, as for the chance that a total "
                "passes a threshold; or transform_of='points' to sum the transformed points, as "
                "for the number that pass it."
            )
        late = reading == "contrast"
        with warnings.catch_warnings(action="ignore"):
            transform = cls(_for_arrays(function), *read_formula(function), late, late and is_sum)
            transform._check_is_pointwise()
        return transform

    def __call__(self, outcomes: Array) -> Array:
        """Floats in the shape of `outcomes`, which need not be finite."""
        # A copy, since the function may change its argument.
        values = np.array(outcomes, dtype=float).ravel()
        if not values.size:
            return values.reshape(np.shape(outcomes))
        try:
            with np.errstate(all="ignore"):
                found = np.asarray(_apply(self.function, values))
        except Exception as error:
            raise UndefinedError(
                f"`transform` failed on outcomes from {values.min():g} to {values.max():g} "
                f"({type(error).__name__}: {error}). It must take an array of any length, and "
                "treat each outcome alike. To keep those within bounds, use np.clip."
            ) from error
        if found.shape != values.shape or found.dtype.kind not in "biuf":
            raise TypeError(
                f"`transform` must give one real number for each outcome, but for {values.size} it "
                f"gave {found.dtype} values with shape {found.shape}. For a sum over the points, "
                "use `contrast`."
            )
        return found.astype(float, copy=False).reshape(np.shape(outcomes))

    def finite(self, outcomes: Array) -> Array:
        """The same, for outcomes that do occur."""
        found = self(outcomes)
        if (
            not np.isfinite(found).all()
            and (bad := np.isfinite(outcomes) > np.isfinite(found)).any()
        ):
            raise self.undefined_at(np.asarray(outcomes)[bad].flat[0])
        return np.where(np.isnan(outcomes), np.nan, found)

    def undefined_at(self, outcome: float) -> UndefinedError:
        return UndefinedError(
            f"{self.label('y')} is {self(np.array(outcome)):g} where the outcome y is {outcome:g}, "
            "which it can be, so the variance does not exist. Use a transform that is finite for "
            "every outcome, such as np.log1p for a count, or bound the outcome first with np.clip."
        )

    def growth(self, sign: int) -> float:
        """The power of |y| like which this grows, far out on one side; inf for an exponential."""
        try:
            near, far = np.abs(self(sign * FAR[:, None] * np.linspace(1, 2, 9))).max(axis=1)
        except UndefinedError:
            return 0.0
        if np.isinf(far):
            return np.inf
        power = np.log(far / near) / np.log(FAR[1] / FAR[0]) if far > near > 0 else 0.0
        return round(float(power), 6) if power > SLOWEST else 0.0

    @property
    def is_event(self) -> bool:
        """Whether this gives nothing but yes or no."""
        sizes = np.r_[0, np.arange(100), np.geomspace(1e-6, 1e18, 200), self.numbers]
        for outcomes in (np.r_[sizes, -sizes], *TRIALS):
            with suppress(UndefinedError):
                return bool(np.isin(self(outcomes), (0, 1)).all())
        return False

    def after(self, inner: Callable[[Array], Array]) -> Self:
        """This, as a function of what the outcome is made from."""
        return replace(self, function=partial(_composed, self, inner), numbers=())

    def label(self, name: str) -> str:
        is_word = name.isidentifier() or f"({HOLE})" in self.formula
        return self.formula.replace(HOLE, name if is_word else f"({name})")

    def described(self, description: Description, has_contrast: bool) -> Description:
        """The description of the outcome, made into that of the transformed one."""
        name = description.target
        if self.of_contrast:
            label = self.formula.replace(HOLE, f"{'sum' if self.of_sum else 'contrast'}({name})")
            note = "The transform is applied after the points are combined."
        else:
            label = self.label(name)
            note = f"Each point is transformed to {label} before the points are combined."
        notes = (*description.notes, *[note] * has_contrast)
        facts = {**description.facts, "transform": self.label(name)}
        return replace(description, target=label, notes=notes, facts=facts)

    def _check_is_pointwise(self) -> None:
        failure = None
        for trial in TRIALS:
            try:
                together = self(trial)
            except UndefinedError as error:
                failure = error
                continue
            apart = np.concatenate([self(np.array([outcome])) for outcome in trial])
            if not np.allclose(together, apart, rtol=1e-6, atol=0, equal_nan=True):
                raise ValueError(
                    "`transform` gives an outcome different values from call to call, so it is "
                    "random or depends on the other outcomes, as y - y.mean() does. Put fixed "
                    "numbers in it, and use `contrast` to combine points."
                )
            return
        # A function with a narrow domain is tried on the outcomes themselves.
        if failure and "broadcast" in failure.message:
            raise ValueError(
                "`transform` holds an array, but must treat each outcome alike. For a threshold "
                "that differs by point, decompose the outcome less that threshold, or select one "
                "point at a time with `coords`."
            )


@dataclass(frozen=True)
class TransformedBlock(Block):
    """A block of simulated outcomes, transformed."""

    block: Block
    transform: Transform

    def read(self) -> Layers:
        return _of_draws(self.transform, self.block.read())

    def staged(self) -> tuple[Callable[..., Layers], Sequence[Any]]:
        return partial(_of_draws, self.transform), [self.block]

    def check(self) -> None:
        self.block.check()


def _of_draws(transform: Transform, layers: Layers) -> Layers:
    """A draw that is not finite is passed on as NaN, so that it is refused as any other is."""
    outcomes = layers[NO_EFFECTS].mean
    return {NO_EFFECTS: Moments(np.where(np.isinf(outcomes), np.nan, transform.finite(outcomes)))}


def transformed(blocks: Sequence[Block], transform: Transform | None) -> Sequence[Block]:
    return [TransformedBlock(own.width, own, transform) for own in blocks] if transform else blocks


def _composed(outer: Transform, inner: Callable[[Array], Array], values: Array) -> Array:
    return outer(inner(values))


def _apply(function: Callable[[Array], Any], values: Array) -> Any:
    try:
        return function(values)
    except (IndexError, TypeError):
        # Classes and counts may be used as indices.
        if not (values == values.round()).all():
            raise
        return function(values.astype(int))


def _for_arrays(function: Callable[..., Any]) -> Callable[[Array], Any]:
    """`function`, or a loop over it if it takes single numbers alone, as `math.exp` does."""

    def takes(call: Callable[..., Any]) -> bool:
        for trial in TRIALS:
            try:
                with np.errstate(all="ignore"):
                    _apply(call, trial.copy())
            except Exception:
                continue
            return True
        return False

    one_by_one = np.vectorize(partial(_of_number, function), otypes=[float])
    return one_by_one if not takes(function) and takes(one_by_one) else function


def _of_number(function: Callable[[float], Any], outcome: float) -> Any:
    try:
        return function(outcome)
    except OverflowError:
        return np.inf
    except (ValueError, ZeroDivisionError):
        return np.nan
