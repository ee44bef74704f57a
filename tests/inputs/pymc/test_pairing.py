"""One effect on two dimensions, as origins and destinations or home and away teams have."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import ppv
from tests.inputs.pymc.test_advice import check, refused
from tests.inputs.pymc.test_advice_on_levels import FIT, U, fixed

GAPS, JOBS = np.arange(9.0).reshape(3, 3) ** 2, np.array([0.1, 0.2, 0.4])
FLOWS = U[:, None] + 2 * U + JOBS - GAPS
SAME = "the same levels in the same order.*`coords`"


def flows(to="abc"):
    with pm.Model(coords={"g": list("abc"), "to": list(to)}) as model:
        u, gap = pm.Normal("u", dims="g"), pm.Data("gap", GAPS, dims=("g", "to"))
        mean = u[:, None] + 2 * u + pm.Data("jobs", JOBS, dims="to") - gap
        pm.Normal("y", mean, 1, observed=np.zeros((3, 3)), dims=("g", "to"))
        pm.Deterministic("out", mean.sum(1), dims="g")
        pm.Deterministic("trip", mean[pm.Data("home", [0, 1]), pm.Data("away", [1, 2])])
    return model


def table(rows, columns, to="abc"):
    return pd.DataFrame(GAPS, list("abc"), list(to)).loc[list(rows), list(columns)]


@pytest.mark.parametrize(
    ("target", "bad"),
    [
        ("y", {"g": ["c"]}),
        ("y", {"to": list("cab")}),
        ("y", {"g": ["c"], "to": ["a"]}),
        ("y", {"g": ["c"], "to": ["a", "b"]}),
        ("y", {"g": list("abc"), "to": list("cab")}),
        ("y", {"g": list("cab"), "gap": GAPS[[2, 0, 1]]}),
        ("y", {"gap": table("c", "abc")}),
        ("y", {"gap": table("ab", "bc")}),
        ("out", {"g": ["c"]}),
        ("trip", {"g": list("cab"), "home": [0], "away": [0]}),
    ],
)
def test_labels_that_do_not_hold_for_both(target, bad):
    with refused(SAME):
        ppv.decompose(FIT, target, model=flows(), new_data=bad)


@pytest.mark.parametrize("to", ["abc", "pqr"])
def test_the_same_levels_for_both_and_a_selection(to):
    order = [2, 0, 1]
    asked = {"g": list("cab"), "to": [to[k] for k in order], "gap": 2 * GAPS[order][:, order]}
    ask = {"model": flows(to), "new_data": asked}
    result = ppv.decompose(FIT, "y", coords={"g": "c", "to": list(to[:2])}, **ask)
    check(result, (FLOWS - GAPS)[2, :2], 0, 1)
    check(ppv.decompose(FIT, "out", coords={"g": "c"}, **ask), (FLOWS - GAPS)[2].sum(), 0, 0)
    asked |= {"home": [0], "away": [1]}
    check(ppv.decompose(FIT, "trip", **ask), (FLOWS - GAPS)[2, 0], 0, 0)


@pytest.mark.parametrize(
    ("rows", "columns", "to"), [("cab", "bca", "abc"), ("ca", "ac", "abc"), ("ca", "pr", "pqr")]
)
def test_a_table_is_matched_by_the_labels_of_each_side(rows, columns, to):
    result = ppv.decompose(
        FIT, "y", model=flows(to), new_data={"gap": 2 * table(rows, columns, to)}
    )
    truth = xr.DataArray(FLOWS - GAPS, {"g": list("abc"), "to": list(to)})
    check(result.sel(g=list(rows), to=list(columns)), truth.loc[list(rows), list(columns)], 0, 1)


def test_a_new_place_has_a_label_on_each_side():
    asked = {"g": list("zc"), "to": list("sr"), "gap": [[0.0, 1], [2, 3]], "jobs": [5.0, 6]}
    result = ppv.decompose(FIT, "y", model=flows("pqr"), new="g", new_data=asked)
    check(result.sel(to=list("sr")), [[5, 605], [303, 903]], 0, [[9, 1], [4, 0]], 1)


def test_labels_that_set_data_gave_to_one_side():
    model = flows()
    data = xr.Dataset({"gap": (("g", "to"), GAPS), "jobs": ("to", JOBS)})
    groups = {"posterior": FIT, "constant_data": data.assign_coords(to=list("abc"))}
    trace = xr.DataTree.from_dict({k: v.assign_coords(g=list("abc")) for k, v in groups.items()})
    pm.set_data({"gap": GAPS[[2, 0, 1]]}, coords={"g": list("cab")}, model=model)
    with refused("set the fitted data back"):
        ppv.decompose(trace, "y", model=model)
    pm.set_data({"gap": GAPS}, coords={"g": list("abc")}, model=model)
    check(ppv.decompose(trace, "y", model=model), FLOWS, 0, 1)


def test_two_indices_into_dimensions_that_are_added_together():
    with pm.Model(coords={"g": list("abc"), "visitor": list("abc")}) as model:
        u, travel = pm.Normal("u", dims="g"), pm.Data("travel", JOBS, dims="visitor")
        mean = u[pm.Data("home", [0, 1])] - (u - travel)[pm.Data("away", [1, 2])]
        pm.Normal("y", mean, 1, observed=np.zeros(2))
    match = {"g": list("ca"), "home": [0], "away": [1]}
    with refused(SAME):
        ppv.decompose(FIT, model=model, new_data=match)
    check(ppv.decompose(FIT, model=model, new_data=match | {"visitor": list("ca")}), 299.1, 0, 1)


def test_paired_dimensions_keep_their_own_variables():
    with pm.Model(coords={"g": list("abc"), "room": list("pqr")}) as model:
        rooms = pm.Normal("r", pm.Normal("u", 0, 2, dims="g"), 3, dims="room")
        pm.Normal("y", rooms, 1, observed=np.zeros(3), dims="room")
    trace = FIT.assign(fixed(r=(["room"], U)))
    check(ppv.decompose(trace, model=model, new=["g", "room"]), [0] * 3, 0, 4, 9, 1)
    check(ppv.decompose(trace, model=model, new="room"), U, 0, 9, 1)
    with refused("pass new='g'"):
        ppv.decompose(trace, model=model, new="room", new_data={"room": ["s"]})
    result = ppv.decompose(trace, model=model, new=["g", "room"], new_data={"room": ["s"]})
    check(result, 0, 0, 4, 9, 1)
