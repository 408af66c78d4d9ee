"""A graph under construction, and the buffers whose versions its nodes are."""

from __future__ import annotations

import contextvars
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from jitfuse import _runtime
from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.graph import evaluate, layout
from jitfuse.graph.graph import Graph
from jitfuse.graph.node import Node, Order, Shape

Map = tuple[ix.Index, ...]

_current: contextvars.ContextVar[Program] = contextvars.ContextVar("program")
current = _current.get

_LARGEST_PINNED_ARRAY = 4096
_LEAST_REBUILT_SHARE = 0.6


class Storage:
    """A buffer. A write gives it a new `value`, which all its views then show."""

    def __init__(self, program: Program, value: Node, order: Order) -> None:
        self.program, self.value, self.order = program, value, order
        program.storages.add(self)

    def write(self, region: Shape, mapping: Map, value: Node) -> None:
        """`self[mapping(i)] = value[i]` for each i in `region`."""
        graph = self.program.graph
        self.value = self._rebuilt(region, mapping, value) or graph.add(
            "update", [self.value, value], self.value.shape, self.value.dtype, "copy", map=mapping, region=region
        )

    def scatter(self, op: str, operands: Sequence[Node], **attrs: Any) -> None:
        old = self.value
        self.value = self.program.graph.add("scatter", [old, *operands], old.shape, old.dtype, op, **attrs)

    def _rebuilt(self, region: Shape, mapping: Map, value: Node) -> Node | None:
        """The new contents as a pure value, if the region is a box that covers most of the buffer.

        Unlike an update, that fuses with its neighbours, and a stencil that reads the old contents needs no copy.
        """
        graph, old = self.program.graph, self.value
        if math.prod(region) < _LEAST_REBUILT_SHARE * old.size:
            return None
        corner = [ix.offset_of(index) for index in mapping]
        along: list[Any] = [ix.lone_atom(index - start) for index, start in zip(mapping, corner)]
        if any(ix.variables(index) and not isinstance(var, ix.Var) for index, var in zip(mapping, along)):
            return None
        box = tuple(var.extent if var else 1 for var in along)
        inverse = dict(zip(along, ix.axes(box)))
        inside = graph.reindex(
            graph.broadcast(value, region), box, [inverse.get(var, 0) for var in ix.axis_vars(region)]
        )
        result = graph.elementwise("copy", inside)
        for axis in reversed(self.order):
            parts, end = [], corner[axis] + box[axis]
            for start, stop in ((0, corner[axis]), (end, old.shape[axis])):
                shape = (*result.shape[:axis], stop - start, *result.shape[axis + 1 :])
                origin = (*corner[:axis], start, *corner[axis + 1 :])
                parts.append(graph.reindex(old, shape, [i + o for i, o in zip(ix.axes(shape), origin)]))
            if box[axis] != old.shape[axis]:
                shape = (*result.shape[:axis], old.shape[axis], *result.shape[axis + 1 :])
                operands = [part for part in (parts[0], result, parts[1]) if part.shape[axis]]
                result = graph.add("concatenate", operands, shape, old.dtype, axis=axis)
            corner[axis] = 0
        return result


class CallersStorage(Storage):
    """The memory of an input. Writes gather in `value`, and reach `memory` only when someone could see them."""

    def __init__(self, program: Program, node: Node, array: np.ndarray) -> None:
        super().__init__(program, node, layout.order_of(array.strides))
        self.slot: int = node["slot"]
        self.array, self.memory = array, node
        self.overlapping: list[CallersStorage] = []
        self.unwritten: dict[tuple[Shape, Map], None] = {}  # the regions in which `value` is ahead of `memory`
        self.last_write: Node | None = None
        self.is_scalar = False

    def write(self, region: Shape, mapping: Map, value: Node) -> None:
        self._before_write()
        if not self.overlapping and (self.unwritten or self._rebuilt(region, mapping, value)):
            super().write(region, mapping, value)
            self.unwritten[region, mapping] = None
        else:
            self._write_memory("update", "copy", [value], map=mapping, region=region)

    def scatter(self, op: str, operands: Sequence[Node], **attrs: Any) -> None:
        self._before_write()
        self.commit()
        self._write_memory("scatter", op, operands, **attrs)

    def commit(self) -> None:
        value, regions, self.unwritten = self.value, self.unwritten, {}
        if any(math.prod(region) == value.size for region, _ in regions):
            regions = {(value.shape, ix.axes(value.shape)): None}
        for region, mapping in regions:
            part = self.program.graph.reindex(value, region, mapping)
            self._write_memory("update", "copy", [part], map=mapping, region=region)

    def follow(self, write: Node) -> None:
        """Take note of a write to an input that overlaps this one."""
        old = self.memory
        self.value = self.memory = self.program.graph.add("after", [old, write], old.shape, old.dtype, slot=self.slot)

    def _before_write(self) -> None:
        if layout.may_repeat_items(self.array.shape, self.array.strides, self.array.itemsize):
            raise Unsupported("a write to an array whose items overlap one another")

    def _write_memory(self, kind: str, op: str, operands: Sequence[Node], **attrs: Any) -> None:
        old = self.memory
        write = self.program.graph.add(kind, [old, *operands], old.shape, old.dtype, op, visible=True, **attrs)
        self.value = self.memory = self.last_write = write
        for other in self.overlapping:
            other.follow(write)


class Program:
    def __init__(self, pin: Callable[[int], None], is_guarded: Callable[[], bool]) -> None:
        """`pin(slot)` makes the plan hold only for this call's value of an input, or raises `Unsupported`.

        `is_guarded()` says whether the user's code would catch an exception raised now.
        """
        self.graph = Graph()
        self.storages: weakref.WeakSet[Storage] = weakref.WeakSet()
        self.inputs: dict[int, CallersStorage] = {}
        self.fallible = 0  # how many nodes can raise
        self._pin, self._is_guarded = pin, is_guarded
        self._known: dict[Node, Any] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def number(self, slot: int, value: float) -> Node:
        """An input that is a Python number."""
        node = self.graph.add(
            "input", (), (), np.float64 if isinstance(value, float) else np.int64, slot=slot, strides=()
        )
        self._known[node] = np.array(value, node.dtype)
        return node

    def input(self, slot: int, array: np.ndarray) -> CallersStorage:
        frozen: dict[str, Any] = {"frozen": True} if _runtime.frozen_owner(array) is not None else {}
        strides = tuple(0 if n == 1 else s // array.itemsize for n, s in zip(array.shape, array.strides))
        node = self.graph.add("input", (), array.shape, array.dtype, slot=slot, strides=strides, **frozen)
        self._known[node] = array
        storage = CallersStorage(self, node, array)
        for other in self.inputs.values():
            if np.may_share_memory(array, other.array):
                other.commit()
                if other.last_write:
                    storage.follow(other.last_write)
                other.overlapping.append(storage)
                storage.overlapping.append(other)
        self.inputs[slot] = storage
        return storage

    def commit(self) -> None:
        for storage in self.inputs.values():
            storage.commit()

    def close(self) -> None:
        """Lets go of the caller's arrays now, and not when this object's cycles are collected."""
        self._known.clear()
        for storage in self.inputs.values():
            del storage.array
        self.inputs.clear()

    def before_fallible(self) -> None:
        """Call this before reading the operands of a node that can raise: earlier writes must have happened by then."""
        if self._is_guarded():
            raise Unsupported("an operation that can raise, in a try or with block or in a later segment")
        self.commit()
        self.fallible += 1

    def peek(self, node: Node) -> Any:
        """The node's value in the call being traced. Nothing compiled may depend on it without `static`."""
        if any(step.kind == "after" for step in evaluate.pending([node], self._known)):
            raise Unsupported("an operation that can raise, after a write to overlapping arrays")
        live = {storage.value for storage in self.storages}
        self._known = {k: v for k, v in self._known.items() if k in live or k.kind in ("input", "host", "item")}
        return evaluate.peek(node, self._known, live)

    def remember(self, node: Node, value: Any) -> None:
        self._known[node] = value

    def depends_on(self, node: Node) -> list[Node]:
        """The inputs that the node's value comes from."""
        return [step for step in evaluate.pending([node], ()) if step.kind == "input"]

    def is_constant(self, node: Node) -> bool:
        seen, stack = {node}, [node]
        while stack:
            step = stack.pop()
            if step.kind == "input":
                return False
            stack += set(step.operands) - seen
            seen.update(step.operands)
        return True

    def static(self, node: Node) -> np.ndarray:
        """The node's value, for deciding a shape. The numbers and small integer arrays behind it are pinned."""
        inputs = self.depends_on(node)
        for source in inputs:
            if source["slot"] in self.inputs and (
                source.dtype.kind not in ("iu" if source.shape else "iub") or source.size > _LARGEST_PINNED_ARRAY
            ):
                raise Unsupported("a shape or an option that depends on the data")
        for source in inputs:
            self._pin(source["slot"])
        return np.array(self.peek(node))
