"""Loop IR in, machine code out. Nothing here knows the graph, and only `jit` and `cpu` load LLVM."""

from jitfuse.codegen import sources

__all__ = ["sources"]
