import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import ppv
from ppv._cli import main
from tests.helpers import DATA, load

MODELS = (
    "scenario,model,mean,sd,weight\nlow,None,1.5,1,0.25\nlow,1.10,3.5,2,0.25\nhigh,1.1,6.5,1,0.5\n"
)
TERMS = {"scenario": 4, "model": 0.5, "residual": 1.75}
SPELLINGS = {
    "clean": lambda text: text,
    "mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "empty rows": lambda text: "\n,,,,\n" + text.replace("\n", "\n\n,,,,\n", 2),
    "header": lambda text: (
        text.split("\n", 1)[0].upper().replace(",", " , ") + "\n" + text.split("\n", 1)[1]
    ),
    "title": lambda text: "Forecasts, second round\n" + text,
    "padded title": lambda text: "Forecasts,,,,\n" + text,
    "row names": lambda text: "".join(
        f'"{n or ""}",{line}\n' for n, line in enumerate(text.split())
    ),
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "comments": lambda text: (
        "# model = m\n" + text.replace("\n", "\n# Step size = 0.4\n", 1) + "#  Elapsed: 1, 2\n"
    ),
}


@pytest.fixture
def run(capsys, tmp_path):
    def run(content, *arguments, command="decompose"):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path / "input.csv"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return main([command, str(path), *map(str, arguments)]), *capsys.readouterr()

    return run


def variances(output):
    return pd.read_csv(io.StringIO(output)).set_index("term")["variance"].to_dict()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_table_of_models_however_it_was_saved(run, spelling):
    for by in ([], ["--by", "scenario", "model"]):
        _, output, errors = run(SPELLINGS[spelling](MODELS), *by, "--format", "csv")
        assert not errors
        assert variances(output) == pytest.approx(TERMS)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_draws_however_they_were_saved(run, spelling, rng):
    frame = pd.DataFrame(
        {
            "chain": np.arange(400) // 100,
            "g": rng.choice(["u", "v"], 400),
            "x": rng.normal(size=400),
        }
    )
    frame["mu[1]"], frame["sigma"] = frame["x"] + (frame["g"] == "u"), rng.uniform(1, 2, 400)
    expected = ppv.decompose(frame, mean="mu", sd="sigma", by=["g", ("x",)]).variance[:, 0]
    text = SPELLINGS[spelling](frame.to_csv(index=False))
    _, output, _ = run(text, "--mean", "mu", "--sd", "sigma", "--by", "g", "x", "--format", "csv")
    np.testing.assert_allclose(list(variances(output).values()), expected)


@pytest.mark.filterwarnings("ignore:::zarr", "ignore:Consolidated")
def test_netcdf_and_zarr(run, tmp_path):
    tree = load("pymc5")
    tree.to_zarr(tmp_path / "trace.zarr")
    expected = ppv.decompose(tree, "y", by=[("mu", "tau"), ...], coords={"school": "B"})
    for path in (DATA / "pymc5.nc", tmp_path / "trace.zarr"):
        _, output, _ = run(
            path, "y", "--by", "mu+tau", "...", "--coords", "school=B", "--format", "json"
        )
        np.testing.assert_allclose(
            [row["variance"] for row in json.loads(output)], expected.variance
        )


@pytest.mark.parametrize("name", ["plot.png", "plot.html"])
def test_scope_with_a_plot(run, tmp_path, name):
    status, output, _ = run(MODELS, "--plot", tmp_path / name, command="scope")
    assert status == 0 and "5 decompositions" in output
    assert (tmp_path / name).stat().st_size > 5000


def test_saved_result_is_not_taken_for_a_trace(run, tmp_path):
    ppv.models.two_way_anova(2, 2).to_netcdf(path := tmp_path / "result.nc")
    status, _, errors = run(path)
    assert status == 1 and "saved result" in errors


def test_thousands_marks_and_exact_labels(run):
    text = "m;mean;sd;weight\nAa;1.000,5;1;0,5\nAA;1 004,5;1;0,5\n"
    assert variances(run(text, "--exact-labels", "--format", "csv")[1]) == {"m": 4, "residual": 1}


def test_names_are_not_formulas(run):
    _, output, _ = run(MODELS.replace("scenario", "=cmd()"), "--format", "csv")
    assert "'=cmd()" in variances(output)


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (DATA / "absent.nc", [], "no file"),
        (DATA / "pymc5.nc", ["y", "--by", "tua"], "Did you mean 'tau'"),
        (DATA, ["y"], "not a readable"),
        ("", [], "needs a header"),
        ("1,2\n3,4\n", ["y"], "holds numbers"),
        (MODELS.replace("weight", "w"), [], "it has scenario"),
        (MODELS.replace("3.5", "n/a"), [], "Line 3 .*'mean' holds 'n/a'"),
        (MODELS.replace("3.5", ""), [], "Line 3 .*is empty"),
        (MODELS.replace("3.5", "3,5"), [], "Line 3 .*decimal commas"),
        ("m;mean;sd;weight\na;1,500;1;1\nb;2;1;1\n", [], "--decimal"),
        (MODELS.replace("low,None", "Low,None"), [], "Line 3 .*looks like 'Low'"),
        (MODELS + "Total,all,4.5,2.5,1\n", [], "row of totals"),
        (MODELS.encode("utf-16"), [], "not UTF-8"),
        (MODELS, ["--plot", "figure.doc"], "must end in"),
        (MODELS, ["--plot", "no/such/folder.png"], "does not exist"),
    ],
)
def test_mistake_gives_one_line_and_keeps_the_output(run, tmp_path, content, arguments, message):
    (tmp_path / "out.txt").write_text("precious")
    status, output, errors = run(content, *arguments, "-o", tmp_path / "out.txt")
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert pd.Series([errors]).str.contains(message).item(), errors
    assert (tmp_path / "out.txt").read_text() == "precious"


def test_help_imports_nothing_heavy():
    script = """
import sys, ppv._cli
try: ppv._cli.main(["--help"])
finally: assert "numpy" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and "decompose" in done.stdout
