"""How the calls of a compiled function ran. A right result proves nothing by itself, since NumPy is the fall-back.

| Mode | What ran |
|---|---|
| `plan` | the whole call, as one plan |
| `segments` | Python, and a compiled plan for each stretch of array work |
| `translated` | a loop that is compiled by itself |
| `numpy` | NumPy, after a trace that found a reason for it |
| `python` | traced Python that had no array work to compile |
| `raised` | a trace that ended in an exception, and left no entry |

A function that was never traced has no mode. Only this file should know where jitfuse keeps the evidence.
"""

from jitfuse import _runtime

COMPILED = frozenset({"plan", "segments", "translated"})


def reports(compiled):
    """Return a report for each kind of call, the most recently used first."""
    return [entry.report for entry in _runtime.entries(compiled)]


def native_loop_runs(compiled):
    """Count the times that a loop which branches on its data ran to its end as native code."""
    return sum(site.runs for site in {site for report in reports(compiled) for site in report.loops})


def modes_of(*functions):
    """Return every mode in which any of these compiled functions has run."""
    found = set()
    for compiled in functions:
        cache = compiled._cache
        kinds = {
            "python" if report.mode == "segments" and not (report.plans or cache.history.segment_plans) else report.mode
            for report in reports(compiled)
        }
        if native_loop_runs(compiled):
            kinds = kinds - {"numpy", "python"} | {"translated"}
        found |= kinds or ({"raised"} if cache.info().misses else set())
    return found


def reasons_of(*functions):
    """Return the reasons why calls were not one plan, and why Python ran loops."""
    found = [report for compiled in functions for report in reports(compiled)]
    reasons = [reason for report in found for reason in (*report.reasons, *(site.reason for site in report.loops))]
    return [str(reason) for reason in reasons if reason]


def assert_ran(functions, *expected, because=None):
    """Assert that a compiled function, or a list of them, ran in exactly these modes.

    A test that expects `numpy` must give a part of the reason as `because`.
    """
    functions = functions if isinstance(functions, list) else [functions]
    found, reasons = modes_of(*functions), reasons_of(*functions)
    assert found, "nothing was traced"
    assert found == set(expected), f"expected {sorted(expected)}, but it ran as {sorted(found)}: {reasons}"
    assert because or "numpy" not in found, f"name the reason why NumPy ran it: {reasons}"
    assert not because or any(because in reason for reason in reasons), f"expected {because!r} among {reasons}"
