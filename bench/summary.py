"""The end of a benchmark's output, which is Markdown that `run.py` copies to docs/performance.md."""

import textwrap
from collections.abc import Iterable, Sequence

HEADING = "== Summary =="
_WIDTH = 120


def table(columns: str, rows: Iterable[Sequence[object]]) -> str:
    """Return a table. `columns` has the titles with bars between them, and one that ends in a colon aligns right."""
    titles = [title.strip() for title in columns.split("|")]
    head, *body = (f"| {' | '.join(map(str, row))} |" for row in [[each.rstrip(":") for each in titles], *rows])
    return "\n".join([head, f"|{'|'.join('--:' if title.endswith(':') else '---' for title in titles)}|", *body])


def figure(value: float) -> str:
    """Return a positive number with three significant digits and no exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.{0 if rounded >= 100 else 1 if rounded >= 10 else 2}f}" if rounded >= 0.1 else f"{rounded:.2g}"


def duration(seconds: float) -> str:
    unit, name = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "µs")
    return f"{figure(seconds / unit)} {name}"


def publish(*blocks: str) -> None:
    """Print these tables and paragraphs as the summary."""
    wrapped = (each if each.startswith("|") else textwrap.fill(each, _WIDTH, break_on_hyphens=False) for each in blocks)
    print("", HEADING, "\n\n".join(wrapped), sep="\n", flush=True)
