"""Jobs for `model=`, each with PyMC's own way of simulating the same predictions.

A job gives a trace of 4,000 made-up draws, the arguments for ppv, and a model whose `y` PyMC can
simulate from that trace, with any new levels as variables that the trace lacks.
"""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr

from tests.zoo.runner import made_up, near, noise

DRAWS, WEEKS, AHEAD = 4000, 104, 52
START = pm.Normal.dist(0, 5)
LIKELIHOODS = {
    "Normal": lambda eta, **o: pm.Normal("y", eta, pm.HalfNormal("sigma"), **o),
    "Bernoulli": lambda eta, **o: pm.Bernoulli("y", logit_p=eta, **o),
    "Poisson": lambda eta, **o: pm.Poisson("y", pt.exp(eta), **o),
    "Binomial": lambda eta, **o: pm.Binomial("y", 50, logit_p=eta, **o),
    "NegativeBinomial": lambda eta, **o: pm.NegativeBinomial(
        "y", mu=pt.exp(eta), alpha=5 * pm.HalfNormal("alpha"), **o
    ),
}
SMALL = {"tau": near(0.3, 0.1), "a": near(0.5), "b": near(0, 0.3)}


class Job(NamedTuple):
    trace: xr.DataTree
    options: dict[str, Any]
    peer: pm.Model


def _job(model: pm.Model, peer: pm.Model, draws: int = DRAWS, **options: Any) -> Job:
    small = SMALL | {"tau": lambda z: 0.3 * np.exp(z / 2), "rho": near([0.5, 0.2], 0.1)}
    return Job(made_up(model, draws, **small), {"model": model, **options}, peer)


def glm(
    family: str = "Bernoulli", rows: int = 1000, width: int = 20, draws: int = DRAWS, **options: Any
) -> Job:
    with pm.Model(coords={"obs": range(rows), "term": range(width)}) as model:
        x = pm.Data("x", noise(rows, width), dims=("obs", "term"))
        eta = pm.Normal("a") + x @ pm.Normal("b", dims="term")
        LIKELIHOODS[family](eta, observed=np.ones(rows, dtype=int), dims="obs")
    return _job(model, model, draws, **options)


def groups(
    family: str = "Binomial", fitted: int = 20, new: int = 30, cells: int = 600, **options: Any
) -> Job:
    def build(levels: int, rows: int, name: str) -> pm.Model:
        with pm.Model(coords={"group": range(levels), "obs": range(rows)}) as model:
            x = pm.Data("x", noise(rows), dims="obs")
            index = pm.Data("index", np.arange(rows) % levels, dims="obs")
            u = pm.Normal(name, 0, pm.HalfNormal("tau"), dims="group")
            eta = pm.Normal("a") + pm.Normal("b") * x + u[index]
            LIKELIHOODS[family](eta, observed=np.ones(rows, dtype=int), dims="obs")
        return model

    data = {"x": noise(cells), "index": np.arange(cells) % new, "group": fitted + np.arange(new)}
    model, peer = build(fitted, 2 * fitted, "u"), build(new, cells, "fresh")
    return _job(model, peer, new="group", new_data=data, **options)


def membership(family: str = "Normal", levels: int = 50, rows: int = 200, use: Any = pt.add) -> Job:
    """Each row belongs to three groups."""
    members = np.random.default_rng(0).integers(levels, size=(rows, 3))

    def build(name: str) -> pm.Model:
        with pm.Model(coords={"group": range(levels)}) as model:
            index = pm.Data("index", members, dims=("obs", "place"))
            u = pm.Normal(name, 0, pm.HalfNormal("tau"), dims="group")[index]
            eta = pm.Normal("a") + use(u[:, 0], u[:, 1] + u[:, 2]) / 3
            LIKELIHOODS[family](eta, observed=np.ones(rows, dtype=int), dims="obs")
        return model

    return _job(build("u"), build("fresh"), new="group", new_data={"index": members[::-1]})


def pedigree(fitted: int = 300, new: int = 100) -> Job:
    rng, count = np.random.default_rng(0), fitted + new
    kin = np.eye(count)
    for child in range(50, count):
        parents = rng.choice(min(child, fitted), 2, replace=False)
        kin[child, :child] = kin[:child, child] = kin[parents, :child].mean(axis=0)
        kin[child, child] = 1 + kin[*parents] / 2
    with pm.Model(coords={"animal": range(fitted), "other": range(fitted)}) as model:
        matrix = pm.Data("A", kin[:fitted, :fitted], dims=("animal", "other"))
        index = pm.Data("index", np.arange(fitted), dims="obs")
        u = pm.MvNormal("u", 0, pm.HalfNormal("tau") ** 2 * matrix, dims="animal")
        LIKELIHOODS["Normal"](pm.Normal("a") + u[index], observed=noise(fitted), dims="obs")
    weights = np.linalg.solve(kin[:fitted, :fitted], kin[:fitted, fitted:])
    root = np.linalg.cholesky(kin[fitted:, fitted:] - kin[fitted:, :fitted] @ weights)
    with pm.Model() as peer:
        u = pm.Normal("u", shape=fitted) @ weights
        u += pm.HalfNormal("tau") * root @ pm.Normal("fresh", shape=new)
        LIKELIHOODS["Normal"](pm.Normal("a") + u)
    data = {"animal": range(count), "other": range(count), "A": kin, "index": range(fitted, count)}
    return _job(model, peer, new="animal", new_data=data)


def forecast(kind: str, family: str = "Normal", ahead: int = AHEAD, **options: Any) -> Job:
    def process(name: str, start: Any, steps: int) -> Any:
        tau = pm.HalfNormal("tau")
        if kind == "AR":
            return pm.AR(name, pm.Normal("rho", shape=2), tau, init_dist=start(2), **size(steps))
        step = (
            pm.StudentT.dist(9, sigma=tau / 3) if kind == "Student" else pm.Normal.dist(0, tau / 3)
        )
        return pm.RandomWalk(name, init_dist=start(1), innovation_dist=step, **size(steps))

    def size(steps: int) -> dict[str, Any]:
        return {"shape": steps} if steps else {"dims": "week"}

    with pm.Model(coords={"week": range(WEEKS)}) as model:
        level = process("level", lambda lags: START, 0)
        LIKELIHOODS[family](level, observed=np.ones(WEEKS, dtype=int), dims="week")
    with pm.Model() as peer:
        past = pm.Normal("level", shape=WEEKS)
        later = process("later", lambda n: pm.DiracDelta.dist(past[-n:].squeeze()), ahead + 2)
        LIKELIHOODS[family](later[-ahead:])
    return _job(model, peer, new="week", new_data={"week": WEEKS + np.arange(ahead)}, **options)


def state_space() -> Job:
    """A local linear trend with a damped slope, written as a scan."""

    def run(shocks: Any, state: Any) -> Any:
        def step(shock: Any, state: Any, damping: Any) -> Any:
            return pt.stack([state[0] + state[1], damping * state[1]]) + shock

        damping = pm.Beta("damping", 2, 2)
        shocks *= pm.HalfNormal("tau", shape=2)
        return pytensor.scan(step, [shocks], [state], [damping], return_updates=False)[:, 0]

    with pm.Model(coords={"week": range(WEEKS), "state": range(2)}) as model:
        level = run(pm.Normal("z", dims=("week", "state")), pt.zeros(2))
        LIKELIHOODS["Normal"](level, observed=noise(WEEKS), dims="week")
    with pm.Model() as peer:
        shocks = pm.Normal("z", shape=(WEEKS, 2)), pm.Normal("fresh", shape=(AHEAD, 2))
        LIKELIHOODS["Normal"](run(pt.concatenate(shocks), pt.zeros(2))[WEEKS:])
    return _job(model, peer, new="week", new_data={"week": WEEKS + np.arange(AHEAD)})


JOBS = {
    'Logistic GLM, 20 coefficients, 1,000 rows, `by=["b", ...]`': lambda: glm(by=["b", ...]),
    "The same, Poisson": lambda: glm("Poisson", by=["b", ...]),
    "The same, normal": lambda: glm("Normal", by=["b", ...]),
    "Binomial total over 30 new groups and 600 cells": lambda: groups(contrast="sum"),
    "The same, Poisson ": lambda: groups("Poisson", contrast="sum"),
    "The same, normal ": lambda: groups("Normal", contrast="sum"),
    "AR(2) forecast of 52 steps": lambda: forecast("AR"),
    "The same, of Poisson counts": lambda: forecast("AR", "Poisson"),
    "Random walk, 52 steps": lambda: forecast("walk"),
    "State-space forecast by `scan`, 52 steps": state_space,
    "Pedigree, 100 new animals after 300": pedigree,
    "Multiple membership, 200 rows in 50 new groups": membership,
    "The same, Bernoulli": lambda: membership("Bernoulli"),
    "Nested simulation: a walk with Student steps": lambda: forecast("Student"),
    "Nested simulation: total count over an AR forecast": lambda: forecast(
        "AR", "Poisson", contrast="sum"
    ),
    "Nested simulation: the larger of new effects, 200 rows": lambda: membership(use=pt.maximum),
    "The same, 2,000 rows in 500 groups": lambda: membership("Normal", 500, 2000, pt.maximum),
    "A threshold, normal, 1,000 rows": lambda: glm("Normal", transform=lambda y: y > 1),
    "A threshold, negative binomial, 1,000 rows": lambda: glm(
        "NegativeBinomial", transform=lambda y: y > 3
    ),
    "A threshold, Poisson, one new group": lambda: groups(
        "Poisson", new=1, cells=1, transform=lambda y: y > 3
    ),
    "`np.exp`, normal, 600 rows in new groups": lambda: groups("Normal", transform=np.exp),
}
