"""A Dask array stays lazy, and each chain of elementwise steps is one layer with one kernel for each chunk."""

import os
import pickle
import random
import secrets
import warnings

import dask
import dask.array as da
import numpy as np
import pytest
from compare import assert_same
from modes import assert_ran, reports
from parity import data

import jitfuse
from jitfuse.adapters.dask.tasks import _compiled

PROGRAMS = int(os.environ.get("JITFUSE_PROGRAMS", 12))
SEED = int(os.environ.get("JITFUSE_SEED", secrets.randbits(32) if "JITFUSE_PROGRAMS" in os.environ else 0))


@pytest.fixture(autouse=True)
def on_this_thread():
    _compiled.cache_clear()
    with dask.config.set(scheduler="sync"):
        yield


def chunked(*shape, chunks=4, seed=0, dtype=np.float64):
    return da.from_array((data(*shape, seed=seed) * 4).astype(dtype), chunks)


def kinds_of_layer(array):
    return sorted(name.split("-")[0] for name in array.dask.layers if not name.startswith(("array", "rechunk")))


def tasks_of(array):
    return [layer.task.func for name, layer in array.dask.layers.items() if name.startswith("jitfuse")]


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("the call has computed something")


def assert_same_lazily(want, got):
    want, got = (each if type(each) is tuple else (each,) for each in (want, got))
    for theirs, ours in zip(want, got, strict=True):
        assert type(theirs) is type(ours)
        if type(theirs) is da.Array:
            assert repr(theirs.chunks) == repr(ours.chunks)
            assert_same(np.zeros_like(theirs._meta), np.zeros_like(ours._meta))
    try:
        with np.errstate(all="ignore"):
            computed = dask.compute(*want)
    except TypeError as error:  # as for rounded booleans
        with pytest.raises(type(error)):
            dask.compute(*got)
    else:
        assert_same(computed, dask.compute(*got))


def checked(function, *args, **options):
    """Return the lazy result of a compiled function, after comparing it with the plain one's."""
    compiled = function if hasattr(function, "cache_info") else jitfuse.compile(function, **options)
    with dask.config.set(scheduler=refuse_to_compute):
        got = compiled(*args)
    assert_same_lazily(compiled.__wrapped__(*args), got)
    return got


def test_a_chain_is_one_layer_and_one_kernel_for_each_chunk():
    @jitfuse.compile(strict=True)
    def f(x, y, row, k, n):
        z = np.where(x > k, x**2, -y).clip(-3, n) * row
        z += da.sqrt(abs(y)) / 3
        return np.round(z, 2).astype(np.float32) - np.float32(x.ndim + len(x)) * (row < x)

    x, y = chunked(8, 6, chunks=(4, 6)), chunked(8, 1, chunks=(2, 1), seed=1, dtype=np.float32)
    for n in range(4):
        got = checked(f, x, y, data(6, seed=n), n / 3, n + 2)
        assert kinds_of_layer(got) == ["jitfuse"]
    (task,) = tasks_of(got)
    assert_ran(task.compiled, "plan")
    assert [plan.data.step_count for report in reports(task.compiled) for plan in report.plans] == [1, 1]
    assert f.cache_info().currsize == 2  # the second is for an int that changes


def test_other_steps_are_dasks_and_the_chains_around_them_fuse():
    def f(x):
        scaled = x * 2 + 1
        centred = scaled - scaled.max(axis=0)
        ordered = (abs(centred) * 3).map_blocks(np.sort)
        return (ordered[1:] - ordered[:-1].T.T) / 2 + 1

    compiled = jitfuse.compile(f)
    for _ in range(6):
        assert kinds_of_layer(checked(compiled, chunked(8, 4))).count("jitfuse") == 3


def test_reductions_slices_and_joins_are_part_of_the_plan():
    def f(x, k):
        both = np.concatenate([x * k + 1, da.stack([x[0] - 1, x[1]])])
        return (both - both.mean(axis=0)) / (np.std(both, ddof=1) * 2 + k), da.nansum(x * x * k, axis=(0, 1))

    standardised, total = checked(f, chunked(8, 4), 0.5, strict=True)
    assert [len(task.program.instructions) for task in tasks_of(total)] == [2]
    assert sorted(len(task.program.instructions) for task in tasks_of(standardised)) == [1, 2, 4]


def test_names_are_deterministic_and_follow_the_values():
    def f(x, k):
        return x * k + 1

    x = chunked(8, dtype=np.int8)
    names = [jitfuse.compile(f)(x, k).name for k in (1, 1.0, True, np.float32(1), 0.0, -0.0, 2, 1)]
    assert len(set(names)) == 7 and names[0] == names[-1]
    assert jitfuse.compile(lambda y: y * 1 + 1)(x).name == names[0]


def test_tasks_pickle_by_value_and_share_one_function():
    f = jitfuse.compile(lambda x, k: np.maximum(x, k) * 2)
    first, second = (pickle.loads(pickle.dumps(tasks_of(f(chunked(8), k))[0])) for k in (0.5, 1.5))
    assert_same([np.full(4, 1.0), np.full(4, 3.0)], [first(np.zeros(4)), second(np.zeros(4))])
    assert first.compiled is second.compiled and first.compiled.cache_info()[:2] == (1, 1)


def test_later_changes_do_not_reach_a_chain_that_waits():
    def f(x, row):
        x, row = x + 0, row * 1
        doubled = x * 2
        before = doubled + x + row
        doubled[0], x[1] = 5, 6
        row += 1
        return before, doubled, doubled + x + row

    def assigns_its_argument(x):
        before = x + 1
        x[0] = 9
        return before, x + 1

    checked(f, chunked(8), data(8))
    assert_same_lazily(assigns_its_argument(chunked(8)), jitfuse.compile(assigns_its_argument)(chunked(8)))
    row = data(8)
    got = jitfuse.compile(lambda x, row: x + row)(chunked(8), row)
    row[:] = 0
    assert_same_lazily(chunked(8) + data(8), got)


def test_results_are_the_same_objects_where_dasks_are():
    def f(x):
        y = x + 1
        return y, +y, y.astype(float), y[:], y.transpose(0, 1), y.copy(), np.transpose(y, (0, 1)), x[...], x.copy()

    x = chunked(4, 4)
    want, got = ([[a is b for a in (x, *found)] for b in found] for found in (f(x), checked(f, x, strict=True)))
    assert want == got


def test_a_costly_value_with_many_users_is_not_computed_for_each():
    def f(x):
        for _ in range(10):
            x = x * 0.5 + 1
        return tuple(x + n for n in range(6))

    results = checked(f, chunked(8), strict=True)
    tasks = {id(task): task for result in results for task in tasks_of(result)}
    assert sorted(len(task.program.instructions) for task in tasks.values()) == [1] * 5 + [20, 21]


def test_a_value_that_is_reduced_is_computed_once():
    def f(x):
        for _ in range(8):
            x = (x - x.max()) * 2 + 1
        return x

    assert [len(task.program.instructions) for task in tasks_of(checked(f, chunked(8), strict=True))] == [3] * 8


def test_a_long_loop_makes_layers_of_a_bounded_size():
    def f(x, y):
        for _ in range(150):
            x, y = x * 0.5 + y, y * 0.5 - x
        return x

    lengths = [len(task.program.instructions) for task in tasks_of(jitfuse.compile(f)(chunked(4), chunked(4, seed=1)))]
    assert max(lengths) <= 256 and sum(lengths) <= 3 * 600 and len(lengths) < 10


def test_a_branch_on_numpy_data_chooses_the_chain():
    f = jitfuse.compile(lambda x, row: (x + row if row.sum() > 0 else x.astype(np.float32) * 2) - 1)
    for row in (np.ones(8), -np.ones(8)) * 2:
        assert kinds_of_layer(checked(f, chunked(8), row)) == ["jitfuse"]


def test_each_new_shape_is_fused():
    f = jitfuse.compile(lambda x: x * x + 1)
    assert all(kinds_of_layer(f(da.ones(n))).count("jitfuse") for n in range(1, 300))


@pytest.mark.parametrize(
    "make",
    [
        lambda x: da.ma.masked_less(x, 0),
        lambda x: x[x > 0],
        lambda x: x.rechunk(((4, 0, 4),)),
        lambda x: x.astype(">f8"),
    ],
)
def test_other_chunks_are_left_to_dask(make):
    def f(x):
        return x * 2

    x = make(chunked(8))
    assert jitfuse.compile(f)(x).name == f(x).name


def test_layers_keep_their_annotations():
    def f(x):
        with dask.annotate(retries=2):
            y = x * 2
        return y + 1

    got = checked(f, chunked(8))
    assert [layer.annotations for layer in got.dask.layers.values() if layer.annotations] == [{"retries": 2}]


def test_errors_are_raised_where_dask_raises_them():
    def f(x, other):
        try:
            unused = x + other  # noqa: F841
        except (OverflowError, TypeError, ValueError) as error:
            return type(error).__name__
        return x * 2 + other

    compiled, x = jitfuse.compile(f), chunked(8, dtype=np.uint8)
    for other in (1, 2, 3, 255, 256, -1, 4, "a", None, chunked(7), data(3)):
        assert_same_lazily(f(x, other), compiled(x, other))


FORMS = [
    *(f"({{}} {sign} {{}})" for sign in ["+", "-", "*", "/", "<", "==", "&", "+", "*"]),
    *(f"{package}.{name}({{}}, {{}})" for package in ("np", "da") for name in ("maximum", "subtract", "logical_or")),
    *("(-{})", "abs({})", "(~{})", "({} ** 2)", "np.where({} > 0, {}, {})", "np.clip({}, -1, {})", "{}.clip(None, 2)"),
    *("np.round({}, 1)", "{}.real", "{}.imag", "{}.conj()", "{}.astype('f4')", "{}.astype(bool)", "np.isnan({})"),
    *("{}.T.T", "{}[..., None][..., 0]", "{}[:1]", "{}[-1]", "{}.max()", "{}.min(axis=0)", "np.isclose({}, {})"),
    *("{}.sum(-1, keepdims=True)", "np.mean({})", "da.cumsum({}, 0)", "{}.argmax(0)", "{}.any()", "np.transpose({})"),
    *("np.stack([{}, {}])", "da.concatenate(({}, {}), axis=-1)", "{}[::2]", "{}.copy()", "{}[1:, None]"),
]


def random_program(rng):
    names, lines = ["a", "b", "c", "a", "b", "w", "k", "n", "s", "2", "0.5"], []
    for at in range(rng.randint(2, 9)):
        operands = [rng.choice(["a", "b", "c", *names[11:] * 3]), *rng.choices(names, k=2)]
        form = rng.choice(FORMS)
        rng.shuffle(operands) if form.count("{}") == 2 and rng.random() < 0.3 else None
        lines += ["try:", f"    t{at} = {form.format(*operands)}", "except Exception as error:", f"    t{at} = a"]
        lines.append("    errors += (type(error).__name__,)")
        names.append(f"t{at}")
    results = ", ".join(rng.choices(names[11:], k=2))
    return "\n    ".join(
        ["def f(a, b, c, w, k, n, s):", "errors = ()", *lines, f"return {names[-1]}, {results}, errors"]
    )


def test_random_programs():
    fused = 0
    for number in range(PROGRAMS):
        rng = random.Random(f"{SEED} {number}")
        exec(text := random_program(rng), names := {"np": np, "da": da})
        compiled, dtypes = jitfuse.compile(names["f"]), rng.choices(["f8", "f8", "f4", "i8", "i2", "u1", "?"], k=5)
        shapes = [(5, 4), *rng.choices([(5, 4), (4,), (5, 1), (1, 4), (2, 1, 4)], k=3)]
        chunks = [tuple(rng.choice([3, 5, 5]) for _ in shape) for shape in shapes]
        for call in range(2):
            arrays = [abs(data(*shape, seed=call) * 4).astype(dtype) for shape, dtype in zip(shapes, dtypes)]
            scalars = rng.random() - 0.3, rng.choice([-1, 0, 3, 300]), np.dtype(dtypes[4]).type(call + 1)
            args = (*map(da.from_array, arrays[:3], chunks), arrays[3], *scalars)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)
                try:
                    got = checked(compiled, *args)
                except AssertionError as error:
                    raise AssertionError(f"program {number} of seed {SEED}:\n{text}\n{args}\n{error}") from None
            fused += type(got[0]) is da.Array and "jitfuse" in kinds_of_layer(got[0])
    assert fused > PROGRAMS


@pytest.mark.parametrize("turns", [40, 400])
def test_a_long_chain_goes_to_dask_without_recursion_and_each_step_is_visited_once(turns):
    def newton(x):
        for _ in range(turns):
            x = 0.5 * (x + 2 / x)
        return x.compute()

    compiled = jitfuse.compile(newton, disable={"step_aside"})
    np.testing.assert_allclose(compiled(chunked(4) ** 2 + 1), np.sqrt(2), rtol=1e-15)
    assert _compiled.cache_info().misses
