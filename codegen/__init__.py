"""Loop IR in, machine code out. Nothing here knows the graph."""

from jitfuse.codegen import sources

__all__ = ["sources"]
