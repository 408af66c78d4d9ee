"""The machine that a plan is compiled for."""

import functools
import importlib
from collections.abc import Callable
from dataclasses import replace

from jitfuse import _runtime
from jitfuse.base.loading import LOADING
from jitfuse.base.options import Options
from jitfuse.base.stack import on_large_stack
from jitfuse.codegen.cpu import Cpu, host_cpu
from jitfuse.codegen.records import record
from jitfuse.target import gpu
from jitfuse.target.gpu import Gpu
from jitfuse.target.onednn import Features, features

_FEWEST_THREADS = 4


@record
class Target:
    """What the passes and lowering know of a machine. They are given one, and never ask for the host's."""

    cpu: Cpu
    streaming_bytes: int = 12 << 20  # results of this size would not stay in the caches, so they are written past them
    # Gives None if there is no oneDNN. It is a function, so that only a plan with a product waits for oneDNN to load.
    onednn: Callable[[], Features | None] = features
    gpu: Gpu | None = None  # which does the array work, while the processor does the rest
    is_serial: bool = False  # whether one thread runs each kernel alone, as inside a chain
    # Some steps can do more work in all, for the same bits, on more threads. This is a power of two, and 1 for under 4.
    threads: int = 1


@functools.cache
@on_large_stack
def host() -> Target:
    """Return the machine that this process runs on."""
    with LOADING:
        importlib.import_module("jitfuse.codegen.linker")
        return Target(host_cpu())


def target_for(options: Options) -> Target:
    """Return the machine on which a function with these options runs."""
    if options.is_for_gpu:
        return replace(host(), gpu=gpu.present())
    threads = 1 << _runtime.team_size().bit_length() - 1
    return replace(host(), threads=threads) if threads >= _FEWEST_THREADS else host()
