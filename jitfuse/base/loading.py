"""Large modules load on the first miss that needs them."""

import importlib
import logging  # noqa: F401  first, so that a fork takes its lock, which imports need, after this one
import os
import sys
import threading

from jitfuse.base.heap import collecting_rarely
from jitfuse.base.stack import on_large_stack

# Held meanwhile. A child that was forked in mid-import would wait for ever for the thread that it does not have.
LOADING = threading.RLock()
os.register_at_fork(before=LOADING.acquire, after_in_parent=LOADING.release, after_in_child=LOADING.release)


def preload(name: str) -> None:
    """Import a module whose own imports nest too deeply for a small stack."""
    if name not in sys.modules:
        _import(name)


@on_large_stack
@collecting_rarely
def _import(name: str) -> None:
    with LOADING:
        importlib.import_module(name)
