"""Says what to change where no decorator helps."""

from __future__ import annotations

import ast
import linecache
import os
from collections import Counter
from collections.abc import Collection, Iterator

from jitfuse.reports.advise import files, source
from jitfuse.reports.advise.observation import Code, Observation, TopLevel
from jitfuse.reports.advise.placement import Predictor
from jitfuse.reports.advise.records import Finding
from jitfuse.reports.display import digits, duration

_LEAST_SHARE = 0.1
_LEAST_SECONDS = 0.1  # less is not worth a change
_GOOD_GAIN = 2.0
_SHORT_CALL_SECONDS = 10e-6  # of which entering compiled code is a good part
_COMPUTING = (ast.BinOp, ast.AugAssign, ast.Compare, ast.comprehension)  # one call alone has nothing to fuse


def _finding(subject: str, share: float, what: str, file: str, line: int, remedy: str) -> Finding:
    return Finding(subject, min(share, 1), what, file, line, linecache.getline(file, line).strip(), remedy)


def _at_top_level(file: str, top: TopLevel, run_seconds: float) -> Iterator[Finding]:
    tree, times = source.tree_of(file), Counter[ast.stmt]()
    for line, seconds in top.seconds_by_line.items():
        if statement := source.statement_at(tree.body, line):
            names = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
            is_loop = isinstance(statement, ast.For | ast.While)
            computes = any(isinstance(node, _COMPUTING) for node in ast.walk(statement))
            if names & top.array_names and (is_loop or (computes and not names & top.compiled_names)):
                times[statement] += seconds  # type: ignore
    total = sum(times.values())
    if total >= max(_LEAST_SHARE * run_seconds, _LEAST_SECONDS):
        hot = [statement for statement, seconds in times.items() if seconds >= 0.05 * total] or [*times]
        first, last = min(s.lineno for s in hot), max(s.end_lineno or 0 for s in hot)
        lines = f"lines {first} to {last}" if last > first else f"line {first}"
        remedy = f"Put {lines} in a function, call it there, and ask for advice again."
        subject = f"The top level of {os.path.basename(file)}" if os.path.exists(file) else "The cell's own code"
        what = "Only a function can be compiled."
        yield _finding(subject, total / run_seconds, what, file, times.most_common(1)[0][0].lineno, remedy)


def _undecoratable(code: Code, share: float) -> Finding:
    if code.name == "<lambda>":
        subject, what, remedy = "A lambda", "Only a `def` is tried.", "Write it as one"
    else:
        subject, what = code.name, "A generator or a coroutine cannot be compiled."
        remedy = "Move its array work into a function that it calls"
    return _finding(subject, share, what, code.file, code.line, f"{remedy}, and ask for advice again.")


def _sentence(text: str) -> str:
    return text and text[0].upper() + text[1:].rstrip(".") + "."


def _of_function(
    seen: Observation, predictor: Predictor, chosen: Collection[int], number: int, seconds: float
) -> Finding | None:
    function, found, share = seen.functions[number], predictor.measured[number], seconds / seen.seconds
    name = function.name if seconds > 0.9 * seen.seconds_in(number) else f"{function.name}'s own code"
    call_seconds = found.plain_seconds / max(function.calls, 1)
    gain = f"It gains {digits(found.gain)}x" if found.gains else "It gains nothing"
    if found.gain < _GOOD_GAIN and (obstacle := found.obstacle):
        file, line = obstacle.source or ("", 0)
        if file not in {each.file for each in seen.functions} and (library := files.package_of_file(file)):
            return _finding(name, share, f"{gain}. What holds it back is inside {library}.", "", 0, "")
        return _finding(name, share, f"{gain}. Cause: {obstacle.what}.", file, line, _sentence(obstacle.advice))
    if number in chosen:
        return None
    if not found.gains and call_seconds < _SHORT_CALL_SECONDS:
        what = f"{gain}, since a call takes only {duration(call_seconds)}, and calling compiled code has a cost too."
        remedy = "Call it from a `for` loop in a function of your own, and ask for advice again."
        return _finding(name, share, what, "", 0, remedy)
    if not found.gains:
        what = f"{gain}, although {found.compiled_share:.0%} of it compiles: NumPy does this work about as fast."
        return _finding(name, share, what, "", 0, "Less work or a narrower dtype would help, and a decorator does not.")
    saved = duration(max(predictor.saved_seconds([*chosen, number]) - predictor.saved_seconds(chosen), 0))
    what = f"Compiled, it would save only {saved}, and the compiler would take about as long or longer."
    return _finding(name, share, what, "", 0, "The decorator would pay in a longer run.")


def findings(seen: Observation, predictor: Predictor, chosen: Collection[int]) -> list[Finding]:
    found = [each for file, top in seen.top_levels.items() for each in _at_top_level(file, top, seen.seconds)]
    uncovered = seen.seconds - sum(predictor.covered_seconds(chosen).values())
    least_seconds = max(_LEAST_SHARE * seen.seconds, _LEAST_SECONDS)
    for code, seconds in seen.undecoratable.items():
        if min(seconds, uncovered) >= max(least_seconds, seconds / 2):  # and so not under a chosen function
            found.append(_undecoratable(code, seconds / seen.seconds))
    own = Counter[int]()  # the time for which each is the chosen function, or else the innermost that was tried
    for stack, seconds in seen.stacks.items():
        owners = [f for f in stack if f in chosen] or [f for f in reversed(stack) if f in predictor.measured]
        own.update(dict.fromkeys(owners[:1], seconds))
    for number, seconds in own.items():
        measured = predictor.measured[number]
        if seconds >= least_seconds and (not measured.gains or number in predictor.useful):
            found += filter(None, [_of_function(seen, predictor, chosen, number, seconds)])
    return sorted(found, key=lambda finding: -finding.share)
