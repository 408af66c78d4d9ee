"""Starts each trial, and stops one that takes too much time or memory."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from jitfuse.reports.advise import measurement
from jitfuse.reports.advise.measurement import Measurement, Request
from jitfuse.reports.display import duration, size

_SHARE_OF_MEMORY = 0.5  # of what is available as a trial starts
_POLL_SECONDS = 0.05
_START = """
import sys, time, numpy
numpy_loaded = time.time()
import jitfuse
jitfuse.compile(lambda x: (x * x + 1).sum(), strict=True)(numpy.ones(3))  # which loads the whole compiler
jitfuse_loaded = time.time()
from jitfuse.reports.advise.trial import Path, main
main(Path(sys.argv[1]), numpy_loaded, jitfuse_loaded)
"""


def most_bytes() -> int:
    return int(_SHARE_OF_MEMORY * psutil.virtual_memory().available)


def _resident_bytes(process: int) -> int:
    """Return the memory of a process. On Windows, an environment's `python` has the real one as its child."""
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(process)
        return sum(member.memory_info().rss for member in (root, *(root.children() if os.name == "nt" else ())))
    return 0


def _wait(process: subprocess.Popen[bytes], seconds: float, tick: Callable[[], None]) -> str:
    """Wait for a trial, and return why it has to be stopped, if it has."""
    deadline, memory = time.monotonic() + seconds, most_bytes()
    while process.poll() is None:
        if time.monotonic() > deadline:
            return f"its trial was stopped after {duration(seconds)}; --seconds allows more"
        if _resident_bytes(process.pid) > memory:
            return f"its trial was stopped at {size(memory)} of memory"
        tick()
        time.sleep(_POLL_SECONDS)
    return f"its trial ended with status {process.returncode}" if process.returncode else ""


def run(request: Request, folder: Path, seconds: float, tick: Callable[[], None]) -> Measurement:
    """Try a function in a new process that writes only to this folder, and has its disk cache there."""
    folder.mkdir(exist_ok=True)
    (result := folder / measurement.RESULT).unlink(missing_ok=True)
    seen = request.observation
    environment = os.environ | seen.environment | {"JITFUSE_CACHE_DIR": str(folder / "cache"), "JITFUSE_DISABLE": ""}
    request.started = time.time()
    (folder / measurement.REQUEST).write_bytes(pickle.dumps(request))
    command, nothing = [sys.executable, "-P", "-c", _START, str(folder)], subprocess.DEVNULL
    place = seen.working_folder if os.path.isdir(seen.working_folder) else folder
    with (
        (folder / "errors").open("wb") as errors,
        subprocess.Popen(command, stdin=nothing, stdout=nothing, stderr=errors, env=environment, cwd=place) as process,
    ):
        try:
            why = _wait(process, seconds, tick)
        finally:
            process.kill()
    if not result.exists():
        last_words = (folder / "errors").read_text("utf-8", "replace").splitlines()[-1:]
        return Measurement(failure=": ".join([why, *last_words]))
    found: Measurement = pickle.loads(result.read_bytes())
    if found.gain and (why or found.failure):
        found.caveats, found.failure = (
            [*found.caveats, f"only its first calls were tried, as {why or found.failure}"],
            "",
        )
    return found
