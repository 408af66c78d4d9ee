"""The public surface, and the cache behind it."""

import gc
import os
import subprocess
import sys

import numpy as np
import pytest
from compare import assert_same
from parity import data, steps

import jitfuse
from jitfuse import system
from jitfuse.base import limits, threads
from jitfuse.codegen import cache


def run_python(program, **environment):
    done = subprocess.run([sys.executable, "-c", program], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_new_shape_dtype_or_stride_recompiles_and_an_old_one_hits():
    f = jitfuse.compile(lambda x: x * x + 1, strict=True)
    kinds = [data(4, 6), data(4, 7), data(4, 6, dtype="f"), np.asfortranarray(data(4, 6))]
    for x in kinds + kinds:
        assert_same(x * x + 1, f(x))
    assert f.cache_info() == (4, 4, limits.PLANS, 4)
    f.cache_clear()
    assert f.cache_info() == (0, 0, limits.PLANS, 0)


def test_floats_are_parameters_and_ints_become_so():
    f, x = jitfuse.compile(lambda x, t, n: x * t + n, strict=True), data(4)
    for n in range(50):
        assert_same(x * (n / 7) + n, f(x, n / 7, n))
    assert f.cache_info().misses == 2


def test_a_hit_runs_no_python():
    f, p, events = jitfuse.compile(lambda p, x: np.exp(x @ p["w"]), strict=True), {"w": data(32, 32, dtype="f")}, []
    p, x = jitfuse.freeze(p), data(32, 32, dtype="f")
    f(p, x)
    sys.setprofile(lambda frame, event, arg: events.append(event))
    f(p, x)
    sys.setprofile(None)
    assert "call" not in events


def test_equal_kernels_compile_once_in_any_function():
    first = jitfuse.compile(lambda a: a * 1.625 - 3, strict=True)
    first(data(33))
    before = jitfuse.stats()
    jitfuse.compile(lambda b: b * 1.625 - 3, strict=True)(data(33))
    assert jitfuse.stats() == before | {name: before[name] + 1 for name in ("traces", "plans_loaded")}


def test_the_least_recently_used_plan_is_evicted_and_its_code_freed(monkeypatch):
    monkeypatch.setattr(limits, "PLANS", 3)
    f = jitfuse.compile(lambda x: x * 1.375, strict=True)
    gc.collect()
    before = cache.loaded_count()
    for n in (11, 12, 13, 11, 14, 15, 11):
        f(data(n))
    gc.collect()
    assert f.cache_info() == (2, 5, 3, 3)
    assert cache.loaded_count() == before + 3


@pytest.mark.parametrize(
    ("options", "error", "named"),
    [
        ({"strict": "yes"}, TypeError, "strict"),
        ({"fastmath": 1}, TypeError, "fastmath"),
        ({"disable": "fusion"}, TypeError, "disable"),
        ({"disable": {"fuzion"}}, ValueError, "fuzion"),
        ({"quick": True}, TypeError, "quick"),
    ],
)
def test_a_bad_option_is_named(options, error, named):
    with pytest.raises(error, match=named):
        jitfuse.compile(**options)


@pytest.mark.parametrize("value", [3, None, "f"])
def test_a_non_callable_is_named(value):
    with pytest.raises(TypeError, match=repr(value)):
        jitfuse.compile(value)


def test_fusion_can_be_disabled():
    assert [step["ops"] for step in steps(lambda x: np.exp(x) + 1, data(9), disable={"fusion"})] == [["exp"], ["add"]]


@pytest.mark.parametrize("others", [(), ("onednn",), ("gemm",), ("onednn", "gemm")])
def test_frozen_work_depends_on_its_own_switch_alone(others):
    def ops(disable):
        (step,) = steps(lambda x, w: x + np.exp(w), data(9), jitfuse.freeze(data(9)), disable=disable)
        return step["ops"]

    assert (ops({*others}), ops({"frozen_work", *others})) == (["add"], ["exp", "add"])


def test_weights_are_packed_once_without_frozen_work():
    f = jitfuse.compile(lambda x, w: x @ w, strict=True, disable={"frozen_work"})
    x, w, packed = data(64, 96), jitfuse.freeze(data(96, 80)), jitfuse.stats()["weights_packed"]
    assert_same([x @ w] * 3, [f(x, w) for _ in range(3)])
    assert jitfuse.stats()["weights_packed"] == packed + 1


def test_fastmath_stays_close():
    x = np.linspace(1, 2, 99)
    np.testing.assert_allclose(
        jitfuse.compile(lambda x: np.exp(x * x + 1) / 3, strict=True, fastmath=True)(x), np.exp(x * x + 1) / 3, 1e-14
    )


def test_explain_leaves_its_arguments_untouched():
    def step(x, log):
        x += 1
        log.insert(0, x)

    x, log = data(3), []
    assert jitfuse.explain(lambda x: x.fill(0), x).to_dict()["mode"] == "plan"
    assert jitfuse.explain(step, x, log).to_dict()["mode"] != "plan"
    assert_same([data(3), []], [x, log])


def test_explain_names_ops_and_lines():
    function = lambda x: np.exp(x) * 2  # noqa: E731
    line = f"test_api.py:{function.__code__.co_firstlineno}"
    serial = {"tasks": 1, "serial": 1, "phases": [{"tasks": 1, "share": 1}]}
    assert steps(function, data(3)) == [{"kind": "loop", "ops": ["exp", "multiply"], "source": [line], **serial}]


def test_frozen_arrays_cannot_be_made_writeable():
    w = np.asfortranarray(data(3, 4))
    tree = jitfuse.freeze({"a": [w, (w[::2], 5)], "b": w, "c": np.zeros(0), "d": np.array(2.0)})
    assert_same({"a": [w, (w[::2], 5)], "b": w, "c": np.zeros(0), "d": np.array(2.0)}, tree)
    assert tree["a"][0] is tree["b"] and tree["b"].strides == w.strides and not np.shares_memory(tree["b"], w)
    for array in (tree["b"], tree["b"][1:], np.frombuffer(tree["b"].base)):
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (1.5, TypeError), (True, TypeError), (10**6, ValueError)]
)
def test_a_bad_thread_count_is_refused(count, error):
    with pytest.raises(error, match="number of threads"):
        jitfuse.set_num_threads(count)


def test_the_thread_count_follows_the_environment(monkeypatch):
    monkeypatch.delenv("JITFUSE_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(system, "cpu_count", lambda: 12)
    assert threads.default_count() == 12
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert threads.default_count() == 5
    monkeypatch.setenv("JITFUSE_NUM_THREADS", "7")
    assert threads.default_count() == 7


def test_importing_loads_nothing_heavy():
    loaded = run_python("import sys, jitfuse, jitfuse.nn; print(*sys.modules)").split()
    assert {"networkx", "llvmlite", "jitfuse._onednn"}.isdisjoint(loaded)


def test_the_environment_can_disable_compiling():
    program = "import jitfuse, numpy; print(jitfuse.compile(lambda x: x + 1)(numpy.ones(1)), jitfuse.stats()['traces'])"
    assert run_python(program, JITFUSE_DISABLE="1") == "[2.] 0"
