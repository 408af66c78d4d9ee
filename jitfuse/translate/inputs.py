"""Objects from outside as values."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any

from jitfuse._runtime import MISSING
from jitfuse.base.errors import Unsupported
from jitfuse.translate import boxes, kinds, lists, outside, values
from jitfuse.translate.flow import Flow
from jitfuse.translate.kinds import Kind
from jitfuse.translate.outside import ArrayPrint, Itself, ListPrint
from jitfuse.translate.values import Known, Value


def _unboxed(flow: Flow, number: int, kind: Kind) -> Value:
    if number not in flow.given:
        start = sum(boxes.width(values.type_of(value)) for value in flow.given.values())
        with flow.at_entry():
            flow.given[number] = values.put_together((kind,), boxes.read(flow, (kind,), flow.words("inputs").at(start)))
    return flow.given[number]


def follow(flow: Flow, step: outside.Step, start: int, key: Any) -> Value:
    number = flow.outside.follow(step, start, key)
    found, fingerprint = flow.outside.objects[number], flow.outside.fingerprint(number)
    match fingerprint:
        case Itself() if found is MISSING:
            raise Unsupported(f"reading {key}, which is a method of a library, a property, or missing")
        case Itself():
            return Known(flow.outside.constant(found))
        case ListPrint():
            lists.admit(flow, fingerprint.item)
            return _unboxed(flow, number, Kind(kinds.LIST, frozenset({number})))
        case ArrayPrint(tag, is_dense, is_large):
            array = _unboxed(flow, number, Kind(tag, frozenset({number, kinds.LARGE} if is_large else {number})))
            last = [flow.index(array.dtype.itemsize)] if is_dense else array.strides[-1:]
            return dataclasses.replace(array, strides=(*array.strides[:-1], *last))
    if type(found) in kinds.NUMBER_TAGS:
        return _unboxed(flow, number, Kind(kinds.NUMBER_TAGS[type(found)]))
    if type(found) is tuple and len(found) <= kinds.LONGEST_TUPLE:
        return tuple(follow(flow, operator.getitem, number, position) for position in range(len(found)))
    return Known(number)
