"""`partition` and uncertain inputs, 4,000 draws, against `sample_posterior_predictive`"""

from collections.abc import Iterator

import numpy as np
import pymc as pm
import xarray as xr

from benchmarks import inputs
from benchmarks.timing import Row, fresh, versus

SETUP = """
import ppv
from benchmarks.partition import *
idata, model, new = {}
"""
GROUPS = {
    "sleepstudy": "ICC, sleep study, 180 rows",
    "crossed": "ICC, logit, two crossed groups, 1,000 rows",
    "pedigree": "ICC, Poisson, a pedigree of 500",
}
INPUTS = {
    (1, False): "Uncertain price, one week",
    (52, False): "Uncertain spending on 5 channels, 52 weeks",
    (52, True): "The same with 4 scenarios",
}
# With so few, the peer's draws are still noisy; ppv's are not.
REPLICATES = 10
PEER = f"by hand, {REPLICATES} replicates"


def case(name: str) -> tuple[xr.DataTree, pm.Model, list[str]]:
    """A model with made-up draws, and its groups."""
    if name == "sleepstudy":
        idata, model = inputs.sleepstudy()
        return idata, model, ["subject"]
    rng = np.random.default_rng(0)
    sizes, rows = (
        ({"person": 50, "item": 20}, 1000) if name == "crossed" else ({"animal": 500}, 500)
    )
    with pm.Model(coords={dim: range(size) for dim, size in sizes.items()}) as model:
        eta = pm.Normal("a") + pm.Normal("b") * pm.Data("x", rng.normal(size=rows))
        for dim, size in sizes.items():
            levels = pm.Normal(f"z_{dim}", dims=dim)
            if name == "pedigree":
                family = np.arange(size) // 5
                levels = (
                    np.linalg.cholesky((np.eye(size) + (family[:, None] == family)) / 2) @ levels
                )
            eta += pm.HalfNormal(f"tau_{dim}") * levels[rng.integers(size, size=rows)]
        if name == "crossed":
            pm.Bernoulli("y", pm.Deterministic("mu", pm.math.sigmoid(eta)), observed=np.ones(rows))
        else:
            pm.Poisson("y", pm.Deterministic("mu", pm.math.exp(eta)), observed=np.ones(rows))
    return made_up(model, sizes, rng), model, list(sizes)


def made_up(model: pm.Model, sizes: dict[str, int], rng: np.random.Generator) -> xr.DataTree:
    lengths = {"chain": 4, "draw": 1000, **sizes}
    posterior = xr.Dataset(coords={dim: range(size) for dim, size in lengths.items()})
    for rv in model.free_RVs:
        dims = ("chain", "draw", *model.named_vars_to_dims.get(rv.name, ()))
        posterior[rv.name] = dims, rng.uniform(0.4, 0.8, [posterior.sizes[dim] for dim in dims])
    return xr.DataTree.from_dict({"posterior": posterior})


def marketing(weeks: int, few: bool, spend: object = None) -> tuple[xr.DataTree, pm.Model, dict]:
    """A model with made-up draws, and its `new_data`. `spend` builds the peer's own input."""
    rng, channels = np.random.default_rng(0), 1 if weeks == 1 else 5
    with pm.Model(coords={"week": range(weeks), "channel": range(channels)}) as model:
        given = pm.Data("spend", rng.gamma(2, size=(weeks, channels)), dims=("week", "channel"))
        rate, size = (pm.HalfNormal(name, dims="channel") for name in ("rate", "size"))
        bought = size * pm.math.tanh(rate * (spend() if spend else given))
        mu = pm.Deterministic("mu", pm.Normal("base") + bought.sum(axis=1), dims="week")
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=np.ones(weeks), dims="week")
    future = (
        xr.DataArray(scenarios(channels), dims=["sample", "channel"])
        if few
        else pm.LogNormal.dist(0, 0.3, shape=(weeks, channels))
    )
    return made_up(model, {"channel": channels}, rng), model, {"spend": future}


def scenarios(channels: int) -> np.ndarray:
    return np.linspace(0.5, 2, 4 * channels).reshape(4, channels)


def inputs_by_hand(weeks: int, few: bool) -> list[xr.DataArray]:
    """The model again, with the input as a variable that the trace lacks."""
    shape = (weeks, 1 if weeks == 1 else 5)

    def spend() -> object:
        if not few:
            return pm.LogNormal("future", 0, 0.3, shape=shape)
        return pm.math.constant(scenarios(5))[pm.DiscreteUniform("future", 0, 3)] * np.ones(shape)

    idata, model, _ = marketing(weeks, few, spend)
    drawn = replicates(idata.posterior.to_dataset().drop_vars("future"), model)
    mu, sample = drawn["mu"], ["chain", "draw"]
    term = mu.var("replicate", ddof=1).mean(sample)
    first = mu.mean("replicate").var(sample) - term / REPLICATES
    return [first, term, np.square(drawn["y"] - mu).mean(["replicate", *sample])]


def replicates(posterior: xr.Dataset, model: pm.Model) -> xr.DataTree:
    """At each draw, `mu` and `y` with whatever the posterior lacks drawn anew."""
    lacking = [rv.name for rv in model.free_RVs if rv.name not in posterior]
    return pm.sample_posterior_predictive(
        posterior.expand_dims(replicate=REPLICATES),
        model,
        var_names=["mu", "y"],
        sample_vars=[*lacking, "mu", "y"],
        sample_dims=["chain", "draw", "replicate"],
        progressbar=False,
    ).posterior_predictive


def by_hand(idata: xr.DataTree, model: pm.Model, new: list[str]) -> xr.DataArray:
    """The ICC of all the groups together, from new groups and outcomes at each draw."""
    drawn = replicates(idata.posterior.to_dataset().drop_dims(new), model)
    mu, y = (
        drawn[name].transpose("replicate", "chain", "draw", ...).values for name in ("mu", "y")
    )
    groups, residual = mu.var(axis=0, ddof=1).mean(axis=-1), np.square(y - mu).mean(axis=(0, -1))
    return xr.DataArray(groups / (groups + residual), dims=["chain", "draw"])


def compared(title: str, given: str, verb: str, peer: str) -> Iterator[Row]:
    setup = SETUP.format(given)
    # The peer's second call has PyTensor's cache filled, and nothing left to import.
    theirs, _ = fresh(setup, peer, 2)
    ours, _ = fresh(setup, f"ppv.{verb}, model=model, progressbar=False)", 3)
    yield versus(f"{title}: first call", ours[0], f"{PEER}, first", theirs[0])
    yield versus(f"{title}: later calls", min(ours[1:]), f"{PEER}, later", theirs[1])


def rows() -> Iterator[Row]:
    for name, title in GROUPS.items():
        verb = "partition(idata, new=new"
        yield from compared(title, f"case({name!r})", verb, "by_hand(idata, model, new)")
    for shape, title in INPUTS.items():
        verb = "decompose(idata, new_data=new"
        yield from compared(title, f"marketing{shape}", verb, f"inputs_by_hand{shape}")
