"""Seeded random models, each written once for PyMC and once for plain nested simulation."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

import ppv
from tests.helpers import draws

FITTED, ROWS, STATES, REPLICATES = 4, 5, 5, 40_000

# Each entry is (for PyMC, for NumPy).
PRIORS = {
    "centred": (
        lambda name, mu, tau, dim: pm.Normal(name, mu, tau, dims=dim),
        lambda rng, mu, tau, size: rng.normal(mu, tau, size),
    ),
    "laplace": (
        lambda name, mu, tau, dim: pm.Laplace(name, mu, tau / 3, dims=dim),
        lambda rng, mu, tau, size: rng.laplace(mu, tau / 3, size),
    ),
    "uniform": (
        lambda name, mu, tau, dim: pm.Uniform(name, mu - tau, mu + 2 * tau, dims=dim),
        lambda rng, mu, tau, size: rng.uniform(mu - tau, mu + 2 * tau, size),
    ),
    "bernoulli": (
        lambda name, mu, tau, dim: pm.Bernoulli(name, logit_p=mu + tau, dims=dim),
        lambda rng, mu, tau, size: rng.binomial(1, special.expit(mu + tau), size),
    ),
    "truncated": (
        lambda name, mu, tau, dim: pm.TruncatedNormal(name, mu, tau, lower=mu, dims=dim),
        lambda rng, mu, tau, size: mu + np.abs(rng.normal(0, tau, size)),
    ),
}
# From the levels (last axis) and two indices to a value for each row. `x` is PyTensor or NumPy.
USES = {
    "own": lambda x, u, i, j: u[..., i],
    "difference": lambda x, u, i, j: u[..., i] - u[..., j],
    "membership": lambda x, u, i, j: (u[..., i] + u[..., j]) / 2,
    "product": lambda x, u, i, j: u[..., i] * u[..., j] / 2,
    "larger": lambda x, u, i, j: x.maximum(u[..., i], u[..., j]),
    "beats": lambda x, u, i, j: 1.0 * (u[..., i] > u[..., j]),
    "absolute": lambda x, u, i, j: x.abs(u[..., i]),
    "tanh": lambda x, u, i, j: x.tanh(2 * u[..., i]),
}
LIKELIHOODS = {
    "normal": (lambda eta, **o: pm.Normal("y", eta, 0.5, **o), lambda eta: (eta, 0.25 + 0 * eta)),
    "spread": (
        lambda eta, **o: pm.Normal("y", 0, pt.exp(eta / 2), **o),
        lambda eta: (0 * eta, np.exp(eta)),
    ),
    "poisson": (
        lambda eta, **o: pm.Poisson("y", pt.exp(eta), **o),
        lambda eta: (np.exp(eta), np.exp(eta)),
    ),
    "binomial": (
        lambda eta, **o: pm.Binomial("y", 10, logit_p=eta, **o),
        lambda eta: (10 * special.expit(eta), 10 * special.expit(eta) * special.expit(-eta)),
    ),
    "gamma": (
        lambda eta, **o: pm.Gamma("y", mu=pt.softplus(eta), sigma=pt.softplus(eta) / 2, **o),
        lambda eta: (np.logaddexp(0, eta), np.logaddexp(0, eta) ** 2 / 4),
    ),
}
# Summaries of the predictions, which are taken over the new rows.
REDUCTIONS = {
    "max": lambda x, eta: eta.max(-1),
    "mean": lambda x, eta: eta.mean(-1),
    "second": lambda x, eta: x.sort(eta, axis=-1)[..., 1],
    "logsumexp": lambda x, eta: x.log(x.exp(eta).sum(-1)),
}


@dataclass
class Factor:
    """A grouping factor, with some fitted and some unseen levels among those asked for."""

    name: str
    prior: str
    use: str
    offset: bool
    walk: bool
    asked: np.ndarray
    indices: np.ndarray

    @classmethod
    def random(cls, name, rng):
        walk, unseen = rng.random() < 0.25, rng.integers(1, 4)
        kept = rng.permutation(FITTED)[: rng.integers(FITTED + 1)]
        asked = rng.permutation(np.r_[kept, FITTED + np.arange(unseen)])
        indices = rng.integers(len(asked), size=(2, ROWS))
        indices[0, 0] = asked.argmax()
        prior, use = rng.choice(list(PRIORS)), rng.choice(list(USES), p=[0.3] + [0.1] * 7)
        return cls(name, prior, use, rng.random() < 0.5, walk, asked, indices)

    def build(self, mu, tau):
        name, prior = self.name, PRIORS[self.prior][0]
        i, j = (pm.Data(f"{name}{k}", np.arange(8) % FITTED, dims="obs") for k in "ij")
        u = (
            mu + tau * prior(f"u{name}", 0, 1, name)
            if self.offset
            else prior(f"u{name}", mu, tau, name)
        )
        return USES[self.use](pt, u.cumsum() / 2 if self.walk else u, i, j)

    def simulate(self, rng, state):
        mu, tau, size = state["mu"], state["tau"], (REPLICATES, self.asked.max() + 1 - FITTED)
        fresh = PRIORS[self.prior][1](rng, *((0, 1) if self.offset else (mu, tau)), size)
        u = np.hstack([np.tile(state[f"u{self.name}"], (REPLICATES, 1)), fresh])
        u = mu + tau * u if self.offset else u
        return USES[self.use](
            np, (u.cumsum(-1) / 2 if self.walk else u)[:, self.asked], *self.indices
        )

    @property
    def new_data(self):
        pair = self.use in ("difference", "membership", "product", "larger", "beats")
        names = [f"{self.name}{k}" for k in "ij"[: 1 + pair]]
        return {self.name: self.asked, **dict(zip(names, self.indices, strict=False))}


# Transforms, each with its mean and second moment under the normal likelihood.
TRANSFORMS = {
    "threshold": (lambda y: y > 0.2, lambda eta: [special.ndtr((eta - 0.2) / 0.5)] * 2),
    "exp": (lambda y: np.exp(y / 2), lambda eta: [np.exp(eta / 2 + 1 / 32), np.exp(eta + 1 / 8)]),
}


def check(seed, affine=False):
    """An `affine` model has a predictor that is linear in normal effects."""
    rng = np.random.default_rng(seed)
    factors = [Factor.random(name, rng) for name in "gh"[: rng.integers(1, 3)]]
    for factor in factors if affine else ():
        factor.prior, factor.use = "centred", rng.choice(["own", "difference", "membership"])
    family = LIKELIHOODS[rng.choice(list(LIKELIHOODS))]
    transform = None
    if affine and rng.random() < 0.3:
        transform, raw = TRANSFORMS[rng.choice(list(TRANSFORMS))]
        family = LIKELIHOODS["normal"][0], lambda eta: (raw(eta)[0], raw(eta)[1] - raw(eta)[0] ** 2)
    reduction = REDUCTIONS[rng.choice(list(REDUCTIONS))] if rng.random() < 0.25 else None
    reduction = None if affine else reduction
    contrast = rng.normal(size=ROWS) if reduction is None and rng.random() < 0.3 else None
    fitted_x, x, centred = rng.normal(2, 1, 8), rng.normal(2, 1, ROWS), rng.random() < 0.5

    with pm.Model(coords={factor.name: range(FITTED) for factor in factors}) as model:
        mu, tau, data = pm.Normal("mu"), pm.HalfNormal("tau"), pm.Data("x", fitted_x, dims="obs")
        slope = pm.Normal("b") * ((data - data.mean()) / data.std() if centred else data)
        eta = slope + sum(factor.build(mu, tau) for factor in factors)
        family[0](eta, observed=np.ones(8), dims="obs")
        if reduction:
            pm.Deterministic("summary", reduction(pt, eta))
    states = [
        {"mu": rng.normal(0, 0.2), "tau": rng.uniform(0.2, 0.6), "b": rng.normal(0, 0.1)}
        | {f"u{f.name}": PRIORS[f.prior][1](rng, 0, 0.5, FITTED) for f in factors}
        for _ in range(STATES)
    ]
    columns = {name: np.array([state[name] for state in states] * 20) for name in states[0]}
    result = ppv.decompose(
        draws(**{n: ([n[1:]], v) if v.ndim > 1 else v for n, v in columns.items()}),
        "summary" if reduction else "y",
        {"parameters": ..., "groups": tuple(factor.name for factor in factors)},
        model=model,
        new_data={"x": x} | {k: v for factor in factors for k, v in factor.new_data.items()},
        new=[factor.name for factor in factors],
        contrast=contrast,
        transform=transform,
        transform_of=None if transform is None or contrast is None else "points",
        random_seed=seed,
        progressbar=False,
    )

    scaled, parts = (x - fitted_x.mean()) / fitted_x.std() if centred else x, []
    for state in states:
        eta = state["b"] * scaled + sum(factor.simulate(rng, state) for factor in factors)
        mean, var = (reduction(np, eta)[:, None], 0 * eta[:, :1]) if reduction else family[1](eta)
        if contrast is not None:
            mean, var = mean @ contrast[:, None], var @ contrast[:, None] ** 2
        parts.append([mean, (mean - mean.mean(0)) ** 2, var])
    # Axes: quantity, state, replicate, point.
    parts = np.swapaxes(parts, 0, 1)
    (means, between, within), errors = parts.mean(2), parts.std(2) / np.sqrt(REPLICATES)
    truth = [means.var(0), between.mean(0), within.mean(0)]
    errors[0] *= 2 * np.abs(means - means.mean(0)) + errors[0]
    own = result.mcse.values.reshape(3, -1) * (result.method[0].item() == "nested simulation")
    allowed = 5 * np.sqrt(np.square(errors).sum(1) / STATES**2 + own**2) + 3e-3 * sum(truth) + 1e-12
    assert np.all(np.abs(result.variance.values.reshape(3, -1) - truth) <= allowed), factors
    assert np.all(
        np.abs(result.mean.values.ravel() - means.mean(0))
        <= 0.025 * np.sqrt(between.mean(0)) + (1e-4 if transform else 1e-9)
    )
    return result.method[0].item()


def test_shortcuts_agree_with_nested_simulation():
    assert {check(seed) for seed in range(20)} >= {"quadrature", "nested simulation"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20, 220))
def test_more_shortcuts_agree_with_nested_simulation(seed):
    check(seed)


@pytest.mark.parametrize(
    "seed",
    [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 305)) for seed in range(300, 360)],
)
def test_shortcuts_for_an_affine_predictor_agree_with_nested_simulation(seed):
    check(seed, affine=True)
