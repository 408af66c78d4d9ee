"""Random loops over Python's and NumPy's integers give Python's results, errors and partial writes."""

import linecache
import os
import random

import numpy as np
import pytest
from parity import attempt

import jitfuse

PROGRAMS = int(os.environ.get("JITFUSE_PROGRAMS", 150)) // 15
FIRST = int(os.environ.get("JITFUSE_SEED", 0))
NAMES, LENGTH = ("a", "b", "c"), 12
SMALL = (1, 2, 3, 5, 7, 11, 12, 13)
LARGE = (255, 65521, 2**31, 0xFFFFFFFF, 0xCC9E2D51, 1_000_000_007, 2**40 - 1, 2**62)


class Writer:
    def __init__(self, seed):
        self.rng, self.loops = random.Random(seed), 0
        self.wildness = self.rng.choice([0.02, 0.1, 0.4])
        starts = ", ".join(str(self.rng.choice([0, -1, *SMALL])) for _ in NAMES)
        head = [
            "def f(x, out):",
            f" a, b, c = {starts}",
            f" own = np.zeros({LENGTH}, np.int64)",
            " for i in range(len(x)):",
        ]
        self.source = "\n".join([*head, *self.block(2, ["i"]), " return a, b, c, own", ""])

    def is_wild(self):
        return self.rng.random() < self.wildness

    def number(self, counters, depth=2):
        rng = self.rng
        match rng.randrange(9 if depth else 4):
            case 0 | 1:
                return rng.choice(NAMES)
            case 2:
                return rng.choice([*counters, "int(x[i])"])
            case 3:
                return f"int({rng.choice(['own', 'out', 'x'])}[{self.place(counters)}])"
            case 4:
                return f"({self.number(counters, depth - 1)} {rng.choice(['<<', '>>'])} {rng.choice([1, 3, 17, 33])})"
            case 5:
                return f"{rng.choice(['min', 'max'])}({self.number(counters, depth - 1)}, {self.number(counters, 0)})"
        op = rng.choice(["+", "+", "-", "*", "^", "|", "&", "%", "//"])
        is_fixed = rng.random() < 0.5 or (op in "%//" and not self.is_wild())
        other = rng.choice([*SMALL, *LARGE, -3]) if is_fixed else self.number(counters, depth - 1)
        return f"({self.number(counters, depth - 1)} {op} {other})"

    def place(self, counters):
        name, rng = self.rng.choice([*NAMES, *counters]), self.rng
        if self.is_wild():
            return rng.choice([name, f"{name} - 1", f"{name} % {LENGTH + 1}", f"{name} & 15"])
        return rng.choice([f"{name} % {LENGTH}", f"({name} & 7) + 4", f"{name} % {LENGTH} - {rng.choice([1, LENGTH])}"])

    def bounded(self, counters):
        limit = self.rng.choice([f"% {self.rng.choice(SMALL + LARGE)}", f"& {self.rng.choice(SMALL + LARGE)}"])
        return self.number(counters) + ("" if self.is_wild() else f" {limit}")

    def condition(self, counters):
        rng = self.rng
        other = rng.choice([0, -1, *SMALL, rng.choice(LARGE), *NAMES])
        test = f"{self.number(counters, rng.randrange(2))} {rng.choice(['<', '<=', '>', '>=', '==', '!='])} {other}"
        return (
            f"({test} {rng.choice(['and', 'or', 'and not'])} {self.condition(counters)})"
            if rng.random() < 0.3
            else test
        )

    def statement(self, depth, counters):
        rng, pad, name = self.rng, " " * depth, self.rng.choice(NAMES)
        match rng.randrange(9 if depth < 4 else 5):
            case 0 | 1 | 2:
                return [f"{pad}{name} = {self.bounded(counters)}"]
            case 3:
                return [f"{pad}{rng.choice(['own', 'out'])}[{self.place(counters)}] = {self.bounded(counters)}"]
            case 4:
                leaves = f"{pad} {rng.choice(['break', 'continue'])}" if depth == 2 else f"{pad} break"
                return [f"{pad}if {self.condition(counters)}:", leaves if rng.random() < 0.3 else f"{pad} {name} += 1"]
            case 5 | 6:
                otherwise = [f"{pad}else:", *self.block(depth + 1, counters)] * rng.randrange(2)
                return [f"{pad}if {self.condition(counters)}:", *self.block(depth + 1, counters), *otherwise]
        self.loops += 1
        j, start = f"j{self.loops}", f"{name} % {rng.choice(SMALL)}"
        inner = self.block(depth + 1, [*counters, j])
        if rng.random() < 0.3:
            return [f"{pad}for {j} in range({start}, {LENGTH}, {rng.choice([1, 2, 'i % 3 + 1'])}):", *inner]
        test, step = rng.choice(
            [(">= 0", "-= 1"), ("> 0", "-= 2"), ("> 0", ">>= 1"), ("> 0", "//= 3"), ("< 11", "+= 1")]
        )
        also = f" and {self.condition([*counters, j])}" * rng.randrange(2)
        return [f"{pad}{j} = {start}", f"{pad}while {j} {test}{also}:", *inner, f"{pad} {j} {step}"]

    def block(self, depth, counters):
        return [line for _ in range(self.rng.randint(1, 5 - depth)) for line in self.statement(depth, counters)]


def outcome(function, seed, bits):
    data = np.random.default_rng(seed)
    x, out = data.integers(-(2**bits) * (seed % 2), 2**bits, (2, LENGTH))
    return repr((attempt(function, x, out), out))


@pytest.mark.parametrize("seed", range(FIRST, FIRST + PROGRAMS))
def test_a_random_loop_over_integers(seed):
    source, file = Writer(seed).source, f"<integers {seed}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), names := {"np": np})
    compiled = jitfuse.compile(names["f"], disable={"step_aside"})
    for data, bits in enumerate([2, 3, 3, 4, 8, 8, 32, 32, 62, 62]):
        assert outcome(compiled, data, bits) == outcome(names["f"], data, bits), source
