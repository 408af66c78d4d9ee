"""Runs a whole program, and reports on each function that it compiles."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import Any

from jitfuse import _runtime, cache
from jitfuse.base.counters import stats
from jitfuse.base.errors import LEFT_TO_NUMPY, Reason
from jitfuse.reports.display import duration, text_table
from jitfuse.reports.launch import run_script

FORMAT = 1


def _function(found: cache.Cache) -> dict[str, Any]:
    from jitfuse.reports.verdict import as_data  # only now, so that the script pays for loading the compiler

    reports = [entry.report for entry in _runtime.entries(found.dispatcher)]
    reasons = [reason for report in reports for reason in report.reasons]
    modes = [report.mode for report in reports] + (["numpy"] if found.last_objection or found.disabled else [])
    if found.history and not found.history.account.is_open and found.info().misses > found.recompile_count + 1:
        reasons.append(Reason(LEFT_TO_NUMPY))
    code = getattr(found.function, "__code__", None)
    return {
        "name": found.name,
        "source": f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}" if code else "",
        "modes": sorted(set(modes)),
        "calls": found.dispatcher._timed_calls,
        "hits": found.dispatcher._hits,
        "recompiles": found.recompile_count,
        "seconds": found.dispatcher._seconds,
        "compile_seconds": found.tracing_seconds,
        "verdict": as_data(found.verdict()),
        "long_run": found.long_run(),
        "causes": list(dict.fromkeys(found.recompiles)),
        "fallbacks": list(dict.fromkeys(str(reason) for reason in (*reasons, found.last_objection) if reason)),
    }


def run(script: str, args: Sequence[str]) -> tuple[Any, dict[str, Any]]:
    """Run a script in this process as `python script args` would, and return its exit status and the report."""
    caches: list[cache.Cache] = []

    def watch(found: cache.Cache) -> None:
        _runtime.time_calls(found.dispatcher)
        caches.append(found)

    cache.watchers.append(watch)
    start = time.perf_counter()
    status = run_script(script, args)
    seconds = time.perf_counter() - start
    functions = sorted(map(_function, caches), key=lambda function: -function["seconds"])
    head = {"format": "jitfuse program", "version": FORMAT, "script": script, "seconds": seconds}
    return status, head | {"stats": stats(), "functions": functions}


def text(report: dict[str, Any]) -> str:
    functions, counts = report["functions"], report["stats"]
    kernels = f"kernels: {counts['kernels_compiled']} compiled, {counts['kernels_loaded']} loaded from disk"
    lines = [f"{report['script']} ran for {duration(report['seconds'])}; {kernels}", ""]
    if not functions:
        return "\n".join([*lines, "It gave no function to jitfuse.compile."])
    header = "function", "mode", "calls", "hits", "recompiles", "time", "compiling", "source"
    rows = [
        (
            f["name"], ", ".join(f["modes"]), f"{f['calls']:,}", f"{f['hits']:,}", f"{f['recompiles']:,}",
            duration(f["seconds"]), duration(f["compile_seconds"]), f["source"],
        )
        for f in functions
    ]  # fmt: skip
    lines += text_table(header, rows, "<<>>>>><")
    for f in functions:
        notes = [*(f"  fell back: {why}" for why in f["fallbacks"]), *(f"  recompiled: {why}" for why in f["causes"])]
        notes = [f"  {f['long_run']}", *notes] if f.get("long_run") else notes
        lines += ["", f["name"], *notes] if notes else []
    return "\n".join(lines)
