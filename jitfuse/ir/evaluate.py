"""What each primitive means, in NumPy. Folds constants, peeks at values while tracing, and is the oracle of tests."""

import functools
import importlib
import math
import string
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import numpy as np

from jitfuse.base.nn import correlate, working_dtype
from jitfuse.codegen import index as ix
from jitfuse.ir import convolve, native, onednn, symbols
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import (
    OVERFLOWS,
    After,
    Callback,
    Check,
    Compact,
    Concatenate,
    Constant,
    Contract,
    Define,
    Elementwise,
    Empty,
    Exit,
    Gather,
    GpuProduct,
    Host,
    Input,
    Iota,
    Item,
    Mark,
    Move,
    Native,
    Node,
    OneDnn,
    Parameter,
    Reduce,
    Reindex,
    Scan,
    Scatter,
    Search,
    Shape,
    SmallProduct,
    Update,
    Write,
    Zeros,
)
from jitfuse.ir.regions import Region, Repeat


class ExitTaken(Exception):
    """The condition of an `Exit` held. Polls are never taken."""

    def __init__(self, number: int, values: Sequence[np.ndarray]) -> None:
        super().__init__(f"exit {number} was taken")
        self.number, self.values = number, [np.array(value) for value in values]


def _grid(shape: Shape) -> dict[ix.Var, np.ndarray]:
    return dict(zip(ix.axis_vars(shape), np.indices(shape, sparse=True)))


def _positions(node: Reindex | Gather | Write, shape: Shape, indices: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    values = _grid(shape) | {var: np.clip(i, 0, var.high) for var, i in zip(node.picks, indices)}
    return tuple(np.broadcast_to(ix.evaluate(index, values), shape) for index in node.map)


def _window(array: np.ndarray, mapping: Sequence[ix.Index], shape: Shape) -> np.ndarray | None:
    """Return the items that an affine map names, as a view."""
    address = ix.dot(mapping, array.strides)
    strides: list[Any] = [ix.stride(address, var) for var in ix.axis_vars(shape)]
    if None in strides or any(isinstance(atom, ix.Compound) for index in mapping for atom in ix.atoms_in(index)):
        return None
    starts: Any = (*(slice(ix.offset_of(index), None) for index in mapping), ...)
    corner = array[starts]
    return np.lib.stride_tricks.as_strided(corner.view(f"V{array.itemsize}"), shape, strides).view(array.dtype)


def _read(node: Reindex | Gather, source: np.ndarray, *indices: np.ndarray) -> Any:
    if not source.size:
        return 0
    window = None if indices else _window(source, node.map, node.shape)
    return source[_positions(node, node.shape, indices)] if window is None else window


def _write(node: Write, base: np.ndarray, value: np.ndarray, *indices: np.ndarray) -> Any:
    result, (mask, indices) = base.copy(), (indices[-1], indices[:-1]) if node.masked else (None, indices)
    if 0 in node.region:
        return result
    if mask is None and not indices and (window := _window(result, node.map, node.region)) is not None:
        window[...] = value
        return result
    at = (np.broadcast_to(0, node.region), *_positions(node, node.region, indices))  # a 0-d base has no others
    if mask is not None:
        mask = np.broadcast_to(mask, node.region)
        at, value = tuple(index[mask] for index in at), np.broadcast_to(value, node.region)[mask]
    if node.op == "copy":
        result[None][at] = value
    else:
        getattr(np, node.op).at(result[None], at, value)
    return result


def _from_libm(op: str, *items: float) -> float:
    """Call the C library's function.

    Python's `math` calls the C library, but raises where that gives NaN or an infinity.
    """
    try:
        return float(getattr(math, op.replace("arc", "a").replace("power", "pow"))(*items))
    except (ValueError, OverflowError):
        return float(getattr(np, op)(*items))


def elementwise(node: Elementwise, *args: np.ndarray) -> Any:
    if node.libm:
        return np.vectorize(functools.partial(_from_libm, node.op), "d")(*args)
    match node.op:
        case "copy" | "cast":
            return args[0].astype(node.dtype)
        case "bitcast":
            return args[0].view(node.dtype)
        case "complex":
            result = np.empty(node.shape, node.dtype)
            result.real, result.imag = args
            return result
        case "fma":  # not always to the last bit, and a long double may be too narrow for the product of two doubles
            is_decided = np.isfinite(args[0]) & np.isfinite(args[1]) & np.isinf(args[2])
            return np.where(is_decided, args[2], args[0].astype(np.longdouble) * args[1] + args[2])
        case "makes_nan":
            return functools.reduce(np.logical_and, [x == x for x in args[1:]], np.isnan(args[0]))
        case "makes_infinity":
            return functools.reduce(np.logical_and, map(np.isfinite, args[1:]), np.isinf(args[0]))
        case op if op in OVERFLOWS:
            exact = getattr(np, OVERFLOWS[op])(*(np.atleast_1d(arg).astype(object) for arg in args))
            return ((exact < -(2**63)) | (exact >= 2**63)).reshape(np.broadcast(*args).shape)
        case "ldexp":
            return np.ldexp(args[0], np.clip(args[1], -1e4, 1e4).astype(np.int32))
        case "power" if node.dtype.kind == "i":
            return np.power(args[0], np.maximum(args[1], 0))
        case "power":  # a lone exponent would take NumPy's short cuts
            return np.power(*(np.broadcast_to(arg, node.shape).flatten() for arg in args)).reshape(node.shape)
        case "erf" | "erfc" | "expit":
            return getattr(importlib.import_module("scipy.special"), node.op)(*args)
    return getattr(np, node.op)(*args)


def _reduce(node: Reduce, source: np.ndarray) -> Any:
    if not source.size and node.op in ("argmax", "argmin", "maximum", "minimum"):
        return 0  # an extent that a `Define` gave is zero, and nothing may rely on the result
    if node.op.startswith("arg"):
        return getattr(np, node.op)(source, node.axes[0], keepdims=True)
    return getattr(np, node.op).reduce(source, node.axes, node.dtype, keepdims=True)


def _contract(node: Node, a: np.ndarray, b: np.ndarray) -> Any:
    letters = string.ascii_letters[: a.ndim]
    total = np.einsum(f"{letters},{letters}->{letters[: node.ndim]}", a, b, optimize=a.dtype.kind in "fc")
    return total + 0  # a sum starts from 0.0, even one of a single term


def _gpu_product(node: GpuProduct, *operands: np.ndarray) -> Any:
    a, b, *addend = (operand.astype(working_dtype(node.dtype)) for operand in operands)
    if not node.slides:
        return sum(addend, a @ b)
    strides, dilations, before, after = zip(*node.slides)
    biases = (bias.reshape(-1, *[1] * len(strides)) for bias in addend)
    return sum(biases, correlate(a, b, strides, tuple(zip(before, after)), dilations))


def _compact(node: Compact, flags: np.ndarray) -> Any:
    found = np.flatnonzero(flags)
    return np.concatenate([[len(found)], found, np.zeros(len(flags) - len(found), np.int64)])


def _move(node: Move, base: np.ndarray) -> Any:
    result, grid = base.copy(), _grid(node.region)
    to, start = (tuple(ix.evaluate(index, grid) for index in mapping) for mapping in (node.map, node.origin))
    result[to] = base[start]
    return result


def _check(node: Check, value: np.ndarray, *size: np.ndarray) -> Any:
    for item in np.ravel(value):
        if not node.low <= item <= node.high:
            assert node.error, "a late guard is not evaluated where it fails"
            raise node.error(node.message.format(item, *size))
    return 0


def _exit(node: Exit, condition: np.ndarray, *values: np.ndarray) -> bool:
    if condition and not node.is_poll:
        raise ExitTaken(node.number, values)
    return False


_MEANINGS: dict[type[Node], Callable[..., Any]] = {
    Constant: lambda node: node.value,
    Empty: lambda node: 0,
    Iota: lambda node: ix.evaluate(node.expr, _grid(node.shape)),
    Elementwise: elementwise,
    Reindex: _read,
    Gather: _read,
    Concatenate: lambda node, *parts: np.concatenate(parts, node.axis),
    Reduce: _reduce,
    Scan: lambda node, source: getattr(np, node.op).accumulate(source, node.axis, node.dtype),
    Contract: _contract,
    GpuProduct: _gpu_product,
    OneDnn: lambda node, *args: onednn.meaning(node.call, node.shape, node.order, *args),
    convolve.Convolve: lambda node, *args: convolve.meaning(node, args, elementwise),
    Update: _write,
    Scatter: _write,
    Compact: _compact,
    SmallProduct: lambda node, a, b: a @ b,
    Search: lambda node, table, values: np.searchsorted(table, values, "right" if node.is_right else "left"),
    Native: lambda node, *args: native.MEANINGS[node.op](node, *args),
    Zeros: lambda node: 0,
    Move: _move,
    Check: _check,
    Exit: _exit,
    Define: lambda node, value: False,
    Mark: lambda node: False,
    Item: lambda node, results: results[node.position],
}


def in_native_order(value: Any) -> Any:
    """Return the value of a node in the node's own dtype. That of an input may have its bytes swapped."""
    is_swapped = type(value) is np.ndarray and not value.dtype.isnative
    return value.astype(value.dtype.newbyteorder()) if is_swapped else value


def evaluate_node(node: Node, args: Sequence[Any]) -> Any:
    """Return a read-only array, or for a host call or a region a tuple of arrays."""
    if not isinstance(node, Reindex | Gather):  # which may read little of their source
        args = list(map(in_native_order, args))
    with np.errstate(all="ignore"):
        if isinstance(node, Callback):
            return *args[: node.memory_count], *node.call(None, *args[node.memory_count :])
        if isinstance(node, Host):
            results = node.call(*(arg.item() if node.draws and not arg.ndim else arg for arg in args))
            return results if type(results) is tuple else (results,)
        if isinstance(node, Region):
            return _region(node, list(args), {}, {})
        if node.size == 0:
            return np.empty(node.shape, node.dtype)
        return np.broadcast_to(np.asarray(_MEANINGS[type(node)](node, *args), node.dtype), node.shape)


def pending(nodes: Iterable[Node], known: Container[Node]) -> list[Node]:
    """Return the nodes and all that they need beyond `known`, operands first."""
    found: dict[Node, None] = {}
    stack = [(node, False) for node in nodes]
    while stack:
        node, ready = stack.pop()
        if ready:
            found[node] = None
        elif node not in found and node not in known:
            stack += [(node, True), *((operand, False) for operand in node.operands)]
    return list(found)


def peek(
    node: Node,
    known: dict[Node, Any],
    keep: Container[Node] = (),
    evaluate: Callable[[Node, Sequence[Any]], Any] = evaluate_node,
) -> Any:
    """Return the value of `node`, changing no input. Values on the way that are in `keep` are added to `known`."""
    order = pending([node], known)
    uses = Counter(operand for step in order for operand in step.operands)
    for step in order:
        known[step] = evaluate(step, [known[operand] for operand in step.operands])
        uses.subtract(step.operands)
        for operand in set(step.operands):
            if not uses[operand] and operand not in keep and not isinstance(operand, Input | Region):
                del known[operand]
    return known[node]


def _region(
    node: Region, values: list[Any], memories: dict[int, np.ndarray], sizes: symbols.Values
) -> tuple[np.ndarray, ...]:
    carried = len(node.body.outputs)
    if isinstance(node, Repeat):
        for turn in range(symbols.bound(node.count, sizes)):
            values[:carried] = _run(node.body, values, memories, {**sizes, node.counter: turn})
            if node.test is not None and not values[node.test]:
                break
    elif values[-1]:
        return tuple(_run(node.body, values, memories, sizes))
    return tuple(values[:carried])


def _run(
    graph: Graph, given: Sequence[np.ndarray], memories: dict[int, np.ndarray], sizes: symbols.Values
) -> list[np.ndarray]:
    """Run a graph. `memories` holds the caller's array behind some of the given values."""
    values: dict[Node, Any] = {}
    memory: dict[Node, Any] = {}
    for node in graph:
        args = [values[operand] for operand in node.operands]
        if isinstance(node, Input | Parameter):
            place = node.slot if isinstance(node, Input) else node.position
            memory[node], values[node] = memories.get(place), np.array(given[place])
        elif isinstance(node, After):
            memory[node] = memory[node.operands[0]]
            values[node] = memory[node].copy()
        elif isinstance(node, Region):
            memory[node] = {position: memory.get(node.operands[position]) for position in node.memories}
            values[node] = _region(node, args, memory[node], sizes)
        else:
            values[node] = evaluate_node(symbols.with_values(node, sizes), args)
        if isinstance(node, Define):
            sizes = {**sizes, node.symbol: min(max(int(args[0]), node.symbol.low), node.symbol.high)}
        if node.visible:
            behind = memory[node.operands[0]]
            memory[node] = behind[node.position] if isinstance(node, Item) else behind
            if memory[node] is not None:
                memory[node][...] = values[node]
    return [np.array(values[node]) for node, _ in graph.outputs]


def run(graph: Graph, inputs: Sequence[Any]) -> list[np.ndarray]:
    """Return the graph's outputs, given what each slot holds. Visible writes reach `inputs`."""
    sizes = {symbol: int(inputs[symbol.slot]) for symbol in symbols.free_symbols(graph) if symbol.slot is not None}
    return _run(graph, inputs, dict(enumerate(inputs)), sizes)
