"""The graph's primitives, on arrays. Every definition comes down to these and to the views of `Array`."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.base.floats import real_dtype
from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ir.graph import broadcast_shapes
from jitfuse.ir.node import (
    Check,
    Concatenate,
    Contract,
    Elementwise,
    Gather,
    Host,
    Iota,
    Item,
    Node,
    Order,
    Reduce,
    Scan,
    Shape,
)
from jitfuse.ops.core import fp_errors
from jitfuse.ops.core.array import Array, compiles, new, result_order
from jitfuse.ops.core.program import Map, current

SHORTEST_RUN = 12


def constant(value: Any, dtype: Any = None) -> Array:
    with fp_errors.computing_constants() if dtype is not None else contextlib.nullcontext():
        array = np.asarray(value, dtype)
    if not compiles(array.dtype):
        raise Unsupported(f"dtype {array.dtype} is not compiled")
    return new(current().graph.constant(array), None if array.flags.c_contiguous else layout.order_of(array.strides))


def filled(shape: Shape, value: Array, order: Order | None = None) -> Array:
    if broadcast_shapes(shape, value.shape) != shape or any(extent < 0 for extent in shape):
        raise ValueError("the value does not broadcast to the shape")
    return new(current().graph.broadcast(value.node, shape), order)


def positions(shape: Shape, expr: ix.Index) -> Array:
    """Return an int64 array whose items are `expr`, in the variables `ix.axes(shape)`."""
    return new(current().graph.add(Iota((), shape, np.int64, expr=expr)))


def elementwise(op: str, *operands: Array, dtype: Any = None) -> Array:
    """Apply one of `ELEMENTWISE`, with no promotion. A 0-d result is a NumPy scalar, as from a ufunc."""
    node = current().graph.elementwise(op, *(operand.node for operand in operands), dtype=dtype)
    return new(node, result_order(node.ndim, operands), scalar=True)


def cast(x: Array, dtype: Any) -> Array:
    """Return `x` itself if it has this dtype, or else a new array."""
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    if not compiles(dtype):
        raise Unsupported(f"dtype {dtype} is not compiled")
    if "c" not in (x.dtype.kind, dtype.kind):
        result = elementwise("cast", x, dtype=dtype)
        fp_errors.watch_cast(result, x)
        return result
    real, imag = parts(x)
    if dtype.kind == "b":
        return elementwise("bitwise_or", cast(real, bool), cast(imag, bool))
    if dtype.kind != "c":
        raise Unsupported("a cast that discards an imaginary part, of which NumPy warns")
    return from_parts(cast(real, real_dtype(dtype)), cast(imag, real_dtype(dtype)))


def parts(z: Array) -> tuple[Array, Array]:
    """Return the real and imaginary parts, as new arrays."""
    if z.dtype.kind != "c":
        return z, constant(0, z.dtype)
    dtype = real_dtype(z.dtype)
    return elementwise("real", z, dtype=dtype), elementwise("imag", z, dtype=dtype)


def from_parts(real: Array, imag: Array) -> Array:
    return elementwise("complex", real, imag, dtype=np.result_type(real.dtype, np.complex64))


def _step(first: Array, second: Array) -> tuple[int, ...] | None:
    """Return how far the second array lies from the first in their storage, if it is otherwise the same view."""
    if first.storage is not second.storage or first.part or second.part or not ix.same_form(first.shape, second.shape):
        return None
    step: tuple[Any, ...] = tuple(after - before for before, after in zip(first.map, second.map))
    return step if all(type(n) is int for n in (*step, *first.shape)) else None


def _runs(pieces: Sequence[Array], axis: int) -> Iterator[Node]:
    """Yield the nodes of the pieces. Many at even steps in one storage, as the rows of a table are, make one."""
    start = 0
    while start < len(pieces):
        first, end = pieces[start], start + 1
        step = _step(first, pieces[end]) if len(pieces) - start >= SHORTEST_RUN else None
        while step is not None and end < len(pieces) and _step(pieces[end - 1], pieces[end]) == step:
            end += 1
        if step is None or end - start < SHORTEST_RUN:
            yield first.node
            start += 1
            continue
        extent = first.shape[axis]
        index = list(ix.axes(shape := (*first.shape[:axis], extent * (end - start), *first.shape[axis + 1 :])))
        piece, index[axis] = index[axis] // extent, index[axis] % extent
        mapping = [at + piece * by for at, by in zip(ix.compose(first.map, first.shape, index), step)]
        yield current().graph.reindex(first.storage.value, shape, mapping)
        start = end


def concatenate(pieces: Sequence[Array], axis: int, order: Order | None = None) -> Array:
    """Join arrays of one dtype, whose other axes agree."""
    before, after = pieces[0].shape[:axis], pieces[0].shape[axis + 1 :]
    if any(p.ndim != pieces[0].ndim or (p.shape[:axis], p.shape[axis + 1 :]) != (before, after) for p in pieces):
        raise ValueError("the shapes of the pieces do not agree")
    shape = (*before, sum(piece.shape[axis] for piece in pieces), *after)
    nodes = list(_runs([piece for piece in pieces if piece.shape[axis]], axis)) or [pieces[0].node]
    graph = current().graph
    return new(nodes[0] if len(nodes) == 1 else graph.add(Concatenate(nodes, shape, nodes[0].dtype, axis=axis)), order)


def reduce(op: str, x: Array, axes: Sequence[int]) -> Array:
    """Reduce `x` in its own dtype by one of `FOLDS`, over axes that are not empty. They stay, with extent 1."""
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    dtype = np.int64 if op.startswith("arg") else x.dtype
    fp_errors.watch_fold(op, x, axes)
    node = current().graph.add(Reduce([x.node], shape, dtype, op=op, axes=tuple(sorted(axes))))
    return new(node, result_order(x.ndim, [x]))


def scan(op: str, x: Array, axis: int) -> Array:
    fp_errors.watch_fold(op, x, [axis])
    return new(current().graph.add(Scan([x.node], x.shape, x.dtype, op=op, axis=axis)), result_order(x.ndim, [x]))


def contract(a: Array, b: Array, reduced: int, name: str = "matmul") -> Array:
    """Return `a * b`, of one rank and dtype, summed over the last `reduced` axes."""
    full = broadcast_shapes(a.shape, b.shape)
    shape = full[: len(full) - reduced]
    if 0 in full:
        return filled(shape, constant(0, a.dtype))
    fp_errors.watch_product(a, b, full[len(shape) :])
    result = new(current().graph.add(Contract([a.node, b.node], shape, a.dtype, op=name, reduced=reduced)))
    if current().is_from_data(depth := math.prod(full[len(shape) :])):  # a GEMM of no depth stores nothing
        return unless_empty(result, depth, constant(0, a.dtype))
    return result


def pick(number: int, extent: ix.Extent) -> ix.Var:
    """Return the variable that stands, in the map of a gather or scatter, for the items of an index array."""
    return ix.Var(f"pick{number}", extent)


def gather(x: Array, shape: Shape, mapping: Map, picks: dict[ix.Var, Array], order: Order | None = None) -> Array:
    """Return `out[i] = x[mapping(i)]`. The int64 arrays in `picks` broadcast to `shape`, and are clamped unchecked."""
    operands = [x.node, *(index.node for index in picks.values())]
    return new(current().graph.add(Gather(operands, shape, x.dtype, map=tuple(mapping), picks=tuple(picks))), order)


def uncopied(node: Node) -> Node:
    return uncopied(node.operands[0]) if isinstance(node, Elementwise) and node.op == "copy" else node


def _check(value: Node, low: int, high: int, error: type[Exception], message: str, *size: Node) -> Node:
    """Add what raises unless a 0-d int64 is in a range, and return it."""
    program, graph = current(), current().graph
    if not (exits := program.needs_python_to_raise()):
        program.before_fallible()
    if program.is_quick_to_peek(value) and not low <= (found := program.peek(value)) <= high:
        raise error(message.format(found, *map(program.peek, size)))
    if exits:
        ends = (graph.elementwise(op, value, graph.constant(end)) for op, end in (("less", low), ("greater", high)))
        program.leave_error_to_python(outside := graph.elementwise("bitwise_or", *ends), f"{error.__name__} is handled")
        return outside
    return graph.add(Check([value, *size], (), np.int64, low=low, high=high, error=error, message=message))


def unless_empty(value: Array, size: ix.Extent, default: Array) -> Array:
    """Return a value, or the default where the data make a size 0."""
    if not current().is_from_data(size):
        return value
    return elementwise("where", elementwise("equal", positions((), size), constant(0, np.int64)), default, value)


def _ends(x: Array, ops: Sequence[str], default: int) -> list[Node]:
    """Return the extremes of an integer array, as 0-d int64s. They are `default` if it turns out to be empty."""
    ends = [reduce(op, x, range(x.ndim)) for op in ops] if x.ndim else [x]
    items = [cast(end, np.int64).viewed((), [0] * x.ndim) for end in ends]
    return [(unless_empty(item, x.size, constant(default, np.int64)) if x.ndim else item).node for item in items]


def check_within(x: Array, first: ix.Index, extent: ix.Index, error: type[Exception], message: str) -> None:
    """Check that the items lie from `first` to `extent - 1`. The message takes the item and then the extent."""
    if not isinstance(extent, ix.Expr) or extent == 0:
        size = operator.index(extent)
        return check_range(x, operator.index(first), size - 1, error, message.format("{}", size))
    node = x.node
    if isinstance(node.viewed, Iota) and x.dtype == np.int64:  # as from `arange(n)`
        least, greatest = ix.span(node.viewed.expr)
        is_late = any(map(current().is_from_data, (least, greatest, extent)))
        if ix.is_size(least + greatest) and not is_late and first <= least and greatest < extent:
            return
    if x.size:
        wide, limit = cast(x, np.int64), positions((), extent)
        is_inside = (wide >= positions((), first)) & (wide < limit)
        if current().is_from_data(extent):  # an index of zero may be outside too
            return current().exit_if((~is_inside).any().node, "an index is out of range")
        strays = elementwise("where", is_inside, constant(0, np.int64), wide)  # zero is never outside
        for end in _ends(strays, ("maximum", "minimum"), 0):
            _check(end, 0, 0, error, message, limit.node)


def check_range(x: Array, low: int, high: int, error: type[Exception], message: str) -> None:
    """Make the plan raise `error(message.format(item))` here if an item of an integer array is outside the range."""
    program, info = current(), np.iinfo(x.dtype)
    least, greatest = x.bounds or (info.min, info.max)
    ops = [op for op, needed in (("maximum", greatest > high), ("minimum", least < low)) if needed and x.size]
    if not ops or program.has_added(key := (uncopied(x.node), low, high)):
        return
    is_constant = program.is_constant(x.node)
    for end in _ends(x, ops, low):
        if not is_constant:
            program.note_added(key, _check(end, low, high, error, message))
        elif not low <= (value := program.peek(end)) <= high:
            raise error(message.format(value))


def _harmless(value: Any) -> Any:
    """Return a value like this one that few functions refuse: probabilities, an identity matrix or ones."""
    if type(value) is float or not isinstance(value, np.ndarray):
        return 0.5 if type(value) is float else 1 if type(value) is int else value
    if value.ndim >= 2:
        return np.broadcast_to(np.eye(*value.shape[-2:], dtype=value.dtype), value.shape).copy()
    return np.full(value.shape, 1 / max(value.size, 1) if value.dtype.kind in "fc" else 1, value.dtype)


def sampled(call: Callable[..., Any], *values: Any) -> Any:
    """Call a step's function to learn the shapes of its results. The values may be from a path that is not taken."""
    try:
        return call(*values)
    except (ArithmeticError, ValueError):
        if not current().control:
            raise
    return call(*map(_harmless, values))


def catching(call: Callable[..., tuple[Any, ...]], results: Sequence[Any]) -> Callable[..., tuple[Any, ...]]:
    """Return a step's function with one more result, which says that it raised and that the others are zeros."""
    layouts = [(result.shape, result.dtype) for result in results]

    def step(*arrays: Any) -> tuple[Any, ...]:
        try:
            return *call(*arrays), np.False_
        except Exception:
            try:
                call(*arrays)
            except Exception:
                return *(np.zeros(shape, dtype) for shape, dtype in layouts), np.True_
            raise  # it came from a signal's handler

    return step


def host(
    name: str,
    call: Callable[..., tuple[Any, ...]],
    operands: Sequence[Array],
    told_shapes: Callable[[], list[Shape] | None],
) -> list[Array]:
    """Add a step that NumPy runs: `call(*arrays)` gives arrays or NumPy scalars, and changes nothing.

    It runs once now, which gives its results' dtypes and shapes, so those must not depend on the operands' values.
    If the call's sizes may decide them, the shapes have to be told.
    """
    program, shapes = current(), None
    extents = [extent for operand in operands for extent in operand.shape]
    sizes = [size.expr for x in operands if x.is_python and isinstance(size := x.node, Iota)]
    found = {symbol for index in (*extents, *sizes) for symbol in ix.symbols(index)}
    if found and (any(symbol.slot is None for symbol in found) or not (shapes := told_shapes())):
        raise Unsupported(f"{name} of an array whose shape changes from call to call")
    varies = not all(program.is_constant(operand.node) for operand in operands)
    exits = varies and program.needs_python_to_raise()
    if varies:
        program.before_fallible(exits)
    nodes = [operand.node for operand in operands]
    quietly = np.errstate(all="ignore") if varies else fp_errors.computing_constants()
    with quietly, ix.using_shape_env(None):  # a size among its options is of no use to it later
        results = sampled(call, *map(program.peek, nodes)) if varies else call(*map(program.peek, nodes))
    if not all(type(r) is np.ndarray or isinstance(r, np.generic) for r in results):
        raise Unsupported(f"{name} gives something other than arrays")
    if not all(compiles(result.dtype) for result in results):
        raise Unsupported(f"{name} gives a dtype that is not compiled")
    seen = [result.shape for result in results]
    if shapes and program.sizes and [tuple(map(program.sizes.value, shape)) for shape in shapes] != seen:
        raise Unsupported(f"{name} of an array whose shape changes from call to call, with these arguments")
    shapes, call = shapes or seen, fp_errors.watched_step(call) if varies else call
    if exits:  # the zeros are broadcast along an axis whose extent is a symbol
        zeros = [tuple(1 if type(n) is ix.Expr else n for n in shape) for shape in shapes]
        call = catching(call, [np.empty(shape, result.dtype) for shape, result in zip(zeros, results)])
    step = program.graph.add(Host(nodes, (), bool, op=name, call=call)) if varies else None
    arrays = []
    for position, (result, shape) in enumerate(zip(results, shapes)):
        order = layout.c_order(result.ndim) if result.flags.c_contiguous else layout.order_of(result.strides)
        if step:
            node: Node = program.graph.add(Item([step], shape, result.dtype, position=position, order=order))
            program.remember(node, np.asarray(result))
        else:
            node = program.graph.constant(result)
        arrays.append(new(node, order, scalar=isinstance(result, np.generic)))
    if step and exits:
        has_raised = program.graph.add(Item([step], (), bool, position=len(results), order=()))
        program.leave_error_to_python(has_raised, f"{name} raised")
    return arrays
