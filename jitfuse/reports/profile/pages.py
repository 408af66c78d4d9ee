"""A profile as text and as HTML."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from jitfuse.reports.display import MODES, digits, duration, html_list, html_table, size, summary, text_table
from jitfuse.reports.profile.records import CallRecord, StepRecord

_HEADER = ("", "step", "time", "share", "moved", "GB/s", "of best", "GFLOP/s", "of best", "source")
_ALIGNMENTS = "><>>>>>>><"
OTHER = {"plan": "guards, allocation", "segments": "Python, NumPy", "numpy": "NumPy"}


def title(step: StepRecord, most: int = 4) -> str:
    return f"{step.kind}{f' on the {step.device}' if step.device else ''}: {summary(step.ops, most)}"


def where(step: StepRecord) -> str:
    """Return the source lines of a step, with each file named once."""
    files: dict[str, list[str]] = {}
    for file, _, line in (source.rpartition(":") for source in step.source[:4]):
        files.setdefault(file, []).append(line)
    return " ".join(f"{file}:{','.join(lines)}" for file, lines in files.items()) + (
        ",..." if len(step.source) > 4 else ""
    )


def _rate(rate: float, best: float) -> tuple[str, str]:
    return (digits(rate / 1e9), f"{rate / best:.0%}" if best else "") if rate else ("", "")


def _rows(call: CallRecord) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [
        (
            str(number or ""), title(step),
            *((duration(step.seconds), f"{call.share(step.seconds):.0%}") if number or step.seconds else ("", "")),
            size(step.bytes),
            *_rate(step.bytes_a_second, step.best_bytes_a_second),
            *_rate(step.flops_a_second, step.best_flops_a_second),
            where(step),
        )
        for number, step in call.timeline()
    ]  # fmt: skip
    rest = call.other_seconds
    return [*rows, ("", OTHER[call.mode], duration(rest), f"{call.share(rest):.0%}", *[""] * 6)]


def speedup(call: CallRecord) -> str:
    low, high = call.speedup_range
    return f"{digits(call.speedup)}x ({digits(low)} to {digits(high)})"


def hardware(call: CallRecord) -> str:
    host = f"{call.machine.get('cpu')}, threads: {call.machine.get('threads')}"
    return f"{call.machine['gpu']}; {host}" if "gpu" in call.machine else host


def _totals(call: CallRecord) -> dict[str, str]:
    stages = ", ".join(f"{name} {duration(seconds)}" for name, seconds in call.compile_stages.items())
    calls = call.break_even_calls
    difference = f"at most {call.difference:.2g}, in values up to {call.magnitude:.3g}" if call.difference else "none"
    mismatches = f"{call.mismatches} values differ in being finite, or in shape or type"
    side = " on the host" if "gpu" in call.machine else ""
    return {
        "time": f"{duration(call.seconds)}, NumPy {duration(call.numpy_seconds)}",
        "speed-up": speedup(call),
        "difference": f"{mismatches}; otherwise {difference}" if call.mismatches else difference,
        "peak memory": f"{size(call.peak_bytes)}{side}, NumPy {size(call.numpy_peak_bytes)}",
        "compiling": f"{duration(call.compile_seconds)}: {stages}" if stages else "none",
        "repaid": "never" if calls is None else f"after {calls:,} call{'' if calls == 1 else 's'}",
        "machine": hardware(call),
    }


def text(call: CallRecord) -> str:
    lines = [f"{call.name}({call.arguments}): {MODES[call.mode]}", *(f"  because: {r}" for r in call.reasons), ""]
    lines += [*text_table(_HEADER, _rows(call), _ALIGNMENTS), ""]
    lines += [f"{name:<12} {value}" for name, value in (*_totals(call).items(), *(("note", a) for a in call.advice))]
    return "\n".join(lines)


def html(call: CallRecord) -> str:
    totals = [[f"<b>{name}</b>", escape(value)] for name, value in _totals(call).items()]
    parts = [
        f"<p><b>{escape(call.name)}</b>({escape(call.arguments)}): {MODES[call.mode]}</p>",
        html_list("Because", call.reasons),
        html_table(_HEADER, [list(map(escape, row)) for row in _rows(call)], _ALIGNMENTS),
        html_table(["", ""], totals),
        html_list("Notes", call.advice),
    ]
    return f"<div>{''.join(parts)}</div>"


def sweep_text(sizes: Sequence[int], calls: Sequence[CallRecord]) -> str:
    rows = [
        (f"{n:,}", call.mode, duration(call.seconds), duration(call.numpy_seconds), speedup(call))
        for n, call in zip(sizes, calls)
    ]
    return "\n".join([calls[0].name, *text_table(("size", "mode", "time", "NumPy", "speed-up"), rows, "><>><")])
