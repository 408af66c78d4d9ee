"""Gets a kernel's machine code, and keeps count."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from jitfuse.base import counters
from jitfuse.base.log import log
from jitfuse.base.stack import on_large_stack
from jitfuse.base.stages import stage
from jitfuse.codegen import cache
from jitfuse.codegen.cpu import Cpu

if TYPE_CHECKING:
    from jitfuse.codegen.jit import Library


@stage("LLVM")
@on_large_stack
def machine_code(text: str, cpu: Cpu, phases: int, to_llvm: Callable[[], str]) -> Library:
    library, done = cache.library(text, cpu, phases, to_llvm)
    if done:
        counters.count(f"kernels_{done}")
        log.debug("%s %s", done, text)
    return library
