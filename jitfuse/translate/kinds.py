"""What a value may be. Its tag says which when the loop runs, so a variable changes type just as in Python."""

from __future__ import annotations

import itertools
from typing import NamedTuple, TypeAlias

import numpy as np

from jitfuse.base.errors import Unsupported

# As in runtime/translated/boxes.hpp. Each of the last four is the first of a range.
UNBOUND, BOOL, INT, FLOAT, COMPLEX, LIST = range(6)
SCALAR, TUPLE, ARRAY, OBJECT = 32, 64, 1024, 4096
_AXES_A_TAG = 16

MOST_AXES, LONGEST_TUPLE, _DEEPEST_TUPLE = 8, 32, 3
DTYPES: dict[int, np.dtype] = {dtype.num: dtype for dtype in map(np.dtype, "?bBhHiIlLfdFD")}
NUMBER_TAGS: dict[type, int] = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}
NUMBER_TAGS |= {dtype.type: SCALAR + number for number, dtype in DTYPES.items()}
NUMBER_TYPES = {tag: cls for cls, tag in NUMBER_TAGS.items()}

# A root is the number of an input whose memory an array or a list may be in, or one of these.
MADE = -1  # by the loop
LARGE = -2  # not a place: it has too many items to be worth a translated loop

Roots: TypeAlias = frozenset[int]


class Kind(NamedTuple):
    tag: int
    roots: Roots = frozenset()
    items: tuple[Type, ...] = ()  # of a tuple


Type: TypeAlias = tuple[Kind, ...]  # in order of tag

NOTHING: Type = (Kind(UNBOUND),)


def array_tag(dtype: np.dtype, ndim: int) -> int:
    if dtype.num not in DTYPES or ndim > MOST_AXES:
        raise Unsupported(f"an array of {dtype} with {ndim} axes")
    return ARRAY + _AXES_A_TAG * dtype.num + ndim


def array_of(tag: int) -> tuple[np.dtype, int]:
    number, ndim = divmod(tag - ARRAY, _AXES_A_TAG)
    return DTYPES[number], ndim


def _depth(types: tuple[Type, ...]) -> int:
    return max((1 + _depth(kind.items) for kinds in types for kind in kinds if kind.items), default=0)


def tuple_kind(items: tuple[Type, ...]) -> Kind:
    if len(items) > LONGEST_TUPLE or _depth(items) >= _DEEPEST_TUPLE:
        raise Unsupported("a tuple that is long or deeply nested")
    return Kind(TUPLE + len(items), items=items)


def join(*types: Type) -> Type:
    """What may be of any of these."""
    by_tag: dict[int, Kind] = {}
    for kind in itertools.chain(*types):
        if (other := by_tag.setdefault(kind.tag, kind)) != kind:
            by_tag[kind.tag] = Kind(kind.tag, kind.roots | other.roots, tuple(map(join, kind.items, other.items)))
    return tuple(by_tag[tag] for tag in sorted(by_tag))
