"""Python's comparisons of the items of a list, and the algorithms that rest on them: those of `heapq`, and sorting.

Tuples that hold the same NaN object compare otherwise than those that hold two. So no NaN may enter a heap, or a list
that is sorted: the plan exits first.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ir.node import Node
from jitfuse.ops.core import conditions, convert, fp_errors
from jitfuse.ops.core.array import RELATIONS, new
from jitfuse.ops.core.program import current
from jitfuse.ops.dynamic import scalar_code as code
from jitfuse.ops.dynamic import union_calls, unions
from jitfuse.ops.dynamic.list_items import Kind, Scalars, Tuples, shared_out
from jitfuse.ops.dynamic.lists import Items, List, Parts
from jitfuse.ops.dynamic.scalar_code import Int, op

_RELATIONS = {"less": operator.lt, "equal": operator.eq}


def compares_as_a_tuple(cls: type) -> bool:
    return all(getattr(cls, f"__{name}__") is getattr(tuple, f"__{name}__") for name in (*RELATIONS, "hash"))


def is_of_numbers(kind: Kind) -> bool:
    """Return whether items are real numbers, or tuples of such items."""
    if isinstance(kind, Tuples):
        return compares_as_a_tuple(kind.cls) and all(map(is_of_numbers, kind.fields))
    return isinstance(kind, Scalars) and all(np.dtype(each).char in "?bBhHiIlLqQfd" for each in kind.types.members)


def _compared(relation: str, leaf: Any, a: Parts, b: Parts) -> Node:
    members = leaf.types.members
    if len(leaf.types.carriers) == 1 and (len(members) == 1 or np.float32 not in members):
        return op(relation, a[-1], b[-1])
    operands = [convert.weak(unions.from_parts(leaf.types, [new(p, scalar=True) for p in parts])) for parts in (a, b)]
    with fp_errors.unwatched():
        return unions.truth(union_calls.call(_RELATIONS[relation], operands, {}, union_calls.plain_call))


def _pairs(kind: Kind, a: Parts, b: Parts) -> list[tuple[Kind, Parts, Parts]]:
    if not is_of_numbers(kind):
        raise Unsupported("a comparison of items that are not real numbers, or tuples of them")
    a, b = ([part or current().graph.constant(0, dtype) for part, (dtype, _) in zip(x, kind.columns)] for x in (a, b))
    return [(leaf, x, y) for (leaf, x), (_, y) in zip(shared_out(kind.leaves, a), shared_out(kind.leaves, b))]


def is_less(kind: Kind, a: Parts, b: Parts) -> Node:
    *others, last = _pairs(kind, a, b)
    found = _compared("less", *last)
    for pair in reversed(others):
        found = conditions.any_of([_compared("less", *pair), conditions.all_of([_compared("equal", *pair), found])])
    return found


def is_equal(kind: Kind, a: Parts, b: Parts) -> Node:
    return conditions.all_of(_compared("equal", *pair) for pair in _pairs(kind, a, b))


def has_nan(kind: Kind, parts: Parts) -> Node:
    found = []
    for leaf, own in shared_out(kind.leaves, parts):
        if isinstance(leaf, Scalars):
            flags, payloads = leaf.split(own)
            used = conditions.completed(flags) if len(payloads) > 1 else [conditions.known(True)]
            floats = [(c, x) for c, x in zip(used, payloads) if x and x.dtype.kind == "f"]
            found += [conditions.all_of([condition, op("not_equal", x, x)]) for condition, x in floats]
    return conditions.any_of(found)


def exit_if_nan(kind: Kind, parts: Parts) -> None:
    current().exit_if(has_nan(kind, parts), "a NaN is compared with the items of a container")


def exit_if_any_nan(items: Items) -> None:
    if any(dtype.kind == "f" for dtype, _ in items.item.columns):
        found = items.find(lambda parts: has_nan(items.item, parts))
        current().exit_if(op("less", found, items.length), "a NaN is compared with the items of a container")


def _chosen(condition: Node, a: Parts, b: Parts) -> list[Node]:
    return [conditions.selected([(condition, x or y), (condition, y or x)]) for x, y in zip(a, b)]


# Heaps, item for item as `heapq` leaves them


def _rise(heap: Items, root: Int, hole: Int, item: Parts) -> None:
    """Put an item in a hole, or in place of an ancestor of that, no higher than a root."""

    def turn(position: Node) -> tuple[Node, list[Int]]:
        above = heap.get(parent := op("right_shift", op("subtract", position, 1), 1))
        rises = conditions.all_of([op("greater", position, root), is_less(heap.item, item, above)])
        heap.set(position, _chosen(rises, above, item))
        return rises, [parent]

    code.repeat(turn, hole)


def _sink(heap: Items, root: Int, length: Node, item: Parts) -> None:
    """Put an item in place of a root. The lesser children move up all the way from a leaf, and the item then rises."""

    def left_of(position: Int) -> Node:
        return op("add", op("multiply", position, 2), 1)

    def turn(position: Node) -> tuple[Node, list[Int]]:
        right = op("add", left := left_of(position), 1)
        is_left = conditions.any_of([op("equal", right, length), is_less(heap.item, heap.get(left), heap.get(right))])
        heap.set(position, heap.get(child := op("subtract", right, code.cast(is_left, np.int64))))
        return op("less", left_of(child), length), [child]

    hole = code.variable(root)
    with code.when(op("less", left_of(root), length)):
        code.assign(hole, *code.repeat(turn, root))
    _rise(heap, root, code.read(hole), item)


def push(heap: Items, item: Parts) -> None:
    heap.reserve(grown := op("add", length := heap.length, 1))
    _rise(heap, 0, length, item)
    heap.resize(grown)


def pop(heap: Items) -> list[Node]:
    last, least = heap.pop(-1), heap.get(0)
    _sink(heap, 0, heap.length, last)
    return least


def replace(heap: Items, item: Parts) -> list[Node]:
    least = heap.get(heap.position(0))
    _sink(heap, 0, heap.length, item)
    return least


def push_and_pop(heap: Items, item: Parts) -> list[Node]:
    least, length = heap.get(0), heap.length
    enters = conditions.all_of([op("greater", length, 0), is_less(heap.item, least, item)])
    with code.when(enters):
        _sink(heap, 0, length, item)
    return _chosen(enters, least, item)


def heapify(heap: Items) -> None:
    def settle(done: Node) -> None:
        _sink(heap, root := op("subtract", op("subtract", parents, 1), done), length, heap.get(root))

    parents = op("right_shift", length := heap.length, 1)
    code.for_each(parents, settle)


# Sorting


def sort(items: Items, precedes: Callable[[Parts, Parts], Node]) -> None:
    """Merge runs of doubling width, which keeps equal items in their order."""
    length, spare = items.length, List.empty(items.item, items.capacity)

    def merge_runs(width: Node) -> tuple[Node, list[Int]]:
        def merge(start: Node) -> tuple[Node, list[Int]]:
            middle = op("minimum", op("add", start, width), length)
            end = op("minimum", op("add", middle, width), length)

            def take(to: Node, left: Node, right: Node) -> tuple[Node, list[Int]]:
                is_ahead = conditions.any_of([op("equal", left, middle), precedes(items.get(right), items.get(left))])
                is_right = conditions.all_of([op("less", right, end), is_ahead])
                spare.set(to, items.get(op("where", is_right, right, left)))
                step, following = code.cast(is_right, np.int64), op("add", to, 1)
                places = [following, op("subtract", op("add", left, 1), step), op("add", right, step)]
                return op("less", following, end), list(places)

            code.repeat(take, start, start, middle)
            return op("less", end, length), [end]

        code.repeat(merge, 0)
        items.copy(0, spare, 0, length)
        return op("less", wider := op("multiply", width, 2), length), [wider]

    with code.when(op("greater", length, 1)):
        code.repeat(merge_runs, 1)
