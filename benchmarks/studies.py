"""Planned studies, with 4,000 draws"""

import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pymc as pm

import ppv
from benchmarks.timing import Row, best, duration, fresh
from tests.studies import truths

BRIEF = {"days": [0, 9] * 18, "s": np.arange(18).repeat(2)}
DESIGNS = truths.DESIGNS | {"more people, two days each": ppv.Study(BRIEF, new="subject")}
ASKED = truths.WHO["a stranger"] | truths.QUIET
REFITS, SEEDS = 6, 5

SETUP = """
import numpy as np, ppv
from benchmarks.inputs import sleepstudy
from benchmarks.studies import ASKED
idata, model = sleepstudy()
"""
# A hundred times the work or more, in repeats and in the rows of one repeat.
GROWTH = {
    **{f"{18 * n:,} new people": f"new='subject', repeats={n}" for n in (1, 10, 100)},
    **{
        f"{n:,} rows in one repeat": f"{{'days': np.linspace(0, 9, {n}), 's': np.arange({n}) % 18}}"
        for n in (180, 18_000)
    },
    "the fitted design a million times": "repeats=10**6",
}


def rows() -> Iterator[Row]:
    case = truths.Sleepstudy()
    idata, plans = case.trace(np.random.default_rng(0)), []
    seconds = best(
        lambda: plans.append(ppv.plan(idata, model=case.model, studies=DESIGNS, **ASKED)), 3
    )
    yield row("sleepstudy: three designs at five sizes", duration(seconds))
    count, theirs = refitting(idata, plans[0])
    yield row(
        "NUTS, to the same error at the smallest size alone",
        f"{count:,.0f} refits, {theirs:,.0f} s: {theirs / seconds:,.0f} times as long",
    )
    for name, arguments in GROWTH.items():
        call = f"ppv.decompose(idata, by=ppv.Study({arguments}), model=model, **ASKED)"
        times, memory = fresh(SETUP, call)
        yield row(f"first call, {name}", f"{duration(times[0])}, {memory:.0f} MB")
    seeds = range(100, 100 + SEEDS)
    yield scored("13 refitted values", [truths.reference_misses(case, seed) for seed in seeds])
    for name in truths.CLOSED_FORMS:
        yield scored(name, [truths.closed_form_misses(name, seed) for seed in seeds])


def row(work: str, result: str) -> Row:
    return {"Work": work, "Result": result}


def scored(name: str, runs: list[list[tuple[str, float, float]]]) -> Row:
    miss, error = np.array([own[1:] for run in runs for own in run]).T
    return row(
        f"{name}, {len(runs)} seeds",
        f"RMSE {np.sqrt(np.mean(miss**2)):.3f}, worst miss {np.abs(miss).max():.3f}, "
        f"{np.mean(np.abs(miss) <= 2 * error):.0%} within two errors",
    )


def refitting(idata: object, plan: ppv.StudyPlan) -> tuple[float, float]:
    """The refits that would match the plan's errors at one repeat, and their seconds.

    This favours refitting. Its chains are short, compiling is not counted, and it averages
    posterior variances, which vary less between studies than posterior means do.
    """
    logging.getLogger("pymc").setLevel(logging.ERROR)
    rng, data = np.random.default_rng(0), ppv.models.load_data("sleepstudy")
    posterior = idata.posterior.to_dataset().stack(sample=["chain", "draw"])
    fitted = data["Days"].to_numpy(), pd.factorize(data["Subject"])[0], data["Reaction"].to_numpy()
    count = seconds = 0.0
    for name, study in DESIGNS.items():
        days, s = map(np.array, study.new_data.values()) if study.new_data else fitted[:2]
        left, times = [], []
        for place in rng.integers(posterior.sizes["sample"], size=REFITS):
            draw = {key: own.values for key, own in posterior.isel(sample=place).items()}
            za, zb = rng.normal(size=(2, 18)) if study.new else (draw["za"], draw["zb"])
            mean = draw["a"] + draw["tau_a"] * za[s] + (draw["b"] + draw["tau_b"] * zb[s]) * days
            more = days, s + 18 * bool(study.new), rng.normal(mean, draw["sigma"])
            refit = sampled(*map(np.concatenate, zip(fitted, more, strict=True)), rng).posterior
            left.append((refit["a"] + 9 * refit["b"]).var().item() / plan.limit.item())
            times.append(refit.attrs["sampling_time"])
        needed = np.var(left, ddof=1) / plan.fraction_mcse.sel(study=name, repeats=1).item() ** 2
        count, seconds = count + needed, seconds + needed * np.median(times)
    return count, seconds


def sampled(days: np.ndarray, s: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> object:
    count = int(s.max()) + 1
    with pm.Model():
        ua = pm.HalfNormal("tau_a", 50) * pm.Normal("za", shape=count)
        ub = pm.HalfNormal("tau_b", 15) * pm.Normal("zb", shape=count)
        mu = pm.Normal("a", 250, 50) + ua[s] + (pm.Normal("b", 0, 20) + ub[s]) * days
        pm.Normal("y", mu, pm.HalfNormal("sigma", 50), observed=pm.Data("seen", y))
        options = {"progressbar": False, "compute_convergence_checks": False}
        return pm.sample(1000, tune=500, chains=1, random_seed=rng, **options)
