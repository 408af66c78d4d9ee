"""Keeps a trial's process from changing the world. It guards against a program's ordinary effects, not against malice.

The common effects are imitated, so that a function which has them can still be timed: text goes nowhere, and files go
to a scratch folder. An audit hook refuses all others, and an import hook refuses machine code that could bypass it.
"""

from __future__ import annotations

import builtins
import functools
import hashlib
import io
import multiprocessing.queues  # noqa: F401  before its extension is refused, as scikit-learn imports it
import os
import stat
import subprocess  # noqa: F401  before the extension that it needs is refused; its calls are audited
import sys
import tempfile
import warnings
from collections.abc import Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from jitfuse.reports.advise import libraries, restore
from jitfuse.reports.advise.placeholders import effects, placeholder

_REFUSED_EVENTS = (
    "os.", "shutil.", "socket.", "sqlite3.", "subprocess.", "syslog.", "webbrowser.", "winreg.", "_winapi.", "fcntl.",
    "resource.prlimit", "signal.pthread_kill",
)  # fmt: skip
_HARMLESS_EVENTS = frozenset({
    "os.add_dll_directory", "os.chdir", "os.fwalk", "os.getxattr", "os.listdir", "os.listxattr", "os.putenv",
    "os.scandir", "os.unsetenv", "os.walk", "socket.gethostname", "winreg.OpenKey", "winreg.OpenKey/result",
    "winreg.QueryValue", "winreg.EnumKey", "winreg.EnumValue",
})  # fmt: skip
_PATH_EVENTS = {"os.mkdir": 1, "os.remove": 1, "os.rename": 2, "os.rmdir": 1, "os.utime": 1, "os.chmod": 1}
_IMITATED = ("chmod", "mkdir", "mkfifo", "mknod", "remove", "rename", "replace", "rmdir", "symlink", "system", "unlink")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_real_open, _real_import = builtins.open, builtins.__import__


class Refused(PermissionError):
    """The function tried something that a trial may not do."""


class _Discard(io.RawIOBase):
    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        effects.setdefault("it prints")
        return len(data)


class _KnownExtensionsOnly:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not libraries.may_load(name):
            found = PathFinder.find_spec(name, path)
            if name.startswith(libraries.UNAUDITED) or (found and isinstance(found.loader, ExtensionFileLoader)):
                raise ImportError(f"a trial does not load {name}, since its effects cannot be seen", name=name)
        return None


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    """Import as usual, but give the user's code a placeholder for a library that is outside."""
    if level or name in restore.modules or (globals or {}).get("__name__") not in restore.modules:
        return _real_import(name, globals, locals, fromlist, level)
    try:
        if not libraries.is_outside(name):
            return _real_import(name, globals, locals, fromlist, level)
    except ModuleNotFoundError:
        raise
    except ImportError:
        pass
    return placeholder(libraries.package_of(name))


def _is_loaded_for_computing() -> bool:
    """Return whether the code that asks ctypes for a library belongs to one that only computes."""
    frame: Any = sys._getframe(2)
    while libraries.package_of(module := frame.f_globals.get("__name__")) == "ctypes":
        frame = frame.f_back
    return libraries.package_of(module) in libraries.COMPUTING and "ctypeslib" not in module


class _Sandbox:
    def __init__(self, scratch: Path) -> None:
        self._scratch = os.path.join(os.path.realpath(scratch), "")

    def _is_scratch(self, path: Any) -> bool:
        return not isinstance(path, int) and os.path.realpath(os.fsdecode(path)).startswith(self._scratch)

    def _may_open(self, path: Any, flags: int) -> bool:
        if isinstance(path, int) or os.fsdecode(path) == os.devnull or self._is_scratch(path):
            return True
        if flags & _WRITING:
            return False
        kind = os.stat(path).st_mode if os.path.exists(path) else stat.S_IFREG
        return stat.S_ISREG(kind) or stat.S_ISDIR(kind)  # reading a pipe or a device would use its data up

    def audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            what = None if self._may_open(args[0], args[2]) else f"it opens {os.fsdecode(args[0])}"
        elif event == "ctypes.dlopen":
            what = None if _is_loaded_for_computing() else "it loads a library with ctypes"
        elif event in _PATH_EVENTS and all(map(self._is_scratch, args[: _PATH_EVENTS[event]])):
            what = None
        else:
            what = f"it calls {event}" if event.startswith(_REFUSED_EVENTS) and event not in _HARMLESS_EVENTS else None
        if what:
            effects.setdefault(what)
            raise Refused(what)

    def open(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        """Open a file, or its twin in the scratch folder if it is written or has been."""
        if not isinstance(file, int) and not self._is_scratch(file) and os.fsdecode(file) != os.devnull:
            twin = self._scratch + hashlib.sha256(os.fsencode(os.path.abspath(file))).hexdigest()
            if "r" not in mode or os.path.exists(twin):
                effects.setdefault(f"it writes {os.path.basename(os.fsdecode(file))}")
                file, mode = twin, mode.replace("x", "w")
        return _real_open(file, mode, *args, **kwargs)

    def imitate(self, real: Any, *args: Any, **kwargs: Any) -> Any:
        """Make a call of `os` that concerns the scratch folder alone, and skip any other."""
        paths = [arg for arg in args if isinstance(arg, str | bytes | os.PathLike)]
        if paths and all(map(self._is_scratch, paths)) and not any(kwargs.values()):
            return real(*args)
        effects.setdefault(f"it calls os.{real.__name__}")
        return 0


def enter(scratch: Path) -> None:
    """Confine this process for good. It must have no file open that belongs to the user."""
    sandbox = _Sandbox(scratch)
    sys.dont_write_bytecode, tempfile.tempdir = True, str(scratch)
    sys.stdout = sys.stderr = io.TextIOWrapper(_Discard(), "utf-8", "replace", write_through=True)
    warnings.showwarning = lambda *args, **kwargs: None
    for name in [name for name in sys.modules if name.startswith(libraries.UNAUDITED)]:
        del sys.modules[name]
    sys.meta_path.insert(0, _KnownExtensionsOnly())
    vars(builtins).update(open=sandbox.open, __import__=_import, display=placeholder("IPython"))
    vars(io).update(open=sandbox.open)
    vars(os).update(
        {name: functools.partial(sandbox.imitate, vars(os)[name]) for name in _IMITATED if name in vars(os)}
    )
    sys.addaudithook(sandbox.audit)
