"""Writes down the calls that build the runtime's plan, and answers them as the runtime will."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jitfuse.ir.onednn import Call
from jitfuse.plan.data import GpuDraw, HostCall, Instruction, Launch, LibraryCall
from jitfuse.plan.memory import Layout, Place

Placed = Sequence[tuple[Place, Layout]]
Uses = Sequence[tuple[Place, int, int, Place | None]]  # some memory, its bytes, a `Use`, and its bytes in use


class KernelSource(NamedTuple):
    """A kernel that may have yet to be compiled."""

    text: str  # its key
    phases: int
    to_llvm: Callable[[], str]
    hidden_lines: int = 0  # of code that takes time to compile, though the text does not spell it out

    @property
    def lines(self) -> int:
        return self.text.count("\n") + self.hidden_lines


class PlanWriter:
    """The methods are those of the runtime's `Plan`, which `runtime/plan/plan.hpp` describes."""

    def __init__(self, buffers: int) -> None:
        self.instructions: list[Instruction] = []
        self.kernels: list[KernelSource] = []
        self._numbers: dict[str, int] = {}  # of the kernels, by their text
        self._steps, self._buffers = 0, buffers

    def _step(self, method: str, *args: Any) -> int:
        self.instructions.append(Instruction(method, args))
        self._steps += 1
        return self._steps - 1

    def _number(self, kernel: KernelSource) -> int:
        if (number := self._numbers.setdefault(kernel.text, len(self.kernels))) == len(self.kernels):
            self.kernels.append(kernel)
        return number

    def step_count(self) -> int:
        return self._steps

    def add_kernel(
        self, kernel: KernelSource, phase: int, args: Sequence[Place], threaded: bool, pieces: int, tasks: int = 0
    ) -> None:
        self._step("add_kernel", self._number(kernel), phase, args, threaded, pieces, tasks)

    def add_chain(
        self,
        kernel: KernelSource,
        callees: Sequence[tuple[KernelSource, int]],
        args: Sequence[Place],
        pieces: int,
        tasks: int,
    ) -> None:
        """Add a threaded kernel. Its first argument is a constant that linking fills with the callees' addresses."""
        phases = [(self._number(callee), phase) for callee, phase in callees]
        self._step("add_chain", self._number(kernel), phases, args, pieces, tasks)

    def add_routine(self, name: str, args: Sequence[Place]) -> None:
        self._step("add_routine", name, args)

    def add_onednn(self, call: Call, args: Sequence[Place]) -> None:
        self._step("add_onednn", call, args)

    def add_check(
        self, items: tuple[Place, Layout], low: int, high: int, error: type | None, message: str, sizes: Sequence[Place]
    ) -> None:
        self._step("add_check", items, low, high, error, message, sizes)

    def add_host(self, call: HostCall, operands: Placed, results: Placed, sizes: Sequence[Place]) -> None:
        self._step("add_host", call, operands, results, sizes)

    def add_callback(self, call: HostCall, operands: Placed, results: Placed, sizes: Sequence[Place]) -> None:
        self._step("add_callback", call, operands, results, sizes)

    def add_uses(self, uses: Uses, on_device: bool) -> None:
        self._step("add_uses", uses, on_device)

    def set_exit_uses(self, uses: Uses) -> None:
        self.instructions.append(Instruction("set_exit_uses", (uses,)))

    def add_hand_over(self) -> None:
        self._step("add_hand_over")

    def add_launch(self, launch: Launch, args: Sequence[Place]) -> None:
        self._step("add_launch", launch, args)

    def add_exposure(self, memory: Place, address: Place) -> None:
        self._step("add_exposure", memory, address)

    def add_gpu_draw(self, draw: GpuDraw, operands: Placed) -> None:
        """Add a host step that takes the count, the exposed result and scratch, the generator, and its parameters."""
        self._step("add_gpu_draw", draw, operands)

    def add_library(self, call: LibraryCall, args: Sequence[Place]) -> None:
        self._step("add_library", call, args)

    def add_mark(self) -> None:
        self._step("add_mark")

    def add_exit(self, condition: Place, number: int, is_poll: bool, values: Placed, sizes: Sequence[Place]) -> None:
        self._step("add_exit", condition, number, is_poll, values, sizes)

    def add_cut(self, result: int, layout: Layout, sizes: Sequence[Place]) -> None:
        self._step("add_cut", result, layout, sizes)

    def begin_repeat(self, count: Place, counter: Place, test: Place | None) -> int:
        return self._step("begin_repeat", count, counter, test)

    def begin_branch(self, condition: Place) -> int:
        return self._step("begin_branch", condition)

    def begin_nest(self, kernel: KernelSource, args: Sequence[Place], pieces: int, generators: Sequence[Place]) -> int:
        return self._step("begin_nest", self._number(kernel), args, pieces, generators)

    def end_nest(self, nest: int, ends: Sequence[int]) -> None:
        self.instructions.append(Instruction("end_nest", (nest, ends)))

    def end_region(self, region: int, cycles: Sequence[Sequence[int]]) -> None:
        self.instructions.append(Instruction("end_region", (region, cycles)))

    def add_swappable(self, homes: Sequence[Place]) -> range:
        self._step("add_swappable", homes)
        self._buffers += len(homes)
        return range(self._buffers - len(homes), self._buffers)

    def add_homecoming(self, first: int, homes: Sequence[Place], live: int, nbytes: Place) -> None:
        self._step("add_homecoming", first, homes, live, nbytes)
