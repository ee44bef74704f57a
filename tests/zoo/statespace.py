"""State space models from pymc-extras. The truth conditions one normal vector over all dates."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from tests.zoo.runner import Case, made_up, near, noise

N, DRAWS = 12, 400
WEEKS = pd.date_range("2020-01-06", periods=N + 4, freq="W-MON")
Y, X, TIME = 5 + noise(N).cumsum(), noise(N + 4, 2), np.arange(N + 4)
LATER = [N, N + 1, N + 3]


def _given(mean, cov, y, rows):
    """The mean and covariance of some `rows`, given the values in `y` that come before them."""
    seen = np.flatnonzero(~np.isnan(y[: min(rows)]))
    weights = np.linalg.solve(cov[:, seen][:, :, seen], cov[:, seen][:, :, rows]).mT
    centre = mean[:, rows] + (weights @ (y[seen] - mean[:, seen])[..., None])[..., 0]
    return centre, cov[:, rows][:, :, rows] - weights @ cov[:, seen][:, :, rows]


def _structural(rows, y=Y, regression=False, season=False, build=(), **options):
    from pymc_extras.statespace import structural

    parts = structural.LevelTrend(order=1, innovations_order=1, name="level")
    parts += structural.MeasurementError("noise")
    if regression:
        parts += structural.Regression(name="x", state_names=["tv", "web"])
    if season:
        parts += structural.FrequencySeasonality(4, n=1, name="season", innovations=False)
    space = parts.build(verbose=False, **dict(build))
    with pm.Model(coords={**space.coords, "time": WEEKS[:N]}) as model:
        pm.Deterministic("P0", pt.eye(space.k_states), dims=space.param_dims["P0"])
        for name in sorted(set(space.param_names) - {"P0"}):
            prior = pm.HalfNormal if name.startswith("sigma") else pm.Normal
            prior(name, dims=space.param_dims.get(name))
        if regression:
            pm.Data("data_x", X[:N], dims=("time", "state_x"))
        space.build_statespace_graph(pd.DataFrame({"y": y}, WEEKS[:N]))

    def predict(p):
        mean, cov = (
            p.initial_level + 0 * TIME,
            1 + np.minimum.outer(TIME, TIME) * p.sigma_level[..., None] ** 2,
        )
        cov = cov + np.eye(N + 4) * p.sigma_noise[..., None] ** 2
        waves = np.c_[np.cos(np.pi * TIME / 2), np.sin(np.pi * TIME / 2)]
        for design, name in ((X, "beta_x"), (waves, "params_season")):
            if hasattr(p, name):
                mean, cov = mean + getattr(p, name) @ design.T, cov + design @ design.T
        if "contrast" in options:
            centre, spread = _given(mean, cov, y, rows)
            return centre.sum(axis=1), spread.sum(axis=(1, 2))
        centres, spreads = zip(*(_given(mean, cov, y, [row]) for row in rows), strict=True)
        return np.hstack(centres), np.hstack(spreads)[..., 0]

    data = {"time": WEEKS[rows]} | ({"data_x": X[rows]} if regression else {})
    options |= {"new_data": data} if len(rows) < N else {}
    return Case(model, made_up(model, DRAWS), predict, "obs", **options)


def level_at_the_fitted_dates_with_a_gap():
    return _structural(list(range(N)), np.where(TIME[:N] == 7, np.nan, Y))


def level_at_later_dates():
    return _structural(LATER)


def level_at_fitted_and_later_dates():
    return _structural([N + 2, 4, N], np.where(TIME[:N] == N - 1, np.nan, Y))


def total_of_a_level_and_a_season():
    return _structural(LATER, season=True, contrast="sum")


def level_and_a_regression():
    return _structural([N, N + 1], regression=True)


def level_by_the_univariate_filter():
    return _structural(LATER, build={"filter_type": "univariate"})


def _arma(order):
    from pymc_extras.statespace import BayesianSARIMAX

    space = BayesianSARIMAX(order=order, verbose=False)
    with pm.Model(coords=space.coords) as model:
        for name in space.param_names:
            prior = pm.HalfNormal if name.startswith("sigma") else pm.Normal
            prior(name, dims=space.param_dims.get(name))
        space.build_statespace_graph(pd.DataFrame({"y": Y}, WEEKS[:N]))

    def predict(p):
        rho, theta = p.ar_params, getattr(p, "ma_params", 0)
        first = (1 + rho * theta) * (rho + theta) / (1 - rho**2)
        lags = abs(TIME[:, None] - TIME)
        cov = first[..., None] * rho[..., None] ** (lags - 1).clip(min=0)
        cov[:, TIME, TIME] = (1 + 2 * rho * theta + theta**2) / (1 - rho**2)
        cov *= p.sigma_state[..., None] ** 2
        centres, spreads = zip(*(_given(0 * cov[:, 0], cov, Y, [r]) for r in rows), strict=True)
        return np.hstack(centres), np.hstack(spreads)[..., 0]

    rows, trace = (
        [0, 5, *LATER],
        made_up(model, DRAWS, ar_params=near(0.6, 0.1), ma_params=near(0.4)),
    )
    return Case(model, trace, predict, "obs", new_data={"time": WEEKS[rows]})


def autoregression():
    return _arma((1, 0, 0))


def autoregression_and_moving_average():
    return _arma((1, 0, 1))


def total_of_a_vector_autoregression():
    from pymc_extras.statespace import BayesianVARMAX

    space = BayesianVARMAX(
        order=(1, 0), endog_names=["a", "b"], stationary_initialization=True, verbose=False
    )
    with pm.Model(coords=space.coords) as model:
        pm.Normal("ar_params", dims=space.param_dims["ar_params"])
        pm.Deterministic("state_cov", pt.eye(2) + 0.5, dims=space.param_dims["state_cov"])
        space.build_statespace_graph(pd.DataFrame(X[:N] + 5, WEEKS[:N], ["a", "b"]))

    def predict(p):
        state, total = X[N - 1] + 5, 0
        for _ in range(3):
            shock = p.noise(2) + np.sqrt(0.5) * p.noise()
            state = (p.ar_params[:, :, 0] @ state[..., None])[..., 0] + shock
            total = total + state.sum(axis=1)
        return total, 0

    trace = made_up(model, DRAWS, ar_params=near([[[0.5, 0.3]], [[-0.2, 0.6]]], 0.05))
    return Case(model, trace, predict, "obs", new_data={"time": WEEKS[N : N + 3]}, contrast="sum")
