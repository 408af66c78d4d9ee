"""Watches a program as it runs. As `python -m`, it runs the program of its command line."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import dataclasses
import functools
import linecache
import os
import pickle
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from types import CodeType
from typing import Any

from jitfuse import _runtime, cache, system
from jitfuse.reports import launch
from jitfuse.reports.advise import files, libraries, observation, thread_limits
from jitfuse.reports.advise.observation import Observation
from jitfuse.reports.advise.sampling import Sampler
from jitfuse.reports.advise.top_level import LineTimes

_LINE_SECONDS = 0.01  # between two looks at the running line
_SAVING_SECONDS = 0.5  # between two saves, which serve if the program ends without warning
_OTHER_THREADS = 1  # their root in the call tree
_NOT_COMPUTING = ("importlib", "concurrent", "queue", "threading")  # their callers import, or wait for other threads


def _child_seconds() -> float:
    return sum(os.times()[2:4])


class Observer:
    def __init__(self, folder: Path, users_packages: Sequence[str] = ()) -> None:
        self._folder = folder
        self._package_of_file = functools.cache(functools.partial(files.package_of_file, users_packages=users_packages))
        self._sampler = Sampler(folder, lambda file: self._package_of_file(file) is None)
        self._lines = LineTimes(threading.get_ident(), self._package_of_file)
        self._packages: list[str] = []  # by their numbers in the call tree
        self._files: list[str] = []  # the user's
        self._environment, self._earlier_child_seconds, self._process = dict(os.environ), _child_seconds(), os.getpid()
        self._stopping, self._ticking = threading.Event(), threading.Lock()

    def _classify(self, file: str) -> int:
        package = self._package_of_file(file)
        if package is None:
            self._files.append(file)
            return _runtime.USERS_FILE
        if package == "jitfuse" and file != launch.__file__:
            return _runtime.HIDDEN_FILE
        self._packages += [package] if package not in self._packages else []
        return self._packages.index(package)

    def _note_decorator(self, found: cache.Cache) -> None:
        self._sampler.decorated[id(getattr(found.function, "__code__", found))] = found.name

    def _tick(self) -> None:
        wall, cpu, next_save = time.perf_counter(), time.process_time(), time.perf_counter() + _SAVING_SECONDS
        try:
            while not self._stopping.wait(_LINE_SECONDS):
                earlier_wall, earlier_cpu, wall, cpu = wall, cpu, time.perf_counter(), time.process_time()
                is_asleep = cpu - earlier_cpu < 0.1 * min(wall - earlier_wall, _LINE_SECONDS)
                self._lines.sample(0 if is_asleep else wall - earlier_wall)
                if wall > next_save:
                    self._save(self._observation())
                    next_save = wall + max(_SAVING_SECONDS, 50 * (time.perf_counter() - wall))
        finally:
            self._ticking.release()

    def _start_ticking(self) -> None:
        self._stopping.clear()
        self._ticking.acquire()
        _thread.start_new_thread(self._tick, ())  # which `threading` does not list

    def stop_ticking(self) -> None:
        self._stopping.set()
        with self._ticking:
            pass

    def start(self) -> None:
        cache.watchers.append(self._note_decorator)
        self._start_ticking()
        _runtime.start_call_tree(self._classify, self._sampler.before, self._sampler.after)

    def stop(self) -> Observation:
        _runtime.stop_call_tree()
        self.stop_ticking()
        cache.watchers.remove(self._note_decorator)
        seen = self._observation()
        self._sampler.release()  # or a file that a global holds open would never be flushed
        self._lines.release()
        return seen

    def finish(self) -> None:
        seen = self.stop()
        if os.getpid() == self._process:  # and not a child that the program forked
            self._save(seen)

    def _save(self, seen: Observation) -> None:
        with contextlib.suppress(OSError):  # a full disk is no reason to disturb the program
            (self._folder / "next").write_bytes(pickle.dumps(seen))
            os.replace(self._folder / "next", self._folder / observation.FILE)

    def _observation(self) -> Observation:
        seconds, nodes = _runtime.call_tree_seconds(), _runtime.call_tree_nodes()
        known = {key: f for key, f in self._sampler.functions.copy().items() if key not in self._sampler.decorated}
        functions = [dataclasses.replace(f, samples=[*f.samples]) for f in known.values()]
        numbers = {key: number for number, key in enumerate(known)}
        own = [0.0, 0.0, *(node[3] for node in nodes)]
        for parent, _, _, total in nodes:
            own[parent] -= total
        # Threads that run side by side cannot save more than the whole run.
        scales = [1.0, min(1.0, seconds / max(-own[_OTHER_THREADS], 1e-9))]
        stacks: list[tuple[int, ...]] = [(), ()]  # for each node, that of the calls from it
        inside: dict[tuple[int, ...], float] = defaultdict(float)
        outside: dict[tuple[int, ...], float] = defaultdict(float)
        for node, (parent, what, calls, _) in enumerate(nodes, 2):
            stack, is_outside = stacks[parent], False
            if not isinstance(what, CodeType):
                is_outside = self._packages[what] in _NOT_COMPUTING or libraries.is_outside(self._packages[what])
            elif id(what) in numbers:
                stack = (*stack, numbers[id(what)])
                functions[stack[-1]].calls += calls
            scales.append(scales[parent])
            (outside if is_outside else inside)[stack] += max(own[node], 0) * scales[node]
            stacks.append(() if is_outside else stack)  # a placeholder calls nothing back
        return Observation(
            seconds, self._sampler.seconds, functions, dict(inside), dict(outside), self._lines.top_levels(),
            [*self._sampler.decorated.values()], _child_seconds() - self._earlier_child_seconds,
            {file: linecache.getlines(file) for file in [*self._files] if not os.path.exists(file)},
            [*sys.path], os.path.abspath(os.curdir) if os.path.exists(os.curdir) else "",
            dict(os.environ.copy().items() - self._environment.items()), [*sys.argv],
            self._lines.undecoratable.copy(),
        )  # fmt: skip


def main(folder: str, kind: str, program: str, *args: str) -> Any:
    is_module = kind == "module"
    observer = Observer(Path(folder), [libraries.package_of(program)] if is_module else [])
    atexit.register(observer.finish)  # so that it runs after the program's threads and its own handlers
    # Python warns of a fork while another thread runs.
    system.at_fork(before=observer.stop_ticking, after_in_child=_runtime.stop_call_tree)
    thread_limits.follow_at_import_of_numpy()
    observer.start()
    return (launch.run_module if is_module else launch.run_script)(program, args)
