"""Runs a user's program in this process, as the `python` command would."""

from __future__ import annotations

import os
import runpy
import sys
import traceback
from collections.abc import Sequence
from typing import Any


def run_script(script: str, args: Sequence[str]) -> Any:
    """Run a script, and return its exit status as `sys.exit` takes it."""
    sys.argv[:] = [script, *args]
    sys.path[: not sys.flags.safe_path] = [os.path.dirname(os.path.realpath(script))]
    try:
        runpy.run_path(os.path.abspath(script), run_name="__main__")
    except SystemExit as exit:
        return exit.code
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0
