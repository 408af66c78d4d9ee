"""Random chains of convolutions, by random methods and schedules, on whole numbers whose sums are exact in any order.

`JITFUSE_PROGRAMS=300 JITFUSE_SEED=7 pytest tests/convolutions/test_random_layers.py` runs that many.
"""

import os
import random
import secrets
import types
from unittest import mock

import numpy as np
import pytest
from layers import checked, of_kind
from numpy.lib.stride_tricks import sliding_window_view
from processors import X86_LEVELS

import jitfuse
from jitfuse.codegen.convolution.kernel import Schedule, rows_of_a_task
from jitfuse.codegen.cpu import Cpu
from jitfuse.lower import convolution_step
from jitfuse.passes.convolutions import chain_layers, select
from jitfuse.target import convolution_tasks, convolutions, machine

PROGRAMS = int(os.environ.get("JITFUSE_PROGRAMS", 20))
SEED = int(os.environ.get("JITFUSE_SEED", secrets.randbits(32) if "JITFUSE_PROGRAMS" in os.environ else 0))

EPILOGUES = [
    lambda y, bias, like: y,
    lambda y, bias, like: np.maximum(y + bias, 0),
    lambda y, bias, like: np.maximum(y + like, 0),
    lambda y, bias, like: np.clip(y * bias, 0, 6),
    lambda y, bias, like: np.where(y > like[..., :1], y, 0),
    lambda y, bias, like: np.where(like > 0, y, np.floor(y / 2)) - like[:, :1],
    lambda y, bias, like: (y.astype(np.float64) * 0.5 + np.abs(y) * 0.5).astype(y.dtype),
]


def convolve(x, w, stride, padding, dilation, groups):
    x = np.pad(x, ((0, 0), (0, 0), *padding))
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(w.shape[2:], dilation)]
    windows = sliding_window_view(x, spans, axis=(2, 3))[
        :, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]
    ]
    windows = windows.reshape(len(x), groups, -1, *windows.shape[2:])
    y = np.einsum("ngchwij,gocij->ngohw", windows, w.reshape(groups, -1, *w.shape[1:]))
    return y.reshape(len(x), len(w), *y.shape[3:])


class Program:
    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        pick = self.random.choice
        self.dtype, self.fastmath = pick([np.float32, np.float32, np.float64]), self.random.random() < 0.2
        self.special = 0 if self.fastmath else pick([0, 0, 0.2])
        shape = (
            pick([1, 1, 2, 3]),
            pick([1, 3, 8, 16, 24, 32, 64, 96]),
            pick([2, 5, 8, 13]),
            pick([2, 3, 7, 16, 22, 37]),
        )
        self.x, self.layers, self.arrays = self.array(*shape), [], []
        for number in range(pick([1, 2, 2, 3])):
            shape = self.add_layer(shape, has_windows=number == 0 or self.random.random() < 0.6)
        self.arrays = jitfuse.freeze(self.arrays) if self.random.random() < 0.7 else self.arrays
        self.order = pick([(0, 1, 2, 3), (0, 2, 3, 1)])

    def array(self, *shape):
        """Return small whole numbers, perhaps with a special value, in one of several layouts."""
        order = self.random.choice([(0, 1, 2, 3), (0, 2, 3, 1), self.random.sample(range(4), 4)])
        steps = [self.random.choice([1] * 8 + [2, -1]) for _ in shape]
        room = self.rng.integers(-1, 2, [shape[axis] * abs(steps[axis]) for axis in order]).astype(self.dtype)
        array = room.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
        if self.random.random() < self.special:
            array[tuple(self.random.choice([0, n - 1, n // 2]) for n in shape)] = self.random.choice([np.nan, np.inf])
        return array

    def add_axis(self, pixels, has_windows, is_usual):
        pick = self.random.choice
        taps, stride, gap = pick([1, 2, 3, 3, 5]), pick([1, 1, 2, 3]), pick([1, 1, 1, 2])
        taps, stride, gap = (1, 1, 1) if not has_windows else (3, 1, 1) if is_usual else (taps, stride, gap)
        span = (taps - 1) * gap + 1
        before, after = pick([(span // 2, span // 2), (0, 0), (pick(range(span)), pick(range(span)))])
        before, after = (before, after) if before + pixels + after > span else (span - 1, span - 1)
        return taps, stride, (before, after), gap, (before + pixels + after - span) // stride + 1

    def add_layer(self, shape, has_windows):
        images, channels, *pixels = shape
        pick, is_usual = self.random.choice, self.random.random() < 0.4 or self.fastmath
        taps, stride, padding, dilation, positions = zip(*(self.add_axis(n, has_windows, is_usual) for n in pixels))
        groups = pick([n for n in (1, 1, 1, 2, 3, channels, channels, channels // 4 or 1) if channels % n == 0])
        outputs = pick([1, 1, 2] if groups == channels > 1 else [4] if groups > 3 else [2, 5, 16, 32, 32, 40, 64])
        shape = images, groups * outputs, *positions
        weights = self.array(shape[1], channels // groups, *taps)
        self.arrays.append((weights, self.array(1, shape[1], 1, 1), self.array(*shape)))
        self.layers.append(((stride, padding, dilation, groups), pick(EPILOGUES)))
        return shape

    def function(self):
        layers, order = self.layers, self.order

        def network(x, arrays):
            for (options, epilogue), (w, *others) in zip(layers, arrays):
                x = epilogue(convolve(x, w, *options), *others)
            return np.ascontiguousarray(x.transpose(order))

        code = network.__code__.replace(co_name=f"network_{id(self)}")
        return types.FunctionType(code, globals(), closure=network.__closure__)

    def any_method(self, geometry, given):
        methods = list(convolutions._methods(geometry, given._replace(has_many_zeros=True)))
        name = self.random.choice(sorted({method.name for method in methods}) or [""])
        return self.random.choice([method for method in methods if method.name == name] or [None])

    def any_schedule(self, layers, itemsize, cpu, threads):
        strip, parts = self.random.choice(list(convolution_tasks._cuts(layers, itemsize, 3)))
        return Schedule(strip, parts, self.random.choice([1, 2, 3, 20]) * rows_of_a_task(layers[-1])), 0

    def any_chain(self, first, second, *_):
        return self.random.random() < 0.7 and all(layer.method.name != "winograd" for layer in first + second)

    def any_target(self):
        host = machine.host()
        levels = [(name, frozenset(own)) for name, own in X86_LEVELS.items() if own <= host.cpu.features]
        return self.random.choice([host, *(machine.Target(Cpu(host.cpu.triple, *level)) for level in levels[:2])])


@pytest.mark.usefixtures("always_generated")
def test_random_layers(monkeypatch, threads):
    methods = set()
    for number in range(PROGRAMS):
        program = Program(SEED + number)
        print(f"JITFUSE_SEED={SEED + number} JITFUSE_PROGRAMS=1")
        threads(program.random.choice([1, 2, 3, 7]))
        with monkeypatch.context() as patch:
            patch.setattr(select, "best_method", program.any_method)
            patch.setattr(chain_layers, "is_worth_chaining", program.any_chain)
            patch.setattr(convolution_step, "best_schedule", program.any_schedule)
            patch.setattr(convolution_step, "is_worth_threads", lambda *_: True)
            patch.setattr(machine, "host", mock.Mock(return_value=program.any_target()))
            steps = checked(program.function(), program.x, program.arrays, fastmath=program.fastmath)
        methods.update(name for step in of_kind("convolution", steps) for name in step["methods"])
    assert PROGRAMS < 20 or methods >= {"dense", "sliding", "sparse", "depthwise"}
