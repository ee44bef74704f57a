"""Tables in files, through `ppv.read`."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import ppv
from ppv._cli import main

MODELS = pd.DataFrame(
    {"model": ["a", "b"], "mean": [1800, 4500], "sd": [400, 1200], "weight": [0.6, 0.4]}
)
TERMS = [0.24 * 2700**2, 0.6 * 400**2 + 0.4 * 1200**2]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding=encoding)
        return tmp_path / name

    return save


@pytest.fixture
def rows(rng):
    k, x = rng.choice(["café", "thé"], 200), rng.normal(size=200).round(4)
    y = (1000 * x + rng.normal(3000, 500, 200)).round(2)
    return pd.DataFrame({"k": k, "t[1]": x, "n": rng.integers(900, 2000, 200), "y": y})


def command(capsys, *words):
    status = main(["decompose", *map(str, words), "--format", "csv"])
    output, errors = capsys.readouterr()
    return pd.read_csv(io.StringIO(output))["variance"].to_numpy() if status == 0 else errors


def same(frame, expected):
    pd.testing.assert_frame_equal(frame, expected, check_dtype=False)


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.bz2", "csv.xz", "csv.zip", "parquet", "xlsx"])
def test_every_format(tmp_path, rows, suffix, capsys):
    write = {"parquet": "to_parquet", "xlsx": "to_excel"}.get(suffix, "to_csv")
    getattr(rows, write)(draws := tmp_path / f"draws.{suffix}", index=False)
    getattr(MODELS, write)(models := tmp_path / f"models.{suffix}", index=False)
    same(ppv.read(draws), rows)
    expected = ppv.decompose(rows, "y", by=["k", "t[1]"]).variance
    np.testing.assert_allclose(command(capsys, draws, "Y", "--by", "k", "t[1]"), expected)
    np.testing.assert_allclose(ppv.decompose(ppv.read(models)).variance, TERMS)
    np.testing.assert_allclose(command(capsys, models), TERMS)
    draws.write_bytes(draws.read_bytes()[:200])
    assert command(capsys, draws, "y", "--by", "k").startswith("ppv: error")


def test_a_workbook_as_people_keep_it(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame(["Forecasts", "Second round"]).to_excel(book, sheet_name="notes", index=False)
        typed = MODELS.assign(weight=["60%", 0.4]).rename(columns=str.title)
        for name in ("new", "old"):
            typed.to_excel(book, sheet_name=name, index=False, startrow=3, startcol=2)
            book.sheets[name]["A1"] = "Prices"
            typed = typed.assign(Mean=0)
    with pytest.raises(ValueError, match=r"sheets 'new', 'old'.*sheet="):
        ppv.read(path)
    np.testing.assert_allclose(ppv.decompose(ppv.read(path, sheet="new")).variance, TERMS)


@pytest.mark.parametrize("seed", range(25))
def test_any_way_of_saving_gives_the_same_table(saved, rows, seed):
    rng = np.random.default_rng(seed)
    separator, decimal = rng.choice(list(",;\t|")), rng.choice(list(".,"))
    marks = {".": decimal, ",": rng.choice(["", " ", "\u00a0", {".": ",", ",": "."}[decimal]])}
    cells = rows.assign(
        **{
            name: [f"{v:,}".translate(str.maketrans(marks)) for v in rows[name]]
            for name in list(rows)[1:]
        }
    )
    lines = cells.to_csv(sep=separator, index=seed % 3 == 0, quoting=seed % 2).splitlines()
    for extra in ("", separator * 3, "# checked"):
        lines.insert(rng.integers(len(lines)), extra)
    title = ["Draws, second round"] if seed % 5 < 2 else []
    same(ppv.read(saved("\r\n".join(title + lines))), rows)


def test_r_and_numpy_tables(saved, rows):
    numbered = rows.set_axis(rows.index + 1)
    for separator in (" ", "\t"):
        text = numbered.to_csv(sep=separator, index_label=False, quoting=2)
        same(ppv.read(saved(text)), rows)
    np.savetxt(path := saved(""), rows[["n", "y"]], delimiter=",", header="n,y")
    same(ppv.read(path), rows[["n", "y"]])
    same(ppv.read(saved(rows[["y"]].to_csv(index=False))), rows[["y"]])


@pytest.mark.parametrize(("mark", "other"), [".,", ",."])
def test_a_number_with_two_readings_needs_the_decimal_mark(saved, capsys, mark, other):
    path = saved("model;mean;sd;weight\na;1.800;400;60\nb;4.500;1.200;40\n".replace(".", mark))
    assert f"holds '1{mark}800'" in (error := command(capsys, path)) and "--decimal" in error
    np.testing.assert_allclose(command(capsys, path, "--decimal", other), TERMS)
    assert list(ppv.read(path, decimal=mark)["mean"]) == [1.8, 4.5]
    # Another cell that has only one reading settles it.
    path.write_text(path.read_text().replace(";60", f";0{other}6"))
    assert list(ppv.read(path)["mean"]) == [1800, 4500]


def test_thousands_in_draws(saved, rows):
    dotted = rows[["k"]].assign(n=[f"{n:,}".replace(",", ".") for n in rows["n"]])
    path = saved(dotted.to_csv(sep=";", index=False))
    with pytest.raises(ValueError, match="dot may mark decimals or thousands"):
        ppv.read(path)
    same(ppv.read(path, decimal=","), rows[["k", "n"]])
    with pytest.raises(ValueError, match=r"Line 2 .*with the decimal mark ','"):
        ppv.read(saved(rows.to_csv(sep=";", index=False)), decimal=",")


def test_percentages(saved):
    frame = ppv.read(saved("model;mean;sd;weight\na;2,5%;1 %;60%\nb;−4,5 %;0,02;40%\n"))
    np.testing.assert_allclose(frame.iloc[:, 1:], [[0.025, 0.01, 0.6], [-0.045, 0.02, 0.4]])


@pytest.mark.parametrize("label", ["# of visits", "#1", "Total", "NA", "None", "1.10", "007"])
def test_no_row_is_dropped_for_its_label(saved, label):
    for labels in ([label, "b"], ["a", label]):
        frame = ppv.read(saved(MODELS.assign(model=labels).to_csv(index=False)))
        assert list(frame["model"]) == labels


TABLE = "model,mean,sd,weight\nA,18,4,0.4\nB,23,6,0.3\nC,45,12,0.3\n"


@pytest.mark.parametrize(
    "text",
    [
        TABLE + "Sum,86,22,1\n",
        TABLE + "Insgesamt,27.6,13.9,1\n",
        TABLE.replace("\nA", "\nAll,86,22,1\nA"),
        TABLE.replace("\nC", "\nA and B,41,10,0.7\nC"),
    ],
)
def test_a_row_of_sums_is_known_by_its_numbers(saved, text):
    with pytest.raises(ValueError, match="row of totals") as error:
        ppv.read(saved(text))
    assert len(ppv.read(saved(text), exact_labels=True)) == 4
    lines = text.splitlines(keepends=True)
    del lines[int(str(error.value).split()[1]) - 1]
    assert "".join(lines) == TABLE


def test_sums_below_draws(saved, rows):
    sums = rows[["t[1]", "n", "y"]].sum().round(1)
    with pytest.raises(ValueError, match=r"Line 202 .*row of totals"):
        ppv.read(saved(pd.concat([rows, sums.to_frame().T]).to_csv(index=False)))


def test_models_are_not_taken_for_sums(saved, rng):
    assert len(ppv.read(saved("m,mean,sd,weight\na,1,1,.25\nb,2,1,.25\nc,3,2,.5\n"))) == 3
    for size in rng.integers(3, 12, 40):
        table = pd.DataFrame(rng.uniform(0.1, 1, (size, 3)), columns=["mean", "sd", "weight"])
        same(ppv.read(saved(table.to_csv(index=False))), table)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encodings(saved, rows, capsys, encoding):
    path = saved(rows.to_csv(index=False), encoding=encoding)
    assert "--encoding" in command(capsys, path, "y", "--by", "k")
    found = command(capsys, path, "y", "--by", "k", "--encoding", encoding)
    np.testing.assert_allclose(found, ppv.decompose(rows, "y", by=["k"]).variance)
    same(ppv.read(path, encoding=encoding), rows)


def test_text_among_numbers_matters_only_in_a_column_that_is_used(saved, rows):
    spoiled = rows.astype({"n": object})
    spoiled.loc[7, "n"] = "see note"
    path = saved(spoiled.to_csv(index=False))
    with pytest.raises(ValueError, match=r"Line 9 .*'see note'.*`columns=`"):
        ppv.read(path)
    same(ppv.read(path, columns=["y", "k"])[["k", "y"]], rows[["k", "y"]])


def test_several_tables_are_a_chain_each(saved, rows, capsys):
    parts = [saved(rows[k : k + 50].to_csv(index=False), f"{k:03}.csv") for k in range(0, 200, 50)]
    same(ppv.read(parts), expected := rows.assign(chain=np.repeat([1, 2, 3, 4], 50)))
    found = command(capsys, *parts, "y", "--by", "t[1]")
    np.testing.assert_allclose(found, ppv.decompose(expected, "y", by=["t[1]"]).variance)


def test_a_table_is_read_without_heavy_imports(saved):
    script = f"""
import sys, ppv._cli
assert ppv._cli.main(["decompose", {str(saved(TABLE))!r}]) == 0
assert not {{"pymc", "numba", "matplotlib", "openpyxl", "arviz_base"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
