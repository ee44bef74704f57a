"""Whether a fit's predictive variance can be believed, given that of its counts."""

import numpy as np

from ppv._core.estimate import Array
from ppv.models._counts.datatree import simulate
from ppv.models._counts.mixing import Mixing

# A smaller ratio of the variances is not worth a warning, however sure.
MATERIAL_RATIO = 2
# A larger one is, even if the counts are too few to contradict it.
EXTREME_RATIO = 1000
# Counts that do come from the model are beyond all replicates about once in this many fits.
REPLICATES = 500
# Smaller replicates vary more, so this limit on the work errs towards silence.
MAX_SIZE = 2000


def variance_warnings(
    model: str, variance: float, y: Array, mixing: Mixing, draws: int, seed: int
) -> tuple[str, ...]:
    """A posterior predictive check of the sample variance.

    A ratio alone would not do: a sample from a heavy tail mostly has a small part of its variance.
    """
    observed = float(y.var(ddof=1)) if len(y) > 1 else 0.0
    too_high = variance > MATERIAL_RATIO * observed
    if not too_high and observed <= MATERIAL_RATIO * variance:
        return ()
    ratio = f", {variance / observed:.3g} times that of the counts" if observed else ""
    problem = f"The predictive variance under {model} is {variance:.4g}{ratio}"
    if len(y) > 1 and _beyond_replicates(y, too_high, mixing, draws, seed):
        advice = _advice(
            model, too_high, underdispersed=MATERIAL_RATIO * observed < float(y.mean())
        )
        return (
            f"{problem}. The counts have {observed:.3g}, which none of {REPLICATES} data sets "
            f"simulated from the fit reached. {advice}",
        )
    if variance > EXTREME_RATIO * max(observed, y.mean(), 1):
        return (
            f"{problem}. It comes from a tail that the counts say little about. Try `dpmp` with "
            "its default priors, or bound sigma.",
        )
    return ()


def _beyond_replicates(y: Array, too_high: bool, mixing: Mixing, draws: int, seed: int) -> bool:
    observed, sign = y.var(ddof=1), 1 if too_high else -1
    for replicate, draw in enumerate(np.linspace(0, draws - 1, REPLICATES).astype(int)):
        counts = simulate(mixing, seed + replicate, min(len(y), MAX_SIZE), draw)
        if sign * counts.var(ddof=1) <= sign * observed:
            return False
    return True


def _advice(model: str, too_high: bool, underdispersed: bool) -> str:
    if too_high and underdispersed:
        return (
            "They vary less than any Poisson mixture can. Fit a binomial or another narrower "
            "model in PyMC."
        )
    if model == "DPMP":
        return "Use the default priors if you set others, and raise `draws`."
    if too_high:
        return "Many zeros or an outlier stretch a lognormal's tail. Use `dpmp`."
    return "The units' rates differ more than this model allows. Use `dpmp`."
