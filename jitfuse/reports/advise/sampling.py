"""Chooses the calls to save, within a small share of the program's time and a bounded space."""

from __future__ import annotations

import inspect
import linecache
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any

from jitfuse import _runtime
from jitfuse.reports.advise import interruptions, snapshots
from jitfuse.reports.advise.observation import Function, Sample, Snapshot
from jitfuse.reports.advise.restore import Call

MOST_BYTES = 2 << 30  # of all snapshots together
_FIRST_SECONDS, _SHARE_OF_RUN = 0.06, 0.1  # that snapshots may take
_LEAST_SECONDS = 0.001  # that is worth starting one with
_LEAST_SHARE = 0.01  # of the run so far, for a function to be sampled again
_LONG_SECONDS = 1.0  # of a call whose outcome is saved, so that no trial has to run it plain
_FIRST_CALLS, _LATER_CALLS = 3, 4  # that are kept
_IMPLICITLY_STATIC = ("__new__", "__init_subclass__", "__class_getitem__")  # a decorator would undo that


def _next_sample(number: int) -> int:
    """Sample calls 1, 2, 3, 10, 11, 100, 101 and so on. A pair shows whether one plan serves the next call too."""
    return number + 1 if number < _FIRST_CALLS or number % 10 == 0 else 10 ** len(str(number))


def _arguments(code: CodeType, names: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    parameters = inspect.getargs(code)
    positional, keywords = parameters.args[: code.co_argcount], parameters.args[code.co_argcount :]
    args = (*(names[name] for name in positional), *(names[parameters.varargs] if parameters.varargs else ()))
    return args, {name: names[name] for name in keywords} | (names[parameters.varkw] if parameters.varkw else {})


class Sampler:
    def __init__(self, folder: Path, is_users: Callable[[str], bool]) -> None:
        self._folder, self._is_users = folder, is_users
        self._bytes_left = min(MOST_BYTES, shutil.disk_usage(folder).free // 4)
        self._files = 0
        self._twins: dict[int, FunctionType] = {}  # a frame does not tell its function, so one is made for its code
        self._running: dict[tuple[int, int], tuple[Sample, Call, dict[str, Any]]] = {}  # by thread and code
        self._lock = threading.Lock()
        self.functions: dict[int, Function] = {}  # by the `id` of their code, which the call tree keeps alive
        self.decorated: dict[int, str] = {}
        self.seconds = 0.0

    def before(self, code: CodeType, number: int) -> int:
        """Have this call saved as its frame starts, and return the number of the next call to sample."""
        is_function = code.co_flags & inspect.CO_OPTIMIZED and not code.co_name.startswith("<")
        has_source = os.path.exists(code.co_filename) or code.co_filename in linecache.cache
        if not (is_function and has_source) or code.co_name in _IMPLICITLY_STATIC or id(code) in self.decorated:
            return 0
        function = self.functions.setdefault(
            id(code), Function(code.co_qualname, code.co_filename, code.co_firstlineno)
        )
        so_far = max((sample.seconds for sample in function.samples[-2:]), default=float("inf")) * number
        if sys.getprofile():
            function.trouble = "the program has a profiler of its own"
        elif so_far >= _LEAST_SHARE * _runtime.call_tree_seconds() or number <= _FIRST_CALLS:

            def on_event(frame: FrameType, event: str, _: Any) -> None:
                if event == "call" and frame.f_code is code:
                    sys.setprofile(None)
                    start = time.perf_counter()
                    self._start(function, number, frame)
                    _runtime.skip_call_tree_seconds(time.perf_counter() - start)

            sys.setprofile(on_event)
        return _next_sample(number)

    def _start(self, function: Function, number: int, frame: FrameType) -> None:
        code, names = frame.f_code, frame.f_locals
        if id(code) not in self._twins:
            cells = tuple(CellType() for _ in code.co_freevars)
            self._twins[id(code)] = FunctionType(code, frame.f_globals, None, None, cells)
        call = Call(self._twins[id(code)], *_arguments(code, names))
        free = {name: names[name] for name in code.co_freevars if name in names}
        function.samples.append(sample := Sample(number))
        if len(function.samples) > _FIRST_CALLS + _LATER_CALLS:
            self._drop(function.samples.pop(_FIRST_CALLS))
        sample.before = self._save(function, call, free)
        self._running[threading.get_ident(), id(code)] = sample, call, free

    def after(self, code: CodeType, seconds: float, has_returned: bool, result: Any) -> None:
        if not (running := self._running.pop((threading.get_ident(), id(code)), None)):
            return
        (sample, call, free), function = running, self.functions[id(code)]
        sample.seconds, sample.has_ended = seconds, has_returned or result is not KeyboardInterrupt
        sample.error = "" if has_returned else result.__name__
        is_missing = not any((other.before and other.before.is_whole) or other.after for other in function.samples)
        is_hot = seconds >= _LEAST_SHARE * _runtime.call_tree_seconds()
        if has_returned and (seconds >= _LONG_SECONDS or (is_missing and is_hot)):
            sample.after = self._save(function, call._replace(result=result), free, _SHARE_OF_RUN * seconds)

    def release(self) -> None:
        """Let go of the program's objects."""
        self._twins.clear()
        self._running.clear()

    def _drop(self, sample: Sample) -> None:
        for snapshot in filter(None, (sample.before, sample.after)):
            try:
                self._bytes_left += snapshot.path.stat().st_size
                snapshot.path.unlink()
            except OSError as error:  # the system may clear its temporary folder during a long run
                interruptions.pass_on(error)

    def _save(self, function: Function, call: Call, free: dict[str, Any], earned: float = 0) -> Snapshot | None:
        """Save a call, in half of the time that is left for that, or in what the call itself has earned."""
        left = _FIRST_SECONDS + _SHARE_OF_RUN * _runtime.call_tree_seconds() - self.seconds
        seconds = max(left / 2, min(earned, left))
        if seconds < _LEAST_SECONDS or not self._lock.acquire(blocking=False):
            function.trouble = function.trouble or "there was no time to copy its arguments"
            return None
        start, self._files = time.perf_counter(), self._files + 1
        path, twin = self._folder / f"{self._files}.pickle", self._twins[id(call.function.__code__)]
        cells = [
            (cell, free[name]) for name, cell in zip(twin.__code__.co_freevars, twin.__closure__ or ()) if name in free
        ]
        try:
            for cell, value in cells:
                cell.cell_contents = value
            is_whole = snapshots.save(call, path, self._is_users, seconds, self._bytes_left // 2)
            self._bytes_left -= path.stat().st_size
            return Snapshot(path, is_whole)
        except (snapshots.TooLarge, Exception) as error:
            path.unlink(missing_ok=True)
            interruptions.pass_on(error)
            is_large = isinstance(error, snapshots.TooLarge)
            function.trouble = "its data are too large to copy" if is_large else f"its data cannot be copied: {error}"
            return None
        finally:
            for cell, _ in cells:
                del cell.cell_contents
            self.seconds += time.perf_counter() - start
            self._lock.release()
