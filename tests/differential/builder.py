"""Writes a program a statement at a time. NumPy runs each at once, which gives the shapes and dtypes for the next."""

import math
import warnings

import numpy as np
from differential.program import Data, Statement
from differential.sizes import around_edges

DTYPES = ["float64"] * 5 + ["float32"] * 5 + ["int64", "int32", "uint8"] * 2
DTYPES += ["bool", "int8", "int16", "uint16", "uint32", "uint64", "float16", "complex64", "complex128"]

_SHORT = [2, 3, 4, 5, 6, 7, 8, 9]
_MIDDLING = [*around_edges(10, 130), 67, 100]
_LONG = [*around_edges(131, 8193), 1031]
_VERY_LONG = [*around_edges(8194, 270_000), 140_003]

# What makes any real array meet a condition.
_WHOLE = "np.rint(np.clip(np.nan_to_num({}), -2, 2)) + 0"
_REMEDIES = {
    "summable": _WHOLE,
    "castable": f"abs({_WHOLE})",
    "multipliable": "np.where({0} > 0, -1, 1).astype({0}.dtype)",
    "no_nan": "np.nan_to_num({})",
    "no_negative_zero": "{} + 0",
}


class Rejected(Exception):
    """The statement does not suit the values at hand."""


def _shape(rng):
    least, most = rng.choices([(0, 300), (120, 6_000), (6_000, 300_000)], [5, 4, 2])[0]
    while True:
        kinds = rng.choices([[0], [1], _SHORT, _MIDDLING, _LONG, _VERY_LONG], [0.3, 2, 12, 8, 4, 2], k=4)
        shape = tuple(map(rng.choice, kinds[: rng.choices(range(5), [0.2, 4, 8, 4, 1.5])[0]]))
        if rng.random() < 0.3:  # channels, points or pixels, under axes whose loops are easily mixed up
            n = rng.choice(_MIDDLING)
            shape = (
                *rng.choice([(n,), (n, n), (3, n), (2, n, n), (9, 10, 11)]),
                *rng.choice([(), (2,), (3,), (6,), (2, 2), (2, 3)]),
            )
        if least <= math.prod(n or 1 for n in shape) <= most:
            return shape


class Builder:
    def __init__(self, rng):
        self.rng, self.arguments, self.body = rng, [], []
        self.names = Data(0).scope(())
        self.pool, self.ends, self.conditions = [], [], []  # `ends` are approximate, so they are only returned
        self.count, self.is_dense = 0, self.chance(0.4)
        shape, dtype = _shape(rng), rng.choice(DTYPES)
        self.largest = max(5 * math.prod(n or 1 for n in shape), 2000)
        self.pool.append(self.argument(self.laid_out(shape, dtype)))
        for _ in range(rng.randrange(4)):
            self.pool.append(self.argument(self._another(shape, dtype)))

    def __getitem__(self, expression):
        return eval(expression, self.names)

    def chance(self, p):
        return self.rng.random() < p

    def one_of(self, *choices):
        return self.rng.choice(choices)

    # Arguments

    def argument(self, expression):
        name = f"a{len(self.arguments)}"
        exec(line := f"{name} = {expression}", self.names)
        self.arguments.append(line)
        return name

    def laid_out(self, shape, dtype):
        kind = self.rng.choices(["small", "special", "noise"], [6, 2, 1])[0]
        if not shape or self.is_dense or self.chance(0.3):
            return f"fill({shape}, {dtype!r}, {kind!r})" + "[()]" * (not shape and self.chance(0.5))
        axes = list(range(len(shape)))
        order = self.one_of(axes, axes[::-1], self.rng.sample(axes, len(axes)))
        steps = [self.one_of(1, 1, 1, 1, -1, 2, -2, 3, 5) if math.prod(shape) < 9000 else self.one_of(1, 1, -1, 2)
                 for _ in axes]  # fmt: skip
        margin, repeated = self.one_of(0, 0, 1), self.rng.choice(axes) if self.chance(0.15) else None
        whole = tuple((1 if axis == repeated else shape[axis]) * abs(steps[axis]) + margin for axis in order)
        key = ", ".join(f"{margin}:" if steps[axis] == 1 else f"{margin}::{steps[axis]}" if steps[axis] > 0
                        else f"{-1 - margin}::{steps[axis]}" for axis in order)  # fmt: skip
        text = f"fill({whole}, {dtype!r}, {kind!r})[{key}].transpose({np.argsort(order).tolist()})"
        return text if repeated is None else f"np.broadcast_to({text}, {shape})"

    def _another(self, shape, dtype):
        if shape and self.chance(0.25):
            return self.one_of("a0", "a0[...]", "a0[::-1]", "a0.T", "a0[1:]", "a0[..., :-1]", f"a0[{self.key(shape)}]")
        if self.chance(0.4):
            shape = tuple(1 if self.chance(0.3) else n for n in shape[self.rng.randint(0, len(shape)) :])
        return self.laid_out(shape, dtype if self.chance(0.7) else self.rng.choice(DTYPES))

    # Operands

    def array(self, ndim=0, kinds="biufc", writeable=False):
        """A variable, most often a recent one."""
        fits = [name for name in self.pool if (x := self.names[name]).ndim >= ndim and x.dtype.kind in kinds]
        fits = [name for name in fits if not writeable or self._is_writeable(self.names[name])]
        if not fits:
            raise Rejected
        return fits[-1] if self.chance(0.3 if writeable else 0.55) else self.rng.choice(fits)

    @staticmethod
    def _is_writeable(x):
        return isinstance(x, np.ndarray) and x.flags.writeable

    def axis(self, name):
        return self.rng.randrange(self[name].ndim)

    def stretch(self, extent, length):
        """A slice that takes `length` of `extent` items."""
        if length == 0:
            return ":0"
        step = self.one_of(1, 1, 1, 1, 2, 3)
        step = step if (length - 1) * step < extent else 1
        span = (length - 1) * step + 1
        start = self.one_of(0, extent - span, self.rng.randint(0, extent - span))
        if self.chance(0.12):
            return f"{start + span - 1}:{start - 1 if start else ''}:{-step}"
        return ":" if length == extent else f"{start}:{start + span}" + f":{step}" * (step > 1)

    def key(self, shape):
        def part(n):
            if n and self.chance(0.12):
                return str(self.rng.randrange(-n, n))
            return self.stretch(n, max(0, self.one_of(n, n, n, n - 1, n - 1, n - 2, n // 2, (n + 2) // 3, min(n, 1))))

        return ", ".join(map(part, shape)) or "..."

    def scalar(self):
        if self.chance(0.25):
            return self.argument(f"number({self.one_of('int', 'float')})")
        return self.one_of("1", "2", "3", "2", "0", "(-1)", "0.5", "1.5", "True", "np.float32(2)", "np.int8(3)")

    def like(self, shape, kinds="biufc", scalars=0.15):
        """An expression that broadcasts to this shape: a variable, or a part of one."""
        for _ in range(0 if self.chance(scalars) else 8):
            name = self.rng.choice(self.pool[-3:] if self.chance(0.4) else self.pool)
            if self[name].dtype.kind not in kinds:
                continue
            name += ".T" * (self[name].ndim > 1 and self.chance(0.15))
            own = self[name].shape
            if len(own) < len(shape) and own == shape[: len(own)] and self.chance(0.6):
                return f"{name}[..., {', '.join(['None'] * (len(shape) - len(own)))}]"
            wanted = ([None] * len(own) + list(shape))[len(shape) :] if own else []
            if any(n == 0 and m != 0 for n, m in zip(own, wanted)):
                continue
            key = [str(self.rng.randrange(n)) if m is None else self.stretch(n, m if m <= n else 1)
                   for n, m in zip(own, wanted)]  # fmt: skip
            return name if set(key) <= {":"} else f"{name}[{', '.join(key)}]"
        return self.scalar()

    def index(self, shape, extent):
        """An integer array of this shape, for an axis of this extent."""
        if extent == 0:
            raise Rejected
        if self.chance(0.4):
            return self.argument(f"indices({shape}, {extent})")
        source = self.like(shape, "iu", scalars=0)
        if np.shape(self[source]) == shape and isinstance(self[source], np.ndarray):
            return self.let(f"{source}.astype(int) % {extent}", pool=False)
        steps = f"np.arange({math.prod(shape)}).reshape({shape}) * {self.one_of(1, 1, 3, 7, -1)}"
        return self.let(f"({steps} + {self.one_of(0, 1)}) % {extent}", pool=False)

    # Statements

    def require(self, condition):
        if not self[condition]:
            raise Rejected
        self.conditions.append(condition)

    def made(self, condition, operand, *more):
        """The operand if it meets the condition, or else something made from it that does."""
        if not self[f"{condition}({', '.join([operand, *more])})"]:
            operand = self.let(_REMEDIES[condition].format(operand), pool=False)
        self.require(f"{condition}({', '.join([operand, *more])})")
        return operand

    def do(self, text, ulps=0):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            exec(text, self.names)
        self.body.append(Statement(text, tuple(self.conditions), ulps))
        self.conditions = []

    def let(self, expression, ulps=0, pool=True):
        self.count += 1
        self.do(f"v{self.count} = {expression}", ulps)
        value = self.names[name := f"v{self.count}"]
        if ulps:
            self.ends.append(name)
        elif pool and isinstance(value, np.ndarray | np.generic):
            if value.size > self.largest or value.ndim > 5 or value.dtype.kind not in "biufc":
                self.body.pop()
                raise Rejected
            self.pool.append(name)
        return name
