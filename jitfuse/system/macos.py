"""What is particular to macOS."""

import contextlib
import ctypes
import os

unpinned = contextlib.nullcontext


def cpu_count() -> int:
    """Return the number of performance cores. A step would wait for its part on an efficiency core."""
    count, size = ctypes.c_int(0), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    name = b"hw.perflevel0.logicalcpu"  # which macOS has had since version 12
    ctypes.CDLL(None).sysctlbyname(name, ctypes.byref(count), ctypes.byref(size), None, ctypes.c_size_t(0))
    return count.value or os.cpu_count() or 1


def trim_heap() -> None:
    ctypes.CDLL(None).malloc_zone_pressure_relief(None, ctypes.c_size_t(0))
