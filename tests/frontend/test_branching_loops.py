"""Loops that branch on their data. Each runs as part of a call's one plan, and again compiled by itself."""

import _thread
import contextlib
import gc
import importlib.util
import math
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from compare import assert_same, cloned
from modes import modes_of, native_loop_runs
from parity import attempt, data

import jitfuse
from jitfuse.codegen import index as ix
from jitfuse.frontend.flow import loops
from jitfuse.frontend.flow.interpreter import Interpreter

X = data(2000)


def after_an_effect(function):
    def call(*args):
        print(end="")
        return function(*args)

    return call


def check(function, *args, compiles=True, strict=True, ulps=0):
    """Return the function as one plan, after comparing that and its loops' own plans with the plain function."""
    whole, by_loops = (
        jitfuse.compile(function, strict=compiles and strict),
        jitfuse.compile(after_an_effect(function), disable={"callbacks"}),
    )
    for compiled in 3 * [whole, by_loops]:
        theirs, ours = cloned(args), cloned(args)
        assert_same(attempt(function, *theirs), attempt(compiled, *ours), ulps)
        assert_same(theirs, ours)
    assert (native_loop_runs(by_loops) >= 3) if compiles else modes_of(whole, by_loops) == {"numpy"}
    attempt(lenient := jitfuse.compile(function), *cloned(args))
    return lenient


def peaks(x):
    count, highest = 0, 0
    for i in range(1, len(x) - 1):
        if x[i - 1] < x[i] > x[i + 1]:
            count += 1
            highest = max(highest, x[i])
    return count, highest, i


@pytest.mark.parametrize("x", [X, X.astype(np.float32), (4 * X).astype(np.uint8), X[::-2], np.zeros(2000)])
def test_variables_leave_with_the_types_that_python_gives_them(x):
    assert list(map(type, check(peaks, x)(x))) == list(map(type, peaks(x)))


def test_while_break_continue_else_and_return():
    def search(x, wanted):
        i = 0
        while i < len(x) - 1:
            i += 1
            if x[i] < 1:
                continue
            if i > 1500 and x[i] == wanted:
                return "found", i
            if i > 1900 and wanted > 5:
                break
        else:
            return "ended", i
        return "left", i

    for wanted in (2.0, 0.3, 7.0):
        compiled = jitfuse.compile(search)
        assert [compiled(X, wanted) for _ in range(3)] == 3 * [search(X, wanted)]
    check(search, X, 7.0)


def test_lists_tuples_and_helpers():
    def rises(low, high, by=1.0):
        return high - low > by

    def stack_of(x):
        stack, spans = [], []
        for i, value in enumerate(x):
            while stack and rises(stack[-1][1], value):
                spans.append(i - stack.pop()[0])
            stack.append((i, value))
        return stack, np.array(spans)

    check(stack_of, X)


def test_items_deleted_from_a_list():
    def thinned(x):
        kept = []
        for value in x:
            kept.append(value)
            if len(kept) > 3 and kept[-2] > value:
                del kept[-3:-1]
            elif len(kept) > 9:
                del kept[2]
            del kept[5:2]
        return kept

    check(thinned, X)


def test_pythonevaluates_the_calls_in_a_loops_head_once():
    def ordered(x, calls):
        calls[0] += 1
        return np.argsort(x, kind="stable")

    def records(x, calls):
        count, best = 0, 0.0
        for rank, (value, at) in enumerate(zip(x, ordered(x, calls)[::-1])):
            if value * at > best:
                count, best = count + rank, value * at
        return count

    check(records, X, np.zeros(1), strict=False)  # which has a NumPy step


def test_a_generator_in_a_loops_head_is_closed_when_the_loop_is_left():
    def items(log):
        try:
            yield from X
        finally:
            log.append("closed")

    def first_high(x, log):
        for value in items(log):
            if value > x[1]:
                break
        log.append("after")
        return peaks(x)

    compiled, log = jitfuse.compile(first_high), []
    assert [compiled(X, log) for _ in range(3)] == 3 * [peaks(X)] and native_loop_runs(compiled) >= 3
    assert log == 3 * ["closed", "after"]


def test_a_loop_that_would_roll_is_compiled_by_itself_if_the_call_is_no_plan():
    def smooth(x):
        out = np.zeros(len(x))
        for i in range(1, len(x)):
            out[i] = 0.5 * out[i - 1] + x[i]
        return f"{out[-1]}"

    compiled = jitfuse.compile(smooth, disable={"callbacks"})
    assert [compiled(X) for _ in range(4)] == 4 * [smooth(X)] and native_loop_runs(compiled) >= 3


def test_small_arrays_inside_a_turn():
    def nearest(points, centres):
        labels = np.zeros(len(points), int)
        for i, point in enumerate(points):
            distances = ((centres - point) ** 2).sum(axis=1)
            if distances.min() < 2:
                labels[i] = np.argmin(distances) + 1
        return labels

    check(nearest, data(500, 3), data(4, 3))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("function", [np.exp, np.log, np.sin, np.cosh, np.tan])
def test_maths_of_rows_that_fill_vectors(function, dtype):
    def of_rows(x):
        out = np.zeros_like(x)
        for i in range(len(x)):
            if x[i, 0] > 1:
                out[i] = function(x[i])
        return out

    check(of_rows, data(50, 19, dtype=dtype), ulps=8)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_remainders_and_powers_of_rows_that_fill_vectors(dtype):
    def of_rows(x):
        out = np.zeros((3, *x.shape), x.dtype)
        for i in range(len(x)):
            if x[i, 0] > 4:
                out[0, i], out[1, i], out[2, i] = x[i] % 3, x[i] // x[0], 2 ** x[i]
        return out

    check(of_rows, (4 * data(50, 19)).astype(dtype))


def test_calls_of_the_c_library_with_a_constant_give_pythons_bits():
    def powers(x):
        out = np.zeros((len(x), 8))
        for i in range(len(x)):
            y = float(x[i])
            if x[i] > -1e9:
                out[i, 0], out[i, 1], out[i, 2] = 8.0**y, math.pow(0.125, y), 10.0**y
                out[i, 3], out[i, 4], out[i, 5] = math.pow(abs(y), 0.5), math.pow(y, -1), math.pow(abs(y), 1 / 3)
                out[i, 6], out[i, 7] = math.pow(math.exp(y), 0.3), math.log(math.exp(y / 1e9))
        return out

    check(powers, np.random.default_rng(0).uniform(-300, 300, 2000))


@pytest.mark.parametrize("source", [np.random.default_rng, np.random.RandomState])
def test_draws_are_numpys_and_leave_the_generator_where_it_would(source):
    def metropolis(rng, count):
        chain, x = np.empty(count), 0.0
        for i in range(count):
            proposal = x + rng.normal(0, 0.5)
            if rng.uniform() < math.exp(x * x - proposal * proposal):
                x = proposal
            chain[i] = x
        return chain

    compiled, theirs, ours = jitfuse.compile(metropolis), source(1), source(1)
    for _ in range(3):
        assert_same(metropolis(theirs, 3000), compiled(ours, 3000))
        assert theirs.normal() == ours.normal()
    assert modes_of(compiled) == {"plan"}


def test_an_error_comes_at_its_turn_with_each_earlier_write_done_once():
    def tally(keys, counts):
        for key in keys:
            if key >= 0:
                counts[key] += 1

    keys = (4 * X).astype(int)
    compiled = check(tally, keys, np.zeros(17))
    keys[1500], theirs, ours = 17, np.zeros(17), np.zeros(17)
    assert attempt(tally, keys, theirs) == attempt(compiled, keys, ours) == "raised IndexError"
    assert_same(theirs, ours)


def test_an_int_that_outgrows_64_bits_is_still_exact():
    def grow(x, factor):
        total = 1
        for value in x:
            if value > 3.9:
                total *= factor
        return total

    compiled = check(grow, X, 1)
    assert compiled(X, 3) == grow(X, 3) > 2**64


def test_a_read_only_array_is_not_written():
    def clamp(x):
        for i in range(len(x)):
            if x[i] > 2:
                x[i] = 2

    compiled, x = check(clamp, X), X.copy()
    x.flags.writeable = False
    assert attempt(compiled, x) == "raised ValueError"
    assert_same(X, x)


def test_arguments_that_overlap():
    def spread(source, target):
        for i in range(len(source)):
            if source[i] > target[i]:
                target[i] = source[i] - 0.25

    compiled, theirs, ours = check(spread, X[:-1].copy(), X[1:].copy()), X.copy(), X.copy()
    spread(theirs[:-1], theirs[1:])
    compiled(ours[:-1], ours[1:])
    assert_same(theirs, ours)
    assert modes_of(compiled) == {"plan"}


def test_cells_attributes_and_helpers_are_read_afresh():
    class Settings:
        level = 2.0

    def count(x):
        total = 0
        for value in x:
            if test(value, Settings.level):
                total += step
        return total

    def above(a, b):
        return a > b

    def below(a, b):
        return a < b

    test, step = above, 1
    compiled = check(count, X)
    for change in ((above, 1, 3.0), (above, 0.5, 3.0), (below, 0.5, 3), (below, np.float32(2), 1.0)):
        test, step, Settings.level = change
        assert_same(count(X), compiled(X))


def _imported(path, text):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


COUNT = "def count(x):\n    n = 0\n    for value in x:\n        if value > 2:\n            n += 1\n    return n\n"


@pytest.mark.parametrize("later", [COUNT.replace("> 2", "> 3"), "def count(", ""])
def test_source_that_is_not_the_running_code_is_not_used(tmp_path, later):
    check(_imported(tmp_path / "kept.py", COUNT).count, X)
    count = _imported(tmp_path / "edited.py", COUNT).count
    (tmp_path / "edited.py").write_text(later)
    check(count, X, compiles=False)


def test_explain_names_each_loop_and_why_one_is_left():
    def histogram(x):
        seen = {}
        for value in x:
            seen["x", value] = seen.get(("x", value), 0) + 1
        return len(seen)

    explanation = jitfuse.explain(jitfuse.compile(after_an_effect(peaks), disable={"callbacks"}), X)
    assert [loop["translated"] for loop in explanation.to_dict()["loops"]] == [True]
    assert "and compiled loops\n" in str(explanation)
    (loop,) = jitfuse.explain(histogram, X).to_dict()["loops"]
    assert not loop["translated"] and "test_branching_loops.py:" in loop["reason"]


def test_it_can_be_switched_off():
    compiled = jitfuse.compile(peaks, disable={"translation"})
    assert compiled(X) == peaks(X) and not native_loop_runs(compiled)
    with pytest.raises(jitfuse.Unsupported):
        jitfuse.compile(peaks, strict=True, disable={"translation"})(X)


def test_a_fault_of_the_compiler_warns_once(monkeypatch):
    monkeypatch.setattr(loops, "roll", lambda *args: 1 / 0)
    compiled = jitfuse.compile(peaks)
    with np.errstate(all="ignore"), pytest.warns(jitfuse.CompilerWarning) as caught:
        assert [compiled(X) for _ in range(3)] == 3 * [peaks(X)]
    assert len(caught) == 1


def wait_for(flag):
    turns = 0
    while flag[0] < 1:
        turns += 1
        if flag[0] < 0 and turns > 1000:
            break
    return turns


def test_ctrl_c_and_other_threads_get_in():
    compiled = check(wait_for, np.array([-1.0]))
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(np.zeros(1))
    flag = np.zeros(1)
    threading.Timer(0.05, flag.fill, [1]).start()
    assert compiled(flag) > 0


def test_a_variable_that_another_thread_rebinds_ends_the_loop():
    def spin(x):
        turns = 0
        while x[0] < limit and turns < most:
            turns += 1
        return turns

    def stop():
        nonlocal limit
        limit = 0.0

    limit, most = 9.0, 1000
    compiled, most = check(spin, X), 2**62
    threading.Timer(0.05, stop).start()
    assert compiled(X) < most


def test_threads_share_a_plan():
    compiled, inputs = check(peaks, X), [data(2000, seed=seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compiled, inputs)) == list(map(peaks, inputs))


def peaks_in_a_list(x):
    return [peaks(x), x][0]


def peaks_and_a_loop_for_python(x):
    for _ in range(20):
        sys.getsizeof(x)
    return peaks(x)


def peaks_until_an_error(x):
    with contextlib.suppress(IndexError):
        for i in range(len(x)):
            if i > 1000 and x[i] > 2:
                raise IndexError


@pytest.mark.parametrize(
    ("function", "mode"),
    [
        (peaks_in_a_list, "plan"),
        (after_an_effect(peaks), "plan"),
        (after_an_effect(peaks), "translated"),
        (peaks_and_a_loop_for_python, "plan"),
        (peaks_and_a_loop_for_python, "translated"),
        (after_an_effect(peaks_until_an_error), "translated"),
    ],
)
def test_nothing_of_a_call_or_a_function_is_kept(function, mode):
    compiled, x = jitfuse.compile(function, disable={"callbacks"} if mode == "translated" else ()), X.copy()
    array, function = weakref.ref(x), weakref.ref(compiled)
    gc.disable()  # an array is freed at once, and not when cycles are collected
    try:
        compiled(x), compiled(x)
        del x
        assert array() is None
    finally:
        gc.enable()
    assert modes_of(compiled) == {mode}
    del compiled
    gc.collect()
    assert function() is None


def test_slices_of_lists_are_copies_and_a_list_can_extend_itself():
    def recent(x):
        window, totals = [], []
        for value in x:
            if value > 0:
                window.extend((value, -1))
            window = window[-5:]
            doubled = window[::-2]
            doubled.extend(doubled)
            doubled.extend(window[1:][:2])
            totals.extend([len(window), len(doubled)])
            totals.extend(each * 2 for each in doubled[1:4])
        return window, totals

    check(recent, X)


def test_a_nest_on_python_numbers_alone():
    def escape_times(n):
        times = np.zeros((n, n), np.uint8)
        for i in range(n):
            for j in range(n):
                c, z = complex(i / n * 3 - 2, j / n * 2 - 1), 0
                for k in range(40):
                    z = z * z + c
                    times[i, j] = k
                    if abs(z) > 2:
                        break
        return times

    check(escape_times, 40)


def _root(parents, at):
    if parents[at] != at:
        parents[at] = _root(parents, parents[at])
    return parents[at]


def test_a_function_that_calls_itself_by_its_global_name():
    def roots(parents):
        for at in range(len(parents)):
            _root(parents, at)
        return parents

    parents = np.maximum(np.arange(20) - 3, 0)
    assert_same(roots(parents.copy()), jitfuse.compile(roots)(parents))


def _scan_in_a_with(x):
    at = 0
    with contextlib.suppress(IndexError) as nothing, contextlib.nullcontext():
        while x[at] < 1:
            at += 1
    return at, nothing


def _scan_in_a_closure(x):
    def scan():
        nonlocal at
        while x[at] < 1:
            at += 1

    print(end="")
    at = 0
    try:
        scan()
    except IndexError:
        return at


@pytest.mark.parametrize("function", [_scan_in_a_with, _scan_in_a_closure])
def test_a_loop_that_raises_hands_back_the_variables_that_can_still_be_read(function):
    compiled, x = jitfuse.compile(after_an_effect(function), disable={"callbacks"}), np.zeros(2000)
    assert compiled(x) == function(x) and native_loop_runs(compiled)
    assert jitfuse.compile(function)(x) == function(x)


def test_a_loop_that_cannot_be_rolled_is_soon_given_up(monkeypatch):
    def signs(x):
        text = ""
        for value in x:
            text += "+" if value > 0 else "-"
        return text

    evaluate, statements = Interpreter.evaluate, []
    monkeypatch.setattr(Interpreter, "evaluate", lambda *args, **kw: statements.append(1) or evaluate(*args, **kw))
    x = np.sin(np.arange(50.0))
    assert jitfuse.compile(signs)(x) == signs(x) and len(statements) < 1000


def test_a_hash_of_an_int_that_keeps_changing_is_no_ever_longer_expression(monkeypatch):
    def scrambled(x, state):
        for _ in range(8):
            for _ in range(3):
                state = (1103515245 * state + 12345) % 2**31
        return x[: state % 5]

    start, lengths = ix.Compound.__init__, []
    monkeypatch.setattr(
        ix.Compound, "__init__", lambda atom, *rest: start(atom, *rest) or lengths.append(len(atom.text))
    )
    compiled = jitfuse.compile(scrambled)
    for state in range(8):
        assert_same(scrambled(np.ones(9), state), compiled(np.ones(9), state))
    assert 0 < max(lengths) < 2000


def test_a_view_of_another_argument_is_itself_after_a_merge():
    def choose(a, b):
        kept, b[0] = a, 1
        for i in range(len(a)):
            if a[i] > 0:
                kept = b
        return kept

    compiled, a = jitfuse.compile(choose, strict=True), X.copy()
    for b in a[::-1], a[:]:
        assert compiled(a, b) is b


def test_a_block_that_shrinks_on_both_axes_rolls_for_any_size():
    def eliminate(a):
        for k in range(len(a) - 1):
            pivot = k + int(abs(a[k:, k]).argmax())
            if pivot != k:
                a[[k, pivot]] = a[[pivot, k]]
            a[k + 1 :, k:] -= a[k, k:] * 0.125
        return a

    compiled = jitfuse.compile(eliminate, strict=True)
    for n in [*range(14, 24), 3, 2]:
        assert_same(eliminate(data(n, n)), compiled(data(n, n)))
        assert n < 14 or compiled.cache_info().misses <= 5


def test_a_loop_that_python_finishes_leaves_alone_what_no_turn_assigns():
    def search(x):
        label, best = str((x + 1)[0]), None
        for i in range(200):
            if x[i] > -99:
                print(end="")
            if x[i] > 99:
                best = i
        return label, best

    compiled = jitfuse.compile(search)
    assert compiled(X) == search(X) and native_loop_runs(compiled)


def reads_at(x, places):
    total = 0.0
    for i in range(len(places)):
        if places[i] >= 0:
            total = total * 0.5 + x[places[i]]
    return total


def writes_at(x, places):
    for i in range(len(places)):
        if places[i] >= 0:
            x[places[i]] = i


def adds_at(x, places):
    for i in range(len(places)):
        if places[i] >= 0:
            x[places[i : i + 1]] += 1


@pytest.mark.parametrize("shape", [(0,), (0, 3)])
@pytest.mark.parametrize("function", [reads_at, writes_at, adds_at])
def test_a_loop_may_index_an_empty_array_in_an_arm(function, shape):
    compiled = jitfuse.compile(function, strict=True)
    for place in (-1, 0):
        assert_same(*(attempt(each, np.zeros(shape), np.full(100, place)) for each in (function, compiled)))
    assert "plan" in modes_of(compiled)
