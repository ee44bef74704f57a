"""The commands `rank`, `value` and `shapley`."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from ppv._cli import main
from tests.helpers import N, trace


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        code = main(line.split())
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def table(rng):
    a, b = rng.normal(size=(2, N))
    return pd.DataFrame({"run": np.arange(N), "a": a, "b": b, "Old": 0, "New": 3 * a + 4 * b})


def shares(output, column):
    return pd.read_csv(io.StringIO(output)).set_index("term")[column].to_dict()


def test_rank(run, table, tmp_path):
    table.drop(columns="Old").to_csv("draws.csv", index=False, sep=";", decimal=",")
    code, output, _ = run("rank draws.csv new --format csv --plot ranking.png")
    assert code == 0 and (tmp_path / "ranking.png").stat().st_size
    assert shares(output, "last") == pytest.approx({"b": 0.64, "a": 0.36}, abs=0.03)
    output = run("rank draws.csv --mean new --sd 5 --no-last")[1]
    assert "'run'" in output and "Last" not in output


def test_value_from_one_table_or_two(run, table):
    table.to_csv("draws.csv", index=False)
    table[["run", "a", "b"]].to_csv("inputs.csv", index=False)
    table[["run", "Old", "New"]].to_csv("benefits.csv", index=False)
    one = run("value draws.csv old new --by a --format csv")[1]
    assert shares(one, "value") == pytest.approx({"a": 1.197, "residual": 0.798}, abs=0.1)
    assert run("value benefits.csv --parameters inputs.csv --by a --format csv")[1] == one
    ranked = run("rank benefits.csv --parameters inputs.csv --options column --format csv")[1]
    assert shares(ranked, "first") == pytest.approx({"b": 0.8, "a": 0.6}, abs=0.05)
    assert "everything" in run("value draws.csv Old New")[1]


def test_value_says_what_is_missing(run, table):
    table.to_csv("draws.csv", index=False)
    table[["run", "a"]].to_csv("inputs.csv", index=False)
    table[["run", "Old", "New"]][::-1].to_csv("reversed.csv", index=False)
    table[["Old", "New"]][1:].to_csv("short.csv", index=False)
    table[["Old", "New"]].assign(row=table["run"]).to_csv("numbered.csv", index=False)
    for line, message in [
        ("draws.csv", "a column for each option"),
        ("draws.csv New", "a column of zeros"),
        ("reversed.csv --parameters inputs.csv", "'run', and it differs"),
        ("short.csv --parameters inputs.csv", "3,999 rows"),
        ("numbered.csv --parameters inputs.csv", "'row' is no outcome"),
        ("draws.csv Old New --parameters inputs.csv -o inputs.csv", "different files"),
    ]:
        code, _, error = run(f"value {line} --by a")
        assert code == 1 and message in error


def test_a_step_for_each_label(run, rng):
    b = rng.normal(0, [3, 4], (N, 2))
    trace(b=(["channel"], b), y=b.sum(axis=1)).to_netcdf("trace.nc")
    for step in ("each:channel", "each:channel:b"):
        records = json.loads(run(f"shapley trace.nc y --by {step} --format json")[1])
        found = {record["term"]: record["share"] for record in records}
        assert found == pytest.approx(
            {"channel[0]": 0.36, "channel[1]": 0.64, "residual": 0}, abs=0.03
        )
