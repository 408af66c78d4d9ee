"""Lists of real numbers, or of tuples of them. All the lists of a loop hold boxes of one width."""

from __future__ import annotations

from jitfuse.base.errors import Unsupported
from jitfuse.codegen.builder import Pointer, Vec
from jitfuse.translate import boxes, kinds, values, worth
from jitfuse.translate.flow import Flow
from jitfuse.translate.kinds import Type
from jitfuse.translate.values import List, Value

_DATA, _LENGTH, _CAPACITY = 0, 2, 3  # words of a block


def _is_real(type_: Type) -> bool:
    return all(kind.tag in kinds.NUMBER_TYPES and len(values.own_slots(kind.tag)) == 1 for kind in type_)


def admit(flow: Flow, type_: Type) -> None:
    if not all(_is_real((kind,)) or (kind.items and all(map(_is_real, kind.items))) for kind in type_):
        raise Unsupported("a list of other things than real numbers and tuples of them")
    learned, before = flow.learned, flow.learned.item
    learned.item = kinds.join(before, type_)
    learned.has_grown |= learned.item != before


def new(flow: Flow) -> List:
    held = flow.held_blocks()
    block = flow.ask_runtime("new_list", flow.fresh_number(), flow.on_stack(held), len(held))
    flow.back_out_if(block.eq(0))
    return List(frozenset({kinds.MADE}), block)


def length(flow: Flow, items: List) -> Vec:
    return flow.pointer(items.block).at(_LENGTH).load()


def resize(flow: Flow, items: List, count: Vec) -> None:
    flow.written |= items.roots
    block = flow.pointer(items.block)
    with flow.when(count > block.at(_CAPACITY).load(), rare=True):
        flow.back_out_if(flow.ask_runtime("reserve", items.block, count).eq(0))
    block.at(_LENGTH).store(count)


def _box(flow: Flow, items: List, position: Vec) -> Pointer:
    return flow.pointer(flow.pointer(items.block).at(_DATA).load()).at(position * boxes.width(flow.learned.item))


def load(flow: Flow, items: List, position: Vec) -> Value:
    if not (type_ := flow.learned.item):
        raise Unsupported("an item of a list that is always empty")
    return values.put_together(type_, boxes.read(flow, type_, _box(flow, items, position)))


def store(flow: Flow, items: List, position: Vec, value: Value) -> None:
    admit(flow, type_ := values.type_of(value))
    flow.written |= items.roots
    boxes.write(flow, type_, values.taken_apart(flow, value), _box(flow, items, position))


def append(flow: Flow, items: List, value: Value) -> None:
    worth.save(flow, worth.AN_OPERATION)
    resize(flow, items, (end := length(flow, items)) + 1)
    store(flow, items, end, value)


def copy_to(flow: Flow, items: List, source: List, first: Vec, step: Vec, count: Vec) -> None:
    """Appends that many items of a list, which may be the same one."""
    with flow.loop(0, count) as at:
        append(flow, items, load(flow, source, first + step * at))


def remove(flow: Flow, items: List, position: Vec, count: Vec) -> None:
    old = length(flow, items)
    to, start, end = (flow.address_of(_box(flow, items, at)) for at in (position, position + count, old))
    with flow.when(position + count < old):
        flow.call("memmove", [to, start, end - start], to.dtype, 1)
    resize(flow, items, old - count)


def pop(flow: Flow, items: List, position: Vec) -> Value:
    value = load(flow, items, position)
    remove(flow, items, position, flow.index(1))
    return value
