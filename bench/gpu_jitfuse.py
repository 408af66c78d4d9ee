"""jitfuse runs the workloads on CuPy arrays, or on NumPy arrays that it must copy in and out."""

import functools
from collections.abc import Callable

import cupy
from gpu_cases import map_arrays
from gpu_system import Call, System

import jitfuse


class Resident(System):
    def variants(self, name: str, function: Callable, args: tuple) -> list[Callable]:
        return [jitfuse.compile(function, device="cuda")]


class WithTransfers(Resident):
    def __init__(self) -> None:
        self._weights: dict[str, dict] = {}

    def place(self, args: tuple) -> tuple:
        return map_arrays(cupy.asnumpy, args)

    def bind(self, name: str, compiled: Callable, args: tuple) -> Call:
        if type(args[0]) is not dict:
            return functools.partial(compiled, *args)
        if name not in self._weights:
            self._weights[name] = jitfuse.freeze(args[0])
        return functools.partial(compiled, self._weights[name], *args[1:])
