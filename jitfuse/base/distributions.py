"""Finds the C functions behind NumPy's random distributions, and the state inside a generator that they draw from."""

from __future__ import annotations

import ctypes
import functools
import struct

import numpy as np

from jitfuse import _runtime

_BIT_GENERATOR_BYTES = 5 * 8  # of NumPy's `bitgen_t`: a pointer to the state, and four to functions
_TRIALS = 128
_TRIAL_PARAMETERS = {"standard_normal": (), "normal": (0.1, 0.3), "exponential": (0.3,)}

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def function_address(name: str) -> int:
    """Return the address of a distribution, or 0 if none gives this NumPy's bits. It never exports the legacy ones."""
    if address := _runtime.LEGACY_DISTRIBUTIONS.get(name):
        return address if _draws_as_numpy_does(name.removeprefix("legacy_"), address) else 0
    library = ctypes.CDLL(np.random._generator.__file__)
    return ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value or 0


def _draws_as_numpy_does(method: str, address: int) -> bool:
    """Try our copy of a legacy distribution. The compiler of either may have fused a product with a sum, as on Arm."""
    if (offset := legacy_offset()) is None:
        return False
    parameters, ours, theirs = _TRIAL_PARAMETERS[method], np.random.RandomState(0), np.random.RandomState(0)
    draw = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, *[ctypes.c_double] * len(parameters))(address)
    expected = getattr(theirs, method)(*parameters, size=_TRIALS).tolist()
    return [draw(id(ours) + offset, *parameters) for _ in expected] == expected


def _offset_of(contents: bytes, generator: object) -> int | None:
    found = ctypes.string_at(id(generator), type(generator).__basicsize__).find(contents)
    return found if found > 0 else None


@functools.cache
def bits_offset(kind: type) -> int | None:
    """Return where a `Generator` or a `RandomState` holds its `bitgen_t`, found by looking at one."""
    bits = np.random.MT19937(0)
    return _offset_of(ctypes.string_at(_pointer_in(bits.capsule, b"BitGenerator"), _BIT_GENERATOR_BYTES), kind(bits))


@functools.cache
def legacy_offset() -> int | None:
    """Return where a `RandomState` holds the address of its `bitgen_t`, followed by its spare normal draw."""
    if (bits := bits_offset(np.random.RandomState)) is None:
        return None
    generator = np.random.RandomState(0)
    generator.standard_normal()
    spare = generator.get_state(legacy=False)["gauss"]
    return _offset_of(struct.pack("Pid", id(generator) + bits, 1, spare), generator)
