"""The Dirichlet-process sampler: bulk ESS per CPU-second, with warm-up but not compilation"""

import tempfile
import time
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.special import softmax

import ppv
from benchmarks.timing import ROOT, Row, in_r

NAMES = ("y_mean", "alpha", "n_clusters")
PRIORS = {"mu": ppv.models.Normal(0, 10), "sigma": ppv.models.InverseGammaVariance(3, 2)}
type Run = tuple[Mapping[str, np.ndarray], float]


def data() -> Iterator[tuple[str, np.ndarray, int]]:
    """Each data set, with as few sticks as hold its clusters."""
    generator = ppv.models.CountGenerator
    yield "bimodal, n = 300", pd.read_csv(ROOT / "tests/data/bimodal300.csv")["y"].to_numpy(), 30
    yield "nmes4406", ppv.models.load_data("nmes4406")["y"].to_numpy(), 70
    yield "bimodal, n = 100,000", generator("bimodal", 1.8, 0.95).sample(100_000, 0), 60
    yield "large counts, n = 1,000", generator("gaussian", 7, 1).sample(1000, 0), 0


def with_ppv(y: np.ndarray) -> Run:
    start = time.process_time()
    posterior = ppv.models.dpmp(
        y, **PRIORS, draws=5000, random_seed=1, progressbar=False
    ).idata.posterior
    return {name: posterior[name].values for name in NAMES}, time.process_time() - start


def with_nutpie(y: np.ndarray, sticks: int) -> Run | None:
    if not find_spec("nutpie"):
        return None
    import nutpie

    compiled = nutpie.compile_pymc_model(ppv.models.dpmp_model(y, **PRIORS, sticks=sticks))
    start = time.process_time()
    p = nutpie.sample(
        compiled, draws=1000, tune=500, chains=2, cores=1, seed=1, progress_bar=False
    ).posterior
    seconds = time.process_time() - start
    values, repeats = np.unique_counts(y)
    weights, theta = (p[name].values[:, :, None] for name in ("weights", "theta"))
    shares = softmax(np.log(weights + 1e-300) + values[:, None] * theta - np.exp(theta), axis=-1)
    clusters = np.random.default_rng(0).multinomial(repeats, shares).any(axis=-2).sum(axis=-1)
    return {
        "y_mean": p["y_mean"].values,
        "alpha": p["alpha"].values,
        "n_clusters": clusters,
    }, seconds


def with_nimble(y: np.ndarray) -> Run | None:
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder, "y.txt"), y, "%d")
        found = in_r("nimble.R", "nimble", path)
    return found and ({name: np.array(found[name]) for name in NAMES}, found["seconds"])


def rates(run: Run) -> np.ndarray:
    return np.array([array_stats.ess(run[0][name]) for name in NAMES]) / run[1]


def rows() -> Iterator[Row]:
    ppv.models.dpmp([1, 2, 3], draws=20)
    for label, y, sticks in data():
        ours = with_ppv(y)
        runs = {"ppv": ours} | ({"nutpie": with_nutpie(y, sticks)} if sticks else {})
        for sampler, run in (runs | ({"NIMBLE": with_nimble(y)} if len(y) == 300 else {})).items():
            row = {"Counts": label, "Sampler": sampler}
            if run is None:
                yield row | dict.fromkeys([*NAMES, "R-hat", "ppv, times faster"], "absent, skipped")
                continue
            yield row | {
                **{
                    name: f"{rate:,.{rate < 100:d}f}"
                    for name, rate in zip(NAMES, rates(run), strict=True)
                },
                "R-hat": f"{max(array_stats.rhat(draws) for draws in run[0].values()):.3f}",
                "ppv, times faster": ""
                if run is ours
                else ", ".join(f"{r:.0f}" for r in rates(ours) / rates(run)),
            }
