"""What a model does with its data: statistics of them, observed parents, noisy measurements."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.model.transform import optimization
from pytensor import sparse
from scipy import special, stats
from scipy.sparse import csr_matrix

from tests.zoo.runner import Case, made_up, near, noise

X, Y, NEW = 3 + 2 * noise(12), noise(12, 1).ravel(), np.array([0.0, 4, 9])


def _regression(feature, expected, x=X, new=NEW):
    with pm.Model() as model:
        data = pm.Data("x", x)
        mean = pm.Normal("a") + pm.Normal("b") * feature(data)
        pm.Normal("y", mean, 0.5, observed=Y, shape=data.shape[0])
    trace = made_up(model)
    return Case(model, trace, lambda p: (p.a + p.b * expected, 0.25), new_data={"x": new})


def standardised_predictor():
    return _regression(lambda x: (x - x.mean()) / x.std(), (NEW - X.mean()) / X.std())


def standardised_with_as_many_rows():
    return _regression(lambda x: (x - x.mean()) / x.std(), (2 * X - X.mean()) / X.std(), new=2 * X)


def scaled_to_the_unit_interval():
    return _regression(lambda x: (x - x.min()) / (x.max() - x.min()), (NEW - X.min()) / np.ptp(X))


def centred_at_the_median():
    return _regression(lambda x: x - pt.median(x), NEW - np.median(X))


def above_the_mean():
    return _regression(lambda x: x > x.mean(), X.mean() < NEW)


def centred_square_of_a_centred_predictor():
    def feature(x):
        square = (x - x.mean()) ** 2
        return square - square.sum() / square.shape[0]

    return _regression(feature, (NEW - X.mean()) ** 2 - X.var())


def standardised_columns():
    x, new = noise(12, 2), 3 * noise(3, 2)
    expected = (new - x.mean(axis=0)) / x.std(axis=0) @ [1, 2]
    return _regression(lambda x: (x - x.mean(0)) / x.std(0) @ np.array([1, 2]), expected, x, new)


def outcome_put_back_on_its_scale():
    with pm.Model() as model:
        x, seen = pm.Data("x", X, dims="obs"), pm.Data("seen", Y, dims="obs")
        scaled = (seen - seen.mean()) / seen.std()
        z = pm.Normal("z", pm.Normal("b") * x, 0.5, observed=scaled, dims="obs")
        pm.Deterministic("y", z * seen.std() + seen.mean(), dims="obs")

    def predict(p):
        return p.b * NEW * Y.std() + Y.mean(), 0.25 * Y.var()

    return Case(model, made_up(model), predict, new_data={"x": NEW})


def outcome_in_other_units():
    with pm.Model() as model:
        x, seen = pm.Data("x", X, dims="obs"), pm.Data("seen", Y, dims="obs")
        z = pm.Normal("z", pm.Normal("b") * x, 0.5, observed=seen, dims="obs")
        pm.Deterministic("y", 10 * z, dims="obs")
    return Case(model, made_up(model), lambda p: (10 * p.b * NEW, 25), new_data={"x": NEW})


def average_treatment_effect():
    with pm.Model() as model:
        x, treated = pm.Data("x", X), pm.Data("treated", np.arange(12) % 2)
        base, effect = pm.Normal("b") * (x - x.mean()), pm.Normal("effect")
        pm.Bernoulli("y", logit_p=base + effect * treated, observed=Y > 0, shape=x.shape)
        pm.Deterministic("ate", (pt.sigmoid(base + effect) - pt.sigmoid(base)).mean())

    def predict(p):
        base = p.b * (NEW - X.mean())
        return (special.expit(base + p.effect) - special.expit(base)).mean(axis=1), 0

    return Case(model, made_up(model), predict, "ate", new_data={"x": NEW})


def data_set_since_the_fit():
    with pm.Model(coords={"obs": range(12)}) as model:
        x, seen = pm.Data("x", X, dims="obs"), pm.Data("seen", Y, dims="obs")
        pm.Normal("y", pm.Normal("b") * (x - x.mean()), 0.5, observed=seen, dims="obs")
        trace = made_up(model)
        pm.set_data({"x": NEW, "seen": np.zeros(3)}, coords={"obs": [12, 13, 14]})
    return Case(model, trace, lambda p: (p.b * (NEW - X.mean()), 0.25))


def groups_set_since_the_fit():
    with pm.Model(coords={"site": list("abcd")}) as model:
        s = pm.Data("s", np.arange(12) % 4)
        u = pm.Normal("u", 0, pm.HalfNormal("tau"), dims="site")
        pm.Normal("y", u[s], 0.5, observed=Y, shape=s.shape)
        trace = made_up(model)
        model.set_dim("site", 2, ["e", "c"])
        pm.set_data({"s": [1, 0]})
    return Case(model, trace, lambda p, site: (np.c_[p.u[:, 2], p.tau * site()], 0.25), new="site")


def columns_in_another_order():
    frame = pd.DataFrame(noise(12, 2), columns=["age", "dose"])
    with pm.Model(coords={"obs": frame.index, "column": frame.columns}) as model:
        x = pm.Data("x", frame, dims=("obs", "column"))
        pm.Normal("y", x @ pm.Normal("b", dims="column"), 0.5, observed=Y, dims="obs")
    new = pd.DataFrame({"dose": [1.0, 2], "age": [5.0, -3]}, index=["p", "q"])
    trace = made_up(model)
    return Case(model, trace, lambda p: (p.b @ [[5, -3], [1, 2]], 0.25), new_data={"x": new})


def _mediation():
    with pm.Model() as model:
        x, seen = pm.Data("x", X, dims="obs"), pm.Data("m_seen", Y, dims="obs")
        m = pm.Normal("m", pm.Normal("a") * x, pm.HalfNormal("tau"), observed=seen, dims="obs")
        pm.Normal("y", pm.Normal("b") * m + pm.Normal("c") * x, 0.5, observed=Y, dims="obs")
    return model


def observed_parent_held():
    model, data = _mediation(), {"x": NEW, "m_seen": [1, 2, 3]}
    return Case(model, made_up(model), lambda p: (p.b * [1, 2, 3] + p.c * NEW, 0.25), new_data=data)


def observed_parent_simulated():
    model = _mediation()

    def predict(p, m):
        return p.b * (p.a * NEW + p.tau * m(3)) + p.c * NEW, 0.25

    return Case(model, made_up(model, b=near(2)), predict, new="m", new_data={"x": NEW})


def _measured(prior, measurement, seen, new, posterior):
    with pm.Model(coords={"obs": range(12)}) as model:
        true = prior()
        measurement(true, pm.Data("seen", seen, dims="obs"))
        pm.Normal("y", pm.Normal("b") * true, 0.5, observed=Y, dims="obs")

    def predict(p, obs):
        return p.b * posterior(p, obs), 0.25

    trace = made_up(model, b=near(2), ill=lambda values: (values > 0).astype(int))
    return Case(model, trace, predict, new="obs", new_data={"seen": new})


def normal_measurement_error():
    return _measured(
        lambda: pm.Normal("true", pm.Normal("mu"), 1, dims="obs"),
        lambda true, seen: pm.Normal("x", true, 0.5, observed=seen, dims="obs"),
        X,
        NEW,
        lambda p, obs: (p.mu + 4 * NEW) / 5 + obs(3) / np.sqrt(5),
    )


def counted_measurement():
    counts = np.array([0, 9])
    return _measured(
        lambda: pm.Gamma("rate", 3, 1, dims="obs"),
        lambda rate, seen: pm.Poisson("x", 2 * rate, observed=seen, dims="obs"),
        np.arange(12),
        counts,
        lambda p, obs: obs.rng.gamma(3 + counts, 1 / 3, (len(p.b), 2)),
    )


def imperfect_binary_test():
    def posterior(p, obs):
        ill, well = p.share * [0.1, 0.9], (1 - p.share) * [0.8, 0.2]
        return obs.uniform(2) < ill / (ill + well)

    return _measured(
        lambda: pm.Bernoulli("ill", pm.Beta("share", 1, 1), dims="obs"),
        lambda ill, seen: pm.Bernoulli("x", pt.switch(ill, 0.9, 0.2), observed=seen, dims="obs"),
        np.arange(12) % 2,
        [0, 1],
        posterior,
    )


def imputed_predictor():
    gaps = np.isin(np.arange(12), [2, 7])
    with pm.Model() as model:
        x = pm.Normal("x", pm.Normal("mu"), 2, observed=np.ma.masked_array(X, gaps))
        pm.Normal("y", pm.Normal("b") * x, 0.5, observed=Y)

    def predict(p):
        x = np.tile(X, (len(p.b), 1))
        x[:, gaps] = p.x_unobserved
        return p.b * x, 0.25

    return Case(model, made_up(model), predict)


def scaled_by_total_size():
    with pm.Model() as model:
        x = pm.Data("x", X)
        pm.Normal("y", pm.Normal("b") * x, 0.5, observed=Y, shape=x.shape, total_size=500)
    return Case(model, made_up(model), lambda p: (p.b * NEW, 0.25), new_data={"x": NEW})


def minibatches():
    with pm.Model() as model:
        x, seen = pm.Minibatch(pm.Data("x", X), pm.Data("seen", Y), batch_size=4)
        pm.Normal("y", pm.Normal("b") * x, 0.5, observed=seen, total_size=12)
    return Case(model, made_up(model), lambda p: (p.b * NEW, 0.25), new_data={"x": NEW})


def branch_on_a_parameter():
    with pm.Model() as model:
        x, b = pm.Data("x", X), pm.Normal("b")
        mean = pytensor.ifelse(b > 0, b * x, b - x / 4)
        pm.Normal("y", mean, 0.5, observed=Y, shape=x.shape)

    def predict(p):
        return np.where(p.b > 0, p.b * NEW, p.b - NEW / 4), 0.25

    return Case(model, made_up(model, b=near(0, 1)), predict, new_data={"x": NEW})


def sparse_design():
    Z = np.eye(4)[np.arange(12) % 4]
    with pm.Model(coords={"site": range(4)}) as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau"), dims="site")
        mean = sparse.structured_dot(sparse.as_sparse(csr_matrix(Z)), u[:, None])[:, 0]
        pm.Normal("y", pm.Normal("a") + mean, 0.5, observed=Y)
    trace = made_up(model)
    return Case(model, trace, lambda p, site: (p.a + p.tau * site(4) @ Z.T, 0.25), new="site")


def softplus_that_overflows_as_written():
    with pm.Model() as model:
        x = pm.Data("x", X)
        mean = pt.log(1 + pt.exp(pm.Normal("b") * x))
        pm.Normal("y", mean, 0.5, observed=Y, shape=x.shape)

    def predict(p):
        return np.logaddexp(0, p.b * [1, 900]), 0.25

    return Case(model, made_up(model, b=near(1)), predict, new_data={"x": [1, 900]})


def logistic_that_overflows_as_written():
    with pm.Model() as model:
        x = pm.Data("x", X)
        odds = pt.exp(pm.Normal("b") * x)
        pm.Binomial("y", 5, odds / (1 + odds), observed=np.arange(12) % 5, shape=x.shape)

    def predict(p):
        chance = stats.logistic.cdf(p.b * [1, 900])
        return 5 * chance.sum(axis=1), 5 * (chance * (1 - chance)).sum(axis=1)

    options = {"new_data": {"x": [1, 900]}, "contrast": "sum"}
    return Case(model, made_up(model, b=near(1)), predict, **options)


def shared_variable_in_place_of_data():
    x = pytensor.shared(X)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * x, 0.5, observed=Y)
    return Case(model, made_up(model), lambda p: (p.b * X, 0.25))


def relative_to_the_first_row():
    return _regression(lambda x: x - x[0], NEW - X[0])


def scaled_by_its_norm():
    return _regression(lambda x: x / pt.linalg.norm(x), NEW / np.linalg.norm(X))


def centred_by_a_weighted_mean():
    def feature(x):
        return x - pt.dot(x, x**2) / pt.sum(x**2)

    return _regression(feature, NEW - np.average(X, weights=X**2))


def winsorised_predictor():
    def feature(x):
        return pt.clip(x, x.mean() - x.std(), x.mean() + x.std())

    return _regression(feature, NEW.clip(X.mean() - X.std(), X.mean() + X.std()))


def centred_on_a_subset():
    return _regression(lambda x: x - x[x > 3].mean(), NEW - X[X > 3].mean())


def residualised_on_another_column():
    def feature(x):
        slope = pt.linalg.solve(x[:, :1].T @ x[:, :1], x[:, :1].T @ x[:, 1])
        return x[:, 1] - x[:, :1] @ slope

    x, new = noise(12, 2), 3 * noise(3, 2)
    slope = x[:, 0] @ x[:, 1] / (x[:, 0] @ x[:, 0])
    return _regression(feature, new[:, 1] - slope * new[:, 0], x, new)


def prior_scaled_by_the_data():
    with pm.Model() as model:
        x, seen = pm.Data("x", X), pm.Data("seen", Y)
        b = pm.Normal("b", 0, 2.5 * seen.std() / x.std())
        pm.Normal("y", pm.Normal("a", seen.mean()) + b * x, 0.5, observed=seen)
    data = {"x": NEW, "seen": np.zeros(3)}
    return Case(model, made_up(model), lambda p: (p.a + p.b * NEW, 0.25), new_data=data)


def intercept_moved_back_from_the_centre():
    with pm.Model() as model:
        x, b = pm.Data("x", X), pm.Normal("b")
        intercept = pm.Deterministic("intercept", pm.Normal("a") - b * x.mean())
        pm.Normal("y", intercept + b * x, 0.5, observed=Y, shape=x.shape)

    def predict(p):
        return p.a + p.b * (NEW - X.mean()), 0.25

    return Case(model, made_up(model), predict, new_data={"x": NEW})


def spline_by_interpolation():
    knots = np.linspace(-2, 10, 5)
    with pm.Model() as model:
        x = pm.Data("x", X)
        mean = pt.interp(x, knots, pm.Normal("height", shape=5))
        pm.Normal("y", mean, 0.5, observed=Y, shape=x.shape)

    def predict(p):
        return p.height @ [np.interp(NEW, knots, unit) for unit in np.eye(5)], 0.25

    return Case(model, made_up(model, 400), predict, new_data={"x": NEW})


def monotonic_effect():
    with pm.Model() as model:
        k = pm.Data("k", np.arange(12) % 4)
        steps = pt.concatenate([pt.zeros(1), pm.Dirichlet("share", np.ones(3))])
        pm.Normal("y", pm.Normal("b") * steps.cumsum()[k], 0.5, observed=Y, shape=k.shape)

    def predict(p):
        return p.b * p.share.cumsum(1)[:, [2, 0]], 0.25

    return Case(model, made_up(model), predict, new_data={"k": [3, 1]})


def centred_on_all_but_the_first_rows():
    return _regression(
        lambda x: (x - x[2:].mean()) / x[2:].std(), (NEW - X[2:].mean()) / X[2:].std()
    )


def a_column_picked_in_each_row():
    def feature(x):
        rows = pt.arange(x.shape[0])
        return x[rows, x.argmax(axis=1)] + x.flatten()[2 * rows + 1]

    new = 3 * noise(3, 2)
    return _regression(feature, new.max(axis=1) + new[:, 1], noise(12, 2), new)


def share_of_rows_below():
    return _regression(lambda x: x - (x < 3).mean(), NEW - (X < 3).mean())


def centred_by_a_masked_sum():
    return _regression(lambda x: x - (x * (x > 3)).sum() / (x > 3).sum(), NEW - X[X > 3].mean())


def scaled_by_the_sample_deviation():
    return _regression(lambda x: x / x.std(ddof=1), NEW / X.std(ddof=1))


def scaled_by_the_root_of_the_size():
    return _regression(lambda x: x / pt.sqrt(x.size), NEW / np.sqrt(12))


def centred_on_the_mean_of_a_whole_matrix():
    x, new = noise(12, 2), 3 * noise(3, 2)
    expected = ((new - x.mean()) / x.std()).sum(axis=1)
    return _regression(lambda x: ((x - x.mean()) / x.std()).sum(axis=1), expected, x, new)


def one_column_centred_in_place():
    x, new = noise(12, 2), 3 * noise(3, 2)
    expected = new.sum(axis=1) - x[:, 0].mean()
    return _regression(lambda x: x[:, 0].inc(-x[:, 0].mean()).sum(axis=1), expected, x, new)


def whitened_columns():
    def feature(x):
        root = pt.linalg.cholesky(x.T @ x / x.shape[0])
        return pt.linalg.solve_triangular(root, x.T, lower=True).sum(axis=0)

    x, new = noise(12, 2), 3 * noise(3, 2)
    expected = np.linalg.solve(np.linalg.cholesky(x.T @ x / 12), new.T).sum(axis=0)
    return _regression(feature, expected, x, new)


def gaps_filled_with_the_mean():
    def feature(x):
        return pt.switch(x < 0, x[x >= 0].mean(), x)

    return _regression(feature, [X[X >= 0].mean(), 2], new=[-1, 2])


def effect_on_the_treated():
    with pm.Model() as model:
        x, treated = pm.Data("x", X), pm.Data("treated", np.arange(12) % 2)
        effect = pm.Normal("b") * (x - x.mean())
        pm.Normal("y", effect * treated, 0.5, observed=Y, shape=x.shape)
        pm.Deterministic("att", effect[pt.eq(treated, 1)].mean())

    def predict(p):
        return p.b * (NEW[1:].mean() - X.mean()), 0

    return Case(model, made_up(model), predict, "att", new_data={"x": NEW, "treated": [0, 1, 1]})


def nonlinear_term_centred_for_each_draw():
    with pm.Model() as model:
        x = pm.Data("x", X)
        curve = pt.tanh(pm.Normal("b") * x)
        pm.Normal("y", (curve - curve.mean()) / curve.std(), 0.5, observed=Y, shape=x.shape)

    def predict(p):
        old = np.tanh(p.b * X)
        return (np.tanh(p.b * NEW) - old.mean(1, keepdims=True)) / old.std(1, keepdims=True), 0.25

    return Case(model, made_up(model, b=near(0.3)), predict, new_data={"x": NEW})


def kernel_basis_on_the_fitted_points():
    with pm.Model() as model:
        x = pm.Data("x", X)
        basis = pt.exp(-((x[:, None] - pt.linspace(x.min(), x.max(), 3)) ** 2) / 8)
        pm.Normal("y", basis @ pm.Normal("b", shape=3), 0.5, observed=Y, shape=x.shape)
    basis = np.exp(-((NEW[:, None] - np.linspace(X.min(), X.max(), 3)) ** 2) / 8)
    return Case(model, made_up(model), lambda p: (p.b @ basis.T, 0.25), new_data={"x": NEW})


def gaps_set_to_the_mean():
    return _regression(lambda x: x[x < 0].set(x.mean()), [X.mean(), 2], new=[-1, 2])


def mean_as_a_column_of_the_design():
    def feature(x):
        return pt.stack([x, pt.full_like(x, x.mean())], axis=1) @ np.array([1, -1])

    return _regression(feature, NEW - X.mean())


def rows_scaled_to_shares():
    x, new = np.exp(noise(12, 2)), np.exp(noise(3, 2))
    expected = new[:, 0] / new.sum(axis=1)
    return _regression(lambda x: (x / x.sum(axis=1, keepdims=True))[:, 0], expected, x, new)


def binned_at_the_fitted_quartiles():
    def feature(x):
        return pt.searchsorted(pt.sort(x)[[3, 6, 9]], x)

    return _regression(feature, np.searchsorted(np.sort(X)[[3, 6, 9]], NEW))


def centred_on_some_baseline_rows():
    return _regression(lambda x: x - x[[0, 2]].mean(), NEW - X[[0, 2]].mean())


def _frozen(freeze, is_set):
    x, new = noise(12), {"x": [1.0, 2], "i": [1, 0]}
    with pm.Model(coords={"g": list("ab"), "obs": range(12)}) as model:
        data, i = pm.Data("x", x, dims="obs"), pm.Data("i", np.arange(12) % 2, dims="obs")
        mean = pm.Normal("b") * (data - data.mean()) + pm.Normal("u", dims="g")[i]
        pm.Normal("y", mean, 0.5, observed=pm.Data("seen", x, dims="obs") + 1, dims="obs")
        trace = made_up(model)
        if is_set:
            pm.set_data(new, coords={"obs": [20, 21]})

    def predict(p):
        return p.b * (new["x"] - x.mean()) + p.u[:, ::-1], 0.25

    return Case(freeze(model), trace, predict, new_data=None if is_set else new)


def frozen_model_at_new_rows():
    return _frozen(optimization.freeze_model, is_set=False)


def data_set_and_then_frozen():
    return _frozen(optimization.freeze_dims_and_data, is_set=True)
