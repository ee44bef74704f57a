"""Planned studies, with 4,000 draws"""

import time
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import nutpie
import pandas as pd
import pymc as pm

import ppv
from benchmarks.timing import Row, best, duration, fresh
from tests.studies import truths

BRIEF = {"days": [0, 9] * 18, "s": np.arange(18).repeat(2)}
DESIGNS = truths.DESIGNS | {"more people, two days each": ppv.Study(BRIEF, new="subject")}
ASKED = truths.WHO["a stranger"] | truths.QUIET
REFITS, SEEDS = 5, 3

SETUP = """
import numpy as np, ppv
from tests.studies.truths import QUIET, WHO, Sleepstudy
case = Sleepstudy()
idata, model, ASKED = case.trace(np.random.default_rng(0)), case.model, WHO["a stranger"] | QUIET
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
        "refitting by nutpie, to the same errors",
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


def refitting(idata: Any, plan: ppv.StudyPlan) -> tuple[float, float]:
    """The refits that would match the plan's errors, and their seconds, from a few at each size.

    This favours refitting. It has one short chain, compiling is not counted, and it averages
    posterior variances, which vary less between studies than posterior means do.
    """
    rng, data = np.random.default_rng(0), ppv.models.load_data("sleepstudy")
    posterior = idata.posterior.to_dataset().stack(sample=["chain", "draw"])
    fitted = data["Days"].to_numpy(), pd.factorize(data["Subject"])[0], data["Reaction"].to_numpy()
    count = seconds = 0.0
    for (name, size), error in plan.fraction_mcse.squeeze("obs").to_series().items():
        study, left, times = DESIGNS[name], [], []
        rows = study.new_data.values() if study.new_data else fitted[:2]
        days, s = (np.tile(own, size) for own in rows)
        s += 18 * np.arange(1, size + 1).repeat(len(s) // size) * bool(study.new)
        sampler = compiled(int(s.max()) + 1)
        for place in rng.integers(posterior.sizes["sample"], size=REFITS):
            draw = {key: own.values for key, own in posterior.isel(sample=place).items()}
            za, zb = (np.r_[draw[key], rng.normal(size=18 * size)][s] for key in ("za", "zb"))
            mean = draw["a"] + draw["tau_a"] * za + (draw["b"] + draw["tau_b"] * zb) * days
            both = map(np.append, fitted, (days, s, rng.normal(mean, draw["sigma"])))
            ready = sampler.with_data(**dict(zip(["days", "s", "seen"], both, strict=True)))
            start = time.perf_counter()
            refit = nutpie.sample(ready, draws=1000, chains=1, seed=int(place), progress_bar=False)
            times.append(time.perf_counter() - start)
            left.append((refit.posterior["a"] + 9 * refit.posterior["b"]).var().item())
        needed = max(np.var(left, ddof=1) / (error * plan.limit.item()) ** 2, 1)
        count, seconds = count + needed, seconds + needed * np.median(times)
    return count, seconds


@cache
def compiled(subjects: int) -> Any:
    with pm.Model() as model:
        days, s = pm.Data("days", np.zeros(2)), pm.Data("s", np.zeros(2, dtype=int))
        ua = pm.HalfNormal("tau_a", 50) * pm.Normal("za", shape=subjects)
        ub = pm.HalfNormal("tau_b", 15) * pm.Normal("zb", shape=subjects)
        mu = pm.Normal("a", 250, 50) + ua[s] + (pm.Normal("b", 0, 20) + ub[s]) * days
        pm.Normal("y", mu, pm.HalfNormal("sigma", 50), observed=pm.Data("seen", np.zeros(2)))
    return nutpie.compile_pymc_model(model)
