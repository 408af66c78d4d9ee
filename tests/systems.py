"""What this operating system has. A test that cannot do without one of these is marked `needs("fork")` and so on."""

import ctypes
import os
import signal
import sys

import numpy as np

FACILITIES = {
    "fork": hasattr(os, "fork"),
    "timers": hasattr(signal, "setitimer"),  # and signals that one thread or process sends to another
    "posix": os.name == "posix",  # modes of files, pipes with names, mprotect, limits on resources
    "linux": sys.platform == "linux",  # /proc, affinity, libgomp, CUDA
    "windows": sys.platform == "win32",
    "longdouble": np.finfo(np.longdouble).nmant > 52,  # one that is wider than float64
}


def let_everyone_write(path):
    if sys.platform != "win32":
        return os.chmod(path, 0o777)
    security, descriptor, access_list = ctypes.WinDLL("advapi32"), ctypes.c_void_p(), 4
    everyone_may_do_anything = "D:(A;;FA;;;WD)"
    convert = security.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert convert(everyone_may_do_anything, 1, ctypes.byref(descriptor), None)
    assert security.SetFileSecurityW(str(path), access_list, descriptor)
