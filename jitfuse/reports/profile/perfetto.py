"""A profile in Chrome's trace event format. The spans are typical times, laid end to end."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jitfuse.reports.profile.pages import OTHER, title
from jitfuse.reports.profile.records import CallRecord

Span = tuple[str, float, dict[str, Any]]  # a name, seconds, and details


def _track(number: int, track: str, name: str, spans: list[Span]) -> Iterator[dict[str, Any]]:
    place = {"pid": 1, "tid": number}
    yield {"ph": "M", "name": "thread_name", "args": {"name": track}, **place}
    # Whole nanoseconds and a gap of one, so that no rounding makes a span overlap the next or outlast its parent.
    lengths, start = [round(seconds * 1e9) for _, seconds, _ in spans], 1
    yield {"ph": "X", "name": name, "ts": 0, "dur": (sum(lengths) + len(spans) + 1) / 1e3, **place}
    for (label, _, details), length in zip(spans, lengths):
        yield {"ph": "X", "name": label, "ts": start / 1e3, "dur": length / 1e3, "args": details, **place}
        start += length + 1


def trace(call: CallRecord) -> dict[str, Any]:
    steps: list[Span] = [
        (title(step), step.seconds, {"source": ", ".join(step.source), "bytes": step.bytes, "flops": step.flops})
        for _, step in call.timeline()
    ]
    events = [
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": f"{call.name}({call.arguments})"}},
        *_track(1, "jitfuse", call.name, [*steps, (OTHER[call.mode], call.other_seconds, {})]),
        *_track(2, "NumPy", call.name, [("NumPy", call.numpy_seconds, {})]),
        *_track(3, "compiling", "compile", [(name, seconds, {}) for name, seconds in call.compile_stages.items()]),
    ]
    return {"traceEvents": events, "displayTimeUnit": "ns", "otherData": call.machine}
