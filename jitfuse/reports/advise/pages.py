"""Shows advice as text and as HTML."""

from __future__ import annotations

import os
import textwrap
from html import escape

from jitfuse.reports.advise.records import ESTIMATED, UNTRIED, Advice, Candidate, Finding
from jitfuse.reports.display import digits, duration, html_table, text_table

_HEADER = "", "function", "line", "calls", "share", "gain", "compiling", "whole job", "results"
_ALIGNMENTS = "<<<>>>>><"
_WIDTH = 110


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _place(file: str, line: int) -> str:
    is_cell = file.startswith("<") or "ipykernel_" in file
    return f"line {line} of its cell" if is_cell else f"{os.path.basename(file)}:{line}"


def _row(function: Candidate) -> tuple[str, ...]:
    about = "~" if function.basis == ESTIMATED else ""
    figures = (
        f"{about}{digits(function.gain)}x",
        duration(function.compile_seconds),
        about + duration(function.job_seconds),
    )
    results = ", ".join(filter(None, [function.results, about and "estimated"]))
    return (
        "*" if function.is_chosen else "", function.name, _place(function.file, function.line), f"{function.calls:,}",
        f"{function.share:.0%}", *(("", "", "", "not tried") if function.basis == UNTRIED else (*figures, results)),
    )  # fmt: skip


def _verdict(advice: Advice) -> str:
    ran = f"{advice.program} takes {duration(advice.plain_seconds)}."
    if advice.ending:
        ran = f"{advice.program} {advice.ending} after {duration(advice.plain_seconds)}."
    if not (chosen := [function.name for function in advice.functions if function.is_chosen]):
        if advice.functions or advice.findings:
            return f"{ran} As it stands, no decorator was found to make it faster."
        return f"{ran} None of its functions takes long enough to be worth compiling."
    gain = digits(advice.plain_seconds / advice.job_seconds)
    later = f" Later runs find the machine code on disk, and take about {duration(advice.later_job_seconds)}."
    return (
        f"{ran} With @jitfuse.compile on {listed(chosen)}, {'that part' if advice.ending else 'it'} would take about "
        f"{duration(advice.job_seconds)} ({gain}x), compiling included."
        f"{later if advice.later_job_seconds < 0.9 * advice.job_seconds else ''}"
    )


def _parts(finding: Finding) -> tuple[str, str, str]:
    code = f"{_place(finding.file, finding.line)}  {finding.code}" if finding.line else ""
    return f"{finding.subject} takes {finding.share:.0%} of the run. {finding.what}", code, finding.remedy


def _function_notes(advice: Advice) -> list[str]:
    return [f"{function.name}: {function.note}" for function in advice.functions if function.note]


def _wrapped(paragraph: str, indent: str = "") -> str:
    return textwrap.fill(paragraph, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def text(advice: Advice) -> str:
    blocks = [_wrapped(_verdict(advice))]
    if advice.functions:
        blocks.append("\n".join(text_table(_HEADER, [*map(_row, advice.functions)], _ALIGNMENTS)))
    blocks.append("\n".join(_wrapped(note, "  ") for note in _function_notes(advice)))
    for head, code, remedy in map(_parts, advice.findings):
        blocks.append("\n".join(filter(None, [_wrapped(head), code and f"    {code}", _wrapped(remedy)])))
    return "\n\n".join(filter(None, [*blocks, *map(_wrapped, advice.notes)]))


def html(advice: Advice) -> str:
    rows = [[*map(escape, _row(function))] for function in advice.functions]
    parts = [f"<p><b>{escape(_verdict(advice))}</b></p>", html_table(_HEADER, rows, _ALIGNMENTS)]
    parts += (f"<p>{escape(note)}</p>" for note in _function_notes(advice))
    for head, code, remedy in map(_parts, advice.findings):
        parts.append(f"<p>{escape(head)}</p>{code and f'<pre>{escape(code)}</pre>'}<p>{escape(remedy)}</p>")
    return "".join([*parts, *(f"<p>{escape(note)}</p>" for note in advice.notes)])
