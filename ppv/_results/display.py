"""One report, shown as text or as HTML."""

import pickle
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

WIDTH = 100
BAR_STYLE = "background:linear-gradient(to right,#0072b255 {0:.1%},transparent {0:.1%});"


@dataclass(frozen=True)
class Table:
    """Rows of text. `numeric` columns align right; `bars` shade the column headed "share"."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[str]
    bars: Sequence[float] = ()

    def text(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        sides = [">" if name in self.numeric else "<" for name in self.header]
        body = (
            "  ".join(f"{c:{s}{w}}" for c, s, w in zip(line, sides, widths, strict=True)).rstrip()
            for line in lines
        )
        return "\n".join([*textwrap.wrap(self.caption, WIDTH), *body])

    def html(self) -> str:
        def row(tag: str, cells: Sequence[str], bar: float = np.nan) -> str:
            parts = []
            for name, cell in zip(self.header, cells, strict=True):
                side = "right" if name in self.numeric else "left"
                style = f"text-align:{side};padding:2px 10px;"
                if name == "share" and np.isfinite(bar):
                    style += "min-width:7em;" + BAR_STYLE.format(np.clip(bar, 0, 1))
                parts.append(f'<{tag} style="{style}">{escape(cell)}</{tag}>')
            return f"<tr>{''.join(parts)}</tr>"

        bars = [*self.bars, *[np.nan] * len(self.rows)]
        body = "".join(row("td", cells, bar) for cells, bar in zip(self.rows, bars, strict=False))
        head = row("th", self.header)
        table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
        return f"<p>{escape(self.caption)}</p>{table}"


@dataclass(frozen=True)
class Report:
    title: str
    tables: Sequence[Table]
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def text(self) -> str:
        remarks = [*self.notes, *(f"Warning: {warning}" for warning in self.warnings)]
        footer = "\n".join(textwrap.fill(line, WIDTH, subsequent_indent="  ") for line in remarks)
        return "\n\n".join([self.title, *(table.text() for table in self.tables), footer]).rstrip()

    def html(self) -> str:
        notes = "<br>".join(escape(note) for note in self.notes)
        warnings = "".join(f"<p><b>Warning:</b> {escape(text)}</p>" for text in self.warnings)
        tables = "".join(table.html() for table in self.tables)
        # The classes keep MathJax from reading a user's dollar signs as formulas.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self.title)}</b></p>{tables}'
            f'<p style="font-size:smaller">{notes}</p>{warnings}</div>'
        )


class Reported:
    """Gives both reprs to a class that can make a `Report`, and lets it be pickled."""

    def __getstate__(self) -> bytes:
        # Results hold PyMC models and local functions, which plain pickle refuses.
        import cloudpickle

        return cloudpickle.dumps(self._state())

    def __setstate__(self, state: bytes | dict[str, object]) -> None:
        vars(self).update(pickle.loads(state) if isinstance(state, bytes) else state)

    def _state(self) -> dict[str, object]:
        return vars(self)

    def _report(self) -> Report:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()


def number(value: float, digits: int = 4) -> str:
    if np.isnan(value):
        return "n/a"
    if 10**digits <= abs(value) < 1e9:
        return f"{value:.0f}"
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:.0f}" if 10**digits <= abs(rounded) < 1e9 else f"{value:.{digits}g}"


def percent(value: float) -> str:
    if np.isnan(value):
        return "n/a"
    return "<0.1%" if 0 < value < 0.0005 else f"{value:.1%}"


def span(lower: float, upper: float) -> str:
    """A range of shares, rounded outwards."""
    return f"{np.floor(100 * lower):.0f}% to {np.ceil(100 * upper):.0f}%"


def plus_minus(text: str) -> str:
    return text if text == "n/a" else f"± {text}"
