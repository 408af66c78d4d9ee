"""Captures control flow that depends on the data, by tracing every path through a function's statements."""
