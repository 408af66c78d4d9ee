"""Reads, writes and makes arrays in memory. An expression is computed in one loop, into memory of its own."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen.builder import BOOL, I64, U8, Pointer, Vec, where
from jitfuse.translate import kinds, worth
from jitfuse.translate.flow import Flow
from jitfuse.translate.values import Lazy, Parts, View, part_dtype

Shape = tuple[Vec, ...]

_DATA, _MARKS = 0, 1  # words of a block
_SCALAR_INSTRUCTIONS_A_NS, _VECTOR_ITEMS_A_NS = 4, 16


def all_of(flow: Flow, conditions: Sequence[Vec]) -> Vec:
    return functools.reduce(operator.and_, conditions) if conditions else flow.const(True, BOOL)


def size(flow: Flow, shape: Shape) -> Vec:
    return functools.reduce(operator.mul, shape) if shape else flow.index(1)


def address(view: View, index: Sequence[Vec]) -> Pointer:
    first = view.data.fn.emit(f"inttoptr {view.data} to ptr")
    pointer = Pointer(view.data.fn, first, U8)
    for at, stride in zip(index, view.strides):
        pointer = pointer.at(at * stride)
    return Pointer(pointer.fn, pointer.ref, part_dtype(view.dtype))


def load(view: View, index: Sequence[Vec], lanes: int = 1) -> Parts:
    pointer = address(view, index)
    return (pointer.load(), pointer.at(1).load()) if view.dtype.kind == "c" else (pointer.load(lanes),)


def store(view: View, index: Sequence[Vec], parts: Parts, lanes: int = 1) -> None:
    pointer = address(view, index)
    for position, part in enumerate(parts):
        pointer.at(position).store(part.spread(lanes))


def overwrite(flow: Flow, view: View, index: Sequence[Vec], parts: Parts, lanes: int = 1) -> None:
    """A store that may have to be undone."""
    flow.writes += 1
    store(view, index, parts, lanes)
    if inputs := {root for root in view.roots if root >= 0}:
        flow.written |= inputs
        item = flow.address_of(address(view, index)) >> (view.dtype.itemsize.bit_length() - 1)
        flow.pointer(view.marks + item, U8).store(flow.const(1, U8, lanes))


def part_of(view: View, shape: Sequence[Vec], strides: Sequence[Vec], data: Vec | None = None) -> View:
    changes = {"shape": tuple(shape), "strides": tuple(strides), "is_whole": view.data.fn.const(False, BOOL)}
    return dataclasses.replace(view, data=view.data if data is None else data, **changes)  # type: ignore[arg-type]


def new(flow: Flow, dtype: np.dtype, shape: Shape) -> View:
    """In C order, and uninitialised."""
    kinds.array_tag(dtype, len(shape))
    held = flow.held_blocks()
    words = flow.on_stack([*held, *shape])
    block = flow.ask_runtime("new_array", flow.fresh_number(), words, len(held), dtype.itemsize, len(shape))
    flow.back_out_if(block.eq(0))
    strides = list(itertools.accumulate(shape[:0:-1], operator.mul, initial=flow.index(dtype.itemsize)))
    data, marks = (flow.pointer(block).at(word).load() for word in (_DATA, _MARKS))
    is_whole = flow.const(True, BOOL)
    return View(dtype, frozenset({kinds.MADE}), block, data, marks, is_whole, shape, tuple(strides[: len(shape)][::-1]))


def _is_dense(flow: Flow, view: View) -> Vec:
    return view.strides[-1].eq(view.dtype.itemsize) if view.shape else flow.const(True, BOOL)


def lazy(flow: Flow, array: View | Lazy) -> Lazy:
    if isinstance(array, Lazy):
        if array.writes != flow.writes:
            raise Unsupported("a write to an array in the middle of an expression")
        return array
    shape = array.shape
    spread = dataclasses.replace(array, strides=tuple(where(n.eq(1), 0, s) for n, s in zip(shape, array.strides)))
    is_column = not shape or shape[-1].constant == 1
    pairs = itertools.combinations(zip(shape, array.strides), 2)
    return Lazy(
        array.dtype,
        array.roots & {kinds.LARGE},
        shape,
        lambda index, lanes: load(spread, index[len(index) - len(shape) :], 1 if is_column else lanes),
        flow.const(array.dtype.kind != "c", BOOL) & (is_column or _is_dense(flow, spread)),
        all_of(flow, [(n <= 1) | (m <= 1) | (abs(outer) >= abs(inner)) for (n, outer), (m, inner) in pairs]),
        1,
        flow.writes,
    )


def repeated(flow: Flow, dtype: np.dtype, shape: Shape, parts: Parts) -> Lazy:
    is_dense = flow.const(dtype.kind != "c", BOOL)
    return Lazy(dtype, frozenset(), shape, lambda index, lanes: parts, is_dense, is_dense.like(True), 0, flow.writes)


def broadcast(flow: Flow, shapes: Sequence[Shape]) -> Shape:
    result = list(max(shapes, key=lambda shape: len(shape)))
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if extent.ref != (other := result[axis]).ref:
                flow.back_out_if(extent.ne(other) & extent.ne(1) & other.ne(1))
                result[axis] = where(other.eq(1), extent, other)
    return tuple(result)


def require_fit(flow: Flow, source: Shape, target: Shape) -> None:
    """That one broadcasts to the other."""
    if len(source) > len(target):
        raise Unsupported("a value with more axes than its destination")
    for extent, wanted in zip(source[::-1], target[::-1]):
        flow.back_out_if(extent.ne(wanted) & extent.ne(1))


@contextlib.contextmanager
def each_index(flow: Flow, shape: Shape) -> Iterator[list[Vec]]:
    with contextlib.ExitStack() as loops:
        yield [loops.enter_context(flow.loop(0, extent)) for extent in shape]


def pay_for(flow: Flow, source: Lazy, shape: Shape, is_dense: Vec | None = None) -> None:
    """Comes before a loop over it."""
    work = size(flow, shape) * (source.cost + 1)
    rate = flow.index(_SCALAR_INSTRUCTIONS_A_NS)
    rows = size(flow, shape[:-1])
    worth.spend(
        flow, rows + work / (rate if is_dense is None else where(is_dense, _VECTOR_ITEMS_A_NS, rate)), source.roots
    )


def _sweep(flow: Flow, source: Lazy, target: View, put: Callable[..., None]) -> None:
    """`target[...] = source`, where the two lie apart."""
    if not target.shape:
        return put(target, [], source.item([], 1))
    lanes, extent = flow.cpu.vector_bytes // 8, target.shape[-1]
    is_dense = source.is_dense & _is_dense(flow, target)
    pay_for(flow, source, target.shape, is_dense)
    has_vectors = target.dtype.kind != "c" and (extent.constant is None or extent.constant >= lanes)
    end = where(is_dense, extent & -lanes, 0) if has_vectors else flow.index(0)
    with each_index(flow, target.shape[:-1]) as outer:
        for start, stop, step in [(0, end, lanes)] * has_vectors + [(end, extent, 1)]:
            with flow.loop(start, stop, step) as at:
                put(target, [*outer, at], source.item([*outer, at], step), step)


def computed(flow: Flow, array: View | Lazy) -> View:
    """A copy in C order."""
    source = lazy(flow, array)
    _sweep(flow, source, result := new(flow, source.dtype, source.shape), store)
    return dataclasses.replace(result, roots=result.roots | source.roots)


def in_memory(flow: Flow, array: View | Lazy) -> View:
    if isinstance(array, View):
        return array
    if len(array.shape) > 1:
        flow.back_out_if(~array.is_c_ordered, "an array that is not in C order")
    return computed(flow, array)


def assign(flow: Flow, target: View, array: View | Lazy) -> None:
    """Of one dtype."""
    require_fit(flow, array.shape, target.shape)
    source = lazy(flow, array)
    source = lazy(flow, computed(flow, source)) if source.cost else source  # it may read the target
    source = dataclasses.replace(source, roots=source.roots | target.roots & {kinds.LARGE})
    _sweep(flow, source, target, functools.partial(overwrite, flow))


def positions(flow: Flow, mask: View | Lazy) -> View:
    """Where one with a single axis is true."""
    source = lazy(flow, mask)
    pay_for(flow, source, source.shape)
    found, count = new(flow, I64, source.shape), flow.variable(flow.index(0))
    with each_index(flow, source.shape) as index:
        store(found, [count.value], (index[0],))
        count.set(count.value + source.item(index, 1)[0].to(BOOL).to(I64))
    return computed(flow, part_of(found, [count.value], found.strides))
