"""The code in the README and the manual runs, page by page, and prints what they show."""

import re
from pathlib import Path

import pytest

import ppv
from tests.printed import differences

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text()
]

RELEASED = (ROOT / "tests/data/released_manual.md").read_text().split("\n## ")[1:]

# The relative error of numbers from MCMC that are printed with none, by a phrase in their code.
# Here the quantiles of counts can move by one in twenty, and the rest by far less.
UNPRINTED_ERRORS = {"observed=visits[1::2]": 0.01, "ppv.plot_partition(result)": 0.015}

REPORT = """
At obs=9: total 5174 (sd 71.93) around a mean of 344.9
parameters  Var E     248.5  ± 11    4.8%  ± 0.2%  quadrature
residual    E Var      4926  ± 30   95.2%  ± 0.2%  quadrature
scenario    Var E     231.3  n/a    62.2%  n/a     exact
From 4000 draws. [0.75 0.25]
"""


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_runs_and_prints_what_is_shown(page, tmp_path, monkeypatch, capsys):
    """A `text` block after a `python` one is the end of its output."""
    monkeypatch.chdir(tmp_path)
    names, problems = {}, []
    for code, shown in re.findall(
        r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", page.read_text(), re.S
    ):
        exec(code, names)
        printed = capsys.readouterr().out
        if shown:
            relative = sum(error for phrase, error in UNPRINTED_ERRORS.items() if phrase in code)
            # A sampler's progress bar may come first.
            ending = "\n".join(printed.strip().splitlines()[-len(shown.strip().splitlines()) :])
            found = differences(shown, ending, relative)
            if found:
                problems.append(f"{'; '.join(found)}, in\n{printed}")
    assert not problems, "\n".join(problems)


@pytest.mark.slow
@pytest.mark.parametrize("section", RELEASED, ids=lambda section: section.split()[0])
def test_code_of_the_released_manual_runs(section, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", section, re.S)), {})


@pytest.mark.parametrize(
    ("shown", "near", "wrong"),
    [
        ("248.5", "290.1", "348.5"),
        ("4.8%", "5.5%", "6.8%"),
        ("± 30", "± 41", "± 300"),
        ("5174", "5300", "5574"),
        ("71.93", "72.8", "75.1"),
        ("344.9", "350.2", "-344.9"),
        ("231.3", "231.4", "231.6"),
        ("0.75", "0.74", "0.72"),
        ("4000", "4000", "4001"),
        (" 0.25", " 0.25", ""),
        ("exact", "exact", "grouped"),
    ],
)
def test_noise_passes_and_a_wrong_number_fails(shown, near, wrong):
    assert not differences(REPORT, REPORT.replace(shown, near))
    assert differences(REPORT, REPORT.replace(shown, wrong))


def test_reference_lists_every_public_name():
    page = (ROOT / "docs/api.md").read_text()
    names = [*ppv.__all__, *(f"models.{name}" for name in ppv.models.__all__)]
    assert [name for name in names if name != "models" and f":: ppv.{name}\n" not in page] == []
