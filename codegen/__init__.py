"""Loop IR in, machine code out. Nothing here knows the graph, and only `jit` and `cpu` load LLVM."""
