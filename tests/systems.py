"""What tests ask of the operating system. One that cannot do without a facility is marked `needs("fork")` and so on."""

import contextlib
import ctypes
import os
import shutil
import signal
import sys
import threading

import numpy as np

FACILITIES = {
    "fork": hasattr(os, "fork"),
    "timers": hasattr(signal, "setitimer"),  # and signals that one thread or process sends to another
    "posix": os.name == "posix",  # modes of files, pipes with names, mprotect, limits on resources
    "linux": sys.platform == "linux",  # /proc, affinity, libgomp, CUDA
    "git": bool(shutil.which("git")),
    "longdouble": np.dtype(np.longdouble).itemsize > 8,  # one that is wider than float64
}


def let_everyone_write(path):
    if sys.platform != "win32":
        return os.chmod(path, 0o777)
    security, descriptor, access_list = ctypes.WinDLL("advapi32"), ctypes.c_void_p(), 4
    everyone_may_do_anything = "D:(A;;FA;;;WD)"
    convert = security.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert convert(everyone_may_do_anything, 1, ctypes.byref(descriptor), None)
    assert security.SetFileSecurityW(str(path), access_list, descriptor)


def protect(address, nbytes, readable=False):
    """Forbid writes to some pages, and reads too unless they stay readable."""
    span = ctypes.c_void_p(address), ctypes.c_size_t(nbytes)
    if sys.platform == "win32":
        assert ctypes.WinDLL("kernel32").VirtualProtect(*span, 2 if readable else 1, ctypes.byref(ctypes.c_uint32()))
    else:
        assert ctypes.CDLL(None).mprotect(*span, int(readable)) == 0


_ALARM = signal.SIGALRM if FACILITIES["timers"] else signal.SIGBREAK
_timers = []


def set_alarm(seconds):
    """Raise the signal of `alarm` after this long, in place of any that is due, or never if the time is 0."""
    if FACILITIES["timers"]:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        return
    while _timers:
        (timer := _timers.pop()).cancel()
        timer.join()
    if seconds:
        _timers.append(timer := threading.Timer(seconds, signal.raise_signal, [_ALARM]))
        timer.start()


@contextlib.contextmanager
def alarm(handler, after=0.05):
    before = signal.signal(_ALARM, lambda *_: handler())
    set_alarm(after)
    try:
        yield
    finally:
        set_alarm(0)
        signal.signal(_ALARM, before)
