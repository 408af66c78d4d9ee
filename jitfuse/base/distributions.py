"""Finds the C functions behind NumPy's random distributions, and the state inside a generator that they draw from."""

from __future__ import annotations

import ctypes
import functools
import struct
from typing import TypeVar

import numpy as np

from jitfuse import _runtime

_BIT_GENERATOR_BYTES = 5 * 8  # of NumPy's `bitgen_t`: a pointer to the state, and four to functions
_TRIALS, _FILLED_TRIALS = 128, 1_000
_TRIAL_PARAMETERS = {"standard_normal": (), "normal": (0.1, 0.3), "exponential": (0.3,)}

# For each of NumPy's functions whose arrays the runtime fills more quickly, the method that the fill is named after.
FILLED = {
    **dict.fromkeys(["random_standard_uniform", "random_uniform"], "uniform"),
    **dict.fromkeys(["random_standard_normal", "random_normal"], "normal"),
    **dict.fromkeys(["random_standard_exponential", "random_exponential"], "exponential"),
}

_Parameter = TypeVar("_Parameter")

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def function_address(name: str) -> int:
    """Return the address of a distribution, or 0 if none gives this NumPy's bits. It never exports the legacy ones."""
    if address := _runtime.LEGACY_DISTRIBUTIONS.get(name):
        return address if _draws_as_numpy_does(name.removeprefix("legacy_"), address) else 0
    if address := _runtime.FILLS.get(name):
        return address if _fills_as_numpy_does(name.removeprefix("fill_"), address) else 0
    library = ctypes.CDLL(np.random._generator.__file__)
    return ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value or 0


def fill_name(function: str) -> str | None:
    """Return the name of the runtime's function that draws a whole array as this one draws an item, if it has one."""
    name = f"fill_{FILLED.get(function)}"
    return name if function in FILLED and function_address(name) else None


def _draws_as_numpy_does(method: str, address: int) -> bool:
    """Try our copy of a legacy distribution. The compiler of either may have fused a product with a sum, as on Arm."""
    if (offset := legacy_offset()) is None:
        return False
    parameters, ours, theirs = _TRIAL_PARAMETERS[method], np.random.RandomState(0), np.random.RandomState(0)
    draw = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, *[ctypes.c_double] * len(parameters))(address)
    expected = getattr(theirs, method)(*parameters, size=_TRIALS).tolist()
    return [draw(id(ours) + offset, *parameters) for _ in expected] == expected


@functools.cache
def _learn_pcg64() -> bool:
    """Have the runtime measure NumPy's ziggurats, and return whether it could."""
    sample = np.random.PCG64(0)
    functions = [function_address(f"random_standard_{name}") for name in ("normal", "exponential")]
    if all(functions):
        _runtime.learn_pcg64(_pointer_in(sample.capsule, b"BitGenerator"), *functions)
    return all(functions)


def _fills_as_numpy_does(method: str, address: int) -> bool:
    """Try one of the runtime's fills, which rests on the layout of a PCG64 and on how NumPy uses its words."""
    if (offset := bits_offset(np.random.Generator)) is None or not _learn_pcg64():
        return False
    ours, theirs, drawn = np.random.default_rng(0), np.random.default_rng(0), np.empty(_FILLED_TRIALS)
    _runtime.fill_with_draws(address, offset, *shift_and_scale(method, (0.1, 0.3)), method == "uniform", ours, drawn)
    expected = getattr(theirs, method)(*(0.1, 0.3)[: 1 if method == "exponential" else 2], size=drawn.size)
    return drawn.tobytes() == expected.tobytes() and ours.random() == theirs.random()


def shift_and_scale(method: str, parameters: tuple[_Parameter, ...]) -> tuple[_Parameter | float, _Parameter | float]:
    """Return the two parameters of a fill, given those of the method, if it has any. Adding -0.0 changes no number."""
    if not parameters:
        return -0.0, 1.0
    return (-0.0, parameters[0]) if method == "exponential" else (parameters[0], parameters[1])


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
