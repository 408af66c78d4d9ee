"""Gets the machine code of a plan's kernels, and keeps count."""

from __future__ import annotations

from collections.abc import Sequence

from jitfuse import _runtime
from jitfuse.base import counters
from jitfuse.base.log import log
from jitfuse.base.stack import on_large_stack
from jitfuse.base.stages import stage
from jitfuse.codegen import cache
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.linker import Library
from jitfuse.plan.data import KernelName
from jitfuse.plan.writer import KernelSource


def _cached(kernel: KernelName, cpu: Cpu) -> Library | None:
    if not (found := cache.find(kernel.name)) and (found := cache.load(*kernel, cpu)):
        counters.count("kernels_loaded")
    return found


@stage("LLVM")
def cached_code(kernels: Sequence[KernelName], cpu: Cpu) -> list[Library] | None:
    """Return the code of each kernel, or None unless all of it is in memory or on disk."""
    found = [library for kernel in kernels if (library := _cached(kernel, cpu))]
    return found if len(found) == len(kernels) else None


@stage("LLVM")
def machine_code(kernels: Sequence[KernelName], sources: Sequence[KernelSource], cpu: Cpu) -> list[Library]:
    """Return the code of each kernel. Those that are not cached are compiled, on all threads."""
    found = {kernel.name: library for kernel in kernels if (library := _cached(kernel, cpu))}
    missing = {kernel: source for kernel, source in zip(kernels, sources) if kernel.name not in found}
    modules = {kernel.name: (source.to_llvm(), kernel.phases) for kernel, source in missing.items()}
    found |= cache.add(modules, cpu, _runtime.num_threads(), on_large_stack)
    for source in missing.values():
        counters.count("kernels_compiled")
        log.debug("compiled %s", source.text)
    return [found[kernel.name] for kernel in kernels]
