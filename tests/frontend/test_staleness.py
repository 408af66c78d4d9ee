"""Whatever a function reads may change between two calls."""

import collections
import dataclasses
import enum
import functools
import math
import types

import numpy as np
from parity import attempt, data, one_plan, runs_as, thrice

SCALE = TABLE = None


@one_plan
def test_globals_of_each_kind(jit):
    global SCALE
    f, x, seen = jit(lambda x: x * SCALE), data(5), []
    for SCALE in (2, 3, 4, 2.5, True, 0.0, -0.0, np.float32(3), data(5, seed=1), data(2, 5), 1j, 2):  # noqa: B007
        seen.append(f(x))
    return seen


@one_plan
def test_a_global_that_shadows_a_builtin_later(jit):
    namespace = {}
    exec("def f(x): return abs(x)", namespace)
    f, x = jit(namespace["f"]), -data(4)
    before = f(x)
    namespace["abs"] = lambda x: x * 7
    return before, f(x)


@one_plan
def test_module_attribute_replaced(jit):
    config = types.ModuleType("config")
    config.gain, config.shape = 2.0, np.tanh
    f, x = jit(lambda x: config.shape(x) * config.gain), data(4)
    seen = [f(x)]
    config.gain = 3.0
    seen.append(f(x))
    config.shape = np.negative
    return [*seen, f(x)]


@one_plan
def test_containers_change_in_place(jit):
    layers, table = [{"w": data(4)}], collections.OrderedDict(a=1.0, b=2.0)

    def apply(x):
        for layer in layers:
            x = x * layer["w"] + layer.get("b", 0)
        for value in table.values():
            x = x * 2 + value
        return x, len(layers), layers[-1] is layers[0], list(table)

    f, x = jit(apply), data(4, seed=1)
    seen = [f(x)]
    for change in (
        lambda: layers.append(layers[0]),
        lambda: layers[0].update(b=data(4, seed=2)),
        lambda: layers.__setitem__(1, dict(layers[0])),
        lambda: table.move_to_end("a"),
        lambda: layers[0]["w"].fill(3),
    ):
        change()
        seen.append(f(x))
    return seen


@one_plan
def test_instances_of_each_kind(jit):
    @dataclasses.dataclass(frozen=True)
    class Frozen:
        gain: float

    @dataclasses.dataclass(slots=True)
    class Slotted:
        gain: float

    class Delegating:
        def __init__(self, gain):
            self.table = {"gain": gain}

        def __getattr__(self, name):
            return self.table[name]

    kinds = [
        Frozen,
        Slotted,
        Delegating,
        collections.namedtuple("Named", "gain"),
        lambda g: types.SimpleNamespace(gain=g),
    ]
    f, x = jit(lambda p, x: x * p.gain), data(4)
    return [f(kind(gain), x) for kind in kinds for gain in (2.0, 3.0, data(4, seed=1))]


@one_plan
def test_class_changes_after_tracing(jit):
    class Base:
        shift = 1.0

        def apply(self, x):
            return x + self.shift

        @classmethod
        def scaled(cls, x):
            return cls.double(x) * cls.shift

        @staticmethod
        def double(x):
            return x + x

    class Layer(Base):
        def apply(self, x):
            return super().apply(x) * Layer.scaled(x)

    layer, x = Layer(), data(4)
    f = jit(lambda x: layer.apply(x))
    seen = [f(x)]
    for owner, name, value in [
        (Base, "shift", 2.0),
        (Layer, "shift", 3.0),
        (layer, "shift", 4.0),
        (Base, "apply", lambda self, x: -x),
        (Layer, "double", staticmethod(lambda x: x * x)),
    ]:
        setattr(owner, name, value)
        seen.append(f(x))
    return seen


@runs_as("numpy", because="is used as a value")
def test_class_used_as_a_value(jit):
    class Settings:
        gain = 2.0

    class Tables:
        gain = data(4)

    def apply(x, which):
        chosen = [Settings, Tables][which]
        return x * chosen.gain

    f, x = jit(apply), data(4, seed=1)
    seen = [f(x, 0), f(x, 1)]
    Settings.gain = 5.0
    Tables.gain[0] = 100
    return [*seen, f(x, 0), f(x, 1)]


@one_plan
def test_partial_and_keyword_defaults(jit):
    def affine(x, w, *, b=1.0):
        return x * w + b

    w = data(4)
    bound = functools.partial(affine, w=w)
    f, x = jit(lambda x: bound(x)), data(4, seed=1)
    seen = [f(x)]
    bound.keywords["w"] = data(4, seed=2)
    seen.append(f(x))
    affine.__kwdefaults__["b"] = 7.0
    return [*seen, f(x)]


@one_plan
def test_closures_of_one_code(jit):
    def scaling(k):
        return lambda x: x * k

    f, x = jit(lambda g, x: g(x) + 1), data(4)
    return [f(scaling(k), x) for k in (1, 2, 3.5, data(4, seed=1), 2)]


@one_plan
def test_options_of_each_kind(jit):
    class Mode(enum.Enum):
        UP, DOWN = 1, 2

    allowed = {"a"}

    def apply(x, mode, name, axes):
        x = x * mode.value if mode is Mode.UP else -x
        return (x + 1 if name in allowed else x).sum(axis=axes)

    f, x = jit(apply), data(3, 4)
    seen = [f(x, Mode.UP, "a", (0,)), f(x, Mode.DOWN, "a", (0,)), f(x, Mode.UP, "b", (0,)), f(x, Mode.UP, "b", (0, 1))]
    allowed.add("b")
    return [*seen, f(x, Mode.UP, "b", (0, 1))]


@one_plan
def test_python_arithmetic_on_parameters(jit):
    def apply(x, dt, n):
        steps = int(1 / dt)
        return x * math.sqrt(dt) + max(dt, 0.3) + steps + float(n) ** 2, round(dt, 1), dt * n, type(dt) is float

    f, x = jit(apply), data(4)
    return [f(x, dt, n) for dt, n in [(0.25, 1), (0.5, 2), (0.45, 3), (0.125, 2**70), (0.25, 4)]]


@runs_as("plan")
def test_integer_parameter_leaves_a_dtype(jit):
    f, g = jit(lambda x, n: x + n), jit(lambda x, n: x < n)
    x = np.arange(4, dtype=np.int8)
    return [[attempt(h, x, n) for n in (1, 2, 127, 128, -129, 3, 2**64)] for h in (f, g)]


@one_plan
def test_identity_of_arguments(jit):
    f = jit(lambda a, b: a + 1 if a is b else a - b)
    a, b = data(4), data(4, seed=1)
    return [f(a, b), f(a, a), f(a, b), f(b, b)]


@one_plan
def test_frozen_and_plain_weights_take_turns(jit):
    import jitfuse

    f, x, w = jit(lambda x, w: x @ (w * 2)), data(20, 40, dtype="f"), data(40, 30, dtype="f")
    base = w.copy()
    read_only = base.view()
    read_only.flags.writeable = False
    seen = [f(x, jitfuse.freeze(w)), f(x, read_only), f(x, jitfuse.freeze(w + 1))]
    base += 5
    return [*seen, f(x, read_only)]


@one_plan
def test_overlap_between_an_argument_and_a_global(jit):
    global TABLE

    def shift(x):
        x += 1
        return TABLE * 2

    f, seen = jit(shift), []
    for start in (8, 2, 8):
        base = data(20)
        TABLE = base[start : start + 6]
        seen.append((thrice(f, base[:6]), base))
    return seen


@one_plan
def test_a_class_attribute_read_through_the_instance(jit):
    class Layer:
        table = data(4)

        def apply(self, x):
            return x * self.__class__.table + type(self).table

    f, x = jit(Layer().apply), data(4, seed=1)
    before = f(x)
    Layer.table = data(4, seed=2)
    return before, f(x)
