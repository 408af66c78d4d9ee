"""Counts the compiler's work, for `jitfuse.stats`."""

_counts = dict.fromkeys(
    ["traces", "plans_loaded", "kernels_compiled", "kernels_loaded", "primitives_created", "weights_packed"], 0
)


def count(name: str) -> None:
    _counts[name] += 1


def stats() -> dict[str, int]:
    """Return counts of the compiling that this process has done."""
    return dict(_counts)
