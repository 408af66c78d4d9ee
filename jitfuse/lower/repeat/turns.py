"""How the runtime learns the number of a repeat's turns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import I64
from jitfuse.codegen.loops import Buffer, Kernel, Position, Store, sizes_in
from jitfuse.lower.loop_step import add_kernel
from jitfuse.lower.steps import Memory, Place, Size, Workspace

WORK_A_LOOK = 1 << 21  # cycles between two looks at the clock, for Ctrl-C


class Counting:
    """The guards work out a count from the call's sizes. One that depends on a counter needs a kernel."""

    def __init__(self, count: ix.Index) -> None:
        self.memories: list[Memory] = [Size(count)]
        self._kernel: Kernel | None = None
        if not Size(count).is_given:
            body = Position("count", count), Store(cell := Buffer("a0", I64), 0, "count")
            self._kernel = Kernel((cell,), (body,), sizes_in(body))
            self.memories = [Workspace(8), *(Size(size.index) for size in self._kernel.sizes)]

    def emit(self, plan: Any, places: Mapping[Memory, Place]) -> Place:
        if self._kernel:
            add_kernel(self._kernel, plan, [places[memory] for memory in self.memories])
        return places[self.memories[0]]
