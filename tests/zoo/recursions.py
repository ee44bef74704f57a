"""Series in which each value is drawn given the last ones: by a scan, or from the model's data."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import collect_default_updates
from scipy import special, stats

from tests.zoo.runner import Case, made_up, near, noise, slow
from tests.zoo.series import DATES, LATER, START, T, Y, _autoregression, _dated

X, AHEAD = noise(T + 3), {"time": DATES[T : T + 3]}
FEW = 400


def _lag(data):
    return pt.concatenate([pt.zeros_like(data[:1]), data[:-1]])


@slow
def garch_at_later_dates():
    with _dated() as model:
        omega, alpha = pm.HalfNormal("omega"), pm.Beta("alpha", 2, 2)
        pm.GARCH11("y", omega, alpha / 4, 0.6, 3.0, observed=Y, dims="time")

    def predict(p):
        variance, found = 9.0, []
        for value in Y:
            variance = p.omega + p.alpha / 4 * value**2 + 0.6 * variance
        for _ in range(3):
            found.append(variance)
            variance = p.omega + (p.alpha / 4 + 0.6) * variance
        return 0, np.hstack(found)

    return Case(model, made_up(model, FEW), predict, new_data=AHEAD)


def diffusion_in_a_panel():
    with _dated(shop=list("ab")) as model:
        rate = pm.HalfNormal("rate", dims="shop")
        level = pm.EulerMaruyama(
            "level",
            0.25,
            lambda x, rate: (rate * (3 - x), pt.sqrt(abs(x))),
            [rate],
            init_dist=START,
            dims=("shop", "time"),
        )
        pm.Normal("y", level, 0.5, observed=noise(2, T), dims=("shop", "time"))

    def predict(p, time):
        x, path = p.level[:, :, -1], []
        for _ in range(3):
            path.append(x := x + p.rate * (3 - x) / 4 + np.sqrt(abs(x)) * time(2) / 2)
        return np.stack(path, axis=-1), 0.25

    return Case(model, made_up(model, FEW, level=near(9)), predict, **LATER)


def custom_autoregression_after_its_first_states():
    def series(first, rho, size):
        def step(before, last, rho):
            state = rho[0] * last + rho[1] * before + pm.Normal.dist(0, 0.5)
            return state, collect_default_updates([state])

        start = [{"initial": first, "taps": [-2, -1]}]
        return pytensor.scan(step, None, start, [rho], n_steps=T - 2)[0]

    with _dated(lag=range(2), step=DATES[2:T]) as model:
        rho, first = pm.Normal("rho", dims="lag"), pm.Normal("first", dims="lag")
        rest = pm.CustomDist("rest", first, rho, dist=series, dims="step")
        pm.Normal("y", rest, 0.5, observed=Y[2:], dims="step")

    def predict(p, step):
        return _autoregression(p.rest[:, -2:], p.rho, 0.5 * step(3)), 0.25

    trace = made_up(model, FEW, rho=near([0.6, 0.3]), rest=near(Y[2:] + 20))
    return Case(model, trace, predict, new="step", new_data={"step": DATES[T : T + 3]})


def custom_moving_average_with_a_predictor():
    def series(x, theta, size):
        def step(x, shock, theta):
            mean = 2 * x + theta * shock
            value = pm.Normal.dist(mean, 0.5)
            return [value - mean, value], collect_default_updates([value])

        return pytensor.scan(step, [x], [pt.zeros(()), None], [theta])[0][1]

    with _dated() as model:
        x = pm.Data("x", X[:T], dims="time")
        pm.CustomDist("y", x, pm.Beta("theta", 2, 2), dist=series, observed=Y, dims="time")

    def predict(p):
        shock = 0
        for x, y in zip(X, Y, strict=False):
            shock = y - 2 * x - p.theta * shock
        shocks = np.c_[shock, 0.5 * p.noise(3)]
        return (2 * X[T:] + shocks[:, 1:] + p.theta * shocks[:, :-1]).sum(axis=1), 0

    return Case(model, made_up(model, FEW), predict, new_data=AHEAD | {"x": X[T:]}, contrast="sum")


def _own_lag(target="y", **options):
    with _dated() as model:
        seen = pm.Data("seen", Y + 5, dims="time")
        mean = pm.Deterministic("mean", pm.Beta("rho", 2, 2) * _lag(seen), dims="time")
        y = pm.Normal("y", mean, 0.5, observed=seen, dims="time")
        pm.Deterministic("peak", y.max())

    def predict(p):
        path = _autoregression(Y[-1:] + 5, p.rho, 0.5 * p.noise(3))
        if target == "mean":
            return p.rho * np.c_[np.full(len(path), Y[-1] + 5), path[:, :2]], 0
        return path.max(axis=1) if target == "peak" else path.sum(axis=1) if options else path, 0

    return Case(model, made_up(model, FEW), predict, target, new_data=AHEAD, **options)


def own_lag_for_several_steps():
    return _own_lag()


def own_lag_and_the_total_of_several_steps():
    return _own_lag(contrast="sum")


def own_lag_and_the_peak_of_several_steps():
    return _own_lag("peak")


def own_lag_and_its_later_means():
    return _own_lag("mean")


def own_lags_with_the_first_rows_cut_off():
    with pm.Model() as model:
        seen, rho = pm.Data("seen", Y + 5), pm.Normal("rho", shape=2)
        mean = rho[0] * seen[1:-1] + rho[1] * seen[:-2]
        pm.Normal("y", mean, 0.5, observed=seen[2:], shape=mean.shape)

    def predict(p):
        return _autoregression(Y[-2:] + 5, p.rho, 0.5 * p.noise(3)), 0

    trace, data = made_up(model, FEW, rho=near([0.6, 0.3])), {"seen": [*(Y + 5), *[np.nan] * 3]}
    return Case(model, trace, predict, new_data=data, coords={"y_dim_0": [T - 2, T - 1, T]})


def own_lag_with_one_later_value_known():
    case = _own_lag()
    case.options["new_data"] = {"time": DATES[[T + 2, T, T + 1]], "seen": [np.nan, 20, np.nan]}
    case.predict = lambda p: (
        np.c_[p.rho * (20 * p.rho + 0.5 * p.noise()), p.rho * (Y[-1] + 5), 20 * p.rho],
        0.25,
    )
    return case


@slow
def epidemic_in_a_panel_beside_a_walk():
    counts = np.arange(2 * T).reshape(2, T)
    with _dated(town=list("ab")) as model:
        seen = pm.Data("seen", counts, dims=("town", "time"))
        drift = pm.Normal("steps", 0, 0.2, dims="time").cumsum()
        rate = 1 + pm.HalfNormal("b") * pt.exp(drift) * _lag(seen.T).T
        pm.Poisson("y", rate, observed=seen, dims=("town", "time"))

    def predict(p, time):
        drift, last, path = p.steps.sum(axis=1, keepdims=True), counts[:, -1], []
        for _ in range(3):
            drift = drift + 0.2 * time()
            path.append(rate := 1 + p.b * np.exp(drift) * last)
            last = stats.poisson.ppf(p.noise.uniform(2), rate)
        return (np.stack(path, axis=-1),) * 2

    return Case(model, made_up(model, FEW, steps=near(0, 0.02), b=near(0.8, 0.1)), predict, **LATER)


def two_outcomes_that_follow_each_other():
    with _dated() as model:
        a, c = pm.Data("a", Y, dims="time"), pm.Data("c", X[:T] + 4, dims="time")
        b = pm.Beta("b", 2, 2)
        pm.Normal("x", b * _lag(c), 1, observed=a, dims="time")
        pm.Normal("y", b * _lag(a) + a / 2, 0.5, observed=c, dims="time")

    def predict(p):
        x, y, path = Y[-1], X[T - 1] + 4, []
        for _ in range(3):
            x, last = p.b * y + p.noise(), x
            path.append(y := p.b * last + x / 2 + 0.5 * p.noise())
        return np.hstack(path), 0

    return Case(model, made_up(model, FEW), predict, new_data=AHEAD)


@slow
def zero_inflated_counts_by_exponential_smoothing():
    counts = np.arange(T) % 4
    with _dated() as model:
        seen, w = pm.Data("seen", counts, dims="time"), pm.Beta("w", 2, 2)
        rate = pytensor.scan(
            lambda last, rate, w: 0.5 + w * last + rate / 4,
            [_lag(seen)],
            [pt.ones(())],
            [w],
            return_updates=False,
        )
        pm.ZeroInflatedPoisson("y", special.expit(1), rate, observed=seen, dims="time")

    def predict(p):
        rate, path = 1.0, []
        for last in [0, *counts[:-1]]:
            rate = 0.5 + p.w * last + rate / 4
        for _ in range(3):
            rate = 0.5 + p.w * (path[-1] if path else counts[-1]) + rate / 4
            is_drawn = p.noise.uniform() < special.expit(1)
            path.append(is_drawn * stats.poisson.ppf(p.noise.uniform(), rate))
        return np.hstack(path), 0

    return Case(model, made_up(model, FEW), predict, new_data=AHEAD)


@slow
def own_lag_within_a_narrow_band():
    with _dated() as model:
        seen = pm.Data("seen", Y, dims="time")
        stays = abs(_lag(seen) - Y[-1]) < 0.2
        pm.Normal("y", pm.Normal("a") + Y[-1] * stays, 0.1, observed=seen, dims="time")

    def predict(p):
        path = [Y[-1]]
        for _ in range(3):
            path.append(p.a + Y[-1] * (abs(path[-1] - Y[-1]) < 0.2) + 0.1 * p.noise())
        return np.hstack(path[1:]), 0

    return Case(model, made_up(model, FEW, a=near(0, 0.1)), predict, new_data=AHEAD)


@slow
def markov_chain_of_wet_days():
    with _dated() as model:
        seen = pm.Data("seen", np.arange(T) % 2, dims="time")
        pm.Bernoulli("y", pm.Beta("q", 2, 2, shape=2)[_lag(seen)], observed=seen, dims="time")

    def predict(p):
        wet = [1]
        for _ in range(3):
            wet.append(wet[-1] * p.q[:, 1:] + (1 - wet[-1]) * p.q[:, :1])
        wet = np.hstack(wet[1:])
        return wet, wet * (1 - wet)

    return Case(model, made_up(model, FEW), predict, new_data=AHEAD)


def own_lag_by_the_number_of_the_row_before():
    before = (np.arange(T + 3) - 1).clip(min=0)
    with _dated() as model:
        seen = pm.Data("seen", Y + 5, dims="time")
        last = seen[pm.Data("before", before[:T], dims="time")]
        pm.Normal("y", pm.Beta("rho", 2, 2) * last, 0.5, observed=seen, dims="time")

    def predict(p):
        return _autoregression(Y[-1:] + 5, p.rho, 0.5 * p.noise(3)), 0

    data = {"time": DATES[: T + 3], "before": before}
    return Case(model, made_up(model, FEW), predict, new_data=data, coords=AHEAD)


def own_lag_in_a_new_shop():
    with _dated(shop=list("ab")) as model:
        seen = pm.Data("seen", noise(T, 2) + 3, dims=("time", "shop"))
        mean = pm.Normal("u", dims="shop") + pm.Beta("rho", 2, 2) * _lag(seen)
        pm.Normal("y", mean, 0.5, observed=seen, dims=("time", "shop"))

    def predict(p, shop):
        return _autoregression(np.zeros(1), p.rho, shop() + 0.5 * p.noise(T)), 0

    return Case(model, made_up(model, FEW), predict, new="shop", new_data={"shop": ["z"]})


def realised_variance_of_an_autoregression():
    with _dated() as model:
        pm.AR("y", [pm.Beta("rho", 2, 2)], 0.5, init_dist=START, observed=Y, dims="time")

    def predict(p):
        return (_autoregression(Y[-1:], p.rho, 0.5 * p.noise(3)) ** 2).sum(axis=1), 0

    options = {"transform": np.square, "transform_of": "points", "contrast": "sum"}
    return Case(model, made_up(model, FEW), predict, new_data=AHEAD, **options)
