"""Python's control flow on data. Each function must be one plan, whichever way its data take it."""

import dataclasses
import inspect
import linecache
import logging
import sys
import textwrap
import types
import warnings

import numpy as np
import pytest
from compare import assert_same, assert_same_memory, cloned
from modes import modes_of, native_loop_runs, reports
from parity import attempt, data

import jitfuse

X = data(40) - 2
INPUTS = [X, -X, np.abs(X), -np.abs(X), np.zeros(40), np.where(X > 1, np.nan, X)]


def check(function, *others, inputs=INPUTS, strict=True):
    compiled = jitfuse.compile(function, strict=strict)
    for x in inputs:
        theirs, ours = cloned((x, *others)), cloned((x, *others))
        want, got = attempt(function, *theirs), attempt(compiled, *ours)
        assert_same(want, got, ulps=4)
        assert_same(theirs, ours, ulps=4)
        assert_same_memory([theirs, want], [ours, got])
    assert modes_of(compiled) == {"plan"} and compiled.cache_info().misses == 1
    return compiled


def kinds(compiled, *args):
    def found(steps):
        return [kind for step in steps for kind in (step["kind"], *found(step.get("steps", ())))]

    return found(jitfuse.explain(compiled, *args).to_dict()["steps"])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x[0] > 0 else x - 1,
        lambda x: x if x[0] > 0 else x[::2].sum(),
        lambda x: (x[0] > 0 and x[1]) or None,
        lambda x: x[0] or 1,
        lambda x: not x[0] > x[1],
        lambda x: -1 < x[0] <= x[1] < 2,
        lambda x: int(x[0] > 0) in (1, 2),
        lambda x: any(v > 1.5 for v in x) is True,
        lambda x: (all(x > -1), sum(v for v in x if v > 0), max(v * 2 for v in x)),
        lambda x: (x[1] > 0 or 7) * (3, 2.5)[int(x[0] > 0)],
    ],
)
def test_expressions(function):
    check(function)


def test_early_returns_of_different_kinds():
    def describe(x):
        if np.isnan(x).any():
            return None
        if x.max() <= 0:
            return "nothing", x
        x /= x.max()
        return x[:3]

    check(describe)


def test_assert_and_raise_carry_their_own_messages():
    def checked(x):
        x += 1
        assert x[0] < 2, "too high"
        if x.min() < -0.5:
            raise ValueError(f"{x.min():.2f} is too low")
        return x

    namespace = {"np": np}  # pytest rewrites the asserts of this file, so the function has no source here
    check(_imported(checked, namespace))
    with pytest.raises(ValueError, match=r"^-1\.\d\d is too low$"):
        jitfuse.compile(_imported(checked, namespace), strict=True)(np.full(3, -2.25))


def _imported(function, namespace):
    text = textwrap.dedent(inspect.getsource(function))
    name = f"<{function.__name__}>"
    linecache.cache[name] = (len(text), None, text.splitlines(True), name)
    exec(compile(text, name, "exec"), namespace)
    return namespace[function.__name__]


def test_a_zero_that_becomes_a_float_keeps_pythons_types():
    def total_of_large(x):
        total, count = 0, False
        for value in x:
            if value > 1:
                total, count = total + value, count + 1
        return total, count

    check(total_of_large)


def test_an_argument_is_returned_itself_until_a_step_is_accepted():
    def settle(x):
        for _ in range(30):
            trial = x * 0.5
            if trial.max() > 0.1:
                x = trial
        return x

    check(settle)


def test_a_write_reaches_whichever_array_was_chosen():
    def pick(x, other):
        target = x if x[0] > 0 else other
        target += 1
        other[0] = 9
        return target * 2, target

    check(pick, np.ones(40))


@pytest.mark.parametrize("own", [True, False])
def test_buffers_that_trade_places(own):
    def relax(u, v):
        if own:
            u, v = u.copy(), v.copy()
        for sweep in range(50):  # noqa: B007
            v[1:-1] = 0.5 * (u[2:] + u[:-2])
            u, v = v, u
            if np.abs(u - v)[1:-1].max() < 0.3:
                break
        return u, v, sweep

    check(relax, np.zeros(40))


def test_a_convergence_test_fuses_with_its_sweep():
    def relax(u):
        while True:
            new = u.copy()
            new[1:-1] = 0.25 * (u[2:] + u[:-2]) + 0.5 * u[1:-1]
            error, u = np.abs(new - u).max(), new
            if not error > 0.01:
                return u

    steps = jitfuse.explain(check(relax, inputs=[data(20_000)]), data(20_000)).to_dict()["steps"]
    (sweep,) = [step["ops"] for step in steps[-1]["steps"] if "max" in step.get("ops", ())]
    assert "multiply" in sweep and "where" not in sweep


def test_independent_turns_that_branch_are_one_kernel():
    def respond(x):
        out = np.empty_like(x)
        for i in range(len(x)):
            if x[i] > 0:
                out[i] = np.exp(-x[i])
            else:
                out[i] = x[i] * x[i]
        return out

    assert kinds(check(respond), X) == ["loop"]


def test_stores_and_draws_under_a_branch():
    def step(x, state, table, rng):
        for value in x:
            if value > 0.5:
                state.count += 1
                state.best = x * value
                table["last"] = rng.normal()
        return rng.random()

    function, state = jitfuse.compile(step, strict=True), lambda: types.SimpleNamespace(count=0, best=None)
    for x in INPUTS:
        theirs, ours = ((x, state(), {}, np.random.default_rng(1)) for _ in range(2))
        assert step(*theirs) == function(*ours)
        assert_same([vars(theirs[1]), theirs[2]], [vars(ours[1]), ours[2]])


@dataclasses.dataclass
class Base:
    scale: float

    def shrink(self, x):
        while x.max() > self.scale:
            x = x * 0.5
        return x


class Derived(Base):
    def __call__(self, x):
        return super().shrink(x) + 1 if x[0] else x


def test_methods_and_instances_that_the_body_makes():
    check(lambda x: Derived(0.25)(x))


def test_an_arm_that_is_not_taken_leaves_no_mark(capsys, caplog):
    def careful(x, seen):
        for value in x:
            if value > 100:
                import this  # noqa: F401
            elif value > 99:
                print("high")
                logging.getLogger().error("high")
            elif value > 98:
                seen.add(1)
            elif value > 97:
                x[0] = np.log(np.float64(-1)) + x[1000] + 1 // 0
        return x + 1

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        compiled = jitfuse.compile(careful, strict=True)
        assert_same(X + 1, compiled(X.copy(), seen := set()))
    assert not (caught or seen or caplog.records or capsys.readouterr().out or "this" in sys.modules)


def noisy(x, log):
    total = 0.0
    for i, value in enumerate(x):
        total += scaled(value, log) + i
    return total


def scaled(value, log):
    if value > 1.5:
        log.add(f"{value:.1f}")
    return value * 2


def test_python_runs_an_arm_that_did_not_compile_and_the_plan_is_entered_again():
    compiled, x = jitfuse.compile(noisy, disable={"callbacks"}), np.where(np.arange(50_000) % 10_000 == 7, 2.0, 1.0)
    assert (compiled(x, ours := set()), ours) == (noisy(x, theirs := set()), theirs)
    assert modes_of(compiled) == {"plan", "translated"} and native_loop_runs(compiled) == 5


def test_explain_lists_the_exits():
    (reason,) = jitfuse.explain(jitfuse.compile(noisy, disable={"callbacks"}), X, set()).to_dict()["exits"]
    assert "test_control_flow.py:" in reason


def test_strict_refuses_an_exit_only_when_it_is_taken():
    compiled = jitfuse.compile(noisy, strict=True)
    assert compiled(np.ones(50), set()) == noisy(np.ones(50), set())
    with pytest.raises(jitfuse.Unsupported, match=r"test_control_flow\.py:\d+"):
        compiled(np.full(50, 2.0), set())


def test_what_a_statement_has_done_before_an_exit_is_not_done_again():
    def grow(x, rng, box):
        total = 1
        for _ in x:
            if x[0] > -9:
                total = total * (2 + int(rng.random() * 1000)) + bump(box, x)
        return total

    def bump(box, x):
        box.calls += 1
        x[1] += 1
        return 1

    theirs, ours = ((X.copy(), np.random.default_rng(0), types.SimpleNamespace(calls=0)) for _ in range(2))
    assert grow(*theirs) == jitfuse.compile(grow)(*ours) > 2**64
    assert_same([theirs[0], theirs[1].random(), theirs[2].calls], [ours[0], ours[1].random(), ours[2].calls])


def test_an_update_in_place_is_not_made_twice_when_its_store_needs_python():
    module = types.ModuleType("settings")

    def bump(x):
        for value in x:
            if value > 1.5:
                module.total += 1.0

    found = []
    for function in (bump, jitfuse.compile(bump)):
        module.total = np.zeros(3)
        function(X)
        found.append(module.total)
    assert_same(*found)


def test_the_functions_own_handlers_meet_an_error_at_its_turn():
    def lookup(x, table):
        found, misses = 0.0, 0
        for value in x:
            try:
                if value > 0:
                    found += table[int(value * 3)]
            except IndexError:
                misses += 1
            finally:
                found += 0.5
        return found, misses

    compiled = jitfuse.compile(lookup)
    for table in (data(9), data(3)):
        assert_same(lookup(X, table), compiled(X, table))
    assert "plan" in modes_of(compiled)


def test_columns_of_one_array_are_written_in_a_loop():
    def bounce(x, y):
        for i in range(1, len(x)):
            if x[i] > y[i - 1]:
                y[i], x[i - 1] = x[i], y[i]
        return y

    compiled, theirs, ours = jitfuse.compile(bounce, strict=True), data(50, 2), data(50, 2)
    bounce(*theirs.T)
    x, y = ours.T
    assert compiled(x, y) is y
    assert_same(theirs, ours)


def test_a_recursion_that_the_data_decide_is_left_to_python():
    def halvings(x):
        return 0 if x.max() < 0.01 else 1 + halvings(x / 2)

    assert [jitfuse.compile(halvings)(x) for x in INPUTS[:5]] == list(map(halvings, INPUTS[:5]))


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("name", ["choice", "multivariate_normal", "unused"])
def test_a_draw_that_raises_after_stores_leaves_them_and_its_generator_as_numpy_does(make, name):
    def sample(model, weights):
        for row in weights:
            if row[1] > 0:
                model.count += 1
            if name == "choice":
                model.last = model.rng.choice(np.arange(2.0), 3, p=row)
            elif name == "unused":
                model.rng.choice(2, p=row)
            else:
                model.last = model.rng.multivariate_normal(row, np.diag(row), check_valid="raise")

    compiled, weights = jitfuse.compile(sample, strict=True), np.full((30, 2), 0.5)
    for last in (0.5, -1):
        weights[20, 0], states = last, []
        for function in (sample, compiled):
            model = types.SimpleNamespace(rng=make(0), count=0, last=np.zeros(3 if name == "choice" else 2))
            states.append(repr((attempt(function, model, weights), model.count, model.last, model.rng.random())))
        assert states[0] == states[1]
    assert compiled.cache_info().misses == 1


def test_a_method_is_of_the_object_that_was_there_before_its_argument_ran():
    def restart(box, x):
        if x > 0:
            box.items = [x, x]
        return x

    def collect(x):
        box = types.SimpleNamespace(items=[x[0]])
        for value in x:
            box.items.append(restart(box, value))
        return box.items

    x = np.sin(np.arange(40.0))
    assert jitfuse.compile(collect)(x) == collect(x)


def test_an_operand_is_read_before_a_call_rebinds_it_and_exits(capsys):
    def accumulate(x):
        level = 0.0

        def raised(value):
            nonlocal level
            level = level + 1
            if value > 1:
                print("high")
            return value

        total = 0.0
        for value in x:
            total += level + raised(value)
        return total

    check(accumulate, strict=False)


def test_explain_names_what_kept_the_branches_out_of_the_plan():
    def halve(x):
        while x.sum() > 1:
            x = x / 2
        return np.trim_zeros(x)

    exec("def same(x):\n while x.sum() > 1: x = x / 2\n return x", namespace := {})
    assert "trim_zeros" in jitfuse.explain(halve, np.ones(5)).to_dict()["reasons"][0]
    assert "same has no source text" in jitfuse.explain(namespace["same"], np.ones(5)).to_dict()["reasons"][0]


def _has(x, box):
    for value in x:
        if value > 1:
            box.level = value
    return hasattr(box, "level")


def _smoothed(x, box):
    for value in x:
        if value > 1:
            box.level = 0.9 * box.level + value if hasattr(box, "level") else value


def _best(x, box):
    for value in x:
        if value > 1 and (box.best is None or value > box.best):
            box.best = value
    return box.best is None


def _counted(x, box):
    for value in x:
        if value > 1:
            box.counts["high"] = box.counts.get("high", 0) + 1
    return "high" in box.counts


def _listed(x, box):
    for value in x:
        if value > 1:
            box.counts["high"] = value
    return len(box.counts), list(box.counts)


def _ordered(x, box):
    for value in x:
        if value > 0:
            box.counts["high"] = value
        else:
            box.counts["low"] = value


def _added_later(x, box):
    for value in x:
        if value > 1:
            box.counts["high"] = box.high = value
        box.counts["last"] = box.last = value


def _swapped(x, box):
    if x[0] > 0:
        box.a, box.b = 1, 2
    else:
        box.b, box.a = 3, 4


@pytest.mark.parametrize("function", [_has, _smoothed, _best, _counted, _listed, _ordered, _added_later, _swapped])
def test_an_attribute_or_a_key_that_only_some_paths_store(function):
    compiled = jitfuse.compile(function, strict=function in (_has, _smoothed, _best, _counted))
    for x in INPUTS:
        theirs, ours = (types.SimpleNamespace(best=None, counts={}) for _ in range(2))
        assert repr((function(x, theirs), theirs)) == repr((compiled(x, ours), ours))


def test_an_int_that_outgrows_64_bits_and_is_carried_on():
    def fnv(x):
        state = 0xCBF29CE484222325
        for value in x:
            if value > 0:
                state = ((state ^ int(value * 9)) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF
        return state

    assert jitfuse.compile(fnv)(X) == fnv(X)


def test_a_variable_that_a_loop_leaves_unbound_raises_pythons_error():
    def last_above(x):
        for value in x:
            if value > 100:
                last = value
        return last

    with pytest.raises(UnboundLocalError, match="local variable 'last'"):
        jitfuse.compile(last_above, strict=True)(X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[: int(abs(x[0]) * 10)].sum(),
        lambda x: x[x.argmax() :].max(),
        lambda x: sum(x[i] for i in range(x.argmin())),
    ],
)
def test_an_int_of_the_data_is_enough_to_have_every_path_traced(function):
    check(function, inputs=INPUTS[:4])


def test_a_step_compiles_though_the_first_call_would_give_it_bad_input():
    def solved(x):
        return np.linalg.solve(np.diag(x), x) if x.all() else x

    def drained(x):
        rng = np.random.default_rng(0)
        return rng.choice(len(x), p=abs(x) / abs(x).sum()) if x.any() else -1

    for function in (solved, drained):
        with np.errstate(all="ignore"):
            assert not jitfuse.explain(jitfuse.compile(function, disable={"step_aside"}), 0 * X).to_dict()["exits"]
            check(function, inputs=[0 * X, X], strict=False)


def test_an_item_that_is_read_before_a_write_costs_no_copy_of_its_array():
    def shifted(x, y):
        buffer, total = y.copy(), 0.0
        for value in x:
            first = buffer[0]
            buffer[int(abs(value))] = total
            if value > 0:
                buffer[1] = np.sin(first)
            total += first
        return buffer

    compiled = check(shifted, np.ones(1_000_000), inputs=INPUTS[:2])
    assert "one generated function" in str(jitfuse.explain(compiled, X, np.ones(1_000_000)))


@pytest.mark.parametrize("exponent", [2, 3])
def test_a_small_power_of_a_complex_scalar_is_no_numpy_step(exponent):
    parts = [0.0, -0.0, 1.5, -2.25, np.inf, np.nan]
    z = np.array([complex(a, b) for a in parts for b in parts])
    power = jitfuse.compile(lambda z: z**exponent, strict=True)
    with np.errstate(all="ignore"):
        assert [repr(power(item)) for item in z] == [repr(item**exponent) for item in z]


def _best_so_far(x, weights):
    best, least = weights.copy(), np.inf
    for at, value in enumerate(x):
        weights[at] = value
        if value < least:
            least, best = value, weights.copy()
    return best


def _rescaled_rarely(x, weights):
    for at, value in enumerate(x):
        if value > 1:
            weights = weights * 0.5
        weights[at] += 1
    return weights


@pytest.mark.parametrize("function", [_best_so_far, _rescaled_rarely])
def test_a_turn_that_takes_no_arm_passes_over_no_large_array(function):
    compiled = check(function, np.ones(100_000), inputs=INPUTS[:2])
    (loop,) = (step for step in reports(compiled)[0].plans[0].steps if step.kind == "repeat")
    in_every_turn = [step for step in loop.body.turn.steps if step.kind != "branch"]
    assert len(in_every_turn) < len(loop.body.turn.steps)
    assert max(step.time_ns for step in in_every_turn) < 1000


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.uint64])
def test_an_int_of_the_data_is_compared_with_a_narrow_dtype_by_its_value(dtype):
    def compared(x, y):
        return [(int(x[0]) < y, y >= int(x[1]), int(x[2]) == y[0]), sum(int(a) - 2 < b for a, b in zip(x, y))]

    def straight(x, y):
        return int(x[0]) < y[0], int(x[0]) > y[0], int(x[0]) == y[0]

    for function in (compared, straight):
        compiled = jitfuse.compile(function, strict=True)
        for shift in range(3):
            x, y = ((np.arange(40) + shift) % 5).astype(dtype), np.full(40, 2, dtype)
            assert_same(function(x, y), compiled(x, y))


def test_an_int_of_the_data_bounds_a_clip_of_a_narrow_dtype():
    x, y = np.array([-1, 3]), np.arange(-5, 5, dtype=np.int16)
    assert_same(np.clip(y, -1, 3), jitfuse.compile(lambda x, y: np.clip(y, int(x[0]), int(x[1])))(x, y))


def _first_high(x):
    found = np.where(x > 1)[0]
    return found[0] if len(found) else -1


def _highest(x):
    high = x[x > 1]
    return high.max() if len(high) else 0.0


def _halved_or_refused(x):
    for _ in range(5):
        x = x / 2
        if not x.max() > 0.1:
            return x
    message = f"still {x.max()}"
    raise RuntimeError(message)


@pytest.mark.parametrize("function", [_first_high, _highest, _halved_or_refused])
def test_a_selection_before_the_first_branch_or_a_message_before_a_raise(function):
    check(function, inputs=[*INPUTS[:5], 100 * X])


def test_a_loop_sees_its_own_writes_through_a_variable_that_holds_one_of_two_arrays():
    def chosen(x):
        a, b = np.zeros(2), np.zeros((3, 2))
        target = a if x[0] > 0 else b[1]
        for value in x:
            target[0] += value
        return a, b

    def chosen_in_a_loop(x):
        rows = x[:2]
        for value in x[:20]:
            if value > 1:
                rows = rows * 2
            for other in x[20:]:
                rows[1] += other
        return rows

    check(chosen)
    check(chosen_in_a_loop)


def test_the_greatest_index_is_checked_and_not_the_others():
    check(lambda x, at: x[at.max()] if x[0] > 0 else x[0], np.array([3, -99, 7]))
    assert jitfuse.compile(lambda x, at: x[at.max()], strict=True)(X, np.array([3, -99, 7])) == X[7]
