"""Runs a user's program in this process, as the `python` command would."""

from __future__ import annotations

import builtins
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

_run_as_main = vars(runpy)["_run_module_as_main"]  # what `python -m` calls


def _run(folder: str, argv: Sequence[str], start: Callable[[dict[str, Any]], object]) -> Any:
    """Call `start` with the globals of a new `__main__`, and return the exit status as `sys.exit` takes it."""
    sys.argv[:] = argv
    sys.path[: not sys.flags.safe_path] = [folder]
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    try:
        start(vars(main))
    except SystemExit as exit:
        return exit.code
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def run_module(module: str, args: Sequence[str]) -> Any:
    return _run(os.getcwd(), ["-m", *args], lambda _: _run_as_main(module))


def run_script(script: str, args: Sequence[str]) -> Any:
    path = os.path.abspath(script)
    if pkgutil.get_importer(path):  # a folder or a zip file
        return _run(path, [script, *args], lambda _: _run_as_main("__main__", False))

    def start(names: dict[str, Any]) -> None:
        loader = SourceFileLoader("__main__", path)
        names.update(__file__=path, __cached__=None, __loader__=loader)
        exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), names)

    return _run(os.path.dirname(os.path.realpath(script)), [script, *args], start)
