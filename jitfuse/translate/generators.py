"""Lends random generators to a running loop, and takes back what it drew if it backs out."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def _address_of(name: str) -> int:
    """Zero if this NumPy does not export it."""
    library = ctypes.CDLL(np.random._generator.__file__)
    return ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value or 0


@dataclass(frozen=True)
class Function:
    """One of NumPy's distributions in C."""

    name: str

    @property
    def address(self) -> int:
        return _address_of(self.name)


@dataclass(frozen=True)
class Bits:
    """The bit generator of the object with this number."""

    number: int


@dataclass(frozen=True)
class Spare:
    """Two floats: whether a `RandomState` has a normal draw left over, and that draw."""

    number: int


def _bits(generator: Any) -> np.random.BitGenerator:
    return generator.bit_generator if type(generator) is np.random.Generator else generator._bit_generator


class Loan:
    def __init__(self, wanted: Sequence[Any], objects: list[Any]) -> None:
        self.addresses: list[int] = []
        self._states: dict[np.random.BitGenerator, Any] = {}
        self._spares: dict[np.random.RandomState, np.ndarray] = {}
        for what in wanted:
            self.addresses.append(what.address if type(what) is Function else self._lend(what, objects[what.number]))

    def _lend(self, what: Bits | Spare, generator: Any) -> int:
        if type(what) is Bits:
            self._states[_bits(generator)] = _bits(generator).state
            return _pointer_in(_bits(generator).capsule, b"BitGenerator")
        state = generator.get_state(legacy=False)
        return self._spares.setdefault(generator, np.array([state["has_gauss"], state["gauss"]])).ctypes.data

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with contextlib.ExitStack() as locks:
            for bits in sorted(self._states, key=id):
                locks.enter_context(bits.lock)
            yield

    def keep(self) -> None:
        for generator, (has_spare, spare) in self._spares.items():
            generator.set_state(generator.get_state(legacy=False) | {"has_gauss": int(has_spare), "gauss": spare})

    def undo(self) -> None:
        for bits, state in self._states.items():
            bits.state = state
