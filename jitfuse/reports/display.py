"""What the reports share: words, units, colours, tables and figures."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from html import escape
from typing import Any

MODES = {"plan": "one plan", "segments": "compiled segments, with Python between them", "numpy": "plain NumPy"}
TRANSLATED = ", and compiled loops"
_COLOURS = ("#8fb8de", "#f6b26b", "#93c47d", "#ea9999", "#b4a7d6", "#d5b895", "#f4b6d9", "#d9d96a", "#86d0d6")


def colour(step: int) -> str:
    return _COLOURS[(step - 1) % len(_COLOURS)]


def digits(value: float) -> str:
    """Format a number with three significant digits, or with all that stand before the point."""
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.1f}" if value >= 9.95 else f"{value:.2f}"


def percentage(share: float) -> str:
    """Format a share, which is 0% or 100% only if it is exactly that."""
    return "under 1%" if 0 < share < 0.005 else "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"


def _scaled(value: float, units: Sequence[str]) -> str:
    power = sum(value >= 999.5 * 1000**k for k in range(len(units) - 1))
    return f"{digits(value / 1000**power)} {units[power]}"


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e6, ("us", "ms", "s"))


def size(nbytes: float) -> str:
    return f"{nbytes:.0f} B" if nbytes < 1000 else _scaled(nbytes / 1000, ("kB", "MB", "GB"))


def summary(ops: Sequence[str], most: int) -> str:
    runs = [(op, len(list(run))) for op, run in itertools.groupby(ops)]
    most += len(runs) == most + 1  # the last one is no longer than saying that it is left out
    words = [op if count == 1 else f"{op}*{count}" for op, count in runs[:most]]
    return " ".join(words) + (f" +{sum(count for _, count in runs[most:])} more" if runs[most:] else "")


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows)]
    return ["  ".join(map("{:{}{}}".format, row, alignments, widths)).rstrip() for row in (header, *rows)]


def html_table(header: Sequence[str], rows: Sequence[Sequence[str]], alignments: str = "") -> str:
    """Return a table of cells that are HTML already."""
    sides = ["right" if alignment == ">" else "left" for alignment in alignments.ljust(len(header))]

    def row(tag: str, cells: Sequence[str]) -> str:
        style = "vertical-align:top;padding:3px 8px;text-align:"
        inside = "".join(f'<{tag} style="{style}{side}">{cell}</{tag}>' for cell, side in zip(cells, sides))
        return f"<tr>{inside}</tr>"

    return f"<table>{row('th', header)}{''.join(row('td', cells) for cells in rows)}</table>" if rows else ""


def html_list(title: str, items: Sequence[str]) -> str:
    entries = "".join(f"<li>{escape(item)}</li>" for item in items)
    return f"<p><b>{escape(title)}</b></p><ul>{entries}</ul>" if items else ""


@contextmanager
def figure(inches: tuple[float, float], path: str | os.PathLike[str] | None) -> Iterator[Any]:
    """Yield a figure that pyplot does not know of, and save it at the end of the block."""
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("pictures need matplotlib: pip install matplotlib") from error

    # A name with dollar signs in it is no formula, and text in an SVG stays text.
    style = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "font.size": 9}
    with matplotlib.rc_context({**style, "axes.spines.top": False, "axes.spines.right": False}):  # type: ignore
        canvas = Figure(inches, dpi=110, layout="constrained")
        yield canvas
        if path is not None:
            canvas.savefig(path)
