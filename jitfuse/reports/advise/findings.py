"""Says what to change where no decorator helps."""

from __future__ import annotations

import ast
import linecache
import os
from collections import Counter
from collections.abc import Collection, Iterator

from jitfuse.reports.advise import source
from jitfuse.reports.advise.measurement import Measurement
from jitfuse.reports.advise.observation import Observation, TopLevel
from jitfuse.reports.advise.placement import Predictor
from jitfuse.reports.advise.records import Finding
from jitfuse.reports.display import digits, duration

_LEAST_SHARE = 0.1
_LEAST_SECONDS = 0.1  # less is not worth a change
_GOOD_GAIN = 2.0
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


def _sentence(text: str) -> str:
    return text and text[0].upper() + text[1:].rstrip(".") + "."


def _of_function(name: str, share: float, seconds: float, found: Measurement, is_chosen: bool) -> Finding | None:
    gain = f"It gains {digits(found.gain)}x" if found.gains else "It gains nothing"
    if found.gain < _GOOD_GAIN and (obstacle := found.obstacle):
        file, line = obstacle.source or ("", 0)
        return _finding(name, share, f"{gain}: {obstacle.what}.", file, line, _sentence(obstacle.advice))
    if is_chosen:
        return None
    if not found.gains:
        what = f"{gain}, although {found.compiled_share:.0%} of it compiles: NumPy does this work about as fast."
        return _finding(name, share, what, "", 0, "Less work or a narrower dtype would help, and a decorator does not.")
    saved = duration(seconds * (1 - 1 / found.gain))
    what = f"{gain}, but that saves only {saved}, and starting the compiler and compiling take about as long or longer."
    return _finding(name, share, what, "", 0, "The decorator would pay in a longer run.")


def findings(seen: Observation, predictor: Predictor, chosen: Collection[int]) -> list[Finding]:
    found = [each for file, top in seen.top_levels.items() for each in _at_top_level(file, top, seen.seconds)]
    own = Counter[int]()  # the time for which each is the chosen function, or else the innermost that was tried
    for stack, seconds in seen.stacks.items():
        owners = [f for f in stack if f in chosen] or [f for f in reversed(stack) if f in predictor.measured]
        own.update(dict.fromkeys(owners[:1], seconds))
    for number, seconds in own.items():
        measured = predictor.measured[number]
        is_hot = seconds >= max(_LEAST_SHARE * seen.seconds, _LEAST_SECONDS)
        if is_hot and (not measured.gains or number in predictor.useful):
            name, share = seen.functions[number].name, seconds / seen.seconds
            found += filter(None, [_of_function(name, share, seconds, measured, number in chosen)])
    return sorted(found, key=lambda finding: -finding.share)
