"""State where people keep it, and the habits of libraries."""

import contextlib
import dataclasses
import functools
import inspect
import os
import sys
import textwrap
import threading
import types
import typing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from compare import assert_same
from modes import modes_of, reports
from parity import attempt, data, one_plan
from scipy.linalg import blas

import jitfuse

X = data(500)
field, frames, mode = np.zeros(500), 0, "plain"


def thrice(function, *args):
    return [attempt(function, *args) for _ in range(3)]


def reset():
    global field, frames, mode
    field, frames, mode = np.zeros(500), 0, "plain"


@one_plan
def test_globals_are_assigned(jit):
    def count():
        global frames
        frames += 1
        return frames

    def update(x):
        global field, mode
        field += x
        for _ in range(20):
            field = field * 0.5 + count()
            if field[0] > 30:
                mode = "high"
        return field, frames

    reset()
    results = thrice(jit(update), X)
    return results, results[-1][0] is field, frames, mode


@one_plan
def test_a_global_that_was_assigned_before_an_error_stays_so(jit):
    def update(x, at):
        global frames
        frames = x.sum()
        value = x[at].sum()
        frames = -1
        return value

    reset()
    compiled = jit(update)
    return [(attempt(compiled, X, np.array([at])), frames) for at in (1, 2, 900)]


@one_plan
def test_nonlocals_are_shared_between_closures(jit):
    def make():
        state, steps = np.ones(500), 0

        def size():
            return state.sum() + steps

        def advance(x):
            nonlocal state, steps
            for _ in range(12):
                if size() > 0:
                    state = state * 0.5 + x
                steps += 1
            return size()

        return advance, size

    (advance, size), (other, _) = make(), make()
    return thrice(jit(advance), X), size(), thrice(jit(other), X)


def test_threads_lose_no_count_in_a_global():
    def update(x):
        global frames
        frames += 1
        return np.exp(x).sum()

    reset()
    compiled, x = jitfuse.compile(update), np.zeros(100_000)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: compiled(x), range(200)))
    assert frames == 200 and modes_of(compiled) == {"plan"}


@dataclasses.dataclass(frozen=True, slots=True)
class Vector:
    x: np.ndarray
    y: np.ndarray

    def __add__(self, other):
        return type(self)(self.x + other.x, self.y + other.y)


class Positive:
    def __set_name__(self, owner, name):
        self.name = f"_{name}"

    def __get__(self, instance, owner):
        return getattr(instance, self.name)

    def __set__(self, instance, value):
        setattr(instance, self.name, abs(value))


class Body:
    mass = Positive()

    def __new__(cls, mass):
        made = super().__new__(cls)
        made.mass = mass
        return made


@one_plan
def test_objects_of_every_kind_are_made(jit):
    def step(x):
        v = Vector(x, -x)
        for _ in range(20):
            v = v + Vector(v.y, Body(x).mass)
        return dataclasses.replace(v, x=v.x * 2), dataclasses.astuple(v), Body(x)

    return [(type(v), v.x, v.y, parts, vars(body)) for v, parts, body in thrice(jit(step), X)]


@one_plan
def test_cached_helpers(jit):
    calls = []

    @functools.lru_cache(maxsize=2)
    def window(n, power=1):
        calls.append(n)
        return np.hanning(n) ** power

    compiled = jit(lambda x: x * window(len(x)) + window(len(x), power=2))
    results = thrice(compiled, X)
    window(500)[:] = 3
    results += [compiled(X), window(1), window(2), compiled(X), window.cache_clear(), compiled(X)]
    return results, calls


def test_a_cached_helper_in_an_arm_that_is_not_taken_is_not_called():
    calls = []
    helper = functools.cache(lambda n: calls.append(n) or 2.0)
    compiled = jitfuse.compile(lambda x: x * helper(1) if x[0] > 100 else -x, disable={"step_aside"})
    assert_same(-X, compiled(X))
    assert not calls
    assert_same((X + 200) * 2, compiled(X + 200))
    assert calls == [1]


SETTINGS = threading.local()


def checked(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.arguments["gain"] < 0:
            raise ValueError("gain")
        return function(*bound.args, **bound.kwargs)

    return wrapper


@checked
def amplify(x, *, gain=2):
    return x * gain


@contextlib.contextmanager
def setting(scale):
    before, SETTINGS.scale = getattr(SETTINGS, "scale", 1.0), scale
    try:
        with np.errstate(divide="ignore"):
            yield scale
    finally:
        SETTINGS.scale = before


class Mode:
    def __init__(self, name):
        self.name, self.before = name, mode

    def __enter__(self):
        global mode
        mode = self.name

    def __exit__(self, *error):
        global mode
        mode = self.before


def scalar_type(dtype=None):
    return dtype or np.float32


def lookup(table, key):
    try:
        return table[key]
    except KeyError as error:
        if key == "never":
            raise ValueError(key) from error
        return 3.0


def halves(x):
    while len(x) > 100:
        yield (x := x[::2]).sum()


@pytest.mark.parametrize("branches", [False, True])
@pytest.mark.parametrize(
    "habit",
    [
        "typing.cast(np.ndarray, x) + 1",
        "scalar_type()(x) * scalar_type(np.int8)(3)",
        "amplify(x) + amplify(x, gain=3)",
        "x * float(os.environ.get('JITFUSE_NO_SUCH', '2'))",
        "x * getattr(SETTINGS, 'scale', 0.5)",
        "x * lookup({'a': 2.0}, 'a') * lookup({}, 'b')",
        "sum(halves(x)) * x",
        "(fold := np.maximum.accumulate)(x) + fold(-x)",
        "x * (float(x[0]) + x[1].item() // 0.3 + int(x[2] * 9) % 4 + round(float(x[3]), 2))",
        "x * (divmod(float(x[0]), 0.3)[1] + abs(complex(x[1], 2)) + float(x[2]) ** 2)",
    ],
)
def test_a_habit_stays_in_the_plan(habit, branches, tmp_path):
    function = defined(tmp_path, f"if {branches} and x[0] > 100: x = -x\nreturn {habit}")
    assert_same(thrice(function, X), thrice(jitfuse.compile(function, strict=True), X), ulps=4)


def defined(folder, body, arguments="x"):
    (path := folder / "habit.py").write_text(f"def f({arguments}):\n{textwrap.indent(body, '    ')}\n")
    exec(compile(path.read_text(), str(path), "exec"), globals(), made := {})
    return made["f"]


@pytest.mark.parametrize("branches", [False, True])
@pytest.mark.parametrize("manager", ["setting(4.0)", "Mode('fast')", "contextlib.suppress(KeyError)"])
def test_context_managers_in_python(manager, branches, tmp_path):
    body = f"""with {manager}:
    if {branches} and x[0] > 0:
        x = -x
    y = x[at] * getattr(SETTINGS, "scale", 1.0) + len(mode)
return y * getattr(SETTINGS, "scale", 1.0) + len(mode)"""
    function = defined(tmp_path, body, "x, at")
    compiled = jitfuse.compile(function, disable={"step_aside"})
    reset()
    for x, at in [(X, 1), (-X, 2), (X, 900), (X, 3)]:
        assert_same(attempt(function, x, np.array([at])), attempt(compiled, x, np.array([at])))
        assert mode == "plain" and getattr(SETTINGS, "scale", 1.0) == 1.0
    assert modes_of(compiled) == {"plan"}


def test_each_thread_has_its_own_local():
    compiled = jitfuse.compile(lambda x: x * SETTINGS.scale, strict=True)

    def run(scale):
        SETTINGS.scale = scale
        return compiled(X)

    with ThreadPoolExecutor(3) as pool:
        assert_same([X * k for k in (2.0, 3.0, 4.0) * 3], list(pool.map(run, (2.0, 3.0, 4.0) * 3)))


def test_try_around_array_work_is_one_plan_and_python_handles_the_error():
    def solve(a, at):
        try:
            return np.linalg.inv(a)[at] * 2
        except (np.linalg.LinAlgError, IndexError) as error:
            return type(error)

    compiled, good = jitfuse.compile(solve, disable={"step_aside"}), np.eye(3) + 1
    for a, at in [(good, 0), (good * 0, 0), (good, 1), (good, 7)]:
        assert_same(solve(a, np.array([at])), compiled(a, np.array([at])), ulps=4)
    assert modes_of(compiled) == {"plan"} and compiled.cache_info().misses == 1


def test_a_call_is_not_run_again_after_a_write_in_an_earlier_turn():
    class Table:
        def __getitem__(self, key):
            try:
                return X[key]
            except IndexError:
                return 0.0

    def add_up(out, keys, table):
        for i in range(len(keys)):
            value = table[keys[i]]
            out[i] += value + 1

    compiled = jitfuse.compile(add_up, disable={"step_aside"})
    for keys in (np.arange(50), np.arange(50) * 20):
        add_up(theirs := np.zeros(50), keys, Table()), compiled(ours := np.zeros(50), keys, Table())
        assert_same(theirs, ours)


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A module that looks installed."""
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "physics.py").write_text(
        textwrap.dedent("""
        import sys, zlib
        import numpy as np
        GAIN, CALLS = 2.0, []
        def energy(x):
            if (x > 1e9).any():
                raise ValueError("too fast")
            return GAIN * x * x
        def tagged(x):
            CALLS.append(len(sys._getframe().f_code.co_name))
            return x + zlib.crc32(b"a") % 5
        def strict(x):
            if not isinstance(x.__array_interface__, dict) or type(x).__name__ != "ndarray":
                raise TypeError
            return x - 1
        """)
    )
    monkeypatch.syspath_prepend(folder)
    yield __import__("physics")
    del sys.modules["physics"]


def steps_of(compiled):
    return [step.kind for plan in reports(compiled)[0].plans for step in plan.all_steps]


def test_a_package_is_followed_with_guards(package):
    compiled = jitfuse.compile(function := lambda x: package.energy(x + 1) + 1, disable={"step_aside"})
    assert_same(function(X), compiled(X))
    assert modes_of(compiled) == {"plan"} and "callback" not in steps_of(compiled)
    package.GAIN = 5.0
    assert_same(thrice(function, X) + thrice(function, X * 1e10), thrice(compiled, X) + thrice(compiled, X * 1e10))


@pytest.mark.parametrize("name", ["tagged", "strict"])
def test_a_function_that_cannot_be_followed_is_one_step(package, name):
    function = lambda x: getattr(package, name)(np.exp(x) + 1) * 2 + 1  # noqa: E731
    compiled = jitfuse.compile(function, disable={"step_aside"})
    assert_same(thrice(function, X), thrice(compiled, X), ulps=8)
    assert steps_of(compiled).count("callback") == 1 and len(package.CALLS) in (0, 6)


def test_following_can_be_switched_off(package):
    compiled = jitfuse.compile(lambda x: package.energy(x + 1) + 1, disable={"step_aside", "packages"})
    compiled(X)
    assert steps_of(compiled).count("callback") == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.polynomial.chebyshev.chebval(x, [0.3, 0.2, -0.4]),
        lambda x: np.polynomial.legendre.legvander(x, 3),
        lambda x: np.polynomial.Polynomial([1, 2, 3])(x),
        lambda x: sys.modules["scipy.integrate"].cumulative_trapezoid(x, dx=0.5),
        lambda x: sys.modules["scipy.stats"].zscore(x),
    ],
)
def test_numpys_and_scipys_python_compiles(function):
    import scipy.integrate
    import scipy.stats  # noqa: F401

    compiled = jitfuse.compile(function, disable={"step_aside"})
    assert_same(thrice(function, X), thrice(compiled, X), ulps=1000)
    assert modes_of(compiled) == {"plan"} and "loop" in steps_of(compiled)


assert os and types and typing  # which the habits above name


def test_attributes_of_a_fortran_routine_are_left_to_it():
    def tagged(x):
        routine = blas.dnrm2
        routine.tag = len(x)
        return routine(np.exp(x) + 1) * routine.tag

    compiled = jitfuse.compile(tagged, disable={"step_aside"})
    for x in (X, X, X[1:]):
        assert_same(tagged(x), compiled(x), ulps=8)
    del blas.dnrm2.tag
    assert modes_of(compiled) & {"plan", "segments"}
