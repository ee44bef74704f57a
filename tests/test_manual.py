"""The code in the README and the manual runs, page by page."""

import re
from pathlib import Path

import pytest

import ppv

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text()
]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_runs_and_prints_what_is_shown(page, tmp_path, monkeypatch, capsys):
    """A `text` block after a `python` one is its output. Digits may vary from run to run."""
    monkeypatch.chdir(tmp_path)
    names = {}
    for code, shown in re.findall(
        r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", page.read_text(), re.S
    ):
        exec(code, names)
        printed = capsys.readouterr().out
        assert set(re.findall("[a-z]{3,}", shown)) <= set(re.findall("[a-z]{3,}", printed))


def test_reference_lists_every_public_name():
    page = (ROOT / "docs/api.md").read_text()
    names = [*ppv.__all__, *(f"models.{name}" for name in ppv.models.__all__)]
    assert [name for name in names if name != "models" and f":: ppv.{name}\n" not in page] == []
