"""The GPU that plans are compiled for. Nothing of it loads until a function asks for one."""

import importlib
from typing import Any, NamedTuple

from jitfuse import system
from jitfuse.base.loading import LOADING

OLDEST_CAPABILITY = 75  # Turing's, for which all kernels are written


class Gpu(NamedTuple):
    name: str
    capability: int  # 90 for compute capability 9.0
    multiprocessors: int


def runtime() -> Any:
    """Return the extension that `_cuda.pyi` describes."""
    if not system.HAS_CUDA:
        raise RuntimeError('device="cuda" works only on Linux')
    with LOADING:
        return importlib.import_module("jitfuse._cuda")


def present() -> Gpu:
    """Return this process's GPU, or raise a `RuntimeError` that says what is missing."""
    found = Gpu(*runtime().describe_device())
    if found.capability < OLDEST_CAPABILITY:
        raise RuntimeError(
            f'device="cuda" needs a GPU of compute capability {OLDEST_CAPABILITY / 10} or more, '
            f"and the {found.name} has {found.capability / 10}"
        )
    return found
