"""An explanation's dict as text and as HTML."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import Any

from jitfuse.reports.display import MODES, TRANSLATED, colour, html_list, html_table, percentage, summary
from jitfuse.reports.explain.folding import Fold, folded
from jitfuse.reports.transfers import amount, direction, for_python

_MOST_OPS, _MOST_LINES = 40, 8  # of one step
_MOST_REMARKS = 5  # under one title
_FOLDED = "This report is folded. Its .to_text(fold=False) gives the whole."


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


def _tasks(step: dict[str, Any]) -> list[str]:
    if step.get("tasks", 1) == 1:
        return []
    serial = f", and {percentage(step['serial'])} of its work stays on one" if step["serial"] >= 0.005 else ""
    return [f"up to {step['tasks']:,} tasks for the threads{serial}"]


def _notes(step: dict[str, Any]) -> list[str]:
    notes = [*_placement(step), *_tasks(step), *_left_on_the_cpu(step)]
    for each in step.get("transfers", ()):
        notes.append(
            f"transfer {each['when']} it: {direction(each['to_gpu'])}, {amount(each['copies'], each['bytes'])}"
        )
    if "implementation" in step:
        post_ops = f", post-ops {', '.join(step['post_ops'])}" if step["post_ops"] else ""
        notes.insert(0, f"oneDNN {step['primitive']} by {step['implementation']}{post_ops}")
    return notes


def _lines(step: dict[str, Any], report: dict[str, Any], fold: bool = True) -> list[str]:
    lines = [f"{source}  {report['lines'].get(source, '')}".rstrip() for source in step["source"]]
    if len(lines) <= _MOST_LINES or not fold:
        return lines
    return [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more lines"]


def _headline(report: dict[str, Any]) -> str:
    share = report["verdict"]["compiled_share"]
    how_much = "nothing is" if not share else f"{percentage(share)} of the call is"
    return f"{how_much} compiled" + (", by an estimate of NumPy's time" if share else "")


def _verdict(report: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the lines that follow the headline, each after its label."""
    verdict, lines = report["verdict"], []
    if obstacle := verdict["obstacle"]:
        scope = ", with any work that it keeps from compiling" if verdict["compiled_share"] < 1 else ""
        lines.append(("costs most", f"{obstacle['what']} ({percentage(obstacle['share'])} of the time{scope})"))
        lines += [("where", f"{obstacle['source']}  {obstacle['line']}".rstrip())] if obstacle["source"] else []
        lines.append(("what to do", obstacle["advice"]))
    return lines + [("note", doubt) for doubt in verdict["doubts"]]


def _how_it_runs(report: dict[str, Any]) -> str:
    has_compiled = report["mode"] != "numpy" or any(loop["translated"] for loop in report["loops"])
    is_hypothetical = has_compiled and report["steps"] and not report["verdict"]["compiled_share"]
    return (
        f"With no limit on compiling, it would run as {_mode(report)}"
        if is_hypothetical
        else f"It runs as {_mode(report)}"
    )


def _items(report: dict[str, Any], fold: bool) -> Sequence[int | Fold]:
    steps, obstacle = report["steps"], report["verdict"]["obstacle"]
    return folded(steps, obstacle and obstacle["source"]) if fold else range(1, len(steps) + 1)


def _first(items: list[str], fold: bool) -> list[str]:
    if len(items) <= _MOST_REMARKS + 1 or not fold:
        return items
    return [*items[:_MOST_REMARKS], f"and {len(items) - _MOST_REMARKS} more"]


def _step_text(number: int, report: dict[str, Any], fold: bool) -> list[str]:
    step = report["steps"][number - 1]
    head = f"{number:>3}. {step['kind']:<7} "
    margin, ops = " " * len(head), summary(step["ops"], _MOST_OPS if fold else len(step["ops"]))
    lines = textwrap.wrap(ops, 100, initial_indent=head, subsequent_indent=margin)
    return lines + [margin + line for line in (*_lines(step, report, fold), *_notes(step))]


def _text_lines(report: dict[str, Any], fold: bool) -> list[str]:
    lines = [f"{report['name']}: {_headline(report)}"]
    lines += [f"  {label + ':':<12}{value}" for label, value in _verdict(report)]
    lines += [_how_it_runs(report), *(f"  because: {reason}" for reason in _first(report["reasons"], fold))]
    for item in _items(report, fold):
        lines += [f"     ... {item.summary}"] if isinstance(item, Fold) else _step_text(item, report, fold)
    for title, items in _remarks(report).items():
        lines += [f"{title}:", *(f"  {item}" for item in _first(items, fold))]
    return lines


def text(report: dict[str, Any], fold: bool = True) -> str:
    lines = _text_lines(report, fold)
    return "\n".join([*lines, _FOLDED] if fold and lines != _text_lines(report, False) else lines)


def _step_table(numbers: Iterable[int], report: dict[str, Any]) -> str:
    steps = ((number, report["steps"][number - 1]) for number in numbers)
    rows = [
        [
            f'<span style="background:{colour(number)};color:#000;padding:1px 7px;border-radius:4px">{number}</span>',
            escape(step["kind"]),
            "<br>".join([escape(summary(step["ops"], _MOST_OPS)), *(f"<i>{escape(n)}</i>" for n in _notes(step))]),
            "<br>".join(f"<code>{escape(line)}</code>" for line in _lines(step, report)),
        ]
        for number, step in steps
    ]
    return html_table(["step", "kind", "operations", "source"], rows)


def _details(summary_: str, inside: str) -> str:
    return f"<details><summary>{escape(summary_)}</summary>{inside}</details>"


def _html_steps(report: dict[str, Any]) -> Iterator[str]:
    for is_fold, run in itertools.groupby(_items(report, True), lambda item: isinstance(item, Fold)):
        items: list[Any] = list(run)
        if is_fold:
            yield from (_details(fold.summary, _step_table(fold.numbers, report)) for fold in items)
        else:
            yield _step_table(items, report)


def _html_section(title: str, items: list[str]) -> str:
    whole = html_list(title, items)
    return whole if _first(items, True) is items else _details(f"{title}: {len(items)} items", whole)


def html(report: dict[str, Any]) -> str:
    tags = {"where": "code"}
    verdict = "".join(
        f"<li><b>{label.capitalize()}:</b> <{tags.get(label, 'span')}>{escape(value)}</{tags.get(label, 'span')}></li>"
        for label, value in _verdict(report)
    )
    parts = [
        f"<p><b>{escape(report['name'])}</b>: {escape(_headline(report))}</p>",
        f"<ul>{verdict}</ul>" if verdict else "",
        f"<p>{escape(_how_it_runs(report))}</p>",
        _html_section("Because", report["reasons"]),
        *_html_steps(report),
        *(_html_section(title, items) for title, items in _remarks(report).items()),
    ]
    return f"<div>{''.join(parts)}</div>"
