"""Times one function, plain and compiled, on the snapshots of its calls. It runs in a process of its own."""

from __future__ import annotations

import linecache
import logging
import os
import pickle
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from jitfuse.base.copying import arrays_in
from jitfuse.base.counters import stats
from jitfuse.base.options import Options
from jitfuse.reports.advise import measurement, outcomes, placeholders, restore, sandbox
from jitfuse.reports.advise.measurement import AGREEMENTS, DIFFERENT, ROUNDED, SAME, SENSITIVE, Measurement, Request
from jitfuse.reports.advise.observation import Sample, Snapshot
from jitfuse.reports.advise.outcomes import Outcome
from jitfuse.reports.advise.restore import Call
from jitfuse.reports.verdict import verdict_of

_SHORT_SECONDS = 0.002  # a shorter call is repeated on the state that it has left, as loading would chill the caches
_TIMING_SECONDS = 0.03  # for which it is repeated
_REPEATED_SECONDS = 0.3  # a longer call is timed once
_ONCE_SECONDS = 20.0  # compiling is no great part of a first call that takes longer
_MOST_FIRST_CALLS = 4
_CLEAR_GAIN = 2
_SENSITIVITY = 1000  # sums of many items differ by many roundings, and an input is changed by one

Form = Callable[[Call], Callable[..., Any]]


class _Failure(Exception):
    """The plain function does not run as it did in the program."""


def _plain(call: Call) -> Callable[..., Any]:
    return call.function


def _compiled(call: Call) -> Any:
    return restore.compiled(call.function, Options())


def _timed(form: Form, call: Call) -> tuple[float, Any]:
    """Return a call's seconds, and its result or its exception."""
    function, start = form(call), time.perf_counter()
    try:
        result = function(*call.args, **call.kwargs)
    except (Exception, SystemExit) as error:
        result = error
    return time.perf_counter() - start, result


def _outcome(call: Call, result: Any) -> Outcome:
    names = {name: value for module in restore.modules.values() for name, value in vars(module).items()}
    roots = {name: value for name, value in names.items() if not name.startswith("__")}
    result = type(result).__name__ if isinstance(result, BaseException) else result
    return outcomes.outcome_of({"the result": result, "arguments": call.args, "keywords": call.kwargs} | roots)


def _typical(form: Form, snapshot: Snapshot, call: Call, seconds: float) -> float:
    """Return the usual time of a call that has just taken `seconds`, and has left `call` as it is."""
    if seconds > _SHORT_SECONDS:
        repeats = min(int(_REPEATED_SECONDS / seconds), 3)
        return min([seconds, *(_timed(form, restore.load(snapshot.path))[0] for _ in range(repeats))])
    times, end = [seconds], time.perf_counter() + _TIMING_SECONDS
    while time.perf_counter() < end and not isinstance((again := _timed(form, call))[1], BaseException):
        times.append(again[0])
    return statistics.median(times)


def _nudged(value: Any) -> Any:
    """Return a float, or the code that has it as a constant, with that float moved by one rounding."""
    if isinstance(value, CodeType):
        return value.replace(co_consts=tuple(map(_nudged, value.co_consts)))
    return value * (1 + sys.float_info.epsilon) if isinstance(value, float) else value


def _outcome_if_nudged(snapshot: Snapshot) -> Outcome:
    """Return the plain function's outcome if its arrays, arguments and constants change in their last digit."""
    call = restore.load(snapshot.path)
    for array in arrays_in((call.args, call.kwargs, [vars(module) for module in restore.modules.values()])):
        if array.dtype.kind in "fc" and array.flags.writeable:
            array *= 1 + np.finfo(array.dtype).eps
    codes = {function: function.__code__ for function in restore.functions()}
    for function, code in codes.items():
        function.__code__ = _nudged(code)
    _, result = _timed(_plain, call._replace(args=tuple(map(_nudged, call.args))))
    for function, code in codes.items():
        function.__code__ = code
    return _outcome(call, result)


class _Trial:
    def __init__(self, request: Request, found: Measurement) -> None:
        self._request, self._found = request, found
        self._traced_last = False
        self.rests_on_identity = False  # of an object that each load makes anew, so that no other sample can be tried

    def _run_plain(self, sample: Sample, snapshot: Snapshot) -> tuple[float, Outcome]:
        seconds, result = _timed(_plain, call := restore.load(snapshot.path))
        if isinstance(result, BaseException) and type(result).__name__ != sample.error:
            refusal = isinstance(result, sandbox.Refused) and str(result)
            raise _Failure(refusal or f"on a copy of its data it raises {traceback.format_exception_only(result)[-1]}")
        want = _outcome(call, result)
        return seconds if self._request.is_rerun else _typical(_plain, snapshot, call, seconds), want

    def _run_compiled(self, sample: Sample, snapshot: Snapshot) -> tuple[list[float], float, Outcome]:
        """Return the times of the calls that compiled, that of a later call, and the first one's outcome."""
        firsts: list[float] = []
        for attempt in range(_MOST_FIRST_CALLS):
            if attempt < 2:
                call = restore.load(snapshot.path)
            work = stats()
            seconds, result = _timed(_compiled, call)
            if not attempt:
                got = _outcome(call, result)
            if stats() == work or seconds > _ONCE_SECONDS:
                break
            firsts.append(seconds)
        self._cache = _compiled(call)._cache
        typical, work = _typical(_compiled, snapshot, call, seconds), stats()
        if len(firsts) > 1 and typical < _REPEATED_SECONDS:
            _timed(_compiled, restore.load(snapshot.path))
            self.rests_on_identity = stats() != work
        return firsts[:1] if self.rests_on_identity else firsts, typical, got

    def _agreement(self, snapshot: Snapshot, want: Outcome, got: Outcome) -> tuple[str, str]:
        if not (gaps := outcomes.gaps(want, got)):
            return SAME, ""
        if not (large := outcomes.beyond_rounding(want, gaps)):
            return ROUNDED, ""
        call = restore.load(snapshot.path)
        unsteady = outcomes.gaps(want, _outcome(call, _timed(_plain, call)[1]))  # such as readings of a clock
        if not (large := {path: gap for path, gap in large.items() if path not in unsteady}):
            return SAME if gaps.keys() <= unsteady.keys() else ROUNDED, ""
        nudged = _outcome_if_nudged(snapshot)
        noise = outcomes.gaps(want, nudged) if nudged.keys() == want.keys() else {}
        unexplained = [path for path, gap in large.items() if gap > _SENSITIVITY * noise.get(path, 0)]
        path = (unexplained or [*large])[0]
        difference = f"{path} differs" + (f" by {large[path]:.2g}" if large[path] < np.inf else "")
        return DIFFERENT if unexplained else SENSITIVE, difference

    def add(self, sample: Sample, snapshot: Snapshot, calls: int) -> None:
        """Try a sample that stands for this many of the program's calls."""
        found, is_exact = self._found, snapshot is sample.before and snapshot.is_whole
        is_known = is_exact and sample.after and sample.after.is_whole
        if sample.after and is_known:
            ended = restore.load(sample.after.path)
            plain, want = sample.seconds, _outcome(ended, ended.result)
            del ended
        else:
            plain, want = self._run_plain(sample, snapshot)
        firsts, compiled, got = self._run_compiled(sample, snapshot)
        calls = self._request.function.calls - sample.number + 1 if self.rests_on_identity else calls
        is_close = plain < _CLEAR_GAIN * compiled < _CLEAR_GAIN * _ONCE_SECONDS  # so both are timed in one process
        if is_known and (is_close or placeholders.effects or outcomes.beyond_rounding(want, outcomes.gaps(want, got))):
            plain, want = self._run_plain(sample, snapshot)
        agreement, difference = self._agreement(snapshot, want, got)
        if AGREEMENTS.index(agreement) > AGREEMENTS.index(found.agreement):
            found.agreement, found.difference = agreement, difference
        # If two late calls in a row each need a plan, so will the others, and NumPy will run most of them.
        never_settles = self._traced_last and bool(firsts) and sample.number % 10 == 1 and not self.rests_on_identity
        self._traced_last = bool(firsts)
        found.plain_seconds += plain * calls
        verdict = verdict_of(self._cache)
        is_numpys = never_settles or (not verdict.compiled_share and compiled < plain)  # whose gain would be noise
        found.compiled_seconds += (plain if is_numpys else compiled) * calls
        found.compile_seconds += sum(max(first - compiled, 0) for first in firsts[:calls])
        if self._cache.history:
            self._cache.history.account.earn(plain * calls * 1e9)  # as the calls up to the next sample would
        caveats = [] if is_exact else ["its data were too large to copy as the call began, so similar data were used"]
        found.caveats = [*dict.fromkeys([*placeholders.effects, *found.caveats, *caveats])]
        found.compiled_share, found.obstacle = verdict.compiled_share, verdict.obstacle


def _write(found: Measurement, folder: Path) -> None:
    (folder / "next").write_bytes(pickle.dumps(found))
    os.replace(folder / "next", folder / measurement.RESULT)


def main(folder: Path, numpy_loaded: float, jitfuse_loaded: float) -> None:
    """Answer the request in a folder, sample by sample, so that a trial which is stopped leaves what it has."""
    request: Request = pickle.loads((folder / measurement.REQUEST).read_bytes())
    found = Measurement(numpy_loaded - request.started, jitfuse_loaded - numpy_loaded)
    seen, function = request.observation, request.function
    linecache.cache.update({file: (0, None, lines, file) for file, lines in seen.cells.items()})
    sys.path[:], sys.argv[:] = seen.search_path, seen.command_line
    logging.disable()
    sandbox.enter(folder)
    trial, samples = _Trial(request, found), function.usable_samples()
    ends = [*(sample.number for sample, _ in samples[1:]), function.calls + 1]
    try:
        for (sample, snapshot), start, end in zip(samples, [1, *ends], ends):
            trial.add(sample, snapshot, max(int(end - start), 1))
            _write(found, folder)
            if trial.rests_on_identity:
                break
    except (_Failure, placeholders.NeedsTheWorld) as error:
        found.failure = str(error).strip().rstrip(".")
    except Exception as error:
        found.failure = f"its data could not be loaded: {traceback.format_exception_only(error)[-1].strip()}"
    _write(found, folder)
    os._exit(0)  # the user's finalisers and threads have nothing to finish
