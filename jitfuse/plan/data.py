"""A plan as data: the calls that build the runtime's plan, with names in the place of machine code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jitfuse.base.errors import Source
from jitfuse.ir.node import Input, ParallelDraw, Shape
from jitfuse.ir.onednn import Call, Slide
from jitfuse.plan.memory import Layout, Size


class KernelName(NamedTuple):
    """The machine code of a kernel."""

    name: str  # in the cache of kernels
    phases: int


class HostCall(NamedTuple):
    """What a step calls in Python, and which of its results the plan uses."""

    op: str
    source: Source | None
    function: Callable[..., Any]
    draws: bool
    fills: bool  # whether the function makes its result in the plan's memory
    results: tuple[tuple[int, Shape, np.dtype], ...]  # each with its position among the function's
    result_bytes: int


class Launch(NamedTuple):
    """A kernel for the GPU. Its first operand is the number of blocks."""

    ptx: str
    threads: int  # in a block
    parameters: tuple[tuple[str, int], ...]  # for each operand, the name of a `_cuda.Parameter` and its bytes


class GpuDraw(NamedTuple):
    recipe: ParallelDraw
    dtype: np.dtype
    launches: tuple[Launch, ...]


class LibraryArray(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in items
    alignment: int  # of its first item, in bytes


class LibraryCall(NamedTuple):
    """A call of cuBLASLt or cuDNN. The fields are those of its `GpuProduct` node."""

    dtype: np.dtype
    arrays: tuple[LibraryArray, ...]  # the result, and then the operands
    slides: tuple[Slide, ...] = ()
    epilogue: str = ""
    allows_tf32: bool = False


class Instruction(NamedTuple):
    """A call of a method of the runtime's `Plan`. Code is given by its kernel's number and its phase."""

    method: str
    args: tuple[Any, ...]


class PlanData(NamedTuple):
    inputs: tuple[Input | Size, ...]  # in the order in which it takes them
    results: tuple[Layout, ...]
    constants: tuple[np.ndarray, ...]
    addresses: tuple[tuple[int, str], ...]  # the constants that are to hold one, each with the name of its `Address`
    arena_bytes: int
    releases_gil: bool
    instructions: tuple[Instruction, ...]
    kernels: tuple[KernelName, ...]
    step_count: int  # with the steps in regions
    constant_bytes: int  # that it keeps alive
    compile_ns: float  # the estimate of what making it costs, with nothing cached
    is_for_gpu: bool = False
    inputs_overlap: bool = False  # whether it writes to one input and reads that memory through another

    def _first_arguments(self, method: str) -> list[Any]:
        return [args[0] for name, args in self.instructions if name == method]

    @property
    def numpy_calls(self) -> list[HostCall]:
        """The calls of NumPy that are not draws."""
        return [call for call in self._first_arguments("add_host") if not call.draws]

    @property
    def callbacks(self) -> list[HostCall]:
        return self._first_arguments("add_callback")

    @property
    def onednn_calls(self) -> list[Call]:
        return self._first_arguments("add_onednn")

    @property
    def needs_alignment(self) -> bool:
        """Whether it has steps that are not generated, and that would need a copy of an input that is not aligned."""
        return bool(self.is_for_gpu or self.onednn_calls or self._first_arguments("add_routine"))

    @property
    def exit_numbers(self) -> set[int]:
        return {args[1] for method, args in self.instructions if method == "add_exit"}
