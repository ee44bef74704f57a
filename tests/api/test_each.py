"""A step for each label, and a Deterministic that conditions each point on its own value."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import ppv
from tests.helpers import N, assert_terms, draws, trace

CHANNELS = ["tv", "radio", "web"]


def named(dim, labels, values, **others):
    return {f"{dim}[{label}]": value for label, value in zip(labels, values, strict=True)} | others


def test_trace_holds_every_variable_on_the_label(rng):
    a, b = rng.normal(size=(N, 3)), rng.normal(1, [1, 2, 0.5], (N, 3))
    base = rng.normal(size=N)
    data = draws(a=(["channel"], a), b=(["channel"], b), base=base, mu=base + (a * b).sum(1))
    data = data.assign_coords(channel=CHANNELS)
    result = ppv.decompose(data, mean="mu", sd=1, by=[ppv.each("channel"), ...])
    assert_terms(result, named("channel", CHANNELS, [2, 5, 1.25], parameters=1, residual=1))
    assert "its elements of 'a', 'b'" in repr(result)
    only = ppv.decompose(data, mean="mu", sd=1, by={"slope": ppv.each("channel", "a")})
    assert_terms(only, named("slope", CHANNELS, [1, 1, 1], residual=7.25))


def test_table_is_matched_by_label(rng):
    a, b = rng.normal(size=(2, 2, N))
    table = pd.DataFrame({"a[tv]": a[0], "a[web]": a[1], "b[web]": b[1], "b[tv]": b[0]})
    table["y"] = 2 * a[0] + b[0] + a[1]
    with pytest.raises(ValueError, match="pass `var_names`"):
        ppv.decompose(table, "y", ppv.each("channel"))
    result = ppv.decompose(table, "y", ppv.each("channel", ["a", "b"]))
    assert_terms(result, named("channel", ["tv", "web"], [5, 1], residual=0))


def test_offsets_beside_their_effects_need_a_choice(rng):
    z, tau = rng.normal(size=(N, 3)), rng.uniform(0.5, 1.5, N)
    u = tau[:, None] * z
    data = draws(z=(["g"], z), u=(["g"], u), tau=tau, y=u.sum(axis=1))
    with pytest.raises(ValueError, match=r"non-centred offset.*var_names"):
        ppv.decompose(data, "y", ppv.each("g"))
    result = ppv.decompose(data, "y", ppv.each("g", var_names=["u"]))
    assert_terms(result, named("g", range(3), [13 / 12] * 3, residual=0))


@pytest.mark.parametrize("spelling", ["centred", "offset", "indexed"])
def test_model_holds_the_effect_however_it_is_written(spelling, rng):
    z, tau = rng.normal(1, 0.5, (N, 2)), rng.normal(2, 0.5, N)
    u, rows = tau[:, None] * z, np.array([0, 0, 1])
    with pm.Model(coords={"g": ["a", "b"]}) as model:
        scale = pm.HalfNormal("tau")
        if spelling == "centred":
            mean = pm.Normal("u", 0, scale, dims="g")[rows]
        elif spelling == "offset":
            mean = (scale * pm.Normal("z", dims="g"))[rows]
        else:
            mean = scale * pm.Normal("z", dims="g")[rows]
        pm.Normal("y", mean, 1, observed=np.zeros(3))
    data = draws(tau=tau, u=(["g"], u), z=(["g"], z)).assign_coords(g=["a", "b"])
    result = ppv.decompose(data, model=model, by=ppv.each("g"), coords={"y_dim_0": 0})
    assert_terms(result, {"g[a]": u[:, 0].var(), "g[b]": 0, "residual": 1})


def marketing(rng):
    """Adstock and saturation, with independent draws, so that each channel's term is its own."""
    spend = rng.gamma(2, 1, (20, 3))
    lagged = np.stack([np.pad(spend, [(k, 0), (0, 0)])[:20] for k in range(4)], axis=-1)
    with pm.Model(coords={"channel": CHANNELS, "week": range(20)}) as model:
        beta, half = (pm.HalfNormal(name, dims="channel") for name in ("beta", "half"))
        stock = (lagged * pm.Beta("decay", 1, 1, dims="channel")[:, None] ** np.arange(4)).sum(-1)
        sales = pm.Deterministic("sales", beta * pt.tanh(stock / half), dims=("week", "channel"))
        pm.Normal("y", pm.Normal("base") + sales.sum(-1), 0.3, observed=np.zeros(20), dims="week")
    found = {
        "beta": rng.gamma(4, [0.5, 0.3, 0.2], (N, 3)),
        "half": rng.gamma(3, 1.5, (N, 3)),
        "decay": rng.beta(2, 2, (N, 3)),
    }
    stock = np.einsum("wcl,ncl->nwc", lagged, found["decay"][..., None] ** np.arange(4))
    sales = found["beta"][:, None] * np.tanh(stock / found["half"][:, None])
    data = draws(base=rng.normal(0, 0.3, N), **{k: (["channel"], v) for k, v in found.items()})
    return data.assign_coords(channel=CHANNELS), model, sales


@pytest.mark.parametrize("var_names", [None, "sales"])
def test_marketing_mix(var_names, rng):
    data, model, sales = marketing(rng)
    by, weeks = [ppv.each("channel", var_names), ...], [5, 19]
    result = ppv.decompose(data, model=model, by=by, coords={"week": weeks})
    rest = {"parameters": 0.09, "residual": 0.09}
    assert_terms(result, named("channel", CHANNELS, sales[:, weeks].var(axis=0).T, **rest))
    total = ppv.decompose(data, model=model, by=by, contrast="sum")
    assert_terms(
        total, named("channel", CHANNELS, sales.sum(1).var(0), parameters=36, residual=1.8)
    )
    assert max(result.share_mcse.max(), total.share_mcse.max()) < 0.025


def test_labels_outlast_new_data(rng):
    with pm.Model(coords={"channel": CHANNELS}) as model:
        spend = pm.Data("spend", np.ones((2, 3)), dims=("week", "channel"))
        pm.Normal("y", spend @ pm.Normal("b", dims="channel"), observed=[0, 0], dims="week")
    data = draws(b=(["channel"], rng.normal(size=(N, 3)))).assign_coords(channel=CHANNELS)
    result = ppv.decompose(
        data, model=model, by=ppv.each("channel"), new_data={"spend": [[3, 2, 1]]}
    )
    assert_terms(result.sel(week=0), named("channel", CHANNELS, [9, 4, 1], residual=1))


def test_fitted_and_new_regions_in_a_total(rng):
    with pm.Model(coords={"region": ["n", "s"]}) as model:
        u = pm.Normal("u", pm.Normal("mu"), 2, dims="region")
        pm.Normal("y", u, 1, observed=np.zeros(2), dims="region")
    data = draws(mu=rng.normal(size=N), u=(["region"], rng.normal(0, [1, 0.5], (N, 2))))
    labels = ["s", "e", "w"]
    ask = {"model": model, "new": "region", "new_data": {"region": labels}, "random_seed": 0}
    data, by = data.assign_coords(region=["n", "s"]), [..., ppv.each("region")]
    total = ppv.decompose(data, by=by, contrast="sum", **ask)
    assert_terms(total, {"parameters": 4} | named("region", labels, [0.25, 4, 4], residual=3))
    apart = named("region", labels, np.diag([0.25, 4, 4]), residual=1)
    assert_terms(ppv.decompose(data, by=by, **ask), {"parameters": [0, 1, 1]} | apart, slack=0.01)


def test_bambi_factor(rng):
    table = pd.DataFrame({"g": list("aabb"), "y": [0.0, 1, 2, 3]})
    model = bmb.Model("y ~ 0 + g", table)
    model.build()
    data = trace(g=(["g_dim"], rng.normal(0, [1, 2], (N, 2))), sigma=np.ones(N))
    data["posterior"] = data["posterior"].to_dataset().assign_coords(g_dim=["a", "b"])
    result = ppv.decompose(data, model=model, by=ppv.each("g"), contrast="sum")
    assert_terms(result, {"g[a]": 4, "g[b]": 16, "residual": 4})


def seasonal(mean_of):
    time = np.arange(1.0, 5)
    with pm.Model(coords={"week": range(4)}) as model:
        level, slope, size = (pm.Normal(name) for name in ("level", "slope", "size"))
        trend = pm.Deterministic("trend", level + slope * time, dims="week")
        season = pm.Deterministic("season", size * np.cos(time))
        pm.Normal("y", mean_of(trend) + season, 1, observed=np.zeros(4), dims="week")
    return model, time


def test_each_point_learns_its_own_value(rng):
    """The whole trend would tell the slope, and through it the season. One week's value cannot."""
    model, time = seasonal(lambda trend: trend)
    level, slope = rng.normal(size=(2, N))
    result = ppv.decompose(
        draws(level=level, slope=slope, size=-slope), model=model, by=["trend", "season"]
    )
    own = (1 + time * (time - np.cos(time))) ** 2 / (1 + time**2)
    whole = 1 + (time - np.cos(time)) ** 2
    assert_terms(result, {"trend": own, "season": whole - own, "residual": 1})
    assert "its own value of 'trend', 'season'" in repr(result)


def test_own_value_does_not_fix_a_mean_that_uses_others(rng):
    model, time = seasonal(lambda trend: trend[::-1] + 0 * trend)
    level, slope, size = rng.normal(size=(3, N))
    result = ppv.decompose(
        draws(level=level, slope=slope, size=size), model=model, by=[("trend", "season")]
    )
    known = (1 + time * time[::-1]) ** 2 / (1 + time**2)
    left = 2 + time[::-1] ** 2 - known
    assert_terms(result, {"trend+season": known + np.cos(time) ** 2, "residual": left})


def test_own_value_of_a_forecast_trend(rng):
    with pm.Model(coords={"week": range(3)}) as model:
        trend = pm.Deterministic("trend", pm.Normal("step", dims="week").cumsum(), dims="week")
        pm.Normal("y", trend + pm.Normal("shift"), 1, observed=np.zeros(3), dims="week")
    steps = rng.normal(size=(N, 3))
    data = draws(step=(["week"], steps), shift=-steps[:, 0])
    result = ppv.decompose(
        data, model=model, new="week", new_data={"week": [3, 4]}, by=["trend", ...], random_seed=0
    )
    count = np.array([4, 5])
    own = (count - 1) ** 2 / count
    assert_terms(result, {"trend": own, "parameters": count - 1 - own, "residual": 1})


def test_bad_requests(rng):
    data = draws(
        b=(["channel"], rng.normal(size=(N, 2))), a=rng.normal(size=N), y=rng.normal(size=N)
    )
    for by, message in [
        (ppv.each("chanel"), "Did you mean 'channel'"),
        (ppv.each("channel", ["a", "b"]), "'a', which does not lie along"),
        (ppv.each("channel", "c"), "'c', which is not in"),
        ([(ppv.each("channel"), "a")], "Take it out of the tuple"),
        ([ppv.each("channel"), ppv.each("channel")], "twice"),
    ]:
        with pytest.raises(ValueError, match=message):
            ppv.decompose(data, "y", by)
    with pytest.raises(TypeError, match="one dimension"):
        ppv.each(["a", "b"])
    with pytest.raises(ValueError, match="cannot be 'channel'"):
        ppv.models.fep([1, 2, 3]).decompose(by=ppv.each("channel"))
