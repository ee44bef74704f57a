"""Gaussian processes, pedigrees and spatial fields, whose new levels learn from the fitted ones."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from tests.zoo.runner import Case, made_up, near, noise, slow

X, NEW = np.linspace(0, 5, 6)[:, None], np.array([[2.5], [5.6], [6.2]])
Y = np.sin(X[:, 0]) * 2
JITTER = 1e-6


def _conditional(cov, gap, z):
    """The rest of a centred normal vector given its first elements, from standard normal `z`."""
    n = gap.shape[-1]
    weights = np.linalg.solve(cov[..., :n, :n], cov[..., :n, n:]).mT
    root = np.linalg.cholesky(cov[..., n:, n:] - weights @ cov[..., :n, n:])
    return (weights @ gap[..., None] + root @ z[..., None])[..., 0]


def _kernel(eta, nugget):
    both = np.r_[X, NEW]
    return eta[..., None] ** 2 * np.exp(-((both - both.T) ** 2) / 2) + nugget * np.eye(len(both))


def _covariance():
    return pm.HalfNormal("eta") ** 2 * pm.gp.cov.ExpQuad(1, 1.0)


def _latent(centred, labelled):
    with pm.Model(coords={"place": list("abcdef")}) as model:
        x = pm.Data("x", X, dims=("place", "input"))
        gp = pm.gp.Latent(cov_func=_covariance())
        f = gp.prior("f", x, reparameterize=not centred, dims="place")
        pm.Normal("y", f, 0.3, observed=Y, dims="place")

    def predict(p, place):
        cov = _kernel(p.eta, JITTER)
        root = np.linalg.cholesky(cov[:, :6, :6])
        f = p.f if centred else (root @ p.f_rotated_[..., None])[..., 0]
        return _conditional(cov, f, place(3)), 0.09

    data = {"x": NEW} | ({"place": list("ghi")} if labelled else {})
    return Case(model, made_up(model, 400), predict, new="place", new_data=data)


def latent_gp():
    return _latent(centred=False, labelled=True)


def latent_gp_centred():
    return _latent(centred=True, labelled=True)


@slow
def latent_gp_without_labels():
    return _latent(centred=False, labelled=False)


def latent_gp_with_its_own_conditional():
    with pm.Model() as model:
        gp = pm.gp.Latent(cov_func=_covariance())
        pm.Normal("y", gp.prior("f", X, reparameterize=False), 0.3, observed=Y)
        trace = made_up(model, 400)
        gp.conditional("later", NEW)

    def predict(p):
        return _conditional(_kernel(p.eta, JITTER), p.f, p.noise(3)), 0

    return Case(model, trace, predict, "later")


def _marginal(weights=None, **options):
    with pm.Model() as model:
        gp = pm.gp.Marginal(mean_func=pm.gp.mean.Constant(pm.Normal("a")), cov_func=_covariance())
        gp.marginal_likelihood("y", pm.Data("x", X), Y, sigma=pm.HalfNormal("sigma"))

    def predict(p):
        y = p.a + _conditional(_kernel(p.eta, p.sigma[..., None] ** 2), Y - p.a, p.noise(3))
        return y if weights is None else y @ weights, 0

    return Case(model, made_up(model, 400), predict, new_data={"x": NEW}, **options)


def marginal_gp():
    return _marginal()


def marginal_gp_total():
    return _marginal(np.ones(3), contrast="sum")


@slow
def hilbert_space_gp():
    with pm.Model() as model:
        x = pm.Data("x", X)
        f = pm.gp.HSGP(m=[8], c=2.0, cov_func=_covariance()).prior("f", x)
        pm.Normal("y", f, 0.3, observed=Y, shape=x.shape[0])

    def predict(p):
        # The fitted inputs have their centre at 2.5, and c times their half range is 5.
        omega = np.pi * np.arange(1, 9) / 10
        basis = np.sin(omega * (NEW - 2.5 + 5)) / np.sqrt(5)
        density = np.sqrt(2 * np.pi) * np.exp(-(omega**2) / 2)
        return p.eta * (p.f_hsgp_coeffs * np.sqrt(density)) @ basis.T, 0.09

    return Case(model, made_up(model), predict, new_data={"x": NEW})


def _pedigree(centred):
    """Two unrelated parents, their child, a stranger, and then another child."""
    kin = np.eye(5)
    kin[[0, 1, 0, 1, 2], [2, 2, 4, 4, 4]] = 0.5
    kin = np.maximum(kin, kin.T)
    with pm.Model(coords={"animal": list("abcd"), "other": list("abcd")}) as model:
        A, i = pm.Data("A", kin[:4, :4], dims=("animal", "other")), pm.Data("i", [0, 1, 2, 3, 3])
        tau = pm.HalfNormal("tau")
        if centred:
            u = pm.MvNormal("u", 0, tau**2 * A, dims="animal")
        else:
            u = tau * pt.linalg.cholesky(A) @ pm.Normal("z", dims="animal")
        pm.Normal("y", pm.Normal("a") + u[i], 0.5, observed=noise(5), shape=i.shape)

    def predict(p, animal):
        u = p.u if centred else p.tau * p.z @ np.linalg.cholesky(kin[:4, :4]).T
        child = (u[:, :1] + u[:, 1:2]) / 2 + p.tau * np.sqrt(0.5) * animal()
        return p.a + np.c_[child, u[:, 2]], 0.25

    data = {"animal": list("abcde"), "other": list("abcde"), "A": kin, "i": [4, 2]}
    return Case(model, made_up(model), predict, new="animal", new_data=data)


def pedigree():
    return _pedigree(centred=True)


def pedigree_not_centred():
    return _pedigree(centred=False)


def car_field_with_a_new_region():
    W = np.eye(5, k=1) + np.eye(5, k=-1)
    W[1, 4] = W[4, 1] = 1
    with pm.Model(coords={"region": list("abcd")}) as model:
        neighbours, alpha = pm.Data("W", W[:4, :4]), pm.Beta("alpha", 2, 2)
        u = pm.CAR("u", pt.zeros(neighbours.shape[0]), neighbours, alpha, 2.0, dims="region")
        pm.Normal("y", u, 0.5, observed=noise(4), dims="region")

    def predict(p, region):
        new = p.alpha * p.u[:, [1, 3]].mean(axis=1, keepdims=True) + region() / np.sqrt(2 * 2)
        return np.c_[p.u, new], 0.25

    data = {"region": list("abcde"), "W": W}
    return Case(model, made_up(model, 400), predict, new="region", new_data=data)


def icar_field_at_the_fitted_regions():
    W = np.eye(4, k=1, dtype=int) + np.eye(4, k=-1, dtype=int)
    with pm.Model(coords={"region": list("abcd")}) as model:
        exposure = pm.Data("exposure", np.ones(4), dims="region")
        u = pm.ICAR("phi", W=W, dims="region") + 0.3 * pm.Normal("theta", dims="region")
        pm.Poisson("y", exposure * pt.exp(u), observed=[1, 2, 3, 4], dims="region")

    def predict(p):
        rate = np.exp(p.phi + 0.3 * p.theta) * [2, 3, 4, 5]
        return rate, rate

    data = {"region": list("abcd"), "exposure": [2, 3, 4, 5]}
    return Case(model, made_up(model), predict, new_data=data)


def multivariate_outcome_at_new_rows():
    with pm.Model(coords={"trait": ["p", "q"]}) as model:
        x = pm.Data("x", noise(6), dims="obs")
        chol, _, _ = pm.LKJCholeskyCov("packed", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        mean = x[:, None] * pm.Normal("b", dims="trait")
        pm.MvNormal("y", mean, chol=chol, observed=noise(6, 2), dims=("obs", "trait"))

    def predict(p):
        a, b, c = p.packed.T
        return 3 * p.b.sum(axis=1), 2 * ((a + b) ** 2 + c**2)

    trace = made_up(model, packed=near([1, -0.6, 0.7]))
    return Case(model, trace, predict, new_data={"x": [1, 2]}, contrast="sum")


@slow
def gp_looked_up_by_rows():
    with pm.Model(coords={"place": list("abcdef")}) as model:
        x, i = pm.Data("x", X, dims=("place", "input")), pm.Data("i", np.arange(12) % 6)
        f = pm.gp.Latent(cov_func=_covariance()).prior("f", x, reparameterize=False, dims="place")
        pm.Poisson("y", pt.exp(f[i]), observed=np.arange(12), shape=i.shape)

    def predict(p, place):
        rate = np.exp(np.c_[_conditional(_kernel(p.eta, JITTER), p.f, place(3))[:, 1], p.f[:, 2]])
        return rate.sum(axis=1), rate.sum(axis=1)

    data = {"place": ["c", "g"], "x": [X[2], NEW[1]], "i": [1, 0]}
    return Case(model, made_up(model, 400), predict, new="place", new_data=data, contrast="sum")


@slow
def marginal_gp_on_standardised_inputs():
    with pm.Model() as model:
        x = pm.Data("x", X)
        cov = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern32(1, 0.5)
        pm.gp.Marginal(cov_func=cov).marginal_likelihood("y", (x - x.mean()) / x.std(), Y, 0.3)

    def predict(p):
        distance = np.sqrt(3) * abs(np.r_[X, NEW] - np.r_[X, NEW].T) / X.std() / 0.5
        cov = p.eta[..., None] ** 2 * (1 + distance) * np.exp(-distance) + 0.09 * np.eye(9)
        return _conditional(cov, Y, p.noise(3)), 0

    return Case(model, made_up(model, 400), predict, new_data={"x": NEW})


def gp_written_by_hand():
    with pm.Model(coords={"place": list("abcdef")}) as model:
        x = pm.Data("x", X[:, 0], dims="place")
        cov = pm.HalfNormal("eta") ** 2 * pt.exp(-((x[:, None] - x) ** 2) / 2)
        f = pm.MvNormal("f", pt.zeros_like(x), cov + 0.01 * pt.eye(x.shape[0]), dims="place")
        pm.Normal("y", f, 0.3, observed=Y, dims="place")

    def predict(p, place):
        return _conditional(_kernel(p.eta, 0.01), p.f, place(3)), 0.09

    data = {"x": NEW[:, 0], "place": list("ghi")}
    return Case(model, made_up(model, 400), predict, new="place", new_data=data)


def pedigree_by_its_precision():
    kin = 0.5 ** abs(np.arange(5)[:, None] - np.arange(5))
    with pm.Model(coords={"animal": list("abcd")}) as model:
        inverse = pm.Data("inverse", np.linalg.inv(kin[:4, :4]))
        u = pm.MvNormal("u", 0, tau=inverse / pm.HalfNormal("tau") ** 2, dims="animal")
        pm.Normal("y", u, 0.5, observed=noise(4), dims="animal")

    def predict(p, animal):
        return np.c_[p.u, p.u[:, 3:] / 2 + p.tau * np.sqrt(0.75) * animal()], 0.25

    data = {"animal": list("abcde"), "inverse": np.linalg.inv(kin)}
    return Case(model, made_up(model, 400), predict, new="animal", new_data=data)
