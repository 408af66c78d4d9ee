"""What loops and branches are lowered to, on graphs that are built by hand."""

import math
import mmap

import numpy as np
import pytest
from lower.graphs import Entry, Program, outline
from systems import protect
from threadpoolctl import threadpool_limits

import jitfuse
from jitfuse.codegen import index as ix
from jitfuse.codegen.loops import Callback, Copy, Loop, walk
from jitfuse.ir.node import LIBM, Empty, Host, Item
from jitfuse.reports.steps import describe


def statements(step, kind):
    return [statement for statement in walk(step.details["kernel"].phases[0]) if isinstance(statement, kind)]


def collatz():
    p = Program(n=27, steps=0)
    with p.loop(test="goes_on"):
        p["odd"] = p.op("equal", p.op("remainder", "n", 2), 1)
        with p.branch("odd"):
            p["n"] = p.op("add", p.op("multiply", "n", 3), 1)
        with p.branch(p.op("invert", "odd")):
            p["n"] = p.op("floor_divide", "n", 2)
        p["steps"] = p.op("add", "steps", 1)
        p["goes_on"] = p.op("not_equal", "n", 1)
    return p


def test_a_scalar_loop_with_branches_is_one_kernel():
    plan = collatz().compare("steps")
    assert outline(plan)[-1] == "nest"
    assert describe(plan.steps[-1])["notes"] == ["turns until its test fails, as one generated function"]


def test_a_short_body_of_middling_work_is_one_kernel():
    def power_iteration(a, v):
        while np.abs(a @ v - v).max() > 1e-9:
            v = a @ v
        return v

    a = np.random.default_rng(0).random((60, 60))
    steps = jitfuse.explain(power_iteration, a / a.sum(axis=0), np.ones(60)).plans[0].all_steps
    assert {step.body.is_light for step in steps if step.body} == {True}


def test_without_nests_the_runtime_walks_the_same_loop():
    assert list(outline(collatz().compare("steps", disable=["nests"]))[-1]) == ["repeat"]


def test_a_large_array_is_swapped_through_a_branch_and_never_copied():
    p = Program(x=np.arange(5000.0))
    p["x"] = p.op("negative", "x")
    with p.loop(7) as turn, p.branch(p.op("not_equal", turn, 2)):
        p["x"] = p.op("add", p.graph.reindex(p["x"], (5000,), [4999 - ix.axes((5000,))[0]]), 1.0)
    plan = p.compare("x")
    repeat = plan.steps[-1].body
    assert outline(repeat.turn)[-1] == {"branch": ["loop"]}
    assert plan.data.arena_bytes < 5000 * 8 + 1024


def test_a_value_that_an_arm_makes_is_stored_where_it_is_read():
    p = Program(x=np.arange(5000.0), c=True)
    p["made"] = p.graph.add(Empty((), (5000,), np.float64))
    with p.branch("c"):
        p["made"] = p.op("add", p.op("sqrt", "x"), p.total("x"))
        p.check(p.op("cast", "c", dtype=np.int64), 0, 1)
    p["x"] = p.op("where", "c", "made", "x")
    assert [step.body.cycles for step in p.compare("x").steps if step.body] == [[]]


def test_a_numpy_step_in_a_rare_arm_leaves_the_loop_one_kernel():
    p = Program(x=np.arange(6), total=0)
    with p.loop(1000) as turn:
        p["total"] = p.op("add", p.op("multiply", "total", 3), p.view("x", 2))
        with p.branch(p.op("equal", p.op("remainder", turn, 300), 0)):
            step = p.graph.add(Host([p["x"]], (), bool, call=lambda x: (np.roll(x, 1),)))
            p["x"] = p.graph.add(Item([step], (6,), np.int64, position=0))
    plan = p.compare("x", "total")
    assert outline(plan)[-1] == "nest" and statements(plan.steps[-1], Callback) == [Callback(1)]


@pytest.mark.parametrize("count", [0, 1, 7, 30_000, 50_000])
def test_a_result_is_cut_to_the_size_that_a_step_wrote(count):
    p = Program(x=np.arange(50_000.0), count=count)
    p["cut"] = p.op("negative", p.view("x", 0, p.define("count", 50_001)))
    (result,), _ = p.executed(p.compare("cut"))
    assert result.shape == (count,) and result.flags.owndata and result.flags.c_contiguous


@pytest.mark.parametrize("op", sorted(LIBM))
def test_a_function_of_the_c_library_has_its_bits(op):
    x = np.random.default_rng(0).uniform(0.1, 0.9, 103) + (op == "arccosh")
    p, operands = Program(x=x), ["x", 1.7][: 2 if op in ("arctan2", "power") else 1]
    p["y"] = p.op(op, *operands, libm=True)
    function = getattr(math, "pow" if op == "power" else op.replace("arc", "a"))
    assert p.executed(p.plan("y"))[0][0].tolist() == [function(item, *operands[1:]) for item in x]


def test_a_masked_store_does_not_touch_the_other_items():
    """The second half of the array may not be written at all."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 2 * page), np.float64)
    protect(memory.ctypes.data + page, page, readable=True)
    wanted = np.arange(memory.size) % 3 * (np.arange(memory.size) < memory.size // 2) == 1
    p = Program(["x"], x=memory, wanted=wanted)
    p.write("x", 0, 2.5, memory.size, "wanted")
    Entry(p.plan(), 2)(memory, wanted)
    np.testing.assert_array_equal(memory, 2.5 * wanted)


def escape_times(rows, columns):
    p = Program(xs=np.linspace(-2, 0.6, columns), ys=np.linspace(-1.2, 1.2, rows))
    p["out"] = p.graph.broadcast(p[0], (rows, columns))
    with p.loop(rows, independent=True) as i, p.loop(columns, independent=True) as j:
        p["a"], p["b"], p["n"] = 0.0, 0.0, 0
        with p.loop(test="goes_on"):
            real = p.op("subtract", p.op("multiply", "a", "a"), p.op("multiply", "b", "b"))
            p["b"] = p.op("add", p.op("multiply", p.op("multiply", "a", 2.0), "b"), p.view("ys", i))
            p["a"], p["n"] = p.op("add", real, p.view("xs", j)), p.op("add", "n", 1)
            size = p.op("add", p.op("multiply", "a", "a"), p.op("multiply", "b", "b"))
            p["goes_on"] = p.op("bitwise_and", p.op("less", "n", 60), p.op("less", size, 4.0))
        with p.branch(p.op("less", "n", 60)):
            p.write("out", (i, j), "n")
    return p


@pytest.mark.parametrize(("rows", "columns"), [(3, 64), (2, 75)])
def test_a_while_for_each_item_runs_in_lanes_and_on_threads(rows, columns):
    step = escape_times(rows, columns).compare("out").steps[-1]
    loops = statements(step, Loop)
    assert loops[-1].lanes > 1 and loops[0].share and not statements(step, Copy)


def test_the_number_of_threads_changes_no_escape_time():
    p = escape_times(9, 64)
    plan = p.plan("out")
    with threadpool_limits(1):
        alone = p.executed(plan)[0]
    np.testing.assert_array_equal(alone, p.executed(plan)[0])


def test_branches_and_exits_are_explained_and_profiled():
    def damped(u):
        for _ in range(50):
            if u.max() > 1:
                u = np.sin(u[::-1]) + u * 0.5
            if u[0] > 1e9:
                raise OverflowError("diverged")
        return u

    explanation = jitfuse.explain(damped, np.arange(9000.0))
    (repeat,) = (step for step in explanation.to_dict()["steps"] if step["kind"] == "repeat")
    assert [step["kind"] for step in repeat["steps"] if step["kind"] != "loop"] == ["branch", "exit"]
    assert "repeat" in explanation.to_dot() and "repeat" in str(jitfuse.profile(damped, np.arange(9000.0)))
