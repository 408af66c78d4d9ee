import copy
import functools
import inspect
import pickle
import sys
import types
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import threadpoolctl
from compare import assert_same
from modes import assert_ran
from parity import data

import jitfuse
from jitfuse import pickling

MODULE = """
import numpy as np, jitfuse

@jitfuse.compile(strict=True)
def decorated(x, k=2, *, b=1):
    return x * k + b

@jitfuse.compile
def recursive(x, n):
    return recursive(x + 1, n - 1) if n else x

def plain(x):
    return x * 3

wrapped = jitfuse.compile(plain, fastmath=True, disable={"fusion"})

class Model:
    def __init__(self):
        self.w = jitfuse.freeze(np.arange(3.0))

    @jitfuse.compile
    def forward(self, x):
        return x * self.w
"""


@pytest.fixture
def module(monkeypatch):
    made = types.ModuleType("users_module")
    monkeypatch.setitem(sys.modules, made.__name__, made)
    exec(MODULE, vars(made))
    return made


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
def test_an_importable_function_pickles_by_name(module, pickler, protocol):
    for function in (module.decorated, module.Model.forward):
        assert pickle.loads(pickler.dumps(function, protocol)) is function


def test_a_function_compiled_by_a_call_keeps_its_options_and_attributes(module):
    module.wrapped.unit = "m"
    module.wrapped(data(3))
    loaded = pickle.loads(pickle.dumps(module.wrapped))
    assert (loaded.__wrapped__, loaded.unit, loaded.cache_info().currsize) == (module.plain, "m", 0)
    assert loaded._cache.options == module.wrapped._cache.options
    assert_same(data(3) * 3, loaded(data(3)))


@pytest.mark.untraced
def test_a_copy_is_the_function_itself():
    f = jitfuse.compile(lambda x: x)
    assert copy.copy(f) is f and copy.deepcopy([f])[0] is f


def test_a_closure_needs_cloudpickle_as_it_would_uncompiled():
    w = data(3)
    for f in (jitfuse.compile(lambda x: x + w, strict=True), jitfuse.compile(functools.partial(lambda w, x: x + w, w))):
        with pytest.raises((pickle.PicklingError, AttributeError)):
            pickle.dumps(f)
        assert_same(w + w, pickle.loads(cloudpickle.dumps(f))(w))


def test_rules_travel_with_the_function():
    rule = jitfuse.Rule(lambda x: np.exp(x), lambda x: x + 1, name="linear")
    f = pickle.loads(cloudpickle.dumps(jitfuse.compile(lambda x: np.exp(x), rules=[rule])))
    assert_same(data(3) + 1, f(data(3)))


def test_another_format_is_refused(module, monkeypatch):
    saved = pickle.dumps(module.wrapped)
    monkeypatch.setattr(pickling, "FORMAT", 1)
    with pytest.raises(ValueError, match="pickled in format 2"):
        pickle.loads(saved)


def test_pickled_weights_keep_their_values_and_can_be_frozen_again(module):
    loaded = pickle.loads(pickle.dumps(module.Model().forward))
    assert_same(np.arange(3.0) * 2, loaded(np.full(3, 2.0)))
    assert_ran(loaded.__func__, "plan")
    assert jitfuse._runtime.frozen_owner(loaded.__self__.w) is None
    assert jitfuse._runtime.frozen_owner(jitfuse.freeze(loaded.__self__.w)) is not None


def test_cloudpickle_sends_a_scripts_functions_to_a_process_without_it(python):
    sent = "decorated, recursive, Model().forward"
    python("-c", f"{MODULE}\nimport cloudpickle\nopen('sent', 'wb').write(cloudpickle.dumps([{sent}]))")
    receiver = """if True:
        import pickle, numpy as np
        (f, r, m), x = pickle.load(open("sent", "rb")), np.ones(3)
        print(f(x), f(x), r(x, 3), m(x), f.__qualname__, r.__qualname__, f.cache_info().hits, f._cache.options.strict)
    """
    assert python("-c", receiver).stdout == "[3. 3. 3.] [3. 3. 3.] [4. 4. 4.] [0. 1. 2.] decorated recursive 1 True\n"


def test_a_scripts_functions_run_under_multiprocessing_and_joblib(python, tmp_path):
    main = """
if __name__ == "__main__":
    import joblib, multiprocessing
    xs = [np.arange(200_000.0) + n for n in range(3)]
    jitfuse.set_num_threads(2)
    want = [decorated(x) for x in xs]  # so the workers exist before the fork
    assert decorated.cache_info().hits == 2
    for method in {"fork", "spawn"} & set(multiprocessing.get_all_start_methods()):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert np.array_equal(want, pool.map(decorated, xs))
            assert np.array_equal(np.array(xs) * 3, pool.map(wrapped, xs))
    for options in ({"max_nbytes": None}, {"backend": "threading"}):
        assert np.array_equal(want, joblib.Parallel(2, **options)(joblib.delayed(decorated)(x) for x in xs))
    mapped = joblib.Parallel(2)(joblib.delayed(wrapped)(x) for x in xs)  # large arrays then arrive as memmaps
    assert np.array_equal(np.array(xs) * 3, mapped)
"""
    (tmp_path / "main.py").write_text(MODULE + main)
    python("main.py")


def test_xarray_applies_a_compiled_function():
    import xarray

    f = jitfuse.compile(lambda x: (x * x).sum(axis=-1), strict=True)
    array = xarray.DataArray(data(6, 4), dims=("time", "place"))
    for given in (array, array.chunk(place=2)):
        got = xarray.apply_ufunc(f, given, input_core_dims=[["time"]], dask="parallelized", output_dtypes=[float])
        xarray.testing.assert_identical(got.compute(), (array * array).sum("time"))
    assert f.cache_info().currsize


def test_the_dask_example_runs_on_real_workers(python):
    out = python(Path(__file__).parents[2] / "examples/dask_cluster.py").stdout
    assert "matches NumPy: True" in out and out.count("tcp://127.0.0.1:") == 2
    assert "new layers: 1\nmatches Dask: True" in out
    assert 2 <= sum(int(line.split()[1]) for line in out.splitlines() if line.startswith("tcp:")) <= 3


@pytest.mark.parametrize(("api", "inside"), [(None, 1), ("openmp", 1), ("blas", 3)])
def test_threadpoolctl_limits_our_threads(api, inside):
    before = jitfuse.get_num_threads()
    jitfuse.set_num_threads(3)
    try:
        with threadpoolctl.threadpool_limits(1, api):
            ours = [
                pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["internal_api"] == "jitfuse"
            ]
            assert ours == [jitfuse.get_num_threads()] == [inside]
        assert jitfuse.get_num_threads() == 3
    finally:
        jitfuse.set_num_threads(before)


def test_type_checkers_see_the_signature(module, python, tmp_path):
    assert str(inspect.signature(module.decorated)) == "(x, k=2, *, b=1)"
    package = Path(jitfuse.__file__).parent
    assert (package / "py.typed").exists()
    (tmp_path / "user.py").write_text(
        "import jitfuse\n"
        "@jitfuse.compile\ndef f(x: float) -> str: return ''\n"
        "@jitfuse.compile(strict=True)\ndef g(x: float) -> str: return ''\n"
        "a: str = f(1.0) + g(x=1.0); f.cache_clear()\n"
        "f('no')\n"
        "b: int = g(1.0)\n"
    )
    files = "user.py", package / "__init__.py", package / "decorator.py"
    out = python("-m", "mypy", "--follow-imports=skip", "--ignore-missing-imports", *files, status=1).stdout
    assert [line.split(":")[1] for line in out.splitlines() if line.startswith("user.py")] == ["7", "8"]
