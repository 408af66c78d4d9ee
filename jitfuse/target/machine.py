import functools
import importlib

from jitfuse.base.loading import LOADING
from jitfuse.base.stack import on_large_stack
from jitfuse.codegen.cpu import Cpu, host


@functools.cache
@on_large_stack
def cpu() -> Cpu:
    with LOADING:
        importlib.import_module("jitfuse.codegen.jit")
        return host()


def streaming_bytes() -> int:
    """Results of this size would not stay in the caches, so they are written past them."""
    return 12 << 20
