"""The array that NumPy makes of a list of the plan."""

from __future__ import annotations

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir.node import Concatenate, Node
from jitfuse.ops.core import conditions, primitives
from jitfuse.ops.core.array import Array, new
from jitfuse.ops.core.program import current
from jitfuse.ops.dynamic import scalar_code as code
from jitfuse.ops.dynamic.list_items import Kind, Nested, Rows, Scalars, Tuples, shared_out
from jitfuse.ops.dynamic.lists import Items, List, Parts
from jitfuse.ops.dynamic.pools import Pool
from jitfuse.ops.dynamic.scalar_code import op


def _dtypes(leaf: Kind) -> list[np.dtype]:
    if type(leaf) is not Scalars and type(leaf) is not Rows:
        raise Unsupported("an array made of a list whose items are not numbers, or tuples or arrays of them")
    return [leaf.dtype] if isinstance(leaf, Rows) else list(map(np.dtype, leaf.types.members))


def _joined(kind: Kind, parts: Parts, rank: int, dtype: np.dtype) -> Node:
    """Return the items as an array, given their columns, in which they have this many axes."""
    graph = current().graph
    if isinstance(kind, Rows):
        return code.cast(parts[0], dtype)
    if isinstance(kind, Scalars):
        flags, payloads = kind.split(parts)
        return conditions.selected(list(zip([*flags, flags], [code.cast(p, dtype) for p in payloads])))  # type: ignore[list-item]
    fields = [_joined(*each, rank, dtype) for each in shared_out(kind.fields, parts)] if type(kind) is Tuples else []
    if len({field.shape[rank:] for field in fields}) != 1:
        raise Unsupported("an array made of a list whose items differ in shape")
    before, after = fields[0].shape[:rank], fields[0].shape[rank:]
    axes = ix.axes(shape := (*before, 1, *after))
    columns = [graph.reindex(field, shape, axes[:rank] + axes[rank + 1 :]) for field in fields]
    return graph.add(Concatenate(columns, (*before, len(fields), *after), dtype, axis=rank))


def _gathered(column: Array, places: Node) -> Node:
    current().enter(column.storage)
    pick, axes = primitives.pick(0, column.shape[0]), ix.axes(shape := (*places.shape, *column.shape[1:]))
    spread = current().graph.reindex(places, (*places.shape, *[1] * (column.ndim - 1)), axes[: places.ndim])
    return primitives.gather(column, shape, (pick.index, *axes[places.ndim :]), {pick: new(spread)}).node


def _columns(items: Items, count: ix.Extent) -> list[Node]:
    program, shape = current(), (count,)
    if not isinstance(items, List) or items.first is not None:
        places = code.as_node(items.place(primitives.positions(shape, *ix.axes(shape)).node))
        return [_gathered(column, places) for column in items.columns]
    for column in items.columns:
        program.enter(column.storage)
    shapes = [(count, *column.shape[1:]) for column in items.columns]
    return [program.graph.reindex(column.node, own, ix.axes(own)) for column, own in zip(items.columns, shapes)]


def _inner_columns(pool: Pool, handles: Node, width: int) -> list[Node]:
    """Return the columns of some lists with an axis for their items. The plan exits unless all have this many."""
    is_other = new(op("not_equal", _gathered(pool.lengths, handles), width))
    current().exit_if(is_other.any().node, "an array is made of lists that differ in length")
    axes = ix.axes(shape := (*handles.shape, width))
    starts = current().graph.reindex(_gathered(pool.starts, handles), shape, axes[:1])
    return [_gathered(column, op("add", starts, primitives.positions(shape, axes[1]).node)) for column in pool.columns]


def _has_dtype(kind: Kind, parts: Parts, dtype: np.dtype) -> Node:
    """Return whether some scalar in some columns has this dtype."""
    found = []
    for leaf, own in shared_out(kind.leaves, parts):
        if isinstance(leaf, Scalars) and dtype in _dtypes(leaf):
            flags = conditions.completed(leaf.split(own)[0])
            found.append(new(conditions.any_of(f for f, d in zip(flags, _dtypes(leaf)) if d == dtype)).any().node)
    return conditions.any_of(found)


def to_array(items: Items, inner: tuple[Pool, int] | None, is_index: bool, is_cast: bool) -> Array:
    """Return `np.array(items)`. The plan exits where that has not the rank and dtype that all types give.

    A list of lists comes with their pool and their likely length. An empty list that `is_index` is one of integers.
    If the array `is_cast`, any dtype that holds the items will do.
    """
    program, length = current(), items.length
    kind = inner[0].item if inner and type(items.item) is Nested else items.item
    kinds = [_dtypes(leaf) for leaf in kind.leaves]
    dtype = np.result_type(*(each for leaf in kinds for each in leaf))
    fits_none = is_cast or (dtype.kind in "iu" if is_index else dtype == np.float64)
    if type(items.item) is not Scalars or not fits_none:
        program.exit_if(op("equal", length, 0), "an array is made of an empty list")
    parts = _columns(items, program.define(length, 0, items.capacity, is_extent=True).symbol.index)
    if inner and kind is not items.item:
        parts = _inner_columns(inner[0], parts[0], inner[1])
    array = _joined(kind, parts, 1 if kind is items.item else 2, dtype)
    if not is_cast and not any(set(leaf) == {dtype} for leaf in kinds):
        is_other = conditions.all_of([op("not_equal", length, 0), conditions.negated(_has_dtype(kind, parts, dtype))])
        program.exit_if(is_other, f"an array that is made of a list is not {dtype}")
    return new(op("copy", array))
