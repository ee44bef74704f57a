"""Saving, copying and pickling lose nothing, and harm nothing."""

import copy
import os
import pickle
import shutil
import stat
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppv
from ppv._cli import main
from tests.helpers import DATA, draws, load

TABLE = pd.DataFrame({"model": ["a", "b"], "mean": [0, 4], "sd": 1, "weight": 0.5})
COPIES = [copy.copy, copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))]


@pytest.fixture
def data(rng):
    a = rng.normal(size=400)
    return draws(a=a, y=(["obs"], rng.normal(a[:, None], 1, (400, 2))))


@pytest.fixture
def writers(tmp_path):
    """The command and a result, each with the first bytes that it writes."""
    TABLE.to_csv(table := tmp_path / "models.csv", index=False)
    return {
        b"Post": lambda path: main(["decompose", str(table), "-o", str(path)]),
        b"\x89HDF": ppv.decompose(TABLE).to_netcdf,
    }


def test_overwriting_keeps_permissions_and_links(tmp_path, writers):
    for number, (start, write) in enumerate(writers.items()):
        path, soft, hard = (tmp_path / f"{name}{number}" for name in ("file", "soft", "hard"))
        path.touch()
        path.chmod(0o600)
        soft.symlink_to(path)
        write(soft)
        assert soft.is_symlink() and path.read_bytes().startswith(start)
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        path.write_text("old")
        hard.hardlink_to(path)
        write(path)
        assert hard.read_bytes().startswith(start)


def test_a_pipe_is_written_into(tmp_path, writers):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    for start, write in writers.items():
        write(pipe)
        assert pipe.is_fifo() and os.read(reader, 2**16).startswith(start)
    os.close(reader)


def test_a_failed_write_is_an_error_and_keeps_the_file(tmp_path):
    (path := tmp_path / "result.nc").write_text("precious")
    script = f"""
import resource, ppv
result = ppv.models.two_way_anova(2, 2)
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
try: result.to_netcdf({str(path)!r})
except OSError: print("refused")
"""
    done = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "refused\n", "")
    assert path.read_text() == "precious" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["km/h", "dose mg", ".", " µ/m² ", "a\tb", "km_h/", 7])
def test_any_name_survives_netcdf(data, tmp_path, name):
    labelled = data.assign_coords({name: ("obs", [5, 7]), "km_h": ("obs", [1, 2])})
    sources = [labelled, labelled.swap_dims({"obs": name})] if name != 7 else [labelled]
    for source in sources:
        for verb in (ppv.decompose, ppv.scope, ppv.decompose_covariance):
            result = verb(source, "y", by=["a"])
            result.to_netcdf(path := tmp_path / "result.nc")
            xr.testing.assert_identical(type(result).from_netcdf(path).dataset, result.dataset)


@pytest.mark.parametrize(
    "labels",
    [
        pd.period_range("2030-01", periods=2, freq="M"),
        pd.date_range("2030-03-30", periods=2, freq="2D", tz="Europe/Oslo"),
        pd.to_timedelta([1, 2], unit="D"),
        pd.Index([1, 20], dtype=object),
        pd.Index([True, False]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_type(data, tmp_path, labels):
    data = data.assign_coords(obs=("obs", labels, {"checked": True, "source": None}))
    result = ppv.decompose(data, "y", by=["a"])
    result.to_netcdf(path := tmp_path / "result.nc")
    opened = ppv.Decomposition.from_netcdf(path)
    assert list(opened.total.get_index("obs")) == list(result.total.get_index("obs"))


def test_results_are_copied_with_their_quantiles(data):
    lazy = xr.open_datatree(DATA / "pymc5.nc")
    for result in (
        ppv.decompose(data, "y", by=["a"]).sel(obs=1),
        ppv.shapley(lazy, "y", by=["mu"]),
        ppv.decompose(ppv.average({"a": data, "b": data + 1}, weights={"a": 1, "b": 3}), "y"),
    ):
        for copied in COPIES:
            found = copied(result).interval(0.8)
            assert np.isfinite(found["lower_quantile"]).all()
            xr.testing.assert_identical(found, result.interval(0.8))
    assert not np.shares_memory(copy.deepcopy(result).variance.values, result.variance.values)


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_averages_are_copied_whole():
    smc = load("challenger_smc")
    for average, target in [
        (ppv.average(TABLE), None),
        (ppv.average(smc, ["link", "variables"], weights="evidence"), "p31"),
        (ppv.average(smc["logit"]), "p31"),
        (ppv.models.challenger().sel(link="logit"), "p"),
    ]:
        for copied in COPIES[1:]:
            pd.testing.assert_frame_equal(
                ppv.assess(copied(average), target), ppv.assess(average, target)
            )


def test_models_and_fits_are_copied_whole(rng):
    form = ppv.models.normal([1.0, 2.0, 3.0])
    trace = draws(theta=rng.normal(1.5, 0.5, 400))
    with_model = ppv.average({"a": (trace, form.model)}, weights={"a": 1})
    result, counts = ppv.decompose(trace, model=form.model), ppv.models.rep([1, 2, 3, 7])
    for copied in COPIES[1:]:
        assert {*copied(form).model.named_vars} == {"theta", "y"}
        assert repr(ppv.decompose(copied(with_model))) == repr(ppv.decompose(with_model))
        ends = copied(result).interval(0.5)["upper_quantile"]
        np.testing.assert_array_equal(ends, result.interval(0.5)["upper_quantile"])
        np.testing.assert_allclose(ends, 1.5 + 0.6745 * 1.25**0.5, atol=0.12)
        xr.testing.assert_identical(copied(counts).idata, counts.idata)
        assert repr(copied(counts).decompose()) == repr(counts.decompose())


def test_a_bambi_model_leaves_its_namespace_behind(rng):
    import bambi as bmb

    def doubled(x):
        return 2 * x

    unpicklable = threading.Lock()
    model = bmb.Model("y ~ doubled(x)", pd.DataFrame(rng.normal(size=(9, 2)), columns=["x", "y"]))
    model.build()
    slope = rng.normal(size=400)
    trace = draws(Intercept=np.zeros(400), sigma=np.ones(400), **{"doubled(x)": slope})
    trace.attrs["centred_intercept"] = False
    with unpicklable:
        average = COPIES[2](ppv.average({"a": (trace, model)}, weights={"a": 1}))
    result = ppv.decompose(average, by=["model", ...], new_data=pd.DataFrame({"x": [3.0]}))
    np.testing.assert_allclose(result.variance[:, 0], [0, 36 * slope.var(), 1], atol=1e-9)


@pytest.mark.slow
def test_count_models_need_no_cache_folder(tmp_path):
    """A file in the place of each folder stops even root from writing there."""
    source = Path(ppv.__file__).parent
    shutil.copytree(source, tmp_path / "ppv", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in [tmp_path / "ppv", *(p for p in (tmp_path / "ppv").rglob("*") if p.is_dir())]:
        (folder / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    kept = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    script = "import ppv; print(ppv.__file__, ppv.models.rep([1, 2, 3]).decompose().total.item())"
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=kept | {"HOME": str(home), "XDG_CACHE_HOME": str(home)},
        capture_output=True,
        text=True,
    )
    origin, total = done.stdout.split()
    assert Path(origin).is_relative_to(tmp_path)
    assert float(total) == pytest.approx(ppv.models.rep([1, 2, 3]).decompose().total.item())
