"""A slow call shows its progress, in a terminal and in a notebook."""

import threading

import pytest

import ppv
from ppv import _messages
from tests.helpers import N, draws

IN_NOTEBOOK = """
import time
from ppv._messages import track
for _ in track(range(4), 4, "Counting", True):
    time.sleep(0.6)
"""


@pytest.mark.parametrize("shown", [True, False])
def test_interval_shows_progress_unless_told_not_to(shown, rng, monkeypatch, capsys):
    result = ppv.decompose(draws(g=rng.integers(3, size=N), y=rng.normal(size=N)), "y", ["g"])
    opened, drawing = threading.Event(), _messages._drawing
    monkeypatch.setattr(_messages, "QUIET_SECONDS", 0)
    monkeypatch.setattr(_messages, "_drawing", lambda bar: opened.set() or drawing(bar))

    def slow(outcomes, tails, original=ppv._results.intervals.quantiles):
        opened.wait(30 if shown else 0.2)
        return original(outcomes, tails)

    monkeypatch.setattr("ppv._results.intervals.quantiles", slow)
    capsys.readouterr()
    result.interval(0.9, progressbar=shown)
    printed = capsys.readouterr()
    assert ("100%" in printed.err) == shown and not printed.out


@pytest.mark.slow
def test_a_notebook_needs_no_widgets_and_keeps_no_bar():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    seen = []

    class Watcher(nbclient.NotebookClient):
        def process_message(self, msg, *args):
            seen.append(msg["content"].get("data", {}).get("text/plain", ""))
            return super().process_message(msg, *args)

    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(IN_NOTEBOOK)])
    Watcher(notebook).execute()
    assert any("Counting" in text and "%" in text for text in seen)
    assert [output.get("data") for output in notebook.cells[0].outputs] == [{"text/plain": ""}]
