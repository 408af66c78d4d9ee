"""Lets a function for the GPU use arrays of CuPy and PyTorch in place. `runtime/cuda/foreign/` does each call's work."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from jitfuse import _runtime
from jitfuse.base.loading import LOADING
from jitfuse.foreign import kinds, libraries
from jitfuse.target import gpu

if TYPE_CHECKING:
    from jitfuse import _cuda


def _access_of(function: Any) -> int:
    with LOADING:
        from jitfuse.foreign.access import access_of
    return access_of(function)


@functools.cache
def _boundary(package: str) -> _cuda.Boundary:
    return gpu.runtime().Boundary(libraries.BY_MODULE, functools.partial(kinds.kind_of, package), _access_of)


def lend_to(dispatcher: _runtime.Dispatcher, function: Any) -> None:
    """Have a dispatcher's calls get NumPy arrays in place of those on the GPU, and hand their results back."""
    boundary = _boundary(libraries.package_of(function))
    _runtime.set_boundary(dispatcher, boundary.address, boundary)
