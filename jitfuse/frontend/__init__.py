"""Python in, graph out: runs a function on tracers, behind a membrane that sees all it reads and does."""
