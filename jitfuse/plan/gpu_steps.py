"""Loads a plan's kernels on the GPU. A module stays there for as long as some plan holds it."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from jitfuse.plan.data import Launch
from jitfuse.target import gpu

if TYPE_CHECKING:
    from jitfuse import _cuda

_steps: weakref.WeakValueDictionary[Launch, _cuda.Step] = weakref.WeakValueDictionary()


def launch_step(launch: Launch) -> _cuda.Step:
    if (step := _steps.get(launch)) is None:
        cuda = gpu.runtime()
        parameters = [(getattr(cuda.Parameter, kind), nbytes) for kind, nbytes in launch.parameters]
        step = _steps[launch] = cuda.Launch(cuda.Module(launch.ptx), "phase0", launch.threads, parameters)
    return step
