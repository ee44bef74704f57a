"""The advice for models that handle their levels by position: each is followed, and checked."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pytensor.tensor.extra_ops import to_one_hot

import ppv
from tests.helpers import draws
from tests.inputs.pymc.test_advice import SIZE, check, refused

U = np.array([1.0, 20, 300])
ALL = "fitted labels and then the new ones"
NEW = {"new": "g", "new_data": {"g": list("abcz"), "i": [3, 2]}}


def fixed(**values):
    """A trace in which every draw is the same. A pair gives the dimensions too."""
    pairs = {k: v if isinstance(v, tuple) else (None, v) for k, v in values.items()}
    tiled = {k: (dims, np.broadcast_to(v, (SIZE, *np.shape(v)))) for k, (dims, v) in pairs.items()}
    return draws(**{k: v if dims is None else (dims, v) for k, (dims, v) in tiled.items()})


FIT = fixed(u=(["g"], U), b=10.0)


def groups(effect, **coords):
    with pm.Model(coords={"g": list("abc"), **coords}) as model:
        i, u = pm.Data("i", [0, 1, 2, 2]), pm.Normal("u", 0, 2, dims="g")
        pm.Normal("y", effect(u, i), 1, observed=np.zeros(4))
    return model


def test_array_laid_out_by_hand():
    by_hand = groups(lambda u, i: (u + pt.stack([0, (b := pm.Normal("b")), 2 * b]))[i])
    stacked = groups(lambda u, i: (u + pt.stack([pm.Normal(f"v{k}", 0, 3) for k in range(3)]))[i])
    with refused("lays out an array by hand.*Look those values up with a `pm.Data`"):
        ppv.decompose(FIT, model=by_hand, **NEW)
    with refused("make them one variable with that dimension"):
        ppv.decompose(FIT.assign(fixed(v0=4.0, v1=5.0, v2=6.0)), model=stacked, **NEW)

    looked_up = groups(lambda u, i: (u + pm.Normal("b") * pm.Data("dose", [0.0, 1, 2]))[i])
    asked = NEW["new_data"] | {"dose": [0, 1, 2, 7]}
    check(ppv.decompose(FIT, model=looked_up, new="g", new_data=asked), [70, 320], 0, [4, 0], 1)
    one = groups(lambda u, i: (u + pm.Normal("v", 0, 3, dims="g"))[i])
    result = ppv.decompose(FIT.assign(fixed(v=(["g"], [4.0, 5, 6]))), model=one, **NEW)
    check(result, [0, 306], 0, [13, 0], 1)


def test_one_hot_rows():
    model = groups(lambda u, i: to_one_hot(i, 3) @ u)
    check(ppv.decompose(FIT, model=model, new_data={"i": [2, 0]}), [300, 1], 0, 1)
    with refused("A fixed size must come from .* such a variable"):
        ppv.decompose(FIT, model=model, **NEW)
    model = groups(lambda u, i: to_one_hot(i, u.shape[0]) @ u)
    check(ppv.decompose(FIT, model=model, **NEW), [0, 300], 0, [4, 0], 1)


def test_flattened_index():
    def model(pick):
        return groups(lambda u, i: pick(pt.stack([u, 2 * u]), i))

    with refused(r"index the array before it is flattened, as in `w\[g, t\]`"):
        ppv.decompose(FIT, model=model(lambda w, i: w.ravel()[3 + i]), **NEW)
    check(ppv.decompose(FIT, model=model(lambda w, i: w[1, i]), **NEW), [0, 600], 0, [16, 0], 1)


def test_index_that_is_also_a_number():
    model = groups(lambda u, i: u[i] + pm.Normal("b") * i)
    with refused(f"also as a number or in another array.*{ALL}"):
        ppv.decompose(FIT, model=model, new="g", new_data={"i": [0]})
    check(ppv.decompose(FIT, model=model, **NEW), [30, 320], 0, [4, 0], 1)


@pytest.mark.parametrize("cell", [lambda i, k: 2 * i + k, lambda i, k: i + 3 * k])
def test_index_into_an_array_of_fixed_size(cell):
    """The new level's cell is beyond the end, or is that of a fitted level."""
    model = groups(lambda u, i: u[i] + pm.Normal("w", shape=6)[cell(i, pm.Data("k", [1, 0, 0, 1]))])
    asked = NEW["new_data"] | {"k": 0}
    with refused(r"in another array.*Give that array the dimension 'g'"):
        ppv.decompose(FIT.assign(fixed(w=np.arange(6.0))), model=model, new="g", new_data=asked)
    model = groups(lambda u, i: u[i] + pm.Normal("w", dims=("g", "k"))[i, 1], k=range(2))
    trace = FIT.assign(fixed(w=(["g", "k"], np.arange(6.0).reshape(3, 2))))
    check(ppv.decompose(trace, model=model, **NEW), [0, 305], 0, [5, 0], 1)


@pytest.mark.parametrize(
    ("asked", "message"),
    [({"new": "g", "new_data": {"i": [0]}}, "uses no new level.*`a.group.`"), (NEW, "one by one")],
)
def test_levels_picked_one_by_one(asked, message):
    masks = groups(lambda u, i: sum(pt.eq(i, k) * u[k] for k in range(3)))
    with refused(message):
        ppv.decompose(FIT, model=masks, **asked)
    result = ppv.decompose(FIT, model=groups(lambda u, i: u[i]), **asked)
    check(result.sel(y_dim_0=0), 0, 0, 4, 1)


def test_new_that_the_target_does_not_use():
    model = groups(lambda u, i: u[i] + pm.Normal("b"))
    with refused("Leave it out of `new`"):
        ppv.decompose(FIT, "b", model=model, new="g")
    check(ppv.decompose(FIT, "b", model=model), 10, 0, 0)


@pytest.mark.parametrize(
    "with_reference",
    [lambda u: pt.concatenate([[0], u]), lambda u: pt.set_subtensor(pt.zeros(4)[1:], u)],
)
@pytest.mark.parametrize(
    "bad",
    [
        {"i": [0]},
        {"i": [0], "g": ["z"]},
        {"i": [0, 1], "g": ["z", "c"]},
    ],
)
def test_reference_level_in_front(with_reference, bad):
    model = groups(lambda u, i: with_reference(u)[i])
    with refused(f"{ALL}, and count among them all, as the model does"):
        ppv.decompose(FIT, model=model, new="g", new_data=bad)
    result = ppv.decompose(FIT, model=model, new="g", new_data={"g": list("abcz"), "i": [4, 3, 0]})
    check(result, [0, 300, 0], 0, [4, 0, 0], 1)


def test_reference_level_among_the_labels():
    with pm.Model(coords={"arm": [0, 1, 2, 3], "g": [1, 2, 3]}) as model:
        effects = pt.concatenate([[0], pm.Normal("u", 0, 2, dims="g")])
        effects = pm.Deterministic("effects", effects, dims="arm")
        pm.Normal("y", effects[pm.Data("i", [0, 1, 2, 3])], 1, observed=np.zeros(4))
    with refused("Give labels for the states instead"):
        ppv.decompose(FIT, model=model, new="g", new_data={"g": [-5], "i": [0]})
    asked = {"arm": [-5, 3, 0], "i": [0, 1, 2]}
    check(ppv.decompose(FIT, model=model, new="arm", new_data=asked), [0, 300, 0], 0, [4, 0, 0], 1)


def test_reference_level_that_is_masked():
    with pm.Model(coords={"g": list("abc")}) as model:
        i, u = pm.Data("i", [0, 1, 2, 3]), pm.Normal("u", dims="g")
        pm.Normal("y", pt.switch(i > 0, u[i - 1], 0), 1, observed=np.zeros(4))
    with refused(ALL):
        ppv.decompose(FIT, model=model, new_data={"g": ["c"], "i": [0]})
    check(ppv.decompose(FIT, model=model, new_data={"g": list("abc"), "i": [3, 0]}), [300, 0], 0, 1)


def test_reference_level_at_the_end():
    model = groups(lambda u, i: pt.concatenate([u, [0]])[i])
    result = ppv.decompose(FIT, model=model, new="g", new_data={"g": list("abcz"), "i": [4, 3, 2]})
    check(result, [0, 0, 300], 0, [0, 4, 0], 1)


def test_index_beyond_the_labels():
    model = groups(lambda u, i: u[i])
    with refused("count from 0, among the labels in `new_data`"):
        ppv.decompose(FIT, model=model, new_data={"g": ["c"], "i": [2]})
    check(ppv.decompose(FIT, model=model, new_data={"g": ["c"], "i": [0]}), 300, 0, 1)


def test_lag_counts_from_the_level_that_is_asked_for():
    model = groups(lambda u, i: u[i] + 2 * u[i - 1])
    check(ppv.decompose(FIT, model=model, new_data={"g": ["c"], "i": [0]}), 340, 0, 1)


def test_one_index_for_two_dimensions():
    model = groups(lambda u, i: u[i] + pm.Normal("v", dims="h")[i], h=list("pqr"))
    trace = FIT.assign(fixed(v=(["h"], [4.0, 5, 6])))
    with refused(ALL):
        ppv.decompose(trace, model=model, new_data={"g": ["c"], "h": ["q"], "i": [0]})
    asked = {"g": list("abc"), "h": list("pqr"), "i": [2]}
    check(ppv.decompose(trace, model=model, new_data=asked), 306, 0, 1)


def test_totals_that_accumulate_over_the_groups():
    with pm.Model(coords={"g": range(3)}) as model:
        i, x = pm.Data("i", [0, 1, 2, 2]), pm.Data("x", [1.0, 2, 3, 4])
        stock = pt.zeros(model.dim_lengths["g"])[i].inc(x).cumsum()
        pm.Normal("y", pm.Normal("b") * stock, 1, observed=np.zeros(3), dims="g")
    with refused(f"{ALL}, with the rows of them all"):
        ppv.decompose(FIT, model=model, new_data={"g": [3], "i": [0], "x": [5.0]})
    asked = {"g": range(4), "i": [0, 1, 2, 2, 3], "x": [1.0, 2, 3, 4, 5]}
    check(ppv.decompose(FIT, model=model, new_data=asked), [10, 30, 100, 150], 0, 1)


def test_counting_from_the_end_of_a_series_that_goes_on():
    with pm.Model(coords={"g": range(3)}) as model:
        level = pm.Normal("u", 0, 2, dims="g").cumsum()
        pm.Normal("y", level, 1, observed=np.zeros(3), dims="g")
        pm.Deterministic("from the end", level - level[-1], dims="g")
        pm.Deterministic("since the fit", level - level[2], dims="g")
        pm.Deterministic("to the end", level - level[4], dims="g")
    asked = {"model": model, "new": "g", "new_data": {"g": [3, 4]}}
    with refused(r"Count from the start, as in `x\[2\]` or `x\[4\]`"):
        ppv.decompose(FIT, "from the end", **asked)
    check(ppv.decompose(FIT, "since the fit", **asked), [0, 0], 0, [4, 8], 0)
    check(ppv.decompose(FIT, "to the end", **asked), [0, 0], 0, [4, 0], 0)


def test_labels_that_set_data_has_reordered():
    def traced(model):
        data = xr.Dataset({"i": ("row", [0, 1, 2, 2])})
        groups = {"posterior": FIT.assign_coords(g=list("abc")), "constant_data": data}
        pm.set_data({"i": [0, 0, 0, 0]}, model=model)
        model.set_dim("g", 3, list("cba"))
        return xr.DataTree.from_dict(groups)

    plain, model = groups(lambda u, i: u[i]), groups(lambda u, i: (u - u[0])[i])
    check(ppv.decompose(traced(plain), model=plain), [300] * 4, 0, 1)
    with refused("set the fitted data back"):
        ppv.decompose(trace := traced(model), model=model)
    pm.set_data({"i": [0, 1, 2, 2]}, model=model)
    model.set_dim("g", 3, list("abc"))
    check(ppv.decompose(trace, model=model, new_data={"g": list("cba"), "i": [0]}), 299, 0, 1)


def test_computed_index_beyond_the_labels():
    model = groups(lambda u, i: u[pt.minimum(2 * i, i + (i - 2) ** 3 * (i > 2))])
    with refused("count from 0, among the labels in `new_data`"):
        ppv.decompose(FIT, model=model, new="g", new_data={"g": list("abcz"), "i": [3]})
    result = ppv.decompose(FIT, model=model, new="g", new_data={"g": list("abcz"), "i": [2]})
    check(result, 300, 0, 0, 1)


def test_uncertain_index_for_two_dimensions():
    model = groups(lambda u, i: u[i] + pm.Normal("v", dims="h")[i], h=list("pqr"))
    trace, either = FIT.assign(fixed(v=(["h"], [4.0, 5, 6]))), xr.DataArray([0, 1], dims="sample")
    with refused(ALL):
        ppv.decompose(trace, model=model, new_data={"g": list("cb"), "h": list("pq"), "i": either})
    asked = {"g": list("abc"), "h": list("pqr"), "i": either + 1}
    result = ppv.decompose(trace, model=model, new_data=asked, coords={"y_dim_0": 0})
    check(result, (25 + 306) / 2, 0, (281 / 2) ** 2, 1)


def built_on(labels, index):
    with pm.Model(coords={"g": list(labels)}) as model:
        effects = pm.Normal("u", 0, 2, dims="g")
        pm.Normal("y", effects[np.array(index)], 1, observed=np.zeros(len(index)))
    return model


@pytest.mark.parametrize(
    ("labels", "index", "means"),
    [
        ("cb", [0, 1, 1], [300, 20, 20]),
        ("bcz", [0, 1], [20, 300]),
        ("cz", [1, 0], [0, 300]),
        ("abcz", [3, 0], [0, 1]),
    ],
)
def test_plain_index_in_a_model_built_again_on_other_groups(labels, index, means):
    ask = {"data": FIT.assign_coords(g=list("abc")), "model": built_on(labels, index)}
    if "z" in labels:
        with refused("pass new='g'"):
            ppv.decompose(**ask)
    check(ppv.decompose(**ask, new="g"), means, 0, 4 * np.equal(means, 0), 1)
    with refused("Leave them out of `new_data`"):
        ppv.decompose(**ask, new_data={"g": list("ba")})


def test_more_new_groups_than_were_fitted():
    ask = {"data": FIT, "model": groups(lambda u, i: u[i]), "new": "g", "contrast": "sum"}
    with refused(r"5 labels in new_data\['g'\]: all unseen, or the fitted ones and then"):
        ppv.decompose(**ask, new_data={"i": range(5)})
    check(ppv.decompose(**ask, new_data={"i": range(5), "g": list("vwxyz")}), 0, 0, 20, 5)
    check(ppv.decompose(**ask, new_data={"i": range(5), "g": list("abcyz")}), 321, 0, 8, 5)
    # On either reading, these are two new groups.
    check(ppv.decompose(**ask, new_data={"i": [3, 4, 4]}), 0, 0, 20, 3)
