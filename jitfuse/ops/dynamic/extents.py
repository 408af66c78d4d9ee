"""Extents that the data decide, in a plan with control flow. Each is a symbol that a `Define` node sets.

Definitions are told that such an extent is at least two, and that it equals no extent of another form. The first is no
promise: `data_sizes.py` lists the definitions that are right for 0 and 1 too, and makes the plan exit before any other.

Pure nodes may run before the exit that guards them. So every view made here stays inside its array whatever the data,
and so does the first item of one that is empty.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir import symbols as in_graph
from jitfuse.ir.node import Compact, Constant, Define, Elementwise, Iota, Node, Reindex
from jitfuse.ops.core import conditions, convert, primitives
from jitfuse.ops.core.array import Array, Raw, Weak, new
from jitfuse.ops.core.native import native
from jitfuse.ops.core.program import current
from jitfuse.ops.scalars import python_ints

Span = tuple[ix.Index, ix.Extent, ix.Index]  # the first item, the number of items and the step

_MOST_ITEMS = 1 << 24  # of a new array whose size is an int with no tighter bound
# An array that may grow from turn to turn has room for so many items, or so many times an input's longest axis.
# A merge of two paths may copy all of that.
_COMMON_ROOM, _COMMON_GROWTH = 1 << 16, 4
_LONGEST_INLINED_MASK = 128  # a `Compact` is a step of its own, which a loop that is one kernel would have to call


def is_late(value: Raw) -> bool:
    """Return whether a value is an integer scalar that only a plan with control flow knows."""
    program = current()
    is_array = type(value) is Array and not value.ndim and value.dtype.kind in "iu"
    is_integer = is_array or (type(value) is Weak and value.type is int)
    return bool(program.control) and is_integer and program.is_late(value.node)


def as_int64(value: Raw) -> Node:
    """Return an integer scalar or a size as a node. A uint64 that does not fit becomes the largest int64."""
    graph = current().graph
    if not isinstance(value, Array | Weak):
        size = value if type(value) is ix.Expr else min(max(operator.index(value), -(2**62)), 2**62)
        return graph.iota((), size) if isinstance(size, ix.Expr) else graph.constant(size, np.int64)
    node = primitives.uncopied(value.node)
    if node.dtype == np.uint64:
        node = graph.elementwise("minimum", node, graph.constant(2**63 - 1, np.uint64))
    return node if node.dtype == np.int64 else graph.elementwise("cast", node, dtype=np.int64)


def _apply(op: str, *operands: Node | ix.Index) -> Node:
    return current().graph.elementwise(op, *(x if isinstance(x, Node) else as_int64(x) for x in operands))


def _identity(value: Raw) -> object:
    """Return a key that is the same for two integers only if they are equal."""
    if not isinstance(value, Array | Weak | Node):
        return str(value)
    node = primitives.uncopied(value if isinstance(value, Node) else value.node)
    if isinstance(node, Reindex):
        return node.operands[0], str(node.map)
    if isinstance(node, Elementwise) and any(operand.literal is not None for operand in node.operands):
        return node.op, node.dtype, *map(_identity, node.operands)
    return (
        str(node.expr) if isinstance(node, Iota) else node if node.literal is None else (node.dtype, str(node.literal))
    )


def _defined(key: object, value: Node, low: int, limit: ix.Index, **options: Any) -> ix.Index:
    program = current()
    if not isinstance(known := program.has_added(key), Define):
        program.note_added(key, known := program.define(value, low, limit, **options))
    return known.symbol.index


def place(value: Node, last: ix.Index, key: object, is_from_end: bool = False) -> ix.Index:
    """Return an int64 scalar as a size, clamped between 0 and `last`. Values with one key are equal."""
    key, last = ("place", key, str(last), is_from_end), ix.maximum(last, 0)
    clamped = value if isinstance(last, int) else _apply("minimum", value, last)
    return _defined(key, clamped, 0, last, sample=last if is_from_end else 0)


def extent(value: Node, limit: ix.Index, key: object = None) -> ix.Index:
    """Return an int64 scalar that is at most `limit` as an extent, which is 0 if the scalar is negative."""
    size = _defined(("extent", key or _identity(value), str(limit)), value, 0, limit, is_extent=True)
    current().require_long(size)
    return size


def as_extent(count: Raw, most: int = _MOST_ITEMS) -> ix.Index:
    """Return a late integer as an extent of a new array. The plan exits where it is negative or above `most`."""
    program, node = current(), as_int64(count)
    if isinstance(node, Iota) and program.sizes and ix.lone_atom(node.expr) in program.sizes.data_extents:
        return node.expr
    low, high = count.bounds or (-1, python_ints.magnitude(node))
    for op, end in [("less", 0)] * (low < 0) + [("greater", most)] * (high > most):
        test = program.graph.elementwise(op, node, program.graph.constant(end))
        program.exit_if(test, "the size of a new array is negative, or too large for the plan")
    return extent(node, min(high, most))


def in_common_room(x: Array) -> Array:
    """Return a new array with the bound that a loop's turns share, if they need one. The plan exits beyond it."""
    program, sizes = current(), current().sizes
    late = [axis for axis, size in enumerate(x.shape) if program.is_from_data(size)]
    if not (sizes and sizes.has_one_room and program.region and program.region.turn_number and len(late) == 1):
        return x
    size, width = x.shape[late[0]], math.prod(n for n in x.shape if type(n) is int)
    longest = (_COMMON_GROWTH * sizes.upper(n) for given in program.inputs.values() for n in given.value.shape)
    least: ix.Extent = max(_COMMON_ROOM // max(width, 1), 2)
    room = functools.reduce(ix.maximum, [least, *longest])
    if ix.lone_atom(size) in sizes.data_extents and ix.same_form(sizes.upper(size), room):
        return x
    if not program.has_added(key := ("fits", str(size))):
        program.exit_if(test := _apply("greater", size, room), "an array outgrows the plan's capacity for it")
        program.note_added(key, test)
    shape = (*x.shape[: late[0]], extent(as_int64(size), room), *x.shape[late[0] + 1 :])
    return x.reindexed(shape, ix.axes(shape), x.storage.order)


def as_shape(shape: Raw) -> Raw:
    """Return the shape of a new array, with extents in place of the integers that only the plan knows."""
    sizes = list(shape) if isinstance(shape, list | tuple) else [shape]
    if not (late := [axis for axis, size in enumerate(sizes) if is_late(size)]):
        return shape
    room = _MOST_ITEMS // max(math.prod(size for size in sizes if type(size) is int), 1)
    most = max(round(room ** (1 / len(late))), 2)
    return tuple(as_extent(size, most) if axis in late else size for axis, size in enumerate(sizes))


def _linear(node: Node) -> tuple[object, ix.Index]:
    """Return an integer as the identity of some value, and a size that is added to that."""
    node = primitives.uncopied(node)
    if isinstance(node, Elementwise) and node.op == "cast" and node.operands[0].dtype.kind in "iu":
        return _linear(node.operands[0])
    if node.literal is not None or (isinstance(node, Iota) and not current().is_late(node)):
        return None, node.expr if isinstance(node, Iota) else int(node.literal)
    if isinstance(node, Elementwise) and node.op in ("add", "subtract"):
        (a, left), (b, right) = map(_linear, node.operands)
        if b is None or (a is None and node.op == "add"):
            return a or b, left + right if node.op == "add" else left - right
    return _identity(node), 0


def _end(end: Raw, default: ix.Index, size: ix.Extent, low: int, high: ix.Index) -> Node | ix.Index:
    """Return an end of a slice, counted from the start of its axis, and clamped on the side that it may leave."""
    if end is None:
        return default
    if not is_late(end) and (type(end := convert.static(end)) is not ix.Expr or end.low >= 0):
        end = end if type(end) is ix.Expr else min(max(operator.index(end), -(2**61)), 2**61)
        return ix.minimum(end, high) if end >= 0 else ix.maximum(end + size, low)
    node = as_int64(end)
    if not (getattr(end, "bounds", None) and end.bounds[0] >= 0):
        wrapped = _apply("maximum", _apply("add", node, size), low)
        node = _apply("where", _apply("less", node, 0), wrapped, node)
    return _apply("minimum", node, high)


def _step(step: Raw, size: ix.Extent) -> tuple[int, ix.Index]:
    """Return the sign and the size of a slice's step. A late one is taken to be positive if it may be."""
    if not is_late(step):
        step = range(0, 0, 1 if step is None else convert.static(step)).step
        return (1, step) if step > 0 else (-1, -step)
    sign, node = -1 if step.bounds and step.bounds[1] <= 0 else 1, as_int64(step)
    current().exit_if(_apply("less_equal" if sign > 0 else "greater_equal", node, 0), "a step has an unexpected sign")
    length = node if sign > 0 else _apply("negative", _apply("maximum", node, -size - 1))
    return sign, _defined(("step", _identity(step), str(size)), _apply("minimum", length, size + 1), 1, size + 1)


def span(entry: slice, size: ix.Extent) -> Span:
    """Return what a slice selects of an axis, where the data decide a part of the slice or the axis's extent."""
    sign, step = _step(entry.step, size)
    is_plain = ix.same_form((sign, step), (1, 1))
    if ix.same_form(size, 0) or (entry.start is None and entry.stop is None and is_plain):
        return 0, size, 1
    if entry.start is None and entry.stop is None and ix.same_form((sign, step), (-1, 1)):
        return ix.maximum(size - 1, 0), size, -1
    low, high = (0, size) if sign > 0 else (-1, size - 1)
    start = _end(entry.start, low if sign > 0 else high, size, low, high)
    stop = _end(entry.stop, high if sign > 0 else low, size, low, high)
    reach, start_key = _apply("subtract", *(stop, start)[::sign]), (_identity(entry.start), str(size))
    if is_plain and is_late(entry.start) and is_late(entry.stop) and not current().is_from_data(size):
        (a, before), (b, after) = (_linear(as_int64(end)) for end in (entry.start, entry.stop))
        if a == b and 0 < (width := after - before) <= size:
            current().exit_if(_apply("not_equal", reach, width), "a slice is cut short")
            return place(start, size - width, start_key), width, 1  # type: ignore[arg-type]
    key = _trimmed(entry) or (_identity(entry.start), _identity(entry.stop), sign, str(step))
    count = reach if ix.same_form(step, 1) else _apply("floor_divide", _apply("add", reach, step - 1), step)
    if isinstance(start, Node):
        first = place(start, size - 1, start_key, is_from_end=sign < 0)
    else:
        first = ix.maximum(ix.minimum(start, size - 1), 0)
    least_step = ix.bounds(step)[0]
    return first, extent(count, (size + least_step - 1) // least_step, (key, str(size))), sign * step


def _trimmed(entry: slice) -> tuple[str, int] | None:
    """Return a key for the extent of `x[1:]`, `x[:-1]` and the like, which depends only on how many items they drop."""
    start, stop = 0 if entry.start is None else entry.start, entry.stop
    is_trim = entry.step is None and type(start) is int and (stop is None or (type(stop) is int and stop < 0))
    return ("without", start - (stop or 0)) if is_trim and start >= 0 else None


def _common(a: ix.Extent, b: ix.Extent) -> ix.Extent:
    """Return one form for two extents, of which the data decide at least one. The plan exits if they differ."""
    program = current()
    if not (known := program.has_added(("common", *sorted(map(str, (a, b)))))):
        program.exit_if(known := _apply("not_equal", a, b), "arrays whose lengths depend on the data differ in shape")
        if program.is_from_data(a) and program.is_from_data(b):
            known = program.define(as_int64(least := ix.minimum(a, b)), 0, least, is_extent=True)
        for pair in [(a, b), *((known.symbol, x) for x in (a, b) if isinstance(known, Define))]:
            program.note_added(("common", *sorted(map(str, pair))), known)
    return known.symbol.index if isinstance(known, Define) else b if program.is_from_data(a) else a


def _resized(x: Array, axis: int, size: ix.Extent, is_inside: bool) -> Array:
    """Return a view with another form of one extent. Unless that `is_inside` the old one, the items are clamped."""
    shape = list(x.shape)
    shape[axis] = size
    view = x.viewed(tuple(shape), ix.axes(tuple(shape)), x.strides)
    if is_inside:
        return view
    inside = (ix.maximum(ix.minimum(i, n - 1), 0) for i, n in zip(view.map, x.storage.value.shape))
    return dataclasses.replace(view, map=tuple(inside))


def matched(arrays: list[Array], axes: list[int]) -> list[Array]:
    """Return views in which one axis of each array has the same form, apart from the axes of extent 1."""
    program, sizes = current(), [x.shape[axis] for x, axis in zip(arrays, axes)]
    forms = list({str(size): size for size in sizes if not ix.same_form(size, 1)}.values())
    if len(forms) < 2 or not any(map(program.is_from_data, forms)):
        return arrays
    common, *others = sorted(forms, key=program.is_from_data)
    if not all(program.is_from_data(size) or size == 1 or size == common for size in others) or common == 1:
        raise Unsupported("arrays that may not broadcast")
    for size in filter(program.is_from_data, others):
        common = _common(common, size)
    is_least = program.is_from_data(common)
    return [
        _resized(x, axis, common, is_least) if program.is_from_data(size) and not ix.same_form(size, common) else x
        for x, axis, size in zip(arrays, axes, sizes)
    ]


def aligned(*values: Raw) -> list[Raw]:
    """Return the operands of a broadcast, with views in place of those whose extents must take another form."""
    found = list(values)
    for axis in range(-max((x.ndim for x in values if type(x) is Array), default=0), 0):
        places = [at for at, x in enumerate(found) if type(x) is Array and x.ndim >= -axis]
        for at, array in zip(places, matched([found[at] for at in places], [axis] * len(places))):
            found[at] = array
    return found


def shaped_as(value: Array, shape: tuple[ix.Extent, ...]) -> Array:
    """Return a value that is to be broadcast to a shape, with that shape's forms for its extents."""
    program = current()
    for axis in range(-min(value.ndim, len(shape)), 0):
        own, wanted = value.shape[axis], shape[axis]
        if (program.is_from_data(own) or program.is_from_data(wanted)) and not ix.same_form(own, wanted) and own != 1:
            _common(own, wanted)
            value = _resized(value, axis, wanted, is_inside=False)
    return value


def _symbols_of(x: Array) -> list[ix.Symbol]:
    """Return the symbols in a view that the data decide, the oldest first."""
    sizes, found = current().sizes, set(in_graph.symbols_in(x.geometry))
    return [symbol for symbol in sizes.of_data if symbol in found] if sizes else []


def likeness(x: Array, is_private: Callable[[Array], bool]) -> object:
    """Return a key that is the same for views which `choose` can merge, or None if there are none."""
    program, whole = current(), x.storage.value
    if not any(map(program.is_from_data, x.shape)) or any(map(program.is_from_data, whole.shape)):
        return None
    assert program.sizes
    symbols = _symbols_of(x)
    names = {symbol: ix.Symbol(f"m{at}", symbol.extent, symbol.low).index for at, symbol in enumerate(symbols)}
    ranges = [(s.low, program.sizes.of_data[s], s in program.sizes.data_extents) for s in symbols]
    form = in_graph.bound(x.geometry, names), ranges, x.dtype, x.part, x.writeable, x.warns_on_write
    return str(form), str((whole.shape, whole.dtype, x.storage.order)) if is_private(x) else x.storage


def choose(choices: list[tuple[Node, Array]]) -> Array:
    """Return one view for several that are alike, which is the one whose condition holds."""
    program, first = current(), choices[0][1]
    result, sizes = dataclasses.replace(first), {}
    for at, symbol in enumerate(_symbols_of(first)):
        value = conditions.selected([(condition, as_int64(_symbols_of(x)[at].index)) for condition, x in choices])
        sizes[symbol] = program.define_like(value, symbol)
    result.geometry = in_graph.bound(first.geometry, sizes)
    if any(x.storage is not first.storage for _, x in choices):
        items = conditions.selected([(condition, x.storage.value) for condition, x in choices])
        result.storage = new(items, first.storage.order).storage
    return result


def _flat(x: Array) -> Array:
    return x if x.ndim == 1 else x.reshape(x.size)


def _selected_count(mask: Array) -> ix.Index:
    count = primitives.reduce("add", primitives.cast(mask, np.int64), range(mask.ndim)).viewed((), [0] * mask.ndim)
    return extent(count.node, mask.size, ("nonzero", same_items(mask.node)))


def compressed(x: Array, mask: Array) -> Array:
    """Return the items of an array, in C order, where an array of bools of the same shape is true."""
    if ix.most(mask.size) > _LONGEST_INLINED_MASK:
        return native("compress", [(_flat(mask), 1), (_flat(x), 1)], (), (_selected_count(mask),), x.dtype)
    places, pick = flat_nonzero(mask), primitives.pick(0, x.size)
    return primitives.gather(_flat(x), places.shape, (pick.index,), {pick: places})


def flat_nonzero(mask: Array) -> Array:
    """Return the positions, in C order, of the true items of an array of bools."""
    program, size, length = current(), mask.size, _selected_count(mask)
    if ix.most(size) <= _LONGEST_INLINED_MASK:
        table = _by_running_sum(_flat(mask))
    else:
        if not (found := program.has_added(key := ("nonzero", same_items(mask.node)))):
            program.note_added(key, found := program.graph.add(Compact([_flat(mask).node], (size + 1,), np.int64)))
        table = new(found)
    return table.reindexed((length,), [ix.minimum(1, size) + ix.axes((length,))[0]])


def same_items(node: Node, depth: int = 4) -> object:
    """Return a key that is the same for two arrays only if they are equal."""
    node = primitives.uncopied(node)
    if isinstance(node, Elementwise) and depth:
        return node.op, node.dtype, node.libm, *(same_items(operand, depth - 1) for operand in node.operands)
    if isinstance(node, Constant) and not node.shape:
        return node.dtype, node.value.tobytes()
    return (same_items(node.operands[0], depth), str((node.shape, node.map))) if isinstance(node, Reindex) else node


def _by_running_sum(flags: Array) -> Array:
    """Return a table that has the positions of the true items from its second item on."""
    size, zero, ones = flags.size, primitives.constant(0, np.int64), primitives.cast(flags, np.int64)
    places = primitives.elementwise("where", flags, primitives.scan("add", ones, 0), zero)  # 0 takes the false ones
    table, pick = primitives.filled((size + 1,), zero), primitives.pick(0, size + 1)
    writes = current().writes
    table.scatter(flags.shape, (pick.index,), {pick: places}, primitives.positions(flags.shape, *ix.axes(flags.shape)))
    current().writes = writes  # no one else sees the table, so Python can still do the statement again
    return table


def nonzero(mask: Array) -> list[Array]:
    """Return the indices along each axis of the true items of an array of bools."""
    rest, found = flat_nonzero(mask), []
    for size in mask.shape[:0:-1]:
        divisor = convert.asarray(ix.maximum(size, 1))
        found.append(primitives.elementwise("remainder", rest, divisor))
        rest = primitives.elementwise("floor_divide", rest, divisor)
    return [rest, *found[::-1]]
