"""A light region, with all that is inside it, as one kernel that keeps its scalars in registers.

Whatever is not generated code, or is cold, stays a step of the runtime, which the kernel asks for when it gets there.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from jitfuse.base.options import Options
from jitfuse.codegen import index as ix
from jitfuse.codegen import lanes, vectorise
from jitfuse.codegen.builder import BOOL, I64
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.instructions import instructions_in
from jitfuse.codegen.loops import (
    PART,
    PARTS,
    Assign,
    Body,
    Buffer,
    Callback,
    Fold,
    Kernel,
    Loop,
    Variable,
    While,
    sizes_in,
)
from jitfuse.ir.node import Check, Constant, Define, Host, Node
from jitfuse.ir.regions import UNBOUNDED, Branch, Repeat
from jitfuse.lower.loop_step import kernel_source
from jitfuse.lower.regions import weight
from jitfuse.lower.regions.draws import add_draw
from jitfuse.lower.regions.inlining import Home, Inliner
from jitfuse.lower.regions.speculation import add_speculating_loop, recurrence_in
from jitfuse.lower.regions.writer import NestWriter, item_dtype
from jitfuse.lower.sizes import clamping
from jitfuse.plan.memory import Memory, Place, Size, Window, is_temporary, nbytes_of
from jitfuse.plan.steps import RegionBody, Step
from jitfuse.plan.writer import PlanWriter
from jitfuse.target import costs

_POLL_INTERVAL = int(costs.as_instructions(costs.POLL_INTERVAL_NS))  # the countdown is in instructions
_BRIEF = _POLL_INTERVAL >> 6  # work whose bound may be charged in place of what it really takes
_UNWATCHED = _POLL_INTERVAL << 4  # the most work in a loop that counts down only when it ends
_MANY_PIECES, _MOST_PIECES = 256, 1024  # of a nest that threads share
_LONG_PIECE = 16  # times the usual length, for it to have more than many

Homes = dict[Memory, Home]


def _items(memory: Memory) -> ix.Index:
    assert isinstance(memory, Node)
    return memory.size * (memory.dtype.itemsize // item_dtype(memory).itemsize)


@dataclass
class _Turns:
    """The counter in the last turn of a loop, and the work that each of its turns is charged, if any."""

    last: Variable
    work: int = 0
    is_charged_later: bool = False


class _Builder(NestWriter):
    """Builds a nest. A method that adds a step or a region returns the instructions not yet taken off the countdown.

    All loops of the nest share that countdown. A poll is offered when it falls below zero. A loop with no poll looks
    for signals only when it has fallen much further, and sets it back to zero, so that it never starves a poll.
    """

    def __init__(self, cpu: Cpu, standing_alone: Callable[[Step], Step], speculates: bool) -> None:
        super().__init__()
        self.generators: set[Home] = set()  # of the draws that the kernel makes itself
        self._cpu, self._standing_alone, self._speculates = cpu, standing_alone, speculates
        self._countdown = Variable("countdown", I64)
        self._charges = 0  # how often it has been counted down so far
        self._are_turns_apart = False  # whether turns may run out of order here, so that no poll can describe a state
        self.add(self._countdown, Assign(self._countdown, self.constant(_POLL_INTERVAL)))

    def outermost(self, body: RegionBody) -> None:
        """Add a whole nest, which keeps its scalars and the small arrays that it carries to itself until it ends."""
        region, homes, stored = body.region, Homes(), []
        for position, inner in enumerate(body.inputs):
            if (memory := body.outside[inner]) in homes:
                continue
            dtype, is_carried = item_dtype(memory), position < len(region.carried)
            is_own = position not in region.memories and not body.is_shared if is_carried else _items(memory) == 1
            if not (is_own and weight.is_small(memory)) or inner.is_irregular:
                homes[memory] = self.argument(memory, dtype)
                continue
            homes[memory] = home = self.new_home(memory, dtype)
            if isinstance(memory, Constant) and isinstance(home, Variable):
                self.add(Assign(home, self.constant(memory.value.flat[0], dtype)))
            else:
                self.copy(home, self.argument(memory, dtype), _items(memory))
            stored += [memory] if is_carried else []
        self._region(body, homes)
        for memory in stored:
            self.copy(self.argument(memory, item_dtype(memory)), homes[memory], _items(memory))

    # Regions

    def _region(self, body: RegionBody, outer: Homes) -> float:
        homes = {inner: outer[memory] for inner, memory in body.outside.items()}
        if not isinstance(region := body.region, Repeat):
            with self.when(self.load(homes[body.inputs[-1]]), isinstance(region, Branch) and region.is_rare):
                return self._turn(body, homes)
        self.own_symbols[region.counter] = None
        if weight.has_independent_turns(body) and (work := self._independent(body, region, homes)) is not None:
            return work
        if ix.bounds(region.count)[0] > 0:
            return self._in_order(body, region, homes)
        with self.when(self.less(self.constant(0), self.position(region.count))):
            return self._in_order(body, region, homes)

    def _in_order(self, body: RegionBody, repeat: Repeat, homes: Homes) -> float:
        turns = None if self._are_turns_apart else _Turns(Variable(self.fresh("turns"), I64))
        with self.block() as statements:
            work = self._turn(body, homes, turns)
        if turns and turns.is_charged_later:
            self.add(turns.last)
        if not (turns and self._speculating(repeat, tuple(statements), turns)):
            with self.block() as end:
                tests = [] if repeat.test is None else [self.load(homes[body.inputs[repeat.test]])]
                if not (tests and ix.same_form(repeat.count, UNBOUNDED)):
                    following = self.compute("add", I64, repeat.counter.text, self.constant(1))
                    tests.append(self.less(following, self.position(repeat.count)))
                test = self.compute("bitwise_and", BOOL, *tests) if len(tests) > 1 else tests[0]
            self.add(While(repeat.counter, (*statements, *end), test))
        if turns and turns.is_charged_later:
            self._charge(self.compute("multiply", I64, self.load(turns.last), self.constant(turns.work)))
        return work

    def _speculating(self, repeat: Repeat, turn: Body, turns: _Turns) -> bool:
        """Add a loop that runs several stretches at once, if it can. Others could see its guesses in their memory."""
        if not self._speculates or repeat.test is not None or repeat.memories:
            return False
        if not (recurrence := recurrence_in(self, turn, repeat.counter, repeat.count, self._countdown)):
            return False
        charged = 0 if turns.is_charged_later else turns.work
        add_speculating_loop(self, recurrence, repeat.counter, repeat.count, self._countdown, charged)
        return True

    def _independent(self, body: RegionBody, repeat: Repeat, homes: Homes) -> float | None:
        """Add a loop whose turns run in lanes or on threads. If neither pays, add nothing and return None."""
        were_apart, self._are_turns_apart = self._are_turns_apart, True
        with self.block() as statements, self.on_the_stack(weight.is_private):
            work = self._turn(body, homes)
        self._are_turns_apart = were_apart
        share = (PART.index, PARTS.index) if body.is_shared else None
        loop = Loop(repeat.counter, tuple(statements), share=share, count=repeat.count)
        if all(isinstance(homes[memory], Buffer) for memory in body.inputs[: len(repeat.carried)]):
            loop = lanes.with_lanes(loop, self._countdown, self._cpu)
        if loop.lanes == 1 and not (share or were_apart):
            return None
        self.add(loop)
        return work

    def _turn(self, body: RegionBody, outside: Homes, turns: _Turns | None = None) -> float:
        """Add a body's steps, with the moves that end each turn. It counts down, or leaves that to `turns`."""
        homes, charges = dict(outside), self._charges
        steps = body.turn.steps
        work = 1 + sum(self._step(step, homes) for step in steps if not step.is_poll)
        if isinstance(repeat := body.region, Repeat):
            bound = work * min(ix.most(repeat.count), repeat.counter.extent)
            is_exact = repeat.test is None and Size(repeat.count).is_given
            if self._charges == charges and bound <= (_POLL_INTERVAL if is_exact else _BRIEF):
                work = bound
            elif self._charges == charges and bound <= _UNWATCHED and turns:
                self.add(Assign(turns.last, repeat.counter.text))
                turns.work, turns.is_charged_later = int(work), True
            else:
                if turns:
                    turns.work = int(work)
                self._charge(self.constant(int(work)))
                self._poll([] if self._are_turns_apart else [step for step in steps if step.is_poll], homes)
                work = 0
        for cycle in body.cycles:
            self._rotate(cycle, homes, cycle[0] in body.outside)
        return work

    def _rotate(self, cycle: list[Memory], homes: Homes, is_closed: bool) -> None:
        ring = [self._home(memory, homes) for memory in cycle]
        if is_closed:
            ring = [spare := self.new_home(cycle[0], ring[0].dtype), *ring, spare]
        for position in reversed(range(1, len(ring))):
            self.copy(ring[position], ring[position - 1], _items(cycle[0]))

    # Polls

    def _charge(self, work: str) -> None:
        self._charges += 1
        left = self.compute("subtract", I64, self.load(self._countdown), work)
        self.add(Assign(self._countdown, left))

    def _poll(self, polls: list[Step], homes: Homes) -> None:
        places = [self._homes_of(poll, homes) for poll in polls]
        with self.when(self.less(self.load(self._countdown), self.constant(0 if polls else -_POLL_INTERVAL)), True):
            for poll, own in zip(polls, places):
                with self.when(self._scalar(poll.windows[0], homes)):
                    self.call_back(poll, own, writes=False)
                    self.add(Assign(self._countdown, self.constant(_POLL_INTERVAL)))
            if not polls:
                self.add(Callback(), Assign(self._countdown, self.constant(0)))

    # Steps

    def _home(self, memory: Memory, homes: Homes, buffer: Buffer | None = None) -> Home:
        if memory not in homes:
            dtype = buffer.dtype if buffer else item_dtype(memory)
            homes[memory] = self.new_home(memory, dtype) if is_temporary(memory) else self.argument(memory, dtype)
        return homes[memory]

    def _homes_of(self, step: Step, homes: Homes) -> Homes:
        return {w.memory: self._home(w.memory, homes) for w in step.windows if isinstance(w.memory, Node)}

    def _scalar(self, window: Window, homes: Homes, index: ix.Index = 0) -> str:
        home = self._home(window.memory, homes)
        return self.load(home, window.offset // home.dtype.itemsize + index)

    def _step(self, step: Step, homes: Homes) -> float:
        if not weight.is_inlined(step):
            self.call_back(ready := self._standing_alone(step), self._homes_of(ready, homes), writes=True)
            return min(costs.as_instructions(step.time_ns), _POLL_INTERVAL)
        if step.body:
            return self._region(step.body, self._homes_of(step, homes))
        if weight.is_kernel(step):
            return self._kernel(step, homes)
        if step.kind == "draw":
            return self._draw(step, homes)
        if step.kind == "check":
            return self._check(step, homes)
        if step.kind == "exit":
            own = self._homes_of(step, homes)
            with self.when(self._scalar(step.windows[0], homes), is_rare=True):
                self.call_back(step, own, writes=False, is_final=True)
        elif step.sets:
            self.own_symbols[symbol := step.group.only(Define).symbol] = None
            self.add(*clamping(self._scalar(step.windows[1], homes), symbol))
        return 1

    def _kernel(self, step: Step, homes: Homes) -> float:
        kernel: Kernel = step.details["kernel"]
        places = {
            buffer: (self._home(window.memory, homes, buffer), window.offset // buffer.unit)
            for buffer, window in zip(kernel.buffers, step.windows)
        }
        for phase in kernel.phases:
            self.add(*Inliner(places, self.fresh).body(phase))
        if all(Size(size.index).is_given for size in kernel.sizes):
            return costs.as_instructions(step.time_ns)
        return self._varying(sum(map(instructions_in, kernel.phases)))

    def _draw(self, step: Step, homes: Homes) -> float:
        host, items = step.group.only(Host), weight.native_items(step)
        assert host.native is not None and items is not None
        self.generators.add(self._home(step.windows[0].memory, homes))
        used = [0, *(position for position in host.native.parameters if isinstance(position, int))]
        operands = {position: self._scalar(step.windows[position], homes) for position in used}
        result = weight.drawn_into(step)
        add_draw(self, host.native, operands, self._home(result, homes) if result else None, items)
        return self._varying(items * int(costs.as_instructions(costs.NATIVE_DRAW_NS)))

    def _varying(self, work: ix.Index) -> float:
        """Charge work that depends on symbols as it is done, unless it is always brief."""
        if ix.most(work) <= _BRIEF:
            return ix.most(work)
        self._charge(self.position(work))
        return 0

    def _check(self, step: Step, homes: Homes) -> float:
        """Add a check. Where it fails, the runtime's own step finds the item again, and raises."""
        check, own, items = step.group.only(Check), self._homes_of(step, homes), step.windows[0]
        dtype, shape, strides = items.layout

        def is_outside(index: ix.Index) -> str:
            item = self.compute("cast", I64, self._scalar(items, homes, index))
            below, above = self.less(item, self.constant(check.low)), self.less(self.constant(check.high), item)
            return self.compute("bitwise_or", BOOL, below, above)

        if shape:
            var = ix.Var(self.fresh("k"), shape[0])
            with self.block() as statements:
                self.add(
                    Fold(
                        fails := self.fresh(),
                        BOOL,
                        "bitwise_or",
                        is_outside(var.index * (strides[0] // dtype.itemsize)),
                    )
                )
            loop = Loop(var, tuple(statements))
            self.add(*vectorise.vectorise((loop,), self._cpu)[0] if shape[0] > 1 else [loop])
        else:
            fails = is_outside(0)
        with self.when(fails, is_rare=True):
            self.call_back(step, own, writes=False, is_final=True)
        return 1 + nbytes_of(items.memory) // 32 if shape else 1


def _pieces(usual: float) -> int:
    return int(min(usual + 2, max(_MANY_PIECES, usual / _LONG_PIECE), _MOST_PIECES))


def lower_nest(
    step: Step, body: RegionBody, options: Options, cpu: Cpu, standing_alone: Callable[[Step], Step]
) -> Step:
    """Return the step of a light region. `standing_alone` makes a step inside it ready for the runtime."""
    builder = _Builder(cpu, standing_alone, options.enabled("speculation"))
    builder.outermost(body)
    statements, own_symbols = tuple(builder.statements), tuple(builder.own_symbols)
    sizes = tuple(symbol for symbol in sizes_in(statements) if symbol not in own_symbols)
    arguments = [*builder.arguments.values(), *(Size(size.index) for size in sizes)]
    needed = [window.memory for owned in builder.owned for window in owned.windows.values()]
    seen = {*needed, *(body.outside[body.inputs[position]] for position in body.region.memories if needed)}
    exposed = tuple(buffer for buffer, memory in builder.arguments.items() if memory in seen)
    kernel = Kernel(tuple(builder.arguments), (statements,), sizes, options.fastmath, True, own_symbols, exposed)
    memories = list(dict.fromkeys([*arguments, *needed]))
    generators = [memory for buffer, memory in builder.arguments.items() if buffer in builder.generators]
    pieces = _pieces(weight.typical_ns(body) / costs.NEST_PIECE_NS) if body.is_shared else 0

    def emit(plan: PlanWriter, given: list[Place]) -> None:
        places = dict(zip(memories, given))
        lent = [places[memory] for memory in generators]
        nest = plan.begin_nest(kernel_source(kernel, cpu), [places[memory] for memory in arguments], pieces, lent)
        ends = []
        for inner, windows in builder.owned:
            inner.emit_at(plan, {m: (places[w.memory][0], places[w.memory][1] + w.offset) for m, w in windows.items()})
            ends.append(plan.step_count())
        plan.end_nest(nest, ends)

    return replace(step, windows=list(map(Window, memories)), emit=emit, details={"kernel": kernel})
