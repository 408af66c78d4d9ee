"""CuPy runs the workloads as they are written, in NumPy's place."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
import workloads
from cupy.lib.stride_tricks import sliding_window_view
from gpu_system import Call, System


class _HostDraws:
    def __init__(self, generator: np.random.Generator) -> None:
        self._generator = generator

    def standard_normal(self, shape: tuple[int, ...]) -> Any:
        return cupy.asarray(self._generator.standard_normal(shape))


class CuPy(System):
    version = cupy.__version__

    def __init__(self) -> None:
        self._checked: set[str] = set()
        vars(workloads).update(
            np=cupy,
            sliding_window_view=sliding_window_view,
            LENGTHS=workloads.LENGTHS.tolist(),
            VALUES=cupy.asarray(workloads.VALUES),
            PAIRS=cupy.asarray(workloads.PAIRS),
        )

    def variants(self, name: str, function: Callable, args: tuple) -> list[Callable]:
        return [function]

    def bind(self, name: str, compiled: Callable, args: tuple) -> Call:
        """Draw NumPy's random numbers in the first call, which is the reference, and CuPy's own when timed."""
        generator = (lambda _: cupy.random.default_rng(1)) if name in self._checked else _HostDraws
        self._checked.add(name)
        args = tuple(generator(arg) if isinstance(arg, np.random.Generator) else arg for arg in args)
        return super().bind(name, compiled, args)
