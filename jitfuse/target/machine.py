from jitfuse.codegen.cpu import Cpu, host


def cpu() -> Cpu:
    return host()


def streaming_bytes() -> int:
    """Results of this size would not stay in the caches, so they are written past them."""
    return 12 << 20
