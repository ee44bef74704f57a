"""Every family's exact moments, against PyMC's own simulation."""

import numpy as np
import pymc as pm
import pytest

import ppv
from tests.helpers import trace

SIZE = 200_000
COV = np.array([[2.0, 0.6], [0.6, 1.0]])
CUTS = np.array([-1.0, 0.5, 2.0])


def bounded(wrapper, base, lower, upper):
    return wrapper, lambda t: {"dist": base(t), "lower": lower, "upper": upper}


def family(cls, **arguments):
    return cls, lambda t: {k: v(t) if callable(v) else v for k, v in arguments.items()}


def same(t):
    return t


def half(t):
    return t / 4


BASES = {
    "Normal": lambda t: pm.Normal.dist(t, 2),
    "StudentT": lambda t: pm.StudentT.dist(6, mu=t, sigma=2),
    "Logistic": lambda t: pm.Logistic.dist(t, 2),
    "Laplace": lambda t: pm.Laplace.dist(t, 2),
    "Gumbel": lambda t: pm.Gumbel.dist(t, 2),
    "HalfNormal": lambda t: pm.HalfNormal.dist(t),
    "LogNormal": lambda t: pm.LogNormal.dist(t / 2, 0.5),
    "Exponential": lambda t: pm.Exponential.dist(1 / t),
    "Gamma": lambda t: pm.Gamma.dist(3, t),
    "Weibull": lambda t: pm.Weibull.dist(1.4, t),
    "Poisson": lambda t: pm.Poisson.dist(t),
    "NegativeBinomial": lambda t: pm.NegativeBinomial.dist(mu=t, alpha=3),
    "Binomial": lambda t: pm.Binomial.dist(7, t / 4),
}
CASES = {
    "Normal": family(pm.Normal, mu=same, tau=0.3),
    "StudentT": family(pm.StudentT, nu=9, mu=same, sigma=2),
    "Laplace": family(pm.Laplace, mu=1, b=same),
    "Logistic": family(pm.Logistic, mu=1, s=same),
    "Uniform": family(pm.Uniform, lower=-1, upper=same),
    "HalfNormal": family(pm.HalfNormal, sigma=same),
    "HalfStudentT": family(pm.HalfStudentT, nu=9, sigma=same),
    "SkewStudentT": family(pm.SkewStudentT, a=8, b=5, mu=1, sigma=same),
    "SkewNormal": family(pm.SkewNormal, mu=1, sigma=same, alpha=-3),
    "ExGaussian": family(pm.ExGaussian, mu=1, sigma=0.5, nu=same),
    "AsymmetricLaplace": family(pm.AsymmetricLaplace, kappa=0.6, mu=1, b=same),
    "Gumbel": family(pm.Gumbel, mu=1, beta=same),
    "Moyal": family(pm.Moyal, mu=1, sigma=same),
    "LogNormal": family(pm.LogNormal, mu=same, sigma=0.5),
    "Exponential": family(pm.Exponential, lam=same),
    "Gamma": family(pm.Gamma, alpha=3, beta=same),
    "ChiSquared": family(pm.ChiSquared, nu=same),
    "Weibull": family(pm.Weibull, alpha=same, beta=3),
    "InverseGamma": family(pm.InverseGamma, alpha=10, beta=same),
    "Pareto": family(pm.Pareto, alpha=10, m=same),
    "Wald": family(pm.Wald, mu=same, lam=5, alpha=0.5),
    "Rice": family(pm.Rice, nu=same, sigma=0.8),
    "Beta": family(pm.Beta, alpha=same, beta=3),
    "Kumaraswamy": family(pm.Kumaraswamy, a=same, b=3),
    "Triangular": family(pm.Triangular, lower=0, c=same, upper=5),
    "TruncatedNormal": family(pm.TruncatedNormal, mu=same, sigma=2, lower=0),
    "TruncatedNormal, far tail": family(pm.TruncatedNormal, mu=same, sigma=1, lower=14),
    "Bernoulli": family(pm.Bernoulli, logit_p=same),
    "Binomial": family(pm.Binomial, n=100, p=half),
    "BetaBinomial": family(pm.BetaBinomial, n=12, alpha=same, beta=3),
    "Poisson": family(pm.Poisson, mu=same),
    "NegativeBinomial": family(pm.NegativeBinomial, mu=same, alpha=3),
    "Geometric": family(pm.Geometric, p=half),
    "HyperGeometric": family(pm.HyperGeometric, N=30, k=11, n=8),
    "DiscreteUniform": family(pm.DiscreteUniform, lower=-2, upper=6),
    "Categorical": family(pm.Categorical, p=lambda t: [t / 4, 0.1, 0.9 - t / 4]),
    "OrderedLogistic": family(pm.OrderedLogistic, eta=same, cutpoints=CUTS),
    "OrderedProbit": family(pm.OrderedProbit, eta=same, cutpoints=CUTS),
    "ZeroInflatedPoisson": family(pm.ZeroInflatedPoisson, psi=0.7, mu=same),
    "ZeroInflatedBinomial": family(pm.ZeroInflatedBinomial, psi=half, n=9, p=0.4),
    "ZeroInflatedNegativeBinomial": family(
        pm.ZeroInflatedNegativeBinomial, psi=0.7, mu=same, alpha=3
    ),
    "HurdlePoisson": family(pm.HurdlePoisson, psi=0.7, mu=same),
    "HurdleNegativeBinomial": family(pm.HurdleNegativeBinomial, psi=0.7, mu=same, alpha=3),
    "HurdleGamma": family(pm.HurdleGamma, psi=0.7, alpha=3, beta=same),
    "HurdleLogNormal": family(pm.HurdleLogNormal, psi=0.7, mu=same, sigma=0.4),
    "NormalMixture": family(pm.NormalMixture, w=[0.3, 0.7], mu=lambda t: [t, -2], sigma=[1, 2]),
    "Mixture": family(
        pm.Mixture, w=[0.3, 0.7], comp_dists=lambda t: [pm.Gamma.dist(3, t), pm.Normal.dist(-2)]
    ),
    "Mixture of MvNormal": family(
        pm.Mixture,
        w=[0.3, 0.7],
        comp_dists=lambda t: pm.MvNormal.dist(t * np.array([[1, 0], [-1, 2]]), COV),
    ),
    "MvNormal": family(pm.MvNormal, mu=lambda t: [t, 0], tau=COV),
    "MvStudentT": family(pm.MvStudentT, nu=9, mu=lambda t: [t, 0], scale=COV),
    "MatrixNormal": family(
        pm.MatrixNormal, mu=lambda t: t * COV, rowcov=COV, colcov=COV[::-1, ::-1]
    ),
    "Dirichlet": family(pm.Dirichlet, a=lambda t: [t, 1, 3]),
    "Multinomial": family(pm.Multinomial, n=9, p=lambda t: [t / 4, 0.1, 0.9 - t / 4]),
    "DirichletMultinomial": family(pm.DirichletMultinomial, n=9, a=lambda t: [t, 1, 3]),
    "Censored Cauchy": bounded(pm.Censored, lambda t: pm.Cauchy.dist(t, 1), -3, 9),
    **{f"Censored {name}": bounded(pm.Censored, base, 1, 3) for name, base in BASES.items()},
    **{
        f"Right-censored {name}": bounded(pm.Censored, base, None, 2)
        for name, base in BASES.items()
    },
}
TRUNCATED = {"Truncated": (1, 4), "Left-truncated": (2, None)}


def exact_moments(cls, arguments):
    with pm.Model() as model:
        cls("y", **arguments(pm.HalfNormal("t")))
    result = ppv.decompose(trace(t=np.full(40, 1.7)), "y", model=model)
    assert set(result.method.values) == {"exact"}
    return result.mean.values, result.total.values


def assert_matches(moments, sample):
    squares = (sample - sample.mean(0)) ** 2
    for exact, values in zip(moments, (sample, squares), strict=True):
        assert np.all(np.abs(exact - values.mean(0)) < 4.5 * values.std(0) / np.sqrt(len(sample)))


def simulate(dist):
    # Rejection sampling needs compiled code; the rest is quicker without.
    rejects = any("Truncated" in str(part.owner) for part in dist.owner.inputs)
    return pm.draw(dist, random_seed=1, mode=None if rejects else "FAST_COMPILE").astype(float)


@pytest.mark.parametrize("name", CASES)
def test_moments_match_simulation(name):
    cls, arguments = CASES[name]
    if cls is pm.Censored:
        given = arguments(1.7)
        sample = simulate(pm.distributions.shape_utils.change_dist_size(given["dist"], SIZE))
        sample = sample.clip(given["lower"], given["upper"])
    else:
        sample = simulate(cls.dist(**arguments(1.7), size=SIZE))
    assert_matches(exact_moments(cls, arguments), sample)


@pytest.mark.parametrize("kind", TRUNCATED)
@pytest.mark.parametrize("name", BASES)
def test_truncated_moments_match_rejection_sampling(name, kind):
    lower, upper = TRUNCATED[kind]
    sample = simulate(pm.distributions.shape_utils.change_dist_size(BASES[name](1.7), SIZE))
    sample = sample[(sample >= lower) & (sample <= (upper or np.inf))]
    assert_matches(exact_moments(*bounded(pm.Truncated, BASES[name], lower, upper)), sample)


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda mu, nu: pm.StudentT("y", nu=nu, mu=mu),
        lambda mu, nu: pm.Censored("y", pm.StudentT.dist(nu=nu, mu=mu), lower=0, upper=None),
        lambda mu, nu: pm.Mixture("y", [0.9, 0.1], [pm.Normal.dist(mu), pm.StudentT.dist(nu)]),
    ],
)
def test_one_draw_without_a_variance_makes_the_total_infinite(likelihood, rng):
    with pm.Model() as model:
        likelihood(pm.Normal("mu"), pm.HalfNormal("nu"))
    data = trace(mu=rng.normal(size=100), nu=np.r_[1.9, np.full(99, 5.0)])
    with pytest.warns(ppv.ReliabilityWarning, match="does not exist"):
        result = ppv.decompose(data, "y", model=model)
    assert np.isposinf(result.total)
    assert np.isposinf(result.variance[1])
    assert 0 < result.variance[0] < 2
    assert result.share.isnull().all()


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda mu: pm.Cauchy("y", mu, 1),
        lambda mu: pm.StudentT("y", nu=0.8, mu=mu),
        lambda mu: pm.CustomDist("y", mu, dist=lambda m, size: m + pm.StudentT.dist(2, size=size)),
        lambda mu: pm.RandomWalk(
            "y", innovation_dist=pm.StudentT.dist(2, mu=mu), init_dist=pm.Normal.dist(), steps=3
        ),
    ],
)
def test_no_finite_number_stands_for_moments_that_do_not_exist(likelihood, rng):
    with pm.Model() as model:
        likelihood(pm.Normal("mu"))
    with pytest.warns(ppv.ReliabilityWarning, match="does not exist"):
        result = ppv.decompose(trace(mu=rng.normal(size=100)), "y", model=model)
    assert not np.isfinite(result.total).any()
    assert result.variance.isnull().all()
