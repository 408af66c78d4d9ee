"""Whatever can be called can be compiled, and stays at home among Python's tools."""

import ast
import asyncio
import cProfile
import functools
import gc
import inspect
import io
import itertools
import pdb
import pstats
import subprocess
import sys
import weakref

import cloudpickle
import coverage
import numpy as np
import pytest
from compare import assert_same
from IPython.core.interactiveshell import InteractiveShell
from parity import attempt, data, one_plan, runs_as, thrice

import jitfuse
from jitfuse.frontend.syntax import trees


def affine(x: np.ndarray, w: float = 2.0, *, b: float = 1.0) -> np.ndarray:
    """Scales and shifts."""
    y = x * w
    return y + b


@one_plan
def test_methods_of_each_kind(jit):
    class Layer:
        gain = 3.0

        @jit
        def method(self, x):
            return x * self.gain

        @classmethod
        @jit
        def inner_class(cls, x):
            return x * cls.gain

        @jit
        @classmethod
        def outer_class(cls, x):
            return x * cls.gain

        @jit
        @staticmethod
        def static(x):
            return x + x

        @jit
        def __call__(self, x):
            return self.method(x) + self.static(x) + self.inner_class(x)

        @property
        @jit
        def table(self):
            return np.arange(3) * self.gain

    class Child(Layer):
        gain = 5.0

    x = data(3)
    return [(o.method(x), o.inner_class(x), o.outer_class(x), o.static(x), o(x), o.table) for o in (Layer(), Child())]


@one_plan
def test_partials_objects_and_ufuncs(jit):
    class Scale:
        def __init__(self):
            self.w = data(3)

        def __call__(self, x):
            return x * self.w

    callables = [functools.partial(affine, b=3.0), Scale(), Scale().__call__, np.exp, np.sum]
    return [thrice(jit(f), data(3)) for f in callables]


@one_plan
def test_stacked_decorators(jit):
    def doubled(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return 2 * function(*args, **kwargs)

        return wrapper

    return [thrice(f, data(3)) for f in (jit(doubled(affine)), doubled(jit(affine)), jit(jit(affine)))]


@runs_as("plan")
def test_ways_of_passing_arguments(jit):
    f, x = jit(affine), data(3)
    good = [f(x), f(x, 3.0), f(x=x, b=2.0), f(b=2.0, x=x), f(x, w=2.0), f(x, b=2.0)]
    return good, attempt(f), attempt(f, x, c=1), attempt(f, x, 1, 2)


@runs_as("numpy", because="generator or coroutine")
def test_lazy_functions(jit):
    def halves(x):
        sent = yield x / 2
        yield x * sent

    async def later(x):
        return x + 1

    x = data(3)
    generator = jit(halves)(x)
    first = next(generator)
    x += 1
    return first, generator.send(3), asyncio.run(jit(later)(x))


@runs_as("segments")
def test_deep_recursion(jit):
    @jit
    def descend(x, n):
        return x if n == 0 else descend(x + 1, n - 1)

    return descend(data(3), 200), descend(data(3), 200)


@pytest.mark.untraced
def test_name_docstring_and_signature_survive():
    f = jitfuse.compile(affine)
    assert (f.__name__, f.__doc__, f.__module__, f.__wrapped__) == ("affine", affine.__doc__, __name__, affine)
    assert inspect.signature(f) == inspect.signature(affine)


def test_a_function_in_a_cycle_is_collected():
    namespace = {"jitfuse": jitfuse}
    exec("@jitfuse.compile(strict=True)\ndef f(x): return abs(x) + 1", namespace)
    namespace["f"](data(3))
    reference = weakref.ref(namespace["f"])
    del namespace
    gc.collect()
    assert reference() is None


def test_a_finaliser_during_tracing_is_no_effect():
    class Cycle:
        def __del__(self):
            finalised.append(True)

    finalised, threshold = [], gc.get_threshold()

    def litter(phase, info):
        if phase == "stop":
            cycle = Cycle()
            cycle.me = cycle

    f = jitfuse.compile(lambda x: x + len([[n] for n in range(500)]), strict=True)
    gc.callbacks.append(litter)
    gc.set_threshold(50)
    try:
        assert_same(data(3) + 500, f(data(3)))
    finally:
        gc.set_threshold(*threshold)
        gc.callbacks.remove(litter)
    assert finalised


def test_under_cprofile():
    def afterwards():
        pass

    with cProfile.Profile() as profile:
        result = jitfuse.compile(affine, strict=True)(data(3))
        afterwards()
    assert_same(affine(data(3)), result)
    assert "afterwards" in {name for _, _, name in pstats.Stats(profile).stats}


def test_under_pdb():
    first = affine.__code__.co_firstlineno
    commands = f"break {__file__}:{first + 3}\ncontinue\np y\nclear 1\ncontinue\n"
    output = io.StringIO()
    debugger = pdb.Pdb(stdin=io.StringIO(commands), stdout=output, nosigint=True, readrc=False)
    result = debugger.runcall(lambda: jitfuse.compile(affine)(np.arange(3.0)))
    assert_same(affine(np.arange(3.0)), result)
    assert "array([0., 2., 4.])" in output.getvalue()


def test_under_coverage():
    measure = coverage.Coverage(data_file=None, include=[__file__])
    with measure.collect():
        jitfuse.compile(affine, strict=True)(data(3))
    assert affine.__code__.co_firstlineno + 3 in measure.get_data().lines(__file__)


def test_what_a_notebooks_traceback_leaves_on_pythons_shared_nodes_is_not_followed(monkeypatch):
    product = ast.parse("a * b").body[0].value
    monkeypatch.setattr(product.op, "parent", product, raising=False)  # as the package `executing` does
    monkeypatch.setattr(product.op, "unpicklable", lambda: None, raising=False)
    assert len(list(itertools.islice(trees.walk(product), 100))) == 4

    def halved(x):
        while x.max() > 1:
            x = x * 0.5
        return x

    assert cloudpickle.loads(cloudpickle.dumps(jitfuse.compile(halved, strict=True)))(np.full(3, 4.0))[0] == 1


def test_a_notebook_cell_is_run_again(tmp_path):
    shell = InteractiveShell(ipython_dir=str(tmp_path), user_ns={})
    cells = [
        "import numpy as np, jitfuse\ndef helper(x): return x + 1",
        "@jitfuse.compile(strict=True)\ndef f(x): return helper(x) * 2\nfirst = f(np.ones(2))",
        "def helper(x): return x + 10",
        "second = f(np.ones(2))",
    ]
    main = sys.modules["__main__"]
    try:
        for cell in cells:
            shell.run_cell(cell).raise_error()
    finally:
        sys.modules["__main__"] = main
    assert (shell.user_ns["first"][0], shell.user_ns["second"][0]) == (4, 22)


@pytest.mark.parametrize("flags", [[], ["-X", "no_debug_ranges"]])
def test_a_function_with_no_source_text(flags, tmp_path):
    program = """if True:
        import numpy as np, jitfuse
        print(jitfuse.compile(lambda x: (x * np.float32(2)).sum(), strict=True)(np.ones(3)))
        assert jitfuse.stats()["traces"] == 1
    """
    command = [sys.executable, "-B", *flags, "-c", program]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout == "6.0\n"
