"""A compiler for unmodified NumPy functions."""

import pkgutil

# Run from a checkout, this folder hides the installed package, which holds the extensions and `codegen`.
__path__ = pkgutil.extend_path(__path__, __name__)

from jitfuse import nn
from jitfuse.base.counters import stats
from jitfuse.base.errors import CompilerWarning, Unsupported
from jitfuse.base.frozen import freeze
from jitfuse.base.threads import get_num_threads, set_num_threads
from jitfuse.decorator import compile
from jitfuse.explanation import explain

__all__ = [
    "CompilerWarning",
    "Unsupported",
    "compile",
    "explain",
    "freeze",
    "get_num_threads",
    "nn",
    "set_num_threads",
    "stats",
]
