"""Runs a program under the observer in a process of its own, which ends as it would have, and then gives advice."""

from __future__ import annotations

import contextlib
import dataclasses
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from jitfuse.reports.advise import observation
from jitfuse.reports.advise.records import Advice

_START = "import sys; from jitfuse.reports.advise.observer import main; sys.exit(main(*sys.argv[1:]))"
_INTERRUPTED = 128 + signal.SIGINT
_ENDING = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]  # with no wish for advice


@contextlib.contextmanager
def _handling(numbers: Sequence[signal.Signals], handler: Callable[[int, Any], object]) -> Iterator[None]:
    earlier = {number: signal.getsignal(number) for number in numbers}
    for number in numbers:
        signal.signal(number, signal.SIG_IGN if earlier[number] == signal.SIG_IGN else handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, earlier[number])


def _observe(folder: str, program: str, is_module: bool, args: Sequence[str]) -> int:
    """Run the program, and return its exit status. Ctrl-C is for it alone, so that what it has done gets advice."""
    command = [sys.executable, "-P", "-c", _START, folder, "module" if is_module else "script", program, *args]
    with (
        _handling([signal.SIGINT], lambda *_: None),
        subprocess.Popen(command, close_fds=False) as process,
        _handling(_ENDING, lambda number, _: process.send_signal(number)),
    ):
        return process.wait()


def _ending(status: int) -> str:
    if status < 0:
        return f"was ended by signal {-status}"
    return "was interrupted" if status == _INTERRUPTED else f"ended with status {status}" if status else ""


def advise_program(
    program: str, is_module: bool, args: Sequence[str], seconds: float | None
) -> tuple[int, Advice | None]:
    """Return the program's exit status as a shell gives it, and the advice, unless too little of the program ran."""
    with tempfile.TemporaryDirectory(prefix="jitfuse-", ignore_cleanup_errors=True) as folder:
        start = time.perf_counter()
        status = _observe(folder, program, is_module, args)
        observed_seconds = time.perf_counter() - start
        shell_status, saved = status if status >= 0 else 128 - status, Path(folder, observation.FILE)
        if not saved.exists() or -status in _ENDING:
            when = "" if saved.exists() else " before anything was measured"
            print(f"jitfuse: {program} {_ending(status) or 'ended'}{when}", file=sys.stderr)
            return shell_status, None
        from jitfuse.reports.advise.advisor import advise

        seen = pickle.loads(saved.read_bytes())
        if not seen.stacks:  # it could not be started, and Python has said why
            return shell_status, None
        with _handling(_ENDING, lambda number, _: sys.exit(128 + number)):
            advice = advise(seen, Path(folder), program, _ending(status), seconds, is_cell=False)
    return shell_status, dataclasses.replace(advice, observed_seconds=observed_seconds)
