"""An explanation's dict as text and as HTML."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from html import escape
from typing import Any

from jitfuse.reports.display import MODES, TRANSLATED, colour, html_list, html_table, summary
from jitfuse.reports.transfers import amount, direction, for_python

_MOST_OPS, _MOST_LINES = 40, 8  # of one step


def _remarks(report: dict[str, Any]) -> dict[str, list[str]]:
    """Return the sections that follow the steps, by title."""
    unfused = [f"{item['op']} ({item['source']}): {item['reason']}" for item in report["unfused"]]
    rules = [(f"{r['name']} ({r['source']})" if r["source"] else r["name"], r["reason"]) for r in report["rules"]]
    loops, copies = report["loops"], report.get("copies_for_python")
    sections = {
        "Transfers outside the steps": [for_python(copies)] if copies else [],
        "Python takes over if a call comes to": report["exits"],
        "Loops compiled by themselves": [loop["source"] for loop in loops if loop["translated"]],
        "Loops left to Python": [f"{loop['source']}: {loop['reason']}" for loop in loops if not loop["translated"]],
        "Rules that fired": [rule for rule, refusal in rules if not refusal],
        "Rules that were refused": [f"{rule}: {refusal}" for rule, refusal in rules if refusal],
        "Stored, not fused": list(dict.fromkeys(unfused)),
        "Promoted to float64": report["promotions"],
        "Recompiled because": report["recompiles"],
        "This call would recompile because": list(filter(None, [report["would_recompile"]])),
    }
    return {title: items for title, items in sections.items() if items}


def _mode(report: dict[str, Any]) -> str:
    mode = MODES[report["mode"]] + (TRANSLATED if any(loop["translated"] for loop in report["loops"]) else "")
    return f"{mode}, for the {report['gpu']}" if "gpu" in report else mode


def _left_on_the_cpu(region: dict[str, Any]) -> Iterator[str]:
    """Yield the steps inside a region that make it cross between the GPU and the CPU."""
    for step in region.get("steps", ()) if region.get("device") == "GPU and CPU" else ():
        if step["device"] == "CPU" and step["kind"] != "exit":
            where = f" ({step['source'][0]})" if step["source"] else ""
            yield f"{step['kind']} {summary(step['ops'], 4)}{where}: {'; '.join(_placement(step))}"
        yield from _left_on_the_cpu(step)


def _placement(step: dict[str, Any]) -> list[str]:
    """Return a step's notes, which for a plan on the GPU say where it runs."""
    notes = list(step.get("notes", ()))
    is_said = "device" not in step or any(note.startswith(f"on the {step['device']}") for note in notes)
    return notes if is_said else [f"on the {step['device']}", *notes]


def _notes(step: dict[str, Any]) -> list[str]:
    notes = [*_placement(step), *_left_on_the_cpu(step)]
    for each in step.get("transfers", ()):
        notes.append(
            f"transfer {each['when']} it: {direction(each['to_gpu'])}, {amount(each['copies'], each['bytes'])}"
        )
    if "implementation" in step:
        post_ops = f", post-ops {', '.join(step['post_ops'])}" if step["post_ops"] else ""
        notes.insert(0, f"oneDNN {step['primitive']} by {step['implementation']}{post_ops}")
    return notes


def _lines(step: dict[str, Any], report: dict[str, Any]) -> list[str]:
    lines = [f"{source}  {report['lines'].get(source, '')}".rstrip() for source in step["source"]]
    return lines if len(lines) <= _MOST_LINES else [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more lines"]


def text(report: dict[str, Any]) -> str:
    lines = [f"{report['name']}: {_mode(report)}", *(f"  because: {reason}" for reason in report["reasons"])]
    for number, step in enumerate(report["steps"], 1):
        head = f"{number:>3}. {step['kind']:<7} "
        margin = " " * len(head)
        lines += textwrap.wrap(summary(step["ops"], _MOST_OPS), 100, initial_indent=head, subsequent_indent=margin)
        lines += [margin + line for line in (*_lines(step, report), *_notes(step))]
    for title, items in _remarks(report).items():
        lines += [f"{title}:", *(f"  {item}" for item in items)]
    return "\n".join(lines)


def html(report: dict[str, Any]) -> str:
    rows = [
        [
            f'<span style="background:{colour(number)};color:#000;padding:1px 7px;border-radius:4px">{number}</span>',
            escape(step["kind"]),
            "<br>".join([escape(summary(step["ops"], _MOST_OPS)), *(f"<i>{escape(n)}</i>" for n in _notes(step))]),
            "<br>".join(f"<code>{escape(line)}</code>" for line in _lines(step, report)),
        ]
        for number, step in enumerate(report["steps"], 1)
    ]
    parts = [
        f"<p><b>{escape(report['name'])}</b>: {escape(_mode(report))}</p>",
        html_list("Because", report["reasons"]),
        html_table(["step", "kind", "operations", "source"], rows),
        *(html_list(title, items) for title, items in _remarks(report).items()),
    ]
    return f"<div>{''.join(parts)}</div>"
