"""Stan's output, as CmdStan wrote it. In `line.stan`, beta is N((2, 1.5), I)."""

import csv
import gzip
import json
import shutil

import arviz_base
import cmdstanpy
import numpy as np
import pandas as pd
import pytest

import ppv
from ppv._cli import main
from tests.helpers import DATA, assert_terms

STAN = DATA / "stan"
CHAINS = [STAN / "sample_1.csv", STAN / "sample_2.csv"]
TRUTH = {"beta[1]": 1, "beta[2]": 9, "residual": 4}
BY = ["beta[1]", "beta[2]"]


@pytest.fixture(scope="module")
def fit():
    return cmdstanpy.from_output_files([*CHAINS, *STAN.glob("sample_*_config.json")])


def near_truth(result):
    """A few hundred draws leave errors too wide for `assert_terms`."""
    miss = np.abs(result.variance.values - list(TRUTH.values()))
    assert np.all(miss < 4 * result.mcse.values) and np.all(result.mcse < 1.6)


def test_files_give_what_cmdstanpy_reads(fit):
    frame, theirs = ppv.read(CHAINS), fit.draws_pd()
    assert len(frame) == 600
    pd.testing.assert_frame_equal(frame, theirs[frame.columns], check_dtype=False)
    pd.testing.assert_frame_equal(ppv.read(STAN / "sample_?.csv"), frame)


def test_every_form_of_a_fit_gives_the_truth(fit, capsys):
    expected = ppv.decompose(fit, "y_new", by=BY)
    near_truth(expected)
    dotted = ["beta.1", "beta.2"]
    for data, by in [
        (ppv.read(CHAINS), BY),
        (fit.draws_pd(), dotted),
        (fit.draws_xr(), BY),
        (arviz_base.from_cmdstanpy(fit), dotted),
        (arviz_base.from_cmdstanpy(fit), ["beta[0]", "beta.2"]),
        (fit.stan_variables(), dotted),
    ]:
        np.testing.assert_allclose(ppv.decompose(data, "y_new", by=by).variance, expected.variance)
    assert main(["decompose", *map(str, CHAINS), "y_new", "--by", *BY, "--format", "json"]) == 0
    rows = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose([row["variance"] for row in rows], expected.variance)


def test_an_index_that_could_count_from_0_or_1_is_refused(fit):
    for data in (arviz_base.from_cmdstanpy(fit), fit.stan_variables()):
        with pytest.raises(ValueError, match=r"'beta\.1' for the first reading, or 'beta\.2'"):
            ppv.decompose(data, "y_new", by=["beta[1]"])


def test_the_rest_is_what_stan_declared_before_the_target(fit):
    result = ppv.decompose(fit, "y_new", by=[...])
    assert_terms(result, {"parameters": 10, "residual": 4})
    assert "`...` stands for 'beta'." in result.notes
    with pytest.raises(ValueError, match=r"'above'.*name the parameters.*others are 'beta'"):
        ppv.decompose(fit.draws_xr(), "y_new", by=[...])
    assert_terms(ppv.decompose(fit.draws_xr(), "y_new", by=["beta"]), {"beta": 10, "residual": 4})


@pytest.mark.parametrize(
    ("method", "rows"), [("variational", 200), ("pathfinder", 300), ("laplace", 200)]
)
def test_approximations(method, rows):
    frame = ppv.read(STAN / f"{method}.csv")
    assert len(frame) == rows
    result = ppv.decompose(frame, "y_new", by=["beta"])
    assert abs(result.variance[1] - 4) < 4 * result.mcse[1] < 3
    theirs = ppv.decompose(cmdstanpy.from_output_files(STAN / f"{method}.csv"), "y_new", ["beta"])
    np.testing.assert_allclose(theirs.variance, result.variance)


def test_a_mode_has_no_draws():
    with pytest.raises(ValueError, match=r"`optimize`.*no draws"):
        ppv.read(STAN / "optimize.csv")
    with pytest.raises(ValueError, match=r"`optimize`.*no draws"):
        ppv.decompose(cmdstanpy.from_output_files(STAN / "optimize.csv"), "y_new", BY)


def test_warmup_is_counted_where_no_comment_ends_it(tmp_path):
    """200 iterations thinned by 3 are 67 rows. A fixed sampler has none, whatever it was asked."""
    path = tmp_path / "out.csv.gz"
    path.write_bytes(gzip.compress(CHAINS[0].read_bytes().replace(b"# Adaptation term", b"#")))
    pd.testing.assert_frame_equal(ppv.read(path), ppv.read(CHAINS[0]))
    assert len(ppv.read(STAN / "fixed.csv")) == 30


def test_generated_quantities_join_their_fit(tmp_path):
    alone = shutil.copy(STAN / "generated.csv", tmp_path)
    with pytest.raises(ValueError, match=r"sample_1\.csv.*same folder"):
        ppv.read(alone)
    shutil.copy(CHAINS[0], tmp_path)
    frame = ppv.read(alone)
    np.testing.assert_array_equal(frame[BY], ppv.read(CHAINS[0])[BY])
    near_truth(ppv.decompose(frame, "y_new", by=BY))


def test_matrices_tuples_and_complex_numbers():
    frame = ppv.read(STAN / "odd.csv")
    raw = pd.read_csv(STAN / "odd.csv", comment="#")
    means = {n: ppv.decompose(frame, mean=n, sd=1).mean for n in ("m", "t:2", "z", "at:1")}
    assert means["m"].sel(m_dim_0=1, m_dim_1=3) == pytest.approx(raw["m.1.3"].mean())
    np.testing.assert_allclose(means["t:2"], raw[["t:2.1", "t:2.2"]].mean())
    np.testing.assert_allclose(means["at:1"], raw[["at.1:1", "at.2:1"]].mean())
    assert means["z"].sel(z_dim_0=2, z_dim_1="real") == 2
    assert np.isposinf(frame["bad"]).all() and frame["worse"].isna().all()


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["sample_1", "odd"], "not from one fit"),
        (["sample_1", "sample_1"], "named twice"),
        (["sample_1", "sample_9"], "no file"),
    ],
)
def test_files_of_different_fits(names, message):
    with pytest.raises((ValueError, OSError), match=message):
        ppv.read([STAN / f"{name}.csv" for name in names])


def test_unfinished_files(tmp_path):
    text, path = CHAINS[0].read_text(), tmp_path / "out.csv"
    lines = text.splitlines(keepends=True)
    path.write_text("".join(lines[:80]))
    with pytest.raises(ValueError, match="no draws after its warm-up"):
        ppv.read(path)
    path.write_text("".join(lines[:220])[:-20])
    with pytest.raises(ValueError, match="cut short"):
        ppv.read(path)
    path.write_text("".join(lines[:219]))
    pd.testing.assert_frame_equal(ppv.read(path), ppv.read(CHAINS[0]).head(len(ppv.read(path))))


def test_separate_runs_with_one_id_are_separate_chains(tmp_path):
    (tmp_path / "b.csv").write_text(CHAINS[1].read_text().replace("# id = 2", "# id = 1"))
    pd.testing.assert_frame_equal(ppv.read([CHAINS[0], tmp_path / "b.csv"]), ppv.read(CHAINS))


@pytest.mark.parametrize(("separator", "decimal"), [",.", ";,", "\t."])
def test_a_file_that_a_spreadsheet_saved_again(tmp_path, separator, decimal):
    rows = [line.split(",") for line in CHAINS[0].read_text().replace("e-", "E-").splitlines()]
    with (path := tmp_path / "out.csv").open("w", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        for row in rows:
            cells = [c if row[0][0] in "#l" else c.replace(".", decimal) for c in row]
            writer.writerow(cells + [""] * (11 - len(row)))
    pd.testing.assert_frame_equal(ppv.read(path), ppv.read(CHAINS[0]), check_dtype=False)
