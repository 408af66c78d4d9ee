"""Values as 64-bit words, which is how they come in, go out, and lie in lists.

A box is a tag, and then the kind's own slots or the boxes of a tuple's items. The parts of a number lie as in memory.
"""

from __future__ import annotations

import numpy as np

from jitfuse.codegen.builder import Pointer, Vec
from jitfuse.translate import kinds, values
from jitfuse.translate.flow import Flow
from jitfuse.translate.kinds import Type
from jitfuse.translate.values import Slots


def _own_words(tag: int) -> int:
    if tag in kinds.NUMBER_TYPES:
        return (np.dtype(kinds.NUMBER_TYPES[tag]).itemsize + 7) // 8
    return len(values.own_slots(tag))


def width(type_: Type) -> int:
    """The most words that a box of this type takes."""
    return 1 + max((_own_words(kind.tag) + sum(map(width, kind.items)) for kind in type_), default=0)


def _places(flow: Flow, tag: int, box: Pointer) -> dict[str, Pointer]:
    slots = enumerate(values.own_slots(tag).items())
    if tag in kinds.NUMBER_TYPES:
        return {name: Pointer(flow, box.at(1).ref, dtype).at(k) for k, (name, dtype) in slots}
    return {name: Pointer(flow, box.at(1 + k).ref, dtype) for k, (name, dtype) in slots}


def read(flow: Flow, type_: Type, box: Pointer) -> Slots:
    """The kinds of each item of a tuple must be of one width."""
    slots = {"tag": box.load()}
    for kind in type_:
        slots |= {name: place.load() for name, place in _places(flow, kind.tag, box).items()}
        start = 1
        for position, item in enumerate(kind.items):
            slots |= {f"{position}.{name}": slot for name, slot in read(flow, item, box.at(start)).items()}
            start += width(item)
    return slots


def write(flow: Flow, type_: Type, slots: Slots, box: Pointer, prefix: str = "") -> Vec:
    """Gives the number of words."""
    tag, words = slots[prefix + "tag"], flow.variable(flow.index(1))
    box.store(tag)
    for kind in type_:
        with flow.when(tag.eq(kind.tag) if len(type_) > 1 else flow.const(True, np.dtype(bool))):
            for name, place in _places(flow, kind.tag, box).items():
                place.store(slots[prefix + name])
            words.set(flow.index(1 + _own_words(kind.tag)))
            for position, item in enumerate(kind.items):
                words.set(words.value + write(flow, item, slots, box.at(words.value), f"{prefix}{position}."))
    return words.value
