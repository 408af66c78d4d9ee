"""Random graphs of nested loops and branches do what the evaluator does, as nests and as steps of the runtime."""

import os
import random

import numpy as np
import pytest
from lower.graphs import Program

from jitfuse.codegen import index as ix
from jitfuse.codegen import lanes
from jitfuse.ir.node import Host, Item, Scan
from jitfuse.lower.regions import body
from jitfuse.target import costs

SCALARS = ("a", "b", "c")
PROGRAMS = int(os.environ.get("JITFUSE_PROGRAMS", 40))


class RandomProgram(Program):
    """Its arithmetic is on integers, so results are exact. `m` is the caller's memory."""

    def __init__(self, seed):
        self.rng, data = random.Random(seed), np.random.default_rng(seed)
        self.n = self.rng.choice([9, 9, 70, 300, 40_000])
        arrays = {name: data.integers(0, 50, self.n) for name in "xym"}
        super().__init__(["m"], **arrays, **{name: data.integers(0, 9) for name in SCALARS})
        self.counters = []
        for name in ("x", "y", *SCALARS):
            self[name] = self.op("add", name, 1)
        self.statements(3, 5)

    def scalar(self, depth=2):
        rng = self.rng
        match rng.randrange(7 if depth else 2):
            case 0:
                return self[rng.choice(SCALARS)]
            case 1:
                return self[rng.choice([*self.counters, rng.randrange(9)])]
            case 2:
                return self.pick(rng.choice("xym"), self.scalar(depth - 1))
            case 3:
                return self.op("remainder", self.total(rng.choice("xym")), 11)
        op = rng.choice(["add", "subtract", "multiply", "bitwise_xor"])
        return self.op("remainder", self.op(op, self.scalar(depth - 1), self.scalar(depth - 1)), 13)

    def condition(self, share=2):
        return self.op("equal", self.op("remainder", self.scalar(), share), share - 1)

    def statements(self, depth, most=4):
        for _ in range(self.rng.randint(1, most)):
            self.region(depth - 1) if depth and self.rng.random() < 0.45 else self.statement()

    def statement(self):
        rng, array, own, scalar = self.rng, self.rng.choice("xym"), self.rng.choice("xy"), self.rng.choice(SCALARS)
        match rng.randrange(13):
            case 0:
                self["x"], self["y"] = self["y"], self["x"]
            case 1:
                self["a"], self["b"], self["c"] = self["b"], self["c"], self[rng.choice("ab")]
            case 2:
                turned = self.graph.reindex(self[array], (self.n,), [self.n - 1 - ix.axes((self.n,))[0]])
                self[own] = self.op("remainder", self.op("add", turned, self.scalar()), 50)
            case 3:
                self.scatter(
                    array,
                    self.scalar(),
                    self.scalar(),
                    rng.choice(["copy", "add"]),
                    rng.choice([None, self.condition()]),
                )
            case 4:
                start, extent = self.define(self.scalar(), 4), self.define(self.scalar(), 6)
                self[scalar] = self.total(self.view(array, start, extent))
                self.write(array, start, self.op("add", self.view(own, 1, extent), 1), extent)
            case 5:
                self.write(array, 0, self.scalar(), self.n, self.op("less", own, 20))
            case 6:
                self.exit(self.condition(7), own, scalar, self.view("m", 1, self.define(self.scalar(), 5)))
            case 7:
                self.check(rng.choice([self.scalar(), self.view(array, 2, 5)]), 0, rng.choice([11, 49, 10**9]))
            case 8:
                step = self.graph.add(Host([self[own], self[scalar]], (), bool, call=lambda x, k: (np.roll(x, k),)))
                self[own] = self.graph.add(Item([step], (self.n,), np.int64, position=0))
            case 9:
                rows = self.define(self.scalar(), rng.choice([4, self.n // 3]))
                row, column = ix.axes((rows, 3))
                table = self.graph.reindex(self[array], (rows, 3), [3 * row + column])
                sums = self.graph.add(Scan([table], table.shape, table.dtype, op="add", axis=rng.randrange(2)))
                self[scalar] = self.op("remainder", self.total(sums), 13)
            case _:
                self[scalar] = self.scalar()

    def region(self, depth):
        kind = self.rng.randrange(5)
        if kind < 2:
            with self.branch(self.condition()):
                return self.statements(depth)
        count = self.define(self.scalar(), 3) + 1 if kind == 2 else self.rng.randint(2, 5)
        test = f"test{depth}" if kind == 3 else None
        with self.loop(count, test) as counter:
            self.counters.append(counter)
            self.statements(depth)
            if test:
                self[test] = self.op("invert", self.condition(3))
            self.exit(True, "x", "a", is_poll=True)
            self.counters.pop()


class IndependentTurns(RandomProgram):
    """A loop whose turns branch and loop on their own items, and store only to those."""

    def statements(self, depth, most=4):
        if self.counters:
            return super().statements(depth, 3)
        self["out"] = self.graph.broadcast(self[0], (turns := self.rng.choice([67, 72]),))
        self["items"] = self.pick("x", self.graph.iota((turns,), ix.axes((turns,))[0]))
        kept = {name: self.names.pop(name) for name in SCALARS}
        with self.loop(turns, independent=True) as turn:
            self.counters.append(turn)
            self["a"], self["b"], self["c"] = self.view("items", turn), turn, 3
            super().statements(2, 4)
            self.write("out", turn, self.op("add", self.view("out", turn), self.scalar()))
        self.names |= kept

    def scalar(self, depth=2):
        return (
            super().scalar(depth) if not depth or self.rng.random() < 0.3 else self.op("bitwise_and", self.mixed(), 15)
        )

    def mixed(self):
        return self.op(self.rng.choice(["add", "bitwise_xor"]), self.scalar(1), self.scalar(0))

    def total(self, value, op="add"):
        return self.view(value, self.define(self.scalar(0), 9))

    def condition(self, share=2):
        return self.op("less", self.op("bitwise_and", self.mixed(), 7), 8 // share)

    def statement(self):
        if self.rng.random() < 0.3:
            self.write("out", self.counters[0], self.scalar(), mask=self.rng.choice([None, self.condition()]))
        else:
            self[self.rng.choice(SCALARS)] = self.scalar()


@pytest.mark.parametrize("seed", range(PROGRAMS // 4))
def test_random_independent_turns_do_in_lanes_what_they_do_in_order(seed, monkeypatch):
    monkeypatch.setattr(lanes, "_LEAST_GAIN", 0)
    monkeypatch.setattr(costs, "THREADS_NS", 100 if seed % 2 else 10**9)
    IndependentTurns(seed).compare("out")


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_random_graph_does_what_the_evaluator_does(seed):
    RandomProgram(seed).compare("x", "y", *SCALARS, disable=["nests"] if seed % 4 == 0 else [])


def test_a_value_that_is_overwritten_too_soon_is_found(monkeypatch):
    monkeypatch.setattr(body, "_made_in_place", lambda moves, turn: {a: b for a, b in moves.items() if b not in moves})
    with pytest.raises(AssertionError, match="not equal"):
        for seed in range(200):
            RandomProgram(seed).compare("x", "y", *SCALARS)
