"""Loops, and what they run over."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from jitfuse.base.errors import Unsupported
from jitfuse.codegen.builder import Vec
from jitfuse.translate import arrays, lists, values, worth
from jitfuse.translate.choices import settled
from jitfuse.translate.flow import Flow, Label
from jitfuse.translate.values import Display, Either, List, Number, Value, View


@dataclass(frozen=True, eq=False)
class Items:
    """An iterable whose items are found by position. A list may grow meanwhile, so the length is asked each turn."""

    length: Callable[[], Vec]
    item: Callable[[Vec], Value]
    held: tuple[Value, ...] = ()  # whose memory must last
    is_reversible: bool = True


@dataclass(frozen=True, eq=False)
class Generated:
    """A generator expression, which hands each of its items to a function."""

    feed: Callable[[Callable[[Value], None]], None]


class Exits(NamedTuple):
    next_turn: Label
    exhausted: Label
    broken: Label


def _row(flow: Flow, array: View, position: Vec) -> Value:
    worth.save(flow, worth.AN_INDEX)
    if len(array.shape) > 1:
        return arrays.part_of(array, array.shape[1:], array.strides[1:], array.data + position * array.strides[0])
    flow.data_reads += 1
    return Number(array.dtype.type, arrays.load(array, [position]))


def one_of(items: tuple[Value, ...], position: Vec) -> Value:
    found = items[0]
    for at, item in enumerate(items[1:], 1):
        found = values.choose(position.eq(at), item, found)
    return found


def _not_none(flow: Flow, value: Either) -> Value:
    others = [(condition, option) for condition, option in values.options(value) if option != values.NONE]
    if len(others) > 1:
        raise Unsupported("a loop over a value that may be of several kinds")
    flow.back_out_if(~others[0][0])  # type: ignore[operator]
    return others[0][1]


def items_of(flow: Flow, value: Value) -> Items:
    if isinstance(value, Items):
        return value
    value = settled(flow, value.items if isinstance(value, Display) else value)
    value = _not_none(flow, value) if isinstance(value, Either) else value
    if isinstance(value, View) and value.shape:
        return Items(lambda: value.shape[0], lambda at: _row(flow, value, at), (value,))
    if isinstance(value, List):
        return Items(lambda: lists.length(flow, value), lambda at: _list_item(flow, value, at), (value,))
    if type(value) is tuple and value:
        return Items(lambda: flow.index(len(value)), lambda at: one_of(value, at), value)
    raise Unsupported(f"a loop over {values.describe(value)}")


def _list_item(flow: Flow, items: List, position: Vec) -> Value:
    flow.back_out_if(position >= lists.length(flow, items))  # as it may be when a list that is reversed shrinks
    return lists.load(flow, items, position)


@contextmanager
def repeating(flow: Flow, place: str) -> Iterator[Exits]:
    """The body is one turn. The caller then goes on at the two ways out."""
    exits, saved = Exits(flow.label(), flow.label(), flow.label()), flow.saved
    flow.saved, flow.loops = 0, flow.loops + 1
    with flow.cycle(place):
        yield exits
        if flow.go_on_at(exits.next_turn):
            worth.end_turn(flow)
    flow.saved = saved


def run_over(flow: Flow, place: str, items: Items, turn: Callable[[Value, Exits], None]) -> Exits:
    counter = flow.slot(flow.fresh_name())
    counter.store(flow.index(0))
    for number, value in enumerate(items.held):
        flow.assign(f"{place} holds {number}", value)
    with repeating(flow, place) as exits:
        position = counter.load()
        if flow.go_on_if(position < items.length(), exits.exhausted):
            counter.store(position + 1)
            with flow.attempt(flow.objections if flow.likelihood == 1 else []):
                turn(items.item(position), exits)
    for types in filter(None, (exits.exhausted.types, exits.broken.types)):
        for number in range(len(items.held)):
            del types[f"{place} holds {number}"]
    return exits


def for_each(flow: Flow, place: str, iterable: Value, take: Callable[[Value], None]) -> None:
    if isinstance(iterable, Generated):
        return iterable.feed(take)
    flow.go_on_at(run_over(flow, place, items_of(flow, iterable), lambda item, exits: take(item)).exhausted)
