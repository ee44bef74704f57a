"""Processes in time, which go on from where the fit left them."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import collect_default_updates

from tests.zoo.runner import Case, made_up, near, noise, slow

T = 10
DATES = pd.date_range("2020-01-01", periods=T + 6, freq="MS")
Y, START = noise(T).cumsum(), pm.Normal.dist(0, 5)
LATER = {"new": "time", "new_data": {"time": DATES[T : T + 3]}}


def _dated(**coords):
    return pm.Model(coords={"time": DATES[:T], **coords})


def _autoregression(past, rho, shocks):
    """The values that follow `past`. `rho` has a column for each lag."""
    path = list(np.broadcast_to(past, (len(shocks), past.shape[-1])).T)
    for shock in shocks.T:
        path.append(shock + sum(r * path[-1 - lag] for lag, r in enumerate(rho.T)))
    return np.transpose(path[past.shape[-1] :])


def _walk(labels, picked, **options):
    """`picked` counts among the fitted labels and the six that follow."""
    with pm.Model(coords={"time": labels[:T]}) as model:
        drift, sigma = pm.Normal("drift"), pm.HalfNormal("sigma")
        level = pm.GaussianRandomWalk("level", drift, sigma, init_dist=START, dims="time")
        pm.Normal("y", level, 0.5, observed=Y, dims="time")

    def predict(p, time):
        path = np.c_[p.level, p.level[:, -1:] + (p.drift + p.sigma * time(6)).cumsum(1)][:, picked]
        return (path.sum(axis=1), 0.25 * len(picked)) if options else (path, 0.25)

    trace, data = made_up(model, level=near(50 + Y)), {"time": labels[picked]}
    return Case(model, trace, predict, new="time", new_data=data, **options)


def walk_at_later_dates():
    return _walk(DATES, [10, 11, 12])


def walk_with_gaps_in_the_dates():
    return _walk(DATES, [14, 3, 11])


def walk_over_periods():
    return _walk(pd.period_range("2020Q1", periods=16, freq="Q"), [9, 10, 13])


def walk_total_over_years():
    return _walk(np.arange(1990, 2022, 2), [8, 9, 10, 11, 12], contrast="sum")


def walk_looked_up_by_rows():
    with _dated() as model:
        t = pm.Data("t", np.arange(20) % T)
        level = pm.GaussianRandomWalk("level", 0, 0.2, init_dist=START, dims="time")
        pm.Poisson("y", pt.exp(level[t]), observed=np.arange(20), shape=t.shape)

    def predict(p, time):
        rate = np.exp(p.level[:, -1:] + 0.2 * time(3).cumsum(1))[:, [2, 0]]
        return rate, rate

    data = {"time": DATES[T : T + 3], "t": [2, 0]}
    return Case(model, made_up(model), predict, new="time", new_data=data)


def multivariate_walk():
    chol = np.array([[1, 0], [0.8, 0.6]])
    with _dated(series=["a", "b"]) as model:
        start = pm.MvNormal.dist(np.zeros(2), np.eye(2))
        drift = pm.Normal("drift", dims="series")
        level = pm.MvGaussianRandomWalk(
            "level", drift, chol=chol, init_dist=start, dims=("time", "series")
        )
        pm.Normal("y", level.sum(axis=1), 0.5, observed=Y, dims="time")

    def predict(p, time):
        steps = p.drift[:, None] + time(3, 2) @ chol.T
        return (p.level[:, -1:] + steps.cumsum(1)).sum(axis=2), 0.25

    return Case(model, made_up(model), predict, **LATER)


@slow
def student_volatility():
    with _dated() as model:
        step = pm.StudentT.dist(nu=9, sigma=pm.HalfNormal("sigma"))
        level = pm.RandomWalk("level", init_dist=START, innovation_dist=step, dims="time")
        pm.Normal("y", level, 0.5, observed=Y, dims="time")

    def predict(p, time):
        steps = p.sigma * time.rng.standard_t(9, (len(p.sigma), 3))
        return p.level[:, -1:] + steps.cumsum(1), 0.25

    return Case(model, made_up(model), predict, **LATER)


def stochastic_volatility():
    with _dated() as model:
        h = pm.GaussianRandomWalk("h", sigma=0.2, init_dist=START, dims="time")
        pm.StudentT("y", nu=6, mu=pm.Normal("mu"), lam=pt.exp(-2 * h), observed=Y, dims="time")

    def predict(p, time):
        return p.mu, 1.5 * np.exp(2 * (p.h[:, -1:] + 0.2 * time(3).cumsum(1)))

    return Case(model, made_up(model), predict, **LATER)


def latent_ar2():
    with _dated() as model:
        rho, sigma = pm.Normal("rho", shape=3), pm.HalfNormal("sigma")
        level = pm.AR("level", rho, sigma, constant=True, init_dist=START, dims="time")
        pm.Normal("y", level, 0.5, observed=Y, dims="time")

    def predict(p, time):
        return _autoregression(p.level, p.rho[:, 1:], p.rho[:, :1] + p.sigma * time(3)), 0.25

    return Case(model, made_up(model, rho=near([1, 0.7, -0.4])), predict, **LATER)


def observed_ar2():
    with _dated() as model:
        rho, sigma = pm.Normal("rho", shape=2), pm.HalfNormal("sigma")
        pm.AR("y", rho, sigma, init_dist=START, observed=Y + 5, dims="time")

    def predict(p):
        return _autoregression(Y + 5, p.rho, p.sigma * p.noise(3)), 0

    return Case(model, made_up(model, rho=near([0.7, 0.2])), predict, new_data=LATER["new_data"])


def observed_walk():
    with _dated() as model:
        drift, sigma = pm.Normal("drift"), pm.HalfNormal("sigma")
        pm.GaussianRandomWalk("y", drift, sigma, init_dist=START, observed=Y + 5, dims="time")

    def predict(p):
        return Y[-1] + 5 + p.drift * [1, 4], p.sigma**2 * [1, 4]

    return Case(model, made_up(model), predict, new_data={"time": DATES[[10, 13]]})


def _panel():
    with _dated(shop=["a", "b"]) as model:
        drift = pm.Normal("drift", 0, 0.5, dims="shop")
        level = pm.GaussianRandomWalk(
            "level", drift, pm.HalfNormal("sigma"), init_dist=START, dims=("shop", "time")
        )
        pm.Normal("y", level, 0.5, observed=noise(2, T), dims=("shop", "time"))
    return model


def panel_of_walks():
    model = _panel()

    def predict(p, time):
        steps = p.drift[..., None] + p.sigma[..., None] * time(2, 3)
        return p.level[..., -1:] + steps.cumsum(2), 0.25

    return Case(model, made_up(model), predict, **LATER)


def panel_with_a_new_shop():
    model = _panel()

    def predict(p, both):
        old = p.level[:, 1, -1:] + (p.drift[:, 1:] + p.sigma * both(2)).cumsum(1)
        new = 5 * both() + (0.5 * both() + p.sigma * both(T + 1)).cumsum(1)[:, -2:]
        return np.c_[old, new], 0.25

    data = {"shop": ["b", "c"], "time": DATES[T : T + 2]}
    options = {"new": ["shop", "time"], "by": [..., ("shop", "time")], "new_data": data}
    return Case(model, made_up(model), lambda p, shop, time: predict(p, shop), **options)


def _summed_steps(model):
    def predict(p, time):
        return p.start + p.sigma * (p.z.sum(axis=1, keepdims=True) + time(3).cumsum(1)), 0.25

    return Case(model, made_up(model), predict, **LATER)


def cumsum_of_steps():
    with _dated() as model:
        steps = pm.HalfNormal("sigma") * pm.Normal("z", dims="time")
        pm.Normal("y", pm.Normal("start") + steps.cumsum(), 0.5, observed=Y, dims="time")
    return _summed_steps(model)


def cumsum_of_one_step_fewer():
    with _dated(step=DATES[1:T]) as model:
        steps = pm.HalfNormal("sigma") * pm.Normal("z", dims="step")
        level = pt.concatenate([pm.Normal("start")[None], steps]).cumsum()
        pm.Normal("y", level, 0.5, observed=Y, dims="time")
    return _summed_steps(model)


def cumsum_after_a_zero():
    with _dated() as model:
        steps = pm.HalfNormal("sigma") * pm.Normal("z", shape=T - 1)
        level = pm.Normal("start") + pt.concatenate([pt.zeros(1), steps.cumsum()])
        pm.Normal("y", level, 0.5, observed=Y, dims="time")
    return _summed_steps(model)


def named_dims_cumsum():
    with _dated() as model:
        steps = pmd.HalfNormal("sigma") * pmd.Normal("z", dims="time")
        level = pmd.Normal("start") + steps.cumsum("time")
        pmd.Normal("y", level, 0.5, observed=pmd.as_xtensor(Y, dims=["time"]), dims="time")
    return _summed_steps(model)


def local_linear_trend():
    with _dated() as model:
        slope = pm.GaussianRandomWalk("slope", sigma=0.3, init_dist=START, dims="time")
        level = (slope + 0.4 * pm.Normal("z", dims="time")).cumsum()
        pm.Normal("y", level, 0.5, observed=Y, dims="time")

    def predict(p, time):
        steps = p.slope[:, -1:] + 0.3 * time(3).cumsum(1) + 0.4 * time(3)
        return (p.slope + 0.4 * p.z).sum(axis=1, keepdims=True) + steps.cumsum(1), 0.25

    return Case(model, made_up(model), predict, **LATER)


def scan_over_innovations():
    with _dated() as model:
        rho, z = pm.Beta("rho", 2, 2), pm.Normal("z", dims="time")
        level = pytensor.scan(
            lambda shock, last, rho: rho * last + shock,
            sequences=[z],
            outputs_info=[pt.zeros((), dtype="float64")],
            non_sequences=[rho],
            return_updates=False,
        )
        pm.Normal("y", level, 0.5, observed=Y, dims="time")

    def predict(p, time):
        return _autoregression(np.zeros(1), p.rho, np.c_[p.z, time(3)])[:, T:], 0.25

    return Case(model, made_up(model), predict, **LATER)


@slow
def forecast_added_as_a_scan():
    def future(last, rho, size):
        def step(last, rho):
            state = pm.Normal.dist(rho * last, 0.5)
            return state, collect_default_updates([state])

        return pytensor.scan(step, outputs_info=[last], non_sequences=[rho], n_steps=3)[0]

    with pm.Model() as model:
        rho = pm.Beta("rho", 2, 2)
        pm.Normal("seen", rho * Y[:-1], 0.5, observed=Y[1:])
        trace = made_up(model, 400)
        pm.CustomDist("y", np.float64(4), rho, dist=future)

    def predict(p):
        return _autoregression(np.array([4.0]), p.rho, 0.5 * p.noise(3)), 0

    return Case(model, trace, predict)


def _carried_over(carry):
    """Spending now and in the two months before, with geometric weights."""
    spend, later = np.exp(noise(T)), [0.0, 3, 1]
    with _dated() as model:
        effect = carry(pm.Data("spend", spend, dims="time"), pm.Beta("decay", 2, 2))
        pm.Normal("y", pm.Normal("b") * effect, 0.5, observed=Y, dims="time")

    def predict(p):
        both = np.r_[spend, later]
        return p.b * sum(p.decay**lag * both[T - lag : T + 3 - lag] for lag in range(3)), 0.25

    data = {"time": DATES[T : T + 3], "spend": later}
    return Case(model, made_up(model, 400), predict, new_data=data)


def adstock_by_shifting():
    def carry(x, decay):
        return x + sum(decay**lag * pt.concatenate([pt.zeros(lag), x[:-lag]]) for lag in (1, 2))

    return _carried_over(carry)


def adstock_by_setting_slices():
    def carry(x, decay):
        lagged = [x, *(pt.set_subtensor(pt.zeros_like(x)[k:], x[:-k]) for k in (1, 2))]
        return pt.dot(decay ** pt.arange(3), pt.stack(lagged))

    return _carried_over(carry)


def adstock_by_convolution():
    def carry(x, decay):
        return pt.signal.convolve1d(x, decay ** pt.arange(3), mode="full")[: x.shape[0]]

    return _carried_over(carry)


def trend_and_season_beside_a_walk():
    with _dated(month=range(4)) as model:
        t, m = pm.Data("t", np.arange(T), dims="time"), pm.Data("m", np.arange(T) % 4, dims="time")
        level = pm.GaussianRandomWalk("level", sigma=0.3, init_dist=START, dims="time")
        mean = level + pm.Normal("b") * t / t.max() + pm.ZeroSumNormal("season", dims="month")[m]
        pm.Normal("y", mean, 0.5, observed=Y, dims="time")
    t = np.arange(T, T + 3)

    def predict(p, time):
        return p.level[:, -1:] + 0.3 * time(3).cumsum(1) + p.b * t / 9 + p.season[:, t % 4], 0.25

    data = {"time": DATES[t], "t": t, "m": t % 4}
    return Case(model, made_up(model), predict, new="time", new_data=data)


def trend_from_counting_the_dates():
    with _dated() as model:
        t = pt.arange(model.dim_lengths["time"])
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * t, 0.5, observed=Y, dims="time")

    def predict(p):
        return p.a + p.b * [10, 14], 0.25

    return Case(model, made_up(model), predict, new_data={"time": DATES[[10, 14]]})


def adstock_by_scan():
    spend, later = np.exp(noise(T)), [0.0, 3, 1]
    with _dated() as model:
        stock = pytensor.scan(
            lambda now, last, decay: now + decay * last,
            sequences=[pm.Data("spend", spend, dims="time")],
            outputs_info=[pt.zeros((), dtype="float64")],
            non_sequences=[pm.Beta("decay", 2, 2)],
            return_updates=False,
        )
        pm.Normal("y", stock, 0.5, observed=Y, dims="time")

    def predict(p):
        shocks = np.tile(np.r_[spend, later], (len(p.decay), 1))
        return _autoregression(np.zeros(1), p.decay, shocks)[:, T:], 0.25

    return Case(model, made_up(model), predict, new_data={"time": DATES[T : T + 3], "spend": later})


@slow
def scan_with_two_lags_in_a_panel():
    with _dated(shop=["a", "b"]) as model:
        rho, z = pm.Normal("rho", shape=2), pm.Normal("z", dims=("time", "shop"))
        level = pytensor.scan(
            lambda shock, older, last, rho: rho[0] * last + rho[1] * older + shock,
            sequences=[z],
            outputs_info=[{"initial": pt.zeros((2, 2)), "taps": [-2, -1]}],
            non_sequences=[rho],
            return_updates=False,
        )
        pm.Normal("y", level, 0.5, observed=noise(T, 2), dims=("time", "shop"))

    def predict(p, time):
        paths = [_autoregression(np.zeros(2), p.rho, np.c_[z, time(3)]) for z in p.z.T.mT]
        return np.stack(paths, axis=-1)[:, T:], 0.25

    return Case(model, made_up(model, rho=near([0.7, -0.3])), predict, **LATER)


def adstock_by_looking_up_lags():
    def carry(x, decay):
        lags = pt.arange(x.shape[0])[:, None] - pt.arange(3)
        return pt.switch(lags >= 0, x[lags], 0) @ decay ** pt.arange(3)

    return _carried_over(carry)


def adstock_by_a_triangular_matrix():
    def carry(x, decay):
        t = pt.arange(x.shape[0])
        lags = t[:, None] - t
        return pt.switch((lags >= 0) & (lags < 3), decay ** abs(lags), 0) @ x

    return _carried_over(carry)


def walk_as_a_triangular_product():
    with _dated() as model:
        steps = pm.HalfNormal("sigma") * pm.Normal("z", dims="time")
        level = pm.Normal("start") + pt.tri(steps.shape[0]) @ steps
        pm.Normal("y", level, 0.5, observed=Y, dims="time")
    return _summed_steps(model)


def walk_without_dims():
    with pm.Model() as model:
        level = pm.GaussianRandomWalk("level", sigma=0.3, init_dist=START, steps=T - 1)
        pm.Normal("y", level, 0.5, observed=Y)

    def predict(p, level):
        return p.level[:, -1:] + 0.3 * level(2).cumsum(1), 0.25

    return Case(model, made_up(model), predict, new="level", new_data={"level_dim_0": [10, 11]})


def walk_centred_by_hand():
    with _dated() as model:
        level = pm.Normal("z", dims="time").cumsum()
        pm.Normal("y", pm.Normal("a") + level - level.mean(), 0.5, observed=Y, dims="time")

    def predict(p, time):
        level = np.c_[p.z, time(3)].cumsum(1)
        return p.a + level[:, T:] - level[:, :T].mean(axis=1, keepdims=True), 0.25

    return Case(model, made_up(model), predict, **LATER)


def drifting_coefficient():
    with _dated(k=["p", "q"]) as model:
        x = pm.Data("x", noise(T, 2), dims=("time", "k"))
        b = pm.Normal("z", 0, 0.3, dims=("time", "k")).cumsum(axis=0)
        pm.Normal("y", (b * (x - x.mean(axis=0))).sum(axis=1), 0.5, observed=Y, dims="time")
    x = np.array([[1.0, 2], [3, -1]])

    def predict(p, time):
        b = p.z.sum(axis=1, keepdims=True) + 0.3 * time(4, 2).cumsum(1)[:, [1, 3]]
        return (b * (x - noise(T, 2).mean(axis=0))).sum(axis=2), 0.25

    data = {"time": DATES[[11, 13]], "x": x}
    return Case(model, made_up(model), predict, new="time", new_data=data)


def regression_with_ar_errors():
    x = noise(T, 1).ravel()
    with _dated() as model:
        mean, rho = pm.Normal("b") * pm.Data("x", x, dims="time"), pm.Beta("rho", 2, 2)
        t = pt.arange(mean.shape[0])
        pm.MvNormal("y", mean, rho ** abs(t[:, None] - t), observed=Y, dims="time")

    def predict(p):
        carried = p.rho ** np.array([1, 2])
        return p.b * [1, 2] + carried * (Y[-1] - p.b * x[-1]), 1 - carried**2

    data = {"time": DATES[T : T + 2], "x": [1, 2]}
    return Case(model, made_up(model, 400), predict, new_data=data)


def panel_of_observed_autoregressions():
    seen = noise(2, T) + 3
    with _dated(shop=["a", "b"]) as model:
        rho = pm.Beta("rho", 2, 2, dims="shop")
        pm.AR("y", rho[:, None], 0.5, init_dist=START, observed=seen, dims=("shop", "time"))

    def predict(p):
        return _autoregression(seen[1], p.rho[:, 1:], 0.5 * p.noise(3)).sum(axis=1), 0

    data = {"time": DATES[T : T + 3], "shop": ["b"]}
    return Case(model, made_up(model), predict, new_data=data, contrast="sum")


def growth_by_cumprod():
    with _dated() as model:
        growth = pm.LogNormal("growth", 0, 0.1, dims="time")
        pm.Normal("y", growth.cumprod(), 0.1, observed=Y, dims="time")

    def predict(p, time):
        return p.growth.prod(axis=1, keepdims=True) * np.exp(0.1 * time(3).cumsum(1)), 0.01

    return Case(model, made_up(model, growth=near(1, 0.1)), predict, **LATER)


def changepoints_and_fourier_terms():
    def features(t, xp):
        scaled = (t / 9)[:, None]
        waves = xp.sin(2 * np.pi * t[:, None] * np.array([1, 2]) / 7)
        return xp.concatenate([(scaled > knots) * (scaled - knots), waves], axis=1)

    knots = np.array([0.3, 0.6])
    with _dated() as model:
        design = features(pm.Data("t", np.arange(T), dims="time"), pt)
        pm.Normal("y", design @ pm.Laplace("b", 0, 1, shape=4), 0.5, observed=Y, dims="time")
    t = np.array([11, 15])
    data = {"time": DATES[t], "t": t}
    return Case(model, made_up(model), lambda p: (p.b @ features(t, np).T, 0.25), new_data=data)


def moving_average_of_shocks():
    with _dated() as model:
        z = pm.Normal("z", dims="time")
        level = pt.inc_subtensor(z[1:], pm.Normal("theta") * z[:-1])
        pm.Normal("y", level, 0.5, observed=Y, dims="time")

    def predict(p, time):
        z = np.c_[p.z[:, -1], time(3)]
        return z[:, 1:] + p.theta * z[:, :-1], 0.25

    return Case(model, made_up(model, theta=near(0.8)), predict, **LATER)


def lagged_outcome_as_a_predictor():
    with _dated() as model:
        seen = pm.Data("seen", Y + 5, dims="time")
        last = pt.concatenate([pt.zeros(1), seen[:-1]])
        pm.Normal("y", pm.Beta("rho", 2, 2) * last, 0.5, observed=seen, dims="time")

    def predict(p):
        return p.rho * (Y[-1] + 5), 0.25

    return Case(model, made_up(model), predict, new_data={"time": DATES[[T]], "seen": [0]})


def lag_by_a_computed_index():
    def carry(x, decay):
        t = pt.arange(x.shape[0])
        return sum(decay**lag * x[pt.maximum(t - lag, 0)] for lag in range(3))

    return _carried_over(carry)


def season_from_counting_the_dates():
    with _dated() as model:
        quarter = pt.arange(model.dim_lengths["time"]) % 4
        pm.Normal("y", pm.Normal("season", shape=4)[quarter], 0.5, observed=Y, dims="time")

    def predict(p):
        return p.season[:, [2, 1]], 0.25

    return Case(model, made_up(model), predict, new_data={"time": DATES[[10, 13]]})


def adstock_by_rolling():
    def carry(x, decay):
        t = pt.arange(x.shape[0])
        return sum(decay**lag * pt.roll(x, lag) * (t >= lag) for lag in (1, 2)) + x

    return _carried_over(carry)


def change_from_the_day_before():
    with _dated() as model:
        level = pm.GaussianRandomWalk("level", pm.Normal("drift"), 1, init_dist=START, dims="time")
        pm.Normal("y", level, 0.5, observed=Y, dims="time")
        pm.Deterministic("change", pt.diff(pt.concatenate([pt.zeros(1), level])), dims="time")
    return Case(model, made_up(model), lambda p, time: (p.drift + time(3), 0), "change", **LATER)


def last_state_and_peak():
    with _dated() as model:
        level = pm.GaussianRandomWalk("level", 0, 1, init_dist=START, dims="time")
        pm.Normal("y", level, 0.5, observed=Y, dims="time")
        pm.Deterministic("summary", pt.stack([level[-1], level.max()]))

    def predict(p, time):
        level = p.level[:, -1:] + time(3).cumsum(1)
        return np.c_[level[:, -1], level.max(axis=1)], 0

    return Case(model, made_up(model), predict, "summary", **LATER)


def walk_pinned_at_its_first_state():
    with _dated() as model:
        level = pm.GaussianRandomWalk("level", 0, 1, init_dist=START, dims="time")
        pm.Normal("y", level - level[0], 0.5, observed=Y, dims="time")

    def predict(p, time):
        return p.level[:, -1:] - p.level[:, :1] + time(3).cumsum(1), 0.25

    return Case(model, made_up(model), predict, **LATER)


def first_step_with_a_scale_of_its_own():
    with _dated() as model:
        z = pm.Normal("z", dims="time")
        steps = pt.set_subtensor((0.3 * z)[0], 5 * z[0])
        pm.Normal("y", steps.cumsum(), 0.5, observed=Y, dims="time")

    def predict(p, time):
        return 5 * p.z[:, :1] + 0.3 * np.c_[p.z[:, 1:], time(3)].cumsum(1)[:, -3:], 0.25

    return Case(model, made_up(model), predict, **LATER)


def walk_with_uneven_steps():
    gaps = np.exp(noise(T))
    with _dated() as model:
        steps = pm.Normal("z", 0, pt.sqrt(pm.Data("gap", gaps, dims="time")), dims="time")
        pm.Normal("y", steps.cumsum(), 0.5, observed=Y, dims="time")

    def predict(p, time):
        return p.z.sum(axis=1, keepdims=True) + (time(3) * [1, 2, 3]).cumsum(1), 0.25

    data = {"time": DATES[T : T + 3], "gap": [1, 4, 9]}
    return Case(model, made_up(model), predict, new="time", new_data=data)


def trend_by_linspace():
    with _dated() as model:
        count = model.dim_lengths["time"]
        pm.Normal("y", pm.Normal("b") * pt.arange(count) / count, 0.5, observed=Y, dims="time")
    data = {"time": DATES[[10, 14]]}
    return Case(model, made_up(model), lambda p: (p.b * [1, 1.4], 0.25), new_data=data)


def cumulative_dose():
    dose = np.exp(noise(T))
    with _dated() as model:
        total = pm.Data("dose", dose, dims="time").cumsum()
        pm.Normal("y", pm.Normal("b") * total / total[-1], 0.5, observed=Y, dims="time")

    def predict(p):
        return p.b * (1 + np.array([5, 11]) / dose.sum()), 0.25

    return Case(model, made_up(model), predict, new_data={"time": DATES[10:12], "dose": [5, 6]})


def switchpoint():
    years = np.arange(2000, 2000 + T)
    with pm.Model() as model:
        year, switch = pm.Data("year", years), pm.DiscreteUniform("switch", 2000, 2009)
        rate = pt.switch(switch >= year, pm.Exponential("early", 1), pm.Exponential("late", 1))
        pm.Poisson("y", rate, observed=np.arange(T), shape=year.shape)

    def predict(p):
        rate = np.where(p.switch >= [2004, 2020], p.early, p.late)
        return rate, rate

    trace = made_up(model, switch=lambda values: 2004 + np.sign(values - values.mean()).astype(int))
    return Case(model, trace, predict, new_data={"year": [2004, 2020]})


def counts_that_feed_on_their_past():
    """The outcome enters its own rate, so only the next count follows from the data."""
    counts = np.arange(T)
    with _dated() as model:
        seen = pm.Data("seen", counts, dims="time")
        past = pt.concatenate([pt.zeros(1), seen.cumsum()[:-1]])
        pm.Poisson("y", 1 + pm.HalfNormal("b") * past, observed=seen, dims="time")

    def predict(p):
        return (1 + p.b * counts.sum(),) * 2

    return Case(model, made_up(model), predict, new_data={"time": DATES[[T]], "seen": [0]})


def walks_for_each_shop_looked_up_by_rows():
    with _dated(shop=["a", "b"]) as model:
        t, s = pm.Data("t", np.arange(20) % T), pm.Data("s", np.arange(20) // T)
        level = pm.Normal("z", 0, 0.5, dims=("time", "shop")).cumsum(axis=0)
        pm.Normal("y", level[t, s], 0.5, observed=noise(20), shape=t.shape)

    def predict(p, time):
        level = np.concatenate([p.z, 0.5 * time(2, 2)], axis=1).cumsum(1)
        return level[:, [11, 4, 10], [1, 0, 1]].sum(axis=1), 0.75

    data = {"time": DATES[:12], "t": [11, 4, 10], "s": [1, 0, 1]}
    return Case(model, made_up(model), predict, new="time", new_data=data, contrast="sum")


def weekly_states_for_daily_rows():
    with pm.Model(coords={"day": range(14), "week": range(2)}) as model:
        level = pm.GaussianRandomWalk("level", 0, 1, init_dist=START, dims="week")
        week = pm.Data("week_of", np.arange(14) // 7, dims="day")
        pm.Normal("y", level[week], 0.5, observed=noise(14), dims="day")

    def predict(p, week):
        return p.level[:, -1:] + week(2).cumsum(1), 0.25

    data = {"day": [14, 21], "week": [2, 3], "week_of": [0, 1]}
    return Case(model, made_up(model), predict, new="week", new_data=data)


def rolling_mean_by_cumsum():
    x = noise(T)
    with _dated() as model:
        total = pm.Data("x", x, dims="time").cumsum()
        window = total - pt.concatenate([pt.zeros(3), total[:-3]])
        pm.Normal("y", pm.Normal("b") * window, 0.5, observed=Y, dims="time")

    def predict(p):
        return p.b * [x[-2:].sum() + 4, x[-1] + 9], 0.25

    return Case(model, made_up(model), predict, new_data={"time": DATES[10:12], "x": [4, 5]})


def running_mean():
    x = noise(T)
    with _dated() as model:
        total = pm.Data("x", x, dims="time").cumsum()
        mean = total / pt.arange(1, total.shape[0] + 1)
        pm.Normal("y", pm.Normal("b") * mean, 0.5, observed=Y, dims="time")

    def predict(p):
        return p.b * (x.sum() + np.array([4, 9])) / [11, 12], 0.25

    return Case(model, made_up(model), predict, new_data={"time": DATES[10:12], "x": [4, 5]})


def smoothing_that_starts_at_the_first_value():
    x = noise(T) + 3
    with _dated() as model:
        data = pm.Data("x", x, dims="time")
        level = pytensor.scan(
            lambda now, last, w: (1 - w) * now + w * last,
            sequences=[data],
            outputs_info=[data[0]],
            non_sequences=[pm.Beta("w", 2, 2)],
            return_updates=False,
        )
        pm.Normal("y", level, 0.5, observed=Y, dims="time")

    def predict(p):
        return _autoregression(x[:1], p.w, (1 - p.w) * np.r_[x, 4, 5])[:, T:], 0.25

    return Case(model, made_up(model), predict, new_data={"time": DATES[10:12], "x": [4, 5]})


def scan_with_two_states_and_a_flow():
    def step(contact, well, ill, rate):
        caught = rate * contact * well * ill
        return well - caught, 0.8 * ill + caught, caught

    with _dated() as model:
        *_, caught = pytensor.scan(
            step,
            sequences=[pm.Data("contact", np.ones(T), dims="time")],
            outputs_info=[np.float64(0.95), np.float64(0.05), None],
            non_sequences=[pm.Beta("rate", 2, 2)],
            return_updates=False,
        )
        pm.Poisson("y", 1000 * caught, observed=np.arange(T), dims="time")

    def predict(p):
        states, flows = [0.95, 0.05], []
        for contact in [1] * T + [0.5, 1.5]:
            *states, caught = step(contact, *states, p.rate)
            flows.append(1000 * caught)
        return (np.hstack(flows[T:]),) * 2

    data = {"time": DATES[10:12], "contact": [0.5, 1.5]}
    return Case(model, made_up(model), predict, new_data=data)
