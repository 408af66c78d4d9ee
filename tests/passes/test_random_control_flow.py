"""The passes over regions keep the meaning of random programs, which are built as the front end builds them."""

import os
import random

import numpy as np
import pytest
from sketch import Sketch, rewritten

from jitfuse.base.options import Options
from jitfuse.codegen import index as ix
from jitfuse.ir.regions import UNBOUNDED
from jitfuse.passes.early_reads import read_before_writing
from jitfuse.passes.order import optimise_control_flow
from jitfuse.passes.own_buffers import own_buffers
from jitfuse.passes.regions import cold_work, if_conversion, independent_turns
from jitfuse.passes.regions.arm_buffers import read_latest_versions
from jitfuse.target import costs

PROGRAMS = int(os.environ.get("JITFUSE_PROGRAMS", 150))
LENGTH = 6
SCALARS, BUFFERS = ("a", "b", "tag"), ("own", "callers")


def arrays(seed):
    data = np.random.default_rng(seed)
    return [*(data.integers(0, 9, LENGTH) for _ in range(3)), data.integers(0, 9), data.integers(0, 9)]


class Writer:
    """Writes statements over named variables. Its arithmetic is on integers, so results are exact."""

    def __init__(self, seed):
        self.rng, self.s = random.Random(seed), Sketch(*arrays(seed))
        self.table, own, callers, a, b = self.s.inputs
        self.counters, self.conditions = [], []
        # The odds differ between programs, so that some have loops whose turns are independent.
        self.strays, self.failures = self.rng.choice([0, 0, 0.4]), self.rng.choice([0, 0.1, 0.2])
        names = {"own": self.s.add(own, 1), "callers": callers, "a": a, "b": b, "tag": self.s.graph.constant(0)}
        names = self.loop(names, 2) if self.rng.random() < 0.6 else self.block(names, 3)
        self.s.returning(*(names[name] for name in self.rng.sample(["own", *SCALARS], self.rng.randint(1, 4))))

    def place(self, names):
        if self.counters and self.rng.random() >= self.strays:
            return self.counters[0]
        return self.rng.choice([*self.counters, self.rng.randrange(LENGTH), self.s.remainder(names["a"], LENGTH)])

    def number(self, names, depth=2):
        s, rng = self.s, self.rng
        match rng.randrange(7 if depth else 3):
            case 0:
                return names[rng.choice(SCALARS)]
            case 1:
                return s.copy(s.at(self.table, self.place(names)))
            case 2:
                return s.copy(s.at(names[rng.choice(BUFFERS)], self.place(names)))
            case 3:
                return s.where(self.condition(names, depth - 1), self.number(names, 0), rng.randrange(3))
            case 4:
                return s.fold("add", s.multiply(self.table, self.number(names, 0)))
        op = getattr(s, rng.choice(["add", "subtract", "bitwise_xor", "maximum", "remainder"]))
        return op(self.number(names, depth - 1), rng.choice([self.number(names, 0), 1, 5]))

    def condition(self, names, depth=1):
        s, rng = self.s, self.rng
        match rng.randrange(7 if depth else 4):
            case 0 if self.conditions:
                return rng.choice(self.conditions)
            case 1:
                return s.equal(names["tag"], rng.randrange(3))
            case 2 if self.counters:
                return s.less(rng.choice(self.counters), rng.randrange(LENGTH + 1))
            case 4:
                return s.invert(self.condition(names, 0))
            case 5:
                return rng.choice([s.bitwise_and, s.bitwise_or])(self.condition(names, 0), self.condition(names, 0))
        return s.less(self.number(names, depth), rng.randrange(2, 7))

    def block(self, names, depth):
        names, known = dict(names), len(self.conditions)
        for _ in range(self.rng.randint(1, 3)):
            if depth and self.rng.random() < 0.5:
                names = (self.loop if self.rng.random() < 0.25 else self.either)(names, depth - 1)
            else:
                self.statement(names)
        del self.conditions[known:]
        return names

    def statement(self, names):
        s, rng, buffer = self.s, self.rng, self.rng.choice(BUFFERS)
        if rng.random() < self.failures:
            if rng.random() < 0.5:
                return s.check(self.number(names), -3, rng.randrange(7, 12))
            rare = s.bitwise_and(self.condition(names), self.condition(names))
            values = names["own"], self.number(names), s.add(self.table, self.number(names))
            return s.exit(rare, *values, number=rng.randrange(9))
        match rng.randrange(7):
            case 0:
                names["tag"] = s.graph.constant(rng.randrange(3))
            case 1:
                names[rng.choice("ab")] = self.number(names)
            case 2 if rng.random() < self.strays:
                names["own"] = s.add(names["own"], self.number(names))
            case 3 if rng.random() < self.strays:
                shape = (s.define(self.number(names), LENGTH + 1),)
                names["b"] = s.fold("add", s.graph.reindex(s.local(names[buffer]), shape, ix.axes(shape)))
            case _:
                names[buffer] = s.store(names[buffer], self.place(names), self.number(names), buffer == "callers")

    def arm(self, condition, names, depth, start):
        """What the arm carries goes on from `start`. Anything else is to be joined with `where`."""
        carried = ["callers", *self.rng.sample(["own", "own", "a"], 1)]
        joined = [name for name in names if name not in carried]

        def body(*given):
            after = self.block(names | dict(zip(carried, given)), depth)
            return [after[name] for name in (*carried, *joined)]

        operands = [*(start[name] for name in carried), *(self.s.empty(names[n].shape, np.int64) for n in joined)]
        return dict(zip(carried + joined, self.s.branch(condition, operands, body, memories=(0,)))), carried

    def either(self, names, depth):
        self.conditions.append(condition := self.condition(names))
        first, carried = self.arm(condition, names, depth, names)
        merged = {n: first[n] if n in carried else self.s.where(condition, first[n], names[n]) for n in names}
        if self.rng.random() < 0.4:
            return merged
        second, carried = self.arm(self.s.invert(condition), names, depth, merged)
        return {n: second[n] if n in carried else self.s.where(condition, first[n], second[n]) for n in names}

    def loop(self, names, depth):
        s, rng = self.s, self.rng
        kept = [*BUFFERS[::-1], *SCALARS]
        fresh = [name for name in SCALARS if rng.random() < 0.7]  # these are assigned before each turn reads them
        step, end, is_counted = rng.choice([1, 2, -1]), rng.randrange(-1, 6), rng.random() < 0.7

        def turn(counter, n, going, *given):
            self.counters.append(counter if is_counted else 1)
            start = dict(zip(kept, given))
            start |= {name: s.copy(s.at(self.table, self.counters[-1])) for name in fresh}
            after = self.block(start | ({} if is_counted else {"b": n}), depth)
            self.counters.pop()
            n, compare = (
                s.add(n, step),
                rng.choice([s.less, s.less_equal] if step > 0 else [s.greater, s.greater_equal]),
            )
            going = going if is_counted else s.bitwise_and(compare(n, end * step), self.condition(after))
            s.poll(after["own"], after["a"], after["tag"])
            return n, going, *(after[name] for name in kept)

        fields = {"memories": (2,)} if is_counted else {"memories": (2,), "test": 1}
        items = s.repeat(
            LENGTH if is_counted else UNBOUNDED, [0, True, *(names[name] for name in kept)], turn, **fields
        )
        return dict(zip(kept, items[2:])) | ({} if is_counted else {"a": items[0]})


def check(seed):
    passes = read_latest_versions, cold_work.sink_cold_work, read_before_writing, own_buffers
    others = [arrays([seed, k]) for k in range(3)]
    rewritten(Writer(seed).s, lambda graph: optimise_control_flow(graph, Options()), *passes, also=others)


@pytest.fixture(autouse=True)
def miniature(monkeypatch):
    monkeypatch.setattr(costs, "NEW_KERNEL_GAIN_NS", costs.INSTRUCTION_NS)
    monkeypatch.setattr(costs, "TABLE_ITEM_NS", 0)
    monkeypatch.setattr(costs, "NEW_BRANCH_GAIN_NS", costs.INSTRUCTION_NS)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_random_program_keeps_its_meaning(seed):
    check(seed)


@pytest.mark.parametrize(
    ("where", "name", "fault"),
    [
        (if_conversion._SpeculatedArm, "_and", lambda arm, other: other),
        (independent_turns._IndependentTurns, "_before_failure", lambda turns, batcher, write, passed, failure: write),
        (independent_turns, "is_private_to_turns", lambda body, position, counter: True),
    ],
)
def test_a_planted_fault_is_found(monkeypatch, where, name, fault):
    monkeypatch.setattr(where, name, fault)
    with pytest.raises(AssertionError):
        for seed in range(1000):
            check(seed)
