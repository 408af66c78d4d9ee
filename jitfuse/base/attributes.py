"""Finds the dict in which an instance keeps its attributes, without running any of its class's code."""

import ctypes
from typing import Any

_generic_dict = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_void_p)(
    ("PyObject_GenericGetDict", ctypes.pythonapi)
)


def dict_of(instance: Any) -> dict[str, Any]:
    """Return an instance's own dict, or a new one if it has none. `vars` would ask the class, which may override it."""
    return _generic_dict(ctypes.py_object(instance), None) if type(instance).__dictoffset__ else {}
