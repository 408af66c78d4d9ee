"""A graph under construction, and the buffers whose versions its nodes are."""

from __future__ import annotations

import contextvars
import copy
import math
import weakref
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from jitfuse import _runtime
from jitfuse.base.errors import NeedsFlow, Unsupported
from jitfuse.codegen import index as ix
from jitfuse.codegen.formats import ItemFormat
from jitfuse.ir import boxes, evaluate, layout, symbols
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import (
    After,
    Check,
    Define,
    Empty,
    Host,
    Input,
    Item,
    Node,
    Order,
    Parameter,
    Scatter,
    Shape,
    Update,
    Write,
)
from jitfuse.ir.regions import Branch, Region, Repeat

Map = tuple[ix.Index, ...]

_current: contextvars.ContextVar[Program] = contextvars.ContextVar("program")
current = _current.get

RERUN = "rerun"  # the message of a check whose failure has Python run the whole call
_LARGEST_PINNED_ARRAY = 4096
_REMEMBERED = Input | Host | Region | Item


def _varies(node: Node) -> bool:
    return isinstance(node, Region) or (isinstance(node, Parameter) and node.changes)


class Sizes(ix.ShapeEnv, Protocol):
    """Knows the symbols of the call being traced."""

    values: dict[ix.Symbol, int]
    of_data: dict[ix.Symbol, ix.Index]
    data_extents: set[ix.Symbol]
    compacts: bool
    has_one_room: bool

    def value(self, size: ix.Index) -> int: ...

    def simplified(self, size: ix.Index) -> ix.Index: ...

    def from_data(self, low: int, limit: ix.Index, is_extent: bool = False, sample: ix.Index = 0) -> ix.Symbol: ...

    def upper(self, size: ix.Index) -> ix.Index: ...

    def counter(self, limit: int) -> ix.Symbol: ...

    def discard(self, counter: ix.Symbol) -> None: ...

    def like(self, old: ix.Symbol) -> ix.Symbol: ...

    def is_from_data(self, size: ix.Index) -> bool: ...

    def has_varied(self, slot: int, contents: bytes) -> bool: ...


class Control(Protocol):
    """Lets a plan with control flow hand over to Python, which then does the operation that is being added."""

    def exit_if(self, condition: Node, reason: str) -> None: ...

    def needs_python_to_raise(self) -> bool:
        """Return whether a handler would meet an exception now, or stores would have to be made first."""


class OpenScope(Protocol):
    """A loop's turn or a branch's arm that is being traced."""

    turn_number: int  # of the innermost turn that it is or lies in, counted from 1 as turns are begun, or else 0

    def enter(self, storage: Storage) -> None: ...


class Storage:
    """A buffer. A write gives it a new `value`, which all its views then show."""

    # If `nonzero` made it: its value then, the geometry of each index array, and the array of the mask.
    nonzero_of: tuple[Node, list[tuple[Any, ...]], Any] | None = None

    def __init__(self, program: Program, value: Node, order: Order) -> None:
        self.program, self.value, self.order = program, value, order
        self.number, program.storage_count = program.storage_count, program.storage_count + 1
        self.writes = 0
        program.storages.add(self)

    def restart(self, value: Node) -> None:
        """The same buffer, as another node."""
        self.value = value

    def take_result(self, item: Node) -> None:
        """Go on from what a region has left in it."""
        self.restart(item)

    def _before_write(self) -> None:
        self.program.enter(self)
        self.writes += 1
        self.program.writes += 1

    def follow_rewrite(self, now: Mapping[Node, Node], values: symbols.Values) -> None:
        self.value = now.get(self.value, self.value)

    def write(self, region: Shape, mapping: Map, value: Node) -> None:
        """`self[mapping(i)] = value[i]` for each i in `region`."""
        self._before_write()
        self._change(region, mapping, value)

    def _change(self, region: Shape, mapping: Map, value: Node) -> None:
        graph = self.program.graph
        self.value = self._rebuilt(region, mapping, value) or graph.add(
            Update([self.value, value], self.value.shape, self.value.dtype, map=mapping, region=region)
        )

    def scatter(
        self, op: str, operands: Sequence[Node], map: Map, region: Shape, picks: tuple[ix.Var, ...], distinct: bool
    ) -> None:
        self._before_write()
        old = self.value
        self.value = self.program.graph.add(
            Scatter(
                [old, *operands], old.shape, old.dtype, op=op, map=map, region=region, picks=picks, distinct=distinct
            )
        )

    def _rebuilt(self, region: Shape, mapping: Map, value: Node) -> Node | None:
        return boxes.rebuilt(self.program.graph, self.value, self.order, region, mapping, value)


class CallersStorage(Storage):
    """The memory of an input. Writes gather in `value`, and reach `memory` only when someone could see them."""

    def __init__(self, program: Program, node: Input, array: np.ndarray, strides: layout.Strides) -> None:
        super().__init__(program, node, layout.order_of(strides))
        self.slot: int = node.slot
        self.is_frozen = node.frozen
        self.array, self._input = array, node
        self.memory: Node = node
        self.overlapping: list[CallersStorage] = []
        self.unwritten: dict[tuple[Shape, Map], None] = {}  # the regions in which `value` is ahead of `memory`
        self.last_write: Node | None = None
        self.is_scalar = False
        self.is_data = False  # and so is not pinned, however small
        self.is_made = False  # by the plan itself, for an array that is stored to an object before something can raise

    def restart(self, value: Node) -> None:
        assert not self.unwritten
        self.value = self.memory = value

    def take_result(self, item: Node) -> None:
        self.restart(item)
        self.last_write = item

    def follow_rewrite(self, now: Mapping[Node, Node], values: symbols.Values) -> None:
        super().follow_rewrite(now, values)
        self.memory = now.get(self.memory, self.memory)
        self.last_write = self.last_write and now.get(self.last_write, self.last_write)
        self.unwritten = dict.fromkeys(symbols.bound(region, values) for region in self.unwritten)

    def write(self, region: Shape, mapping: Map, value: Node) -> None:
        self._before_write()
        is_shift = value.viewed is self.memory  # which can be done in place, in one pass
        if not self.overlapping and (self.unwritten or (not is_shift and self._rebuilt(region, mapping, value))):
            self._change(region, mapping, value)
            self.unwritten[region, mapping] = None
        else:
            self._update_memory(region, mapping, value)

    def scatter(
        self, op: str, operands: Sequence[Node], map: Map, region: Shape, picks: tuple[ix.Var, ...], distinct: bool
    ) -> None:
        self._before_write()
        self.commit()
        old = self.memory
        self._write_memory(
            Scatter(
                [old, *operands],
                old.shape,
                old.dtype,
                op=op,
                map=map,
                region=region,
                picks=picks,
                distinct=distinct,
                visible=True,
            )
        )

    def commit(self) -> None:
        value, regions, self.unwritten = self.value, self.unwritten, {}
        if any(ix.same_form(math.prod(region), value.size) for region, _ in regions):
            regions = {(value.shape, ix.axes(value.shape)): None}
        for region, mapping in regions:
            part = self.program.graph.reindex(value, region, mapping)
            self._update_memory(region, mapping, part)

    def follow(self, write: Node) -> None:
        """Take note of a write to an input that overlaps this one."""
        old, self.program.has_aliased_write = self.memory, True
        self.writes += 1
        self.value = self.memory = self.program.graph.add(After([old, write], old.shape, old.dtype, slot=self.slot))

    def _before_write(self) -> None:
        super()._before_write()
        self.program.changes += not self.is_made
        given = self._input
        if layout.may_repeat_items(given.shape, given.strides, given.dtype.itemsize if given.format.is_packed else 1):
            raise Unsupported("a write to an array whose items overlap one another")

    def _update_memory(self, region: Shape, mapping: Map, value: Node) -> None:
        old = self.memory
        self._write_memory(Update([old, value], old.shape, old.dtype, map=mapping, region=region, visible=True))

    def _write_memory(self, write: Write) -> None:
        self.value = self.memory = self.last_write = self.program.graph.add(write)
        for other in self.overlapping:
            other.follow(write)


class Program:
    def __init__(
        self,
        pin: Callable[[int], None],
        is_guarded: Callable[[], bool],
        sizes: Sizes | None = None,
        run_repeat: Callable[[Repeat, Sequence[Any]], Any] = evaluate.evaluate_node,
        is_checked: bool = False,
        allows_reruns: Callable[[], bool] = lambda: False,
    ) -> None:
        """`pin(slot)` makes the plan hold only for this call's value of an input, or raises `Unsupported`.

        `is_guarded()` says whether the user's code would catch an exception raised now.
        A program that `is_checked` raises `WouldWarn` where NumPy would report a floating-point error.
        """
        self.graph, self.sizes = Graph(), sizes
        self.storages: weakref.WeakSet[Storage] = weakref.WeakSet()
        self.storage_count = 0
        self.region: OpenScope | None = None  # the innermost that is open
        self.turns_begun = 0
        self.control: Control | None = None  # if the call's control flow is being captured
        self.inputs: dict[int, CallersStorage] = {}
        self.needs_long = ""  # the name of the current operation, unless it is right for extents of 0 and 1
        self.fallible = 0  # how many nodes can raise
        self.writes = 0  # to any storage
        self.changes = 0  # how many writes and draws the caller could see
        self.generators: dict[Any, Any] = {}  # a memo of the copies from which tracing draws
        self.guesses_draws = False  # as those copies have missed the turns of a repeat
        self.looked_at: set[Node] = set()  # the parameters of turns that were taken for constants
        self._pin, self._is_guarded, self._run_repeat = pin, is_guarded, run_repeat
        self._allows_reruns = allows_reruns
        self._known: dict[Node, Any] = {}
        self._added: dict[Hashable, Node] = {}
        # Whether there has been such an error since the last check. As a storage, it is carried through repeats.
        self.alarm = Storage(self, self.graph.constant(False), ()) if is_checked else None
        self.watched = 0  # the `ErrorState` at the current operation of a checked program
        self.watched_items: Node | None = None  # a mask, outside which NumPy would compute nothing
        self.may_warn = False
        self.has_callback = False
        self.has_rerun = False
        self.has_aliased_write = False  # to an input that overlaps another

    def active(self) -> ix.Binding:
        return ix.Binding({_current: self, **ix.using_shape_env(self.sizes).values})

    @property
    def has_symbols(self) -> bool:
        return bool(self.sizes and self.sizes.values)

    def rebind(self, start: int, values: symbols.Values, dropped: Container[Node] = ()) -> dict[Node, Node]:
        """Gives symbols values in the nodes from `start` on. Each that is dropped gives way to its operand."""
        graph, now = self.graph, dict[Node, Node]()
        for node in graph.cut(start):
            graph.source, operands = node.source, [now.get(operand, operand) for operand in node.operands]
            now[node] = operands[0] if node in dropped else symbols.bind_node(graph, node, operands, values)
            if node in self._known:
                self._known[now[node]] = self._known[node]
        for storage in self.storages:
            storage.follow_rewrite(now, values)
        return now

    def enter(self, storage: Storage) -> None:
        """Tell the open regions of a storage that is about to be used."""
        if self.region:
            self.region.enter(storage)

    def rewind(self, start: int, dropped: Container[Node] = ()) -> None:
        """Take out the nodes from `start` on, but for inputs, and for parameters that are not dropped."""
        for node in self.graph.cut(start):
            if isinstance(node, Input | Parameter) and node not in dropped:
                self.graph.insert(node)

    def exit_if(self, condition: Node, reason: str) -> None:
        """Leave the current operation to Python where a 0-d bool holds, or raise `Unsupported` if there is no way."""
        if condition.literal is None or condition.literal:
            if not self.control:
                raise Unsupported(reason)
            self.fallible += 1
            self.control.exit_if(condition, reason)

    @property
    def can_rerun(self) -> bool:
        """Whether the plan could give up here and have Python run the whole call, since nothing has happened yet."""
        return not self.changes and self._allows_reruns()

    def rerun_if(self, condition: Node) -> None:
        """Have Python run the whole call where a 0-d bool holds."""
        flag = self.graph.elementwise("cast", condition, dtype=np.int64)
        self.graph.add(Check([flag], (), np.int64, low=0, high=0, error=_runtime.WouldWarn, message=RERUN))
        self.has_rerun = True

    def leave_error_to_python(self, condition: Node, reason: str) -> None:
        """Exit where an operation fails, or else rerun the call, once `needs_python_to_raise` has said so."""
        if self.control:
            return self.exit_if(condition, reason)
        self.fallible += 1
        self.rerun_if(condition)

    def leave_to_python(self, condition: Node, reason: str) -> None:
        """Have Python do the current operation where a 0-d bool holds, which it should for rare data only."""
        if self.is_constant(condition) or self.is_quick_to_peek(condition):
            if self.peek(condition):
                raise Unsupported(reason)
            if self.is_constant(condition):
                return
        if not (self.control or self.can_rerun):
            raise NeedsFlow(reason)
        self.leave_error_to_python(condition, reason)

    def define(self, value: Node, low: int, limit: ix.Index, **options: Any) -> Define:
        """Make an int64 scalar, clamped to a range, a size for the rest of the open region."""
        assert self.sizes
        return self.graph.add(Define([value], (), bool, symbol=self.sizes.from_data(low, limit, **options)))

    def define_like(self, value: Node, old: ix.Symbol) -> ix.Index:
        """Return a size that takes over from a symbol whose region has ended, given the value that it had."""
        assert self.sizes
        return self.graph.add(Define([value], (), bool, symbol=self.sizes.like(old))).symbol.index

    def is_from_data(self, size: ix.Index) -> bool:
        return self.sizes is not None and self.sizes.is_from_data(size)

    def exit_if_below(self, size: ix.Index, least: int, reason: str) -> None:
        """Exit where a size that the data decide is too small."""
        if self.is_from_data(size) and ix.bounds(size)[0] < least and not self.has_added(key := (str(size), least)):
            graph = self.graph
            self.exit_if(test := graph.elementwise("less", graph.iota((), size), graph.constant(least)), reason)
            self.note_added(key, test)

    def require_long(self, size: ix.Index) -> None:
        """Exit where the data make an extent in a size 0 or 1, if the current operation is not right for those."""
        if self.needs_long and self.sizes:
            for symbol in sorted(ix.symbols(size) & self.sizes.data_extents, key=str):
                self.exit_if_below(symbol.index, 2, f"{self.needs_long} of an array with fewer than two items")

    @contextmanager
    def attempt(self, operands: Iterable[Storage]) -> Iterator[None]:
        """If the body raises, it has added no node and written nothing."""
        counts = self.changes, self.writes
        size, changed = (
            len(self.graph),
            [*operands, *(storage for storage in self.inputs.values() if storage.unwritten or storage.overlapping)],
        )
        saved = {s: {k: copy.copy(v) if type(v) is dict else v for k, v in vars(s).items()} for s in changed}
        try:
            yield
        except BaseException:
            self.rewind(size)
            self.changes, self.writes = counts
            for storage, state in saved.items():
                vars(storage).update(state)
            raise

    def number(self, slot: int, value: float) -> Node:
        """An input that is a Python number."""
        node = self.graph.add(
            Input((), (), np.float64 if isinstance(value, float) else np.int64, slot=slot, strides=())
        )
        self._known[node] = np.array(value, node.dtype)
        return node

    def generator(self, slot: int, generator: Any) -> Node:
        node = self.graph.add(Input((), (), object, slot=slot, strides=()))
        self._known[node] = np.array(copy.deepcopy(generator, self.generators), object)
        return node

    def session(self, slot: int, sample: object) -> Node:
        """Add the input through which callbacks reach the call that is running. Tracing sees the sample there."""
        node = self.graph.add(Input((), (), object, slot=slot, strides=()))
        self._known[node] = np.array(sample, object)
        return node

    def input(
        self, slot: int, array: np.ndarray, dtype: np.dtype, shape: Shape, strides: layout.Strides
    ) -> CallersStorage:
        """Add an array of the caller's. `dtype` is its own, in native byte order."""
        if self.has_callback and slot in self.inputs:  # which has added it before its first use
            return self.inputs[slot]
        is_packed = any(n > 1 and s % array.itemsize for n, s in zip(array.shape, array.strides))
        format = ItemFormat(not array.dtype.isnative, is_packed)
        steps = tuple(0 if n == 1 else s // format.unit(array.itemsize) for n, s in zip(shape, strides))
        node = Input((), shape, dtype, slot=slot, strides=steps, format=format, is_aligned=array.flags.aligned)
        self.graph.add(node).frozen = _runtime.frozen_owner(array) is not None and not node.is_irregular
        self._known[node] = array
        storage = CallersStorage(self, node, array, strides)
        for other in self.inputs.values():
            if _runtime.may_overlap(array, other.array):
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
        self.region = None
        self._known.clear()
        self.generators.clear()
        for storage in self.inputs.values():
            del storage.array
        self.inputs.clear()

    def has_added(self, key: Hashable) -> Node | None:
        """Return the node that was noted under a key, if it comes before whatever is added now."""
        return node if (node := self._added.get(key)) in self.graph else None

    def note_added(self, key: Hashable, node: Node) -> None:
        self._added[key] = node

    def needs_python_to_raise(self) -> bool:
        """Return whether the plan has to exit where an operation fails, so that Python does it again and raises."""
        if self.control and self.control.needs_python_to_raise():
            return True
        return self._is_guarded() and self.can_rerun

    def before_fallible(self, exits: bool = False) -> None:
        """Call this before adding a node that can raise, or that `exits` instead: earlier writes must have happened."""
        if not exits and (self._is_guarded() or self.needs_python_to_raise()):
            raise Unsupported("an operation that can raise, in a try or with block or in a later segment")
        self.check_alarm()
        self.commit()
        self.fallible += 1

    def check_alarm(self) -> None:
        if self.alarm and self.alarm.value.literal != 0:
            flag = self.graph.elementwise("cast", self.alarm.value, dtype=np.int64)
            self.graph.add(Check([flag], (), np.int64, low=0, high=0, error=_runtime.WouldWarn, message=""))
            self.alarm.value, self.may_warn = self.graph.constant(False), True

    def peek(self, node: Node) -> Any:
        """The node's value in the call being traced. Nothing compiled may depend on it without `static`."""
        if any(isinstance(step, After) for step in evaluate.pending([node], self._known)):
            raise Unsupported("an operation that can raise, after a write to overlapping arrays")
        live = {storage.value for storage in self.storages}
        self._known = {k: v for k, v in self._known.items() if k in live or isinstance(k, _REMEMBERED)}
        with ix.using_shape_env(None):
            return evaluate.in_native_order(evaluate.peek(node, self._known, live, self._evaluate))

    def _evaluate(self, node: Node, args: Sequence[Any]) -> Any:
        if isinstance(node, Parameter):
            return args[0]
        if self.control and isinstance(node, Region):
            return self._sample(node, args)
        if self.sizes and (free := symbols.free_symbols([node])):
            values = {symbol: self.sizes.value(symbol.index) for symbol in free}
            operands = [Input((), symbols.bound(o.shape, values), o.dtype) for o in node.operands]
            if (node := symbols.bind_node(Graph(), node, operands, values)) in operands:
                return args[0]
        return self._run_repeat(node, args) if isinstance(node, Repeat) else evaluate.evaluate_node(node, args)

    def _sample(self, region: Region, args: Sequence[Any]) -> tuple[Any, ...]:
        """Return likely results of a region, after one turn. They serve only to find dtypes and shapes."""
        given: dict[Node, Any] = {node: args[node.position] for node in region.body if isinstance(node, Parameter)}
        is_skipped = isinstance(region, Branch) and not args[-1]
        return tuple(
            arg
            if is_skipped and not isinstance(operand, Empty)
            else evaluate.peek(node, dict(given), (), self._evaluate)
            for (node, _), operand, arg in zip(region.body.outputs, region.operands, args)
        )

    def is_quick_to_peek(self, node: Node) -> bool:
        if self.control or self.guesses_draws:  # a value here may be from a way that this call does not take
            return False
        return not any(isinstance(step, Repeat) for step in evaluate.pending([node], self._known))

    def remember(self, node: Node, value: Any) -> None:
        self._known[node] = value

    def depends_on(self, node: Node) -> list[Input]:
        """The inputs that the node's value comes from."""
        return [step for step in evaluate.pending([node], ()) if isinstance(step, Input)]

    def is_late(self, node: Node) -> bool:
        """Return whether a value depends on arrays, draws, loops or branches, so that no guard could know it."""
        behind = evaluate.pending([node], ())
        if any(_varies(step) or (isinstance(step, Input) and (step.ndim or step.dtype == object)) for step in behind):
            return True
        return any(symbol.slot is None for symbol in symbols.free_symbols(behind))

    def is_constant(self, node: Node) -> bool:
        seen, stack = {node}, [node]
        while stack:
            step = stack.pop()
            if isinstance(step, Input) or _varies(step):
                return False
            stack += set(step.operands) - seen
            seen.update(step.operands)
        if self.has_symbols and symbols.free_symbols(seen):
            return False
        self.looked_at.update(step for step in seen if isinstance(step, Parameter))
        return True

    def static(self, node: Node, with_floats: bool = False) -> np.ndarray:
        """The node's value, for deciding a shape. The numbers and small integer arrays behind it are pinned,
        and so, if asked, are NumPy's float scalars.
        """
        if self.control and any(map(_varies, evaluate.pending([node], ()))):
            raise Unsupported("a shape or an option that depends on a loop or a branch")
        inputs = self.depends_on(node)
        for source in inputs:
            storage = self.inputs.get(source.slot)
            is_small = source.dtype.kind in ("iu" if source.shape else "iub") and source.size <= _LARGEST_PINNED_ARRAY
            is_small |= with_floats and storage is not None and storage.is_scalar
            if source.dtype == object or (storage and (storage.is_made or storage.is_data or not is_small)):
                raise Unsupported("a shape or an option that depends on the data")
        for source in inputs:
            self._pin(source.slot)
        if self.sizes and self.has_symbols:
            behind = evaluate.pending([node], ())
            self.looked_at.update(step for step in behind if isinstance(step, Parameter))
            for symbol in symbols.free_symbols(behind):
                self.sizes.pin(symbol.index)
        return np.array(self.peek(node))
