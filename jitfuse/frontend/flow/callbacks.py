"""Adds callbacks to a plan: steps at which Python makes a call, or runs a statement, that tracing cannot follow.

Each is a `Callback` node, followed by an exit that is taken if the plan cannot go on. See `callbacks/session.py`.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitfuse._runtime import frozen_owner
from jitfuse.base.errors import Reason, Unsupported
from jitfuse.codegen import index as ix
from jitfuse.frontend.callbacks import results, session
from jitfuse.frontend.callbacks.sites import Place, Site
from jitfuse.frontend.effects.choices import Builder
from jitfuse.frontend.effects.journal import APPENDED
from jitfuse.frontend.effects.results import Description, ExitStub, Guarded
from jitfuse.frontend.flow.aborts import Abort
from jitfuse.frontend.flow.anchors import Anchor, counts_its_turns, open_anchors
from jitfuse.frontend.flow.exits import Exits, FrameObjects
from jitfuse.frontend.flow.frame import Frame
from jitfuse.frontend.flow.held import HeldObject, held
from jitfuse.frontend.flow.lists.planner import Lists
from jitfuse.frontend.flow.reporting import has_standard_outlets, only_report
from jitfuse.frontend.flow.state import State
from jitfuse.frontend.flow.values import Values
from jitfuse.frontend.guards import rechecks
from jitfuse.frontend.guards.script import Runnable, Script
from jitfuse.frontend.lessons import Relearned
from jitfuse.frontend.membrane.wrapped import Wrapped
from jitfuse.frontend.stand_ins.proxy import PROXIES, handler_of
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.frontend.tape.recorder import Respecialised
from jitfuse.ir import layout
from jitfuse.ir.node import Callback, Item, Node, Order
from jitfuse.ops.core.array import INT64, PYTHON_DTYPES, Array, Recipe, as_python, from_caller, new
from jitfuse.ops.core.convert import leaves
from jitfuse.ops.core.program import CallersStorage, Storage
from jitfuse.ops.scalars.python_ints import python_int
from jitfuse.target import costs

_MOST_PASSES = 12


class Request(NamedTuple):
    """Something for Python to do."""

    reason: Reason
    call: Recipe  # gives a function with no parameters
    place: Place
    is_used: bool  # its result
    live: Iterable[Any]  # all that traced code can reach afterwards
    going_on: Callable[
        [Sequence[Recipe]], Recipe
    ]  # gives the continuation, given what finds the result if that is used
    form: results.Form | None = None  # of its result, if that is known
    operands: Sequence[Any] | None = None  # all that its code is given or names, if that is known


class _Pending(NamedTuple):
    """What a stub's scripts are made of, once the guards are complete."""

    lend: Builder
    values: int
    stored: list[tuple[int, Any]]  # the slots and keys of the places that have been stored to


def _lent_item(left: list[Any], position: int) -> Any:
    return left[position]


def _may_change(anchor: Anchor, lent: FrameObjects) -> bool:
    """Return whether a callback can reach a container that a loop is going over."""
    return any(lent.has_met(x) or (type(x) in PROXIES and handler_of(x).slot is not None) for x in anchor.containers)


class Callbacks:
    def __init__(self, values: Values, lists: Lists, exits: Exits) -> None:
        self._trace, self._values, self._program = values.trace, values, values.program
        self._lists, self._exits = lists, exits
        self.stubs: list[session.Stub] = []
        self.contexts: list[Callable[[], Any]] = []  # that are open, and that the plan itself does without
        self._pending: list[_Pending] = []
        self._session: Node | None = None
        self._reloaded: set[int] = set()  # the slots of the arrays that were inputs at the first callback
        self._held_keys: set[int] = set()  # that descriptions have asked for
        self._held_count = 0

    def forget(self) -> None:
        self._pending.clear()

    def site(self, place: Place) -> Site:
        return self._trace.history.callback_sites[place]

    # The forms of results

    def expected(self, place: Place, guess: results.Form, reason: Reason, may_exit: bool) -> results.Form:
        """Return the form that a run has shown at a place, or else the guess if that will do."""
        site, lessons = self.site(place), self._trace.lessons
        if (sample := lessons.sample_at(place)) is not None:
            form = results.loosened(sample) if site.varies else sample
            if why := results.objection(form):
                raise Unsupported(f"{reason.what}, which gives {why}")
            return form
        if not (site.gives_data or self._trace.foreign):  # a guess would lead into a package's code for other types
            return guess
        if may_exit or lessons.has_sampled:
            raise Unsupported(reason.what)
        lessons.wants_samples = True
        raise Abort(reason, is_fatal=True)

    def _note_use_as_data(self, place: Place) -> None:
        if not (site := self.site(place)).gives_data:
            site.gives_data = True
            raise Relearned

    def _keyed(self, form: results.Form) -> results.Form:
        if type(form) is results.Items:
            return results.Items(form.kind, tuple(map(self._keyed, form.forms)))
        self._held_count += 1
        return results.Held(self._held_count) if type(form) is results.Held else form

    def _held_recipe(self, key: int) -> Recipe:
        self._held_keys.add(key)
        return Recipe(dict.get, (self._held, key))

    def _traced(self, form: results.Form, place: Place | None, item: Callable[[np.ndarray], Array]) -> Any:
        """Return what traced code holds for a result. `item` adds the plan's next value, given a sample of it."""
        if type(form) is results.Items:
            return tuple.__new__(form.kind, [self._traced(part, place, item) for part in form.forms])
        if type(form) is results.Dense:
            return self._values.traced(item(_ones(form.shape, form.dtype, layout.order_of(form.strides))))
        if type(form) is results.Scalar:
            value = new(item(np.ones((), results.dtype_of(form))).node, scalar=True)
            is_python = form.kind in PYTHON_DTYPES
            value = python_int(value, INT64) if form.kind is int else as_python(value) if is_python else value
            return self._values.traced(value)
        if type(form) is results.Held:
            anchor, find = (
                new(self._program.graph.constant(False), scalar=True),
                functools.partial(self._held_recipe, form.key),
            )
            use = functools.partial(self._note_use_as_data, place) if place else lambda: None
            return HeldObject(self._trace.membrane, anchor, find, use).proxy
        if type(form) is results.Same:
            membrane = self._trace.membrane
            return membrane.wrap(form.value, membrane.constant(form.value, "a callback's result"))
        return form[0]

    # The step

    def _begin(self) -> Node:
        """Have the guards make a session, and make inputs of the arrays that later code is known to read."""
        trace, program, guards = self._trace, self._program, self._trace.guards
        if self._session is None:
            self._held, self._left = (Guarded(guards.make(op, (), None), None) for op in ("dict", "list"))
            make = functools.partial(session.Session, self.stubs, self._lists.retirement)
            self._slot = guards.make("call", [self._held.slot, self._left.slot], make)
            self._session = program.session(self._slot, session.Samples(self.stubs))
            for slot, array in (trace.membrane.arrays() | trace.journal.arrays_read).items():
                if slot not in program.inputs:
                    from_caller(slot, array, trace.symbols.layout_of(slot))
            self._reloaded, program.has_callback = set(program.inputs), True
        return self._session

    def _changeable(self) -> list[CallersStorage]:
        inputs = self._program.inputs.values()
        return [s for s in inputs if s.array.size and not (s.is_scalar or s.is_made or s.is_frozen)]

    def _turn(self) -> Node:
        counters = self._trace.symbols.predicates
        return self._program.graph.iota((), next(reversed(counters)).index if counters else 0)

    def _is_shared(self, value: Any, live: State) -> bool:
        """Return whether an object is, or holds, something that can change and that traced code goes on using."""
        try:
            own = State([value], self._values)
        except Unsupported:  # a part of a recipe, which only the script sees
            return False
        arrays = (array for array in own.arrays if not array.is_scalar)
        return not own.holders.keys().isdisjoint(live.holders) or any(live.references[a.storage] for a in arrays)

    def _watch(self, stub: session.Stub, lent: list[Any], resolve: FrameObjects, request: Request) -> list[Storage]:
        """Tell a stub what to watch among the lent values, and return the storages that it gives back."""
        live = State([self._trace.journal, *request.live], self._values)
        wrapping, wrapped = self._trace.membrane.wrapping, [value for value in lent if type(value) is Wrapped]
        if wrapping.has_stores or any(id(each.fields) in live.holders for each in (*wrapped, *wrapping.views())):
            raise Unsupported(f"{request.reason.what}, which could change a container of arrays unseen")
        stub.returned = [at for at, value in enumerate(lent) if type(value) is Storage and live.references[value]]
        stub.watched = [
            at
            for at, value in enumerate(lent)
            if at in stub.returned or (type(value) is not Storage and self._is_shared(resolve.original(value), live))
        ]
        return [lent[at] for at in stub.returned]

    def _only_reports(self, request: Request) -> bool:
        if request.operands is None or not (self._trace.history.options.is_for_gpu and only_report(request.operands)):
            return False
        guards = self._trace.guards
        guards.test("is", [guards.read("call", [], has_standard_outlets)], is_standard := has_standard_outlets())
        tracers = (each for each in leaves(request.operands) if type(each) is Tracer and each.__class__ is np.ndarray)
        held_in = map(self._values.storages, tracers)
        return is_standard and all(own and not any(isinstance(s, CallersStorage) for s in own) for own in held_in)

    def add(self, frame: Frame, request: Request, may_exit: bool) -> Any:
        """Add a callback, and return its result. Raise `Unsupported` if there can be none.

        If it `may_exit` instead, that is preferred to waiting for a sample.
        """
        trace, program, reason = self._trace, self._program, request.reason
        if not trace.allows_callbacks or not frame.is_resumable or counts_its_turns(frame):
            raise Unsupported(reason.what)
        if (site := self.site(request.place)).refusal:
            raise Unsupported(f"{reason.what}, and {site.refusal}")
        form = request.form or (
            self.expected(request.place, results.Held(), reason, may_exit) if request.is_used else None
        )
        stub = session.Stub(site, reason, form and self._keyed(form), [], contexts=tuple(self.contexts))
        with program.active(), self._all_or_nothing():
            program.graph.source = reason.source
            given = self._begin()
            resolve = self._exits.frame_objects(frame)
            description = Description(program, resolve, is_lent=True)
            self._held_keys.clear()
            call = description.of(request.call, trace.journal.commits(), resolve.assignments())
            anchors = [anchor for anchor in open_anchors(frame) if _may_change(anchor, resolve)]
            for anchor in anchors:
                description.of(anchor)
            self._lists.check_lent(description.storages)
            lent = description.made()
            stub.anchored = [at for at, (value, _) in enumerate(lent) if type(resolve.original(value)) is Anchor]
            returned = self._watch(stub, [value for value, _ in lent], resolve, request)
            if trace.foreign and not (resolve.has_met_an_array or "warn" in (reason.inside or reason.what)):
                raise Unsupported(reason.what)  # the package is not numerical, and Python had better run all of it
            step = self._add_step(given, description, reason, only_reports := self._only_reports(request))
            item = functools.partial(self._item, step, stub)
            ends = program.graph.add(Item([step], (), bool, position=step.memory_count, order=()))
            program.remember(ends, np.array(False))
            back = [item(self._like(storage), storage.value.shape, storage.order) for storage in returned]
            is_guess = not request.form or type(request.form) is results.Items
            found = stub.form and self._traced(stub.form, request.place if is_guess else None, item)
            self._add_exit(ends, request, resolve, lent)
            for storage, array in zip(returned, back):
                storage.write(array.shape, ix.axes(array.shape), array.node)
            stub.held = frozenset(self._held_keys)
        copied = sum(trace.symbols.value(s.value.size) * s.value.dtype.itemsize for s in description.storages)
        stub.cost_ns = costs.CALLBACK_NS + (copied + sum(x.nbytes for x in stub.samples)) * costs.COPIED_BYTE_NS
        self._note_scripts(call, [build for _, build in lent], len(description.storages))
        self.stubs.append(stub)
        program.changes += 1
        if handler := held(found):
            handler.is_from_a_report = only_reports
        return found

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Take the step out again if its exit cannot be described."""
        self._program.commit()
        self._begin()
        for storage in self._changeable():
            self._program.enter(storage)
        with self._program.attempt(self._changeable()):
            yield

    def _like(self, storage: Storage) -> np.ndarray:
        return _ones(tuple(map(self._trace.symbols.value, storage.value.shape)), storage.value.dtype, storage.order)

    def _add_step(self, given: Node, description: Description, reason: Reason, only_reports: bool) -> Callback:
        """Add the node, after which each of the caller's arrays has a new version."""
        program, memories = self._program, self._changeable()
        program.commit()
        for storage in (*memories, *description.storages):
            program.enter(storage)
        operands = [*(s.memory for s in memories), given, self._turn(), *(s.value for s in description.storages)]
        number, call = len(self.stubs), functools.partial(session.call_back, len(self.stubs))
        step = Callback(operands, (), bool, op=reason.what, call=call, memory_count=len(memories), number=number)
        step.only_reports = only_reports
        program.graph.add(step)
        for position, storage in enumerate(memories):
            old = storage.memory
            storage.take_result(program.graph.add(Item([step], old.shape, old.dtype, position=position, visible=True)))
        return step

    def _item(
        self, step: Callback, stub: session.Stub, sample: np.ndarray, shape: Any = None, order: Order = ()
    ) -> Array:
        order, position = order or layout.order_of(sample.strides), step.memory_count + 1 + len(stub.samples)
        stub.samples = [*stub.samples, sample]
        node = Item([step], sample.shape if shape is None else shape, sample.dtype, position=position, order=order)
        self._program.remember(self._program.graph.add(node), sample)
        return new(node, order)

    def _add_exit(self, ends: Node, request: Request, resolve: FrameObjects, lent: list[tuple[Any, Builder]]) -> None:
        def in_left(position: int) -> Builder:
            slot = self._left.slot
            return functools.cache(
                lambda script, _: script.build("call", [slot, script.constant(position)], _lent_item)
            )

        description = Description(self._program, resolve, is_lent=True)
        description.reuse((value, in_left(at)) for at, (value, _) in enumerate(lent, session.FIRST_LENT))
        continuation = request.going_on([Recipe(_lent_item, (self._left, session.RESULT))] if request.is_used else [])
        leave = description.of(Recipe(session.going_on, (self._left, continuation)), (), resolve.assignments())
        stub = ExitStub(request.reason, len(description.storages), leave, follows_a_callback=True)
        self._trace.journal.add_described_exit(ends, description, stub)

    def _note_scripts(self, call: Builder, lent: list[Builder], values: int) -> None:
        def lend(script: Script, first: int) -> int:
            return script.build("tuple", [part(script, first) for part in (call, *lent)])

        stored = []
        for (_, key), store in self._trace.journal.stores.items():
            stored.append((store.owner.slot, None if key is APPENDED else key))
        self._pending.append(_Pending(lend, values, stored))

    # The end of the trace

    def check_inputs(self) -> None:
        """Start the trace again if it has met an array that an earlier callback could have changed."""
        journal, known = self._trace.journal, self._reloaded | self._trace.guards.made_slots() if self.stubs else None
        if late := {s.slot: s.array for s in self._changeable() if known is not None and s.slot not in known}:
            self._trace.lessons.late_inputs += 1
            if self._trace.lessons.late_inputs > _MOST_PASSES:
                raise Unsupported("arrays that are new on each pass, after a callback")
            journal.arrays_read |= late
            raise Respecialised

    def bind_session(self, guards: Script) -> None:
        """Have the guards hand the session all that they have read. Nothing may be added to them afterwards."""
        if self._session is None:
            return
        trace, journal = self._trace, self._trace.journal
        for storage in self._program.inputs.values():
            if storage.is_frozen:  # which some of NumPy writes to all the same
                guards.read("call", [storage.slot], _version_of)
        changing = {slot for store in journal.all_stores() for slot in trace.membrane.slots_of(store.owner)}
        self._lists.after_callback(recheck := rechecks.guards_again(guards, changing))
        again = Runnable(recheck, 0)
        for stub, pending in zip(self.stubs, self._pending):
            script = Script([*guards.names, *["value"] * pending.values])
            lent = self._lists.after_stores(pending.lend)(script, len(guards.names))
            self._lists.before_callback(script)
            stub.cost_ns += self._lists.packed_items * costs.WATCHED_ITEM_NS
            stub.scripts = [Runnable(script, lent), rechecks.snapshot(guards, changing, pending.stored), again]
            stub.needs_distinct = trace.membrane.compares_identity and _holds(stub.form)
        guards.make("call", [self._slot, *range(len(guards.names))], session.Session.bind)


def _version_of(frozen: np.ndarray) -> int | None:
    return owner.version() if (owner := frozen_owner(frozen)) else None


def _holds(form: results.Form | None) -> bool:
    return any(map(_holds, form.forms)) if type(form) is results.Items else type(form) is results.Held


def _ones(shape: tuple[int, ...], dtype: np.dtype, order: Order) -> np.ndarray:
    sample = np.ndarray(shape, dtype, strides=layout.dense_strides(shape, order, dtype.itemsize))
    sample[...] = 1
    return sample
