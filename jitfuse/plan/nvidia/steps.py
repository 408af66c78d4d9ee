"""Makes the runtime's step for a call of cuBLASLt or cuDNN. Equal calls share one, while some plan holds it."""

from __future__ import annotations

import threading
import weakref
from typing import TYPE_CHECKING

from jitfuse.plan.data import LibraryCall
from jitfuse.plan.nvidia import cublas, cudnn
from jitfuse.plan.nvidia.calls import CallList
from jitfuse.target import gpu

if TYPE_CHECKING:
    from jitfuse import _cuda

_steps: weakref.WeakValueDictionary[LibraryCall, _cuda.Step] = weakref.WeakValueDictionary()
_preparing = threading.Lock()


def prepare(call: LibraryCall) -> CallList:
    return cudnn.prepare(call) if call.slides else cublas.prepare(call)


def library_step(call: LibraryCall, inputs_overlap: bool) -> _cuda.Step:
    """Return the step of a call. Inputs that overlap share memory on the GPU, and are aligned there only as items."""
    if inputs_overlap:
        call = call._replace(arrays=tuple(array._replace(alignment=call.dtype.itemsize) for array in call.arrays))
    cuda = gpu.runtime()
    with cuda.Context(), _preparing:
        if (step := _steps.get(call)) is None:
            prepared = prepare(call)
            calls = [
                (name, address, [(getattr(cuda.Source, source), value) for source, value in arguments])
                for name, address, arguments in prepared.calls
            ]
            step = _steps[call] = cuda.LibraryCalls(calls, prepared.arrays, prepared.workspace_bytes)
            step.owner = prepared
    return step
