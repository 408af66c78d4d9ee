"""All that the Python source asks of the operating system, under the same names on Linux, macOS and Windows."""

import sys
from _thread import RLock

if sys.platform == "win32":
    from jitfuse.system.windows import (
        OPEN_FLAGS,
        at_fork,
        c_functions,
        cpu_count,
        library_mapper,
        load_average,
        trim_heap,
        unpinned,
    )
    from jitfuse.system.windows_access import is_private
else:
    from jitfuse.system.posix import OPEN_FLAGS, at_fork, c_functions, is_private, library_mapper, load_average

    if sys.platform == "darwin":
        from jitfuse.system.macos import cpu_count, trim_heap, unpinned
    else:
        from jitfuse.system.linux import cpu_count, trim_heap, unpinned

HAS_CUDA = sys.platform == "linux"


def hold_across_forks(lock: RLock) -> None:
    """Make each fork wait for this lock, so that no child finds it held by a thread that the child lacks."""
    at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


__all__ = [
    "HAS_CUDA",
    "OPEN_FLAGS",
    "at_fork",
    "c_functions",
    "cpu_count",
    "hold_across_forks",
    "is_private",
    "library_mapper",
    "load_average",
    "trim_heap",
    "unpinned",
]
