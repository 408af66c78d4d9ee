"""Compiles on all cores at once, and then times one job at a time while every other process is idle."""

import multiprocessing
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gpu_worker

Figures = dict[str, Any]

_SHARES = {"torch": 2}  # of the cores, where it is not 1
_MOST_WORKERS = 10  # for one system, as each holds device memory


class _Worker:
    def __init__(self, system: str, scale: float, limit: float) -> None:
        context = multiprocessing.get_context("spawn")
        self.system, self.alive, self._limit = system, True, limit
        self.compiled: dict[str, Figures] = {}
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=gpu_worker.serve, args=(theirs, system, scale))
        self._process.start()
        theirs.close()

    def ask(self, action: str, name: str = "") -> Figures:
        try:
            self._pipe.send((action, name))
            answer = self._pipe.recv() if self._pipe.poll(self._limit) else {"failure": "timed out", "last": True}
        except (EOFError, OSError):
            answer = {"failure": "crashed", "last": True}
        if answer.pop("last", False):
            self.stop()
        if "failure" in answer:
            print(f"{self.system} {name} fails: {answer.get('detail', answer['failure'])}", flush=True)
        return answer

    def compile_from(self, waiting: deque[str]) -> None:
        while self.alive:
            try:
                name = waiting.popleft()
            except IndexError:
                return
            figures = self.compiled[name] = self.ask("compile", name)
            if "failure" not in figures:
                print(f"{self.system} {name}: compiled in {figures['compiling']:.1f} s", flush=True)

    def stop(self) -> None:
        self.alive = False
        self._process.kill()


def run(jobs: dict[str, list[str]], scale: float, limit: float) -> Iterator[tuple[str, str, Figures]]:
    """Yield the system, the workload and its figures for each job, and once "device", "" and the GPU's own.

    A process that is lost costs only the job that it was at: its other jobs go to the next round.
    """
    waiting, described = {system: deque(names) for system, names in jobs.items()}, False
    while systems := [system for system, names in waiting.items() if names]:
        cores = len(os.sched_getaffinity(0)) / sum(_SHARES.get(system, 1) for system in systems)
        workers = [
            _Worker(system, scale, limit)
            for system in systems
            for _ in range(max(1, min(int(cores * _SHARES.get(system, 1)), len(waiting[system]), _MOST_WORKERS)))
        ]
        try:
            with ThreadPoolExecutor(len(workers)) as threads:
                list(threads.map(lambda worker: worker.compile_from(waiting[worker.system]), workers))
            for worker in workers:
                if worker.alive and not described:
                    described = "failure" not in (device := worker.ask("describe"))
                    yield "device", "", device
                for name, figures in worker.compiled.items():
                    if "failure" in figures:
                        yield worker.system, name, figures
                    elif worker.alive:
                        yield worker.system, name, figures | worker.ask("time", name)
                    else:
                        waiting[worker.system].append(name)
        finally:
            for worker in workers:
                worker.stop()
