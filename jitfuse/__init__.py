"""A compiler for unmodified NumPy functions."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

# Run from a checkout, this folder hides the installed package, which holds the extensions and `codegen`.
__path__ = pkgutil.extend_path(__path__, __name__)

from jitfuse import system

with system.unpinned():  # the runtime loads libgomp, which may pin the thread that does so
    importlib.import_module("jitfuse._runtime")

from jitfuse import nn
from jitfuse.base import sources  # noqa: F401  before the files that it looks at can change
from jitfuse.base.counters import stats
from jitfuse.base.errors import CompilerWarning, Unsupported
from jitfuse.base.frozen import freeze
from jitfuse.base.rules import Rule
from jitfuse.base.threads import get_num_threads, set_num_threads
from jitfuse.decorator import compile

# These bring in the whole compiler, so they load on first use.
_LAZY = {"explain": "reports.explain", "profile": "profiling", "Profile": "profiling"}

if TYPE_CHECKING:
    from jitfuse.profiling import Profile, profile
    from jitfuse.reports.explain import explain

    __version__: str
else:

    def __getattr__(name):
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("jitfuse")
        if name not in _LAZY:
            raise AttributeError(f"module 'jitfuse' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"jitfuse.{_LAZY[name]}"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *_LAZY, "__version__"})


def load_ipython_extension(shell: Any) -> None:
    """Add the `%%jitfuse` magic, for `%load_ext jitfuse`."""

    def advise(line: str, cell: str) -> None:
        """Run a cell, and say which functions should have `@jitfuse.compile`."""
        importlib.import_module("jitfuse.reports.advise.magic").advise_cell(shell, line, cell)

    shell.register_magic_function(advise, "cell", "jitfuse")


__all__ = [
    "CompilerWarning",
    "Profile",
    "Rule",
    "Unsupported",
    "compile",
    "explain",
    "freeze",
    "get_num_threads",
    "nn",
    "profile",
    "set_num_threads",
    "stats",
]
