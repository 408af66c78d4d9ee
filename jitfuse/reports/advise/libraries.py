"""Which libraries a trial may use.

Python code reaches the world only through calls that the sandbox sees. Machine code can write a file unseen, so a trial
loads only extensions that are known to do nothing but compute. Any other library is *outside*: a placeholder takes
its place.
"""

from __future__ import annotations

import functools
import sys
from importlib.machinery import ExtensionFileLoader
from types import ModuleType

COMPUTING = frozenset({
    "bottleneck", "cftime", "jitfuse", "llvmlite", "ml_dtypes", "numexpr", "numpy", "pandas", "PIL", "pywt", "scipy",
    "skimage", "sklearn", "statsmodels", "threadpoolctl", "yaml",
})  # fmt: skip
# These extensions of Python's and of the computing libraries reach the world without an audit event.
UNAUDITED = (
    "_curses", "_dbm", "_gdbm", "_multiprocessing", "_posixshmem", "_posixsubprocess", "_tkinter", "readline",
    "termios", "winsound", "scipy.io._fast_matrix_market._fmm_core", "scipy.odr", "PIL._imagingtk",
)  # fmt: skip
_PANDAS_STRINGS = ("pyarrow.lib", "pyarrow._compute")
_OUTSIDE = frozenset({
    "_ctypes", "_socket", "_sqlite3", "ctypes", "curses", "dbm", "ftplib", "http", "mmap", "multiprocessing", "shelve",
    "shutil", "smtplib", "socket", "sqlite3", "ssl", "subprocess", "tkinter", "turtle", "urllib", "webbrowser",
    "winsound", "IPython", "ipykernel", "ipywidgets",
})  # fmt: skip


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def may_load(extension: str) -> bool:
    package = package_of(extension)
    is_known = package in COMPUTING or package in sys.stdlib_module_names or extension in _PANDAS_STRINGS
    return is_known and not extension.startswith(UNAUDITED)


@functools.lru_cache(1)
def _with_unknown_extensions(modules: int) -> frozenset[str]:
    """Return the packages that have loaded machine code of their own. `modules` is the number that are loaded."""
    loaders = {
        name: ModuleType.__getattribute__(module, "__dict__").get("__loader__")  # which loads no lazy module
        for name, module in sys.modules.copy().items()
        if issubclass(type(module), ModuleType)
    }
    packages = {package_of(name) for name, loader in loaders.items() if isinstance(loader, ExtensionFileLoader)}
    return frozenset(packages - COMPUTING - sys.stdlib_module_names)


def is_outside(module: object) -> bool:
    """Return whether a trial gets a placeholder for the module of this name."""
    package = package_of(module)
    return package in _OUTSIDE or package in _with_unknown_extensions(len(sys.modules))
