"""Writes exact expressions over a fixed cast of variables, whose shapes are made of the sizes n and m.

A program has one dtype. Integers wrap, and floats are rounded once an operation, so both have only one right answer.
Only the order of a float sum is free, and so floats are summed by their signs.
"""

import dataclasses

from differential.script import Script, names_in

SHAPES = {"n": ["a", "b", "u", "v"], "m": ["w", "r"], "nm": ["p", "q", "z"], "": ["s"]}


@dataclasses.dataclass(frozen=True)
class Counter:
    name: str
    extent: str = ""  # the size that it stays below, if any
    margin: int = 0  # by how much more than one


class Writer:
    def __init__(self, rng):
        self.rng, self.dtype = rng, rng.choice(["int64", "int64", "float64", "float64", "float32"])
        self.is_float = self.dtype != "int64"
        self.counters, self.items = [], []  # of the loops that are open; an item is a name and its shape
        self.helpers, self.made, self.depth = [], [], 0

    def chance(self, p):
        return self.rng.random() < p

    def one_of(self, *choices):
        """Calls the choice, if it is a function."""
        choice = self.rng.choice(choices)
        return choice() if callable(choice) else choice

    def variable(self, shape):
        return self.rng.choice(SHAPES[shape] + 2 * [name for name, its in self.items if its == shape])

    def result(self, value):
        """A statement that keeps a value of any shape for the `return`."""
        self.made.append(name := f"y{len(self.made)}")
        return f"{name} = {value}"

    def counter(self, extent=None):
        """Most often the innermost."""
        fits = [counter for counter in self.counters if extent in (None, counter.extent)]
        return self.one_of(fits[-1], *fits) if fits else None

    def index(self, extent):
        if (counter := self.counter(extent)) and self.chance(0.93):
            i, ahead = counter.name, counter.margin or self.chance(0.06)  # which then runs off the end
            indirect = f"order[{i}]" if extent == "n" else f"{i} // 2"
            return self.one_of(
                *[i] * 6, f"{i} - 1", f"{i} + {int(ahead)}", f"{i} + {int(ahead)}", f"-1 - {i}", indirect
            )
        if (counter := self.counter()) and self.chance(0.5):
            return self.one_of(f"{counter.name} % {extent}", f"(2 * {counter.name} + 1) % {extent}", f"k % {extent}")
        return self.one_of("0", "-1", f"{extent} // 2")

    def stretch(self, extent):
        """A slice whose length follows a counter, or else the argument `count`."""
        i = counter.name if (counter := self.counter(extent) or self.counter()) else "count"
        return self.one_of(f":{i}", f":{i}", f"{i}:", f"{i} + 1:", f":{i} + 1", f"{i}:{i} + 3", f"{i}::2", f"-{i}:")

    def summable(self, x):
        return f"np.sign({x})" if self.is_float else f"({x})"

    def folded(self, x, axis=""):
        total = f"{self.summable(x)}.sum({axis})"
        return self.one_of(total, total, total, f"abs({x}).max({axis})", f"(({x}) > 0).sum({axis})")

    def product(self, x, y):
        return f"({self.summable(x)} @ {self.summable(y)} + 0)"  # the sign of a sum of zeros depends on the library

    def number(self):
        counters = [counter.name for counter in self.counters]
        return self.one_of("1", "2", "3", "k", "t" if self.is_float else "5", "c", *counters)

    def _scalar(self):
        a, b, p, part = self.variable("n"), self.variable("n"), self.variable("nm"), self.stretch("n")
        return self.one_of(
            *[lambda: f"{a}[{self.index('n')}]"] * 4, *[lambda: f"{p}[{self.index('n')}, {self.index('m')}]"] * 2,
            lambda: f"{self.variable('m')}[{self.index('m')}]", self.variable(""), self.variable(""), self.number,
            lambda: f"{self.one_of('min', 'max')}({a}[{self.index('n')}], {self.one_of('0', 's', self.number)})",
            lambda: self.folded(self.variable(self.one_of("n", "m"))),
            self.one_of(f"{self.summable(f'{a}[{part}]')}.sum()", self.product(f"{a}[{part}]", f"{b}[{part}]")),
        )  # fmt: skip

    def atom(self, shape):
        if not shape:
            return self._scalar()
        x, p = self.variable(shape), self.variable("nm")
        if self.chance(0.3 if shape == "m" and self.counter("n") else 0.6):
            return x
        if shape == "n":
            return self.one_of(
                f"{p}[:, {self.index('m')}]", f"np.roll({x}, {self.one_of(1, -1, 2)})", f"{x}[::-1]", f"{x}[order]",
                self.folded(p, "axis=1"), self.product(p, self.variable("m")), "np.arange(n)",
            )  # fmt: skip
        if shape == "m":
            row, rows = f"{p}[{self.index('n')}]", f"{p}[{self.stretch('n')}]"
            return self.one_of(row, row, row, row, f"{x}[::-1]", f"{self.summable(rows)}.sum(0)")
        rolled = f"np.roll({x}, {self.one_of(1, -1)}, {self.one_of(0, 1)})"
        return self.one_of(rolled, f"{x}[order]", f"({self.variable('n')}[:, None] - {self.variable('m')})")

    def mixed(self, x, y):
        """Floats neither vanish nor overflow for hundreds of turns, and integers forget nothing."""
        choice = f"np.where({x} > {y}, {x} - 1, {y})[()]"
        if self.is_float:
            return self.one_of(f"{x} * 0.5 + {y}", f"({x} + {y}) * 0.5", f"{x} - {y} / 4", f"0.75 * {x} - {y}", choice)
        return self.one_of(
            f"{x} + {y}", f"{x} * 3 + {y}", f"{x} - {y}", f"({x} + {y}) % 1009", f"{x} * {y} + 1", choice
        )

    def value(self, shape):
        return self.mixed(self.atom(shape), self.atom(self.one_of(shape, shape, shape[-1:] * (shape == "nm"))))

    def script(self, body, calls, special=False, more=None, locals=None):
        def laid_out(*sizes):
            plain = f"values({', '.join(sizes)})"
            other = f"values({', '.join(sizes[::-1])}).T" if sizes[1:] else f"values(2 * {sizes[0]})[::2]"
            return self.one_of(*[plain] * 8, other, f"{plain}[::-1]")

        arguments = {
            "a": laid_out("n"), "b": self.one_of(*[laid_out("n")] * 12, "a", "a[::-1]"), "w": laid_out("m"),
            "p": laid_out("n", "m"), "q": laid_out("n", "m"), "order": "values.indices(n)", "chosen": "values.mask(n)",
            "cells": "values.mask(n, m)", "c": self.one_of("2", "count % 5", "n / 4" if self.is_float else "3"),
            "count": "count", **(more or {}),
        }  # fmt: skip
        variables = {
            "n": self.one_of("len(a)", "a.shape[0]", "a.size", "len(p)"), "m": self.one_of("len(w)", "p.shape[1]"),
            "u": self.one_of("a.copy()", "a + 1", "np.zeros_like(a)"), "v": self.one_of("b * 2", "np.ones(n, a.dtype)"),
            "r": self.one_of("w.copy()", "np.zeros(m, w.dtype)"), "z": self.one_of("p.copy()", "np.zeros_like(p)"),
            "s": self.one_of("0.0" if self.is_float else "0", f"np.{self.dtype}(1)"), "t": "0.25", "k": "1",
            **dict.fromkeys(["last", *self.made], "None"), **dict.fromkeys(["i0", "i1", "i2"], "-1"),
            "log": "[]", "notes": self.one_of("[]", "[]", "[a + 1]"), **(locals or {}),
        }  # fmt: skip
        used = [name for name in ("a", "b", "p", *variables) if name in names_in(body)]
        odds = {"a": 0.2, "b": 0.2, "p": 0.2, "n": 0.1, "m": 0.1, "i0": 0.2, "i1": 0.2, "i2": 0.2}
        results = tuple(name for name in used if name in self.made or self.chance(odds.get(name, 0.85)))
        in_segments = ["step_aside", "translation"]
        disable = self.one_of([], ["step_aside"], in_segments, in_segments, [*in_segments, "fusion"])
        options = {"dtype": self.dtype, "special": special and self.is_float, "disable": disable}
        options["miniature"] = self.chance(0.3)
        return Script(arguments, variables, tuple(self.helpers), tuple(body), results, tuple(calls), options)
