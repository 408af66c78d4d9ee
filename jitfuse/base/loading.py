"""Large modules load on the first miss that needs them."""

import contextlib
import importlib
import logging  # noqa: F401  first, so that a fork takes its lock, which imports need, after this one
import os
import sys
import threading
from collections.abc import Iterator

from jitfuse import system
from jitfuse.base.heap import long_lived
from jitfuse.base.stack import on_large_stack

# Held meanwhile. A child that was forked in mid-import would wait for ever for the thread that it does not have.
LOADING = threading.RLock()
system.hold_across_forks(LOADING)


def preload(name: str) -> None:
    """Import a module whose own imports nest too deeply for a small stack."""
    if name not in sys.modules:
        _import(name)


@on_large_stack
def _import(name: str) -> None:
    with long_lived(), LOADING, _mapping_llvm():
        importlib.import_module(name)


@contextlib.contextmanager
def _mapping_llvm() -> Iterator[None]:
    """Have another thread map LLVM's library during the block."""
    import llvmlite.utils

    path = os.path.join(llvmlite.__path__[0], "binding", llvmlite.utils.get_library_name())
    helper = threading.Thread(target=on_large_stack(system.library_mapper(path)))
    if "llvmlite.binding" not in sys.modules:
        with contextlib.suppress(RuntimeError):  # no more threads can start, as at exit
            helper.start()
    try:
        yield
    finally:
        if helper.is_alive():
            helper.join()
