"""The passes that prune, hoist, count, split, batch and unroll loops."""

import numpy as np
import pytest
from sketch import Sketch, assert_keeps, assert_rewrites, rewritten

from jitfuse.codegen import index as ix
from jitfuse.ir.regions import UNBOUNDED, Repeat, all_nodes, is_poll
from jitfuse.passes.regions.fission import split_loops
from jitfuse.passes.regions.hoisting import hoist_invariants
from jitfuse.passes.regions.independent_turns import run_independent_turns_at_once
from jitfuse.passes.regions.induction import substitute_induction_variables
from jitfuse.passes.regions.polls import drop_short_polls
from jitfuse.passes.regions.unroll import unroll_elementwise_repeats
from jitfuse.passes.regions.unused_results import remove_unused_results

X = np.array([3.0, -1.0, 4.0, -5.0])


def loops(graph):
    return [node for node in all_nodes(graph) if isinstance(node, Repeat)]


def test_values_that_only_feed_themselves_are_not_carried():
    s = Sketch(1.0, True)
    x, condition = s.inputs

    def turn(t, unused, total):
        return s.branch(condition, [unused, total], lambda u, total: (s.exp(u), s.add(total, total)))

    assert_rewrites(
        s.returning(s.repeat(3, [x, x], turn)[1]),
        remove_unused_results,
        """
        %0: float64[] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: bool[] = repeat(%0, %0, %1, count=3, counter=t0)
            %0: float64[] = parameter(position=0)
            %1: float64[] = parameter(position=1)
            %2: bool[] = parameter(position=2)
            %3: bool[] = branch(%0, %1, %2)
                %0: float64[] = parameter(position=0)
                %1: float64[] = parameter(position=1)
                %2: float64[] = exp(%0)
                %3: float64[] = add(%1, %1)
                return %2, %3
            %4: float64[] = item(%3, position=0)
            %5: float64[] = item(%3, position=1)
            return %4, %5
        %3: float64[] = item(%2, position=0)
        %4: float64[] = item(%2, position=1)
        return %4
        ==>
        %0: float64[] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: bool[] = repeat(%0, %1, count=3, counter=t0)
            %0: float64[] = parameter(position=0)
            %1: bool[] = parameter(position=1)
            %2: bool[] = branch(%0, %1)
                %0: float64[] = parameter(position=0)
                %1: float64[] = add(%0, %0)
                return %1
            %3: float64[] = item(%2, position=0)
            return %3
        %3: float64[] = item(%2, position=0)
        return %3
        """,
    )


@pytest.mark.parametrize(("count", "stays"), [(UNBOUNDED, True), (100, False)])
def test_a_loop_that_nothing_uses_stays_only_if_it_may_never_end(count, stays):
    s = Sketch(1.0)
    s.repeat(count, [*s.inputs, True], lambda t, x, going: (s.sqrt(x), s.greater(x, 2)), test=1)
    assert bool(loops(remove_unused_results(s.returning().graph))) == stays


def test_work_that_no_turn_changes_is_hoisted_and_a_value_that_none_changes_is_not_carried():
    s = Sketch(X, 2.0)
    x, scale = s.inputs
    s.returning(*s.repeat(3, [x, scale], lambda t, y, k: (s.multiply(s.add(y, s.exp(x)), k), k)))
    assert_rewrites(
        s,
        hoist_invariants,
        """
        %0: float64[4] = input(slot=0)
        %1: float64[] = input(slot=1)
        %2: bool[] = repeat(%0, %1, %0, count=3, counter=t0)
            %0: float64[4] = parameter(position=0)
            %1: float64[] = parameter(position=1)
            %2: float64[4] = parameter(position=2)
            %3: float64[4] = exp(%2)
            %4: float64[4] = add(%0, %3)
            %5: float64[4] = multiply(%4, %1)
            return %5, %1
        %3: float64[4] = item(%2, position=0)
        %4: float64[] = item(%2, position=1)
        return %3, %4
        ==>
        %0: float64[4] = input(slot=0)
        %1: float64[] = input(slot=1)
        %2: float64[4] = exp(%0)
        %3: bool[] = repeat(%0, %2, %1, count=3, counter=t0)
            %0: float64[4] = parameter(position=0)
            %1: float64[4] = parameter(position=1)
            %2: float64[4] = add(%0, %1)
            %3: float64[] = parameter(position=2)
            %4: float64[4] = multiply(%2, %3)
            return %4
        %4: float64[4] = item(%3, position=0)
        return %4, %1
        """,
    )


def test_work_that_needs_a_symbol_of_the_body_stays_in_it():
    s = Sketch(np.ones((2, 4)), 1)
    table, k = s.inputs
    s.returning(*s.repeat(3, [0.0], lambda t, total: s.add(total, s.fold("add", s.at(table, s.define(k, 2))))))
    (loop,) = loops(rewritten(s, hoist_invariants))
    assert [node.op for node in loop.body if node.op in ("define", "add")] == ["define", "add", "add"]


def polled(count, inner_count):
    s = Sketch(1.0)

    def turn(count, work):
        def body(t, x):
            s.poll(x := work(x))
            return x

        return lambda x: s.repeat(count, [x], body)[0]

    return s.returning(turn(count, turn(inner_count, s.sqrt))(*s.inputs))


@pytest.mark.parametrize(
    ("counts", "polls"), [((9, 9), [False, False]), ((10**7, 9), [True, False]), ((9, 10**9), [True, True])]
)
def test_only_a_loop_that_may_be_long_keeps_its_poll(counts, polls):
    assert [any(map(is_poll, loop.body)) for loop in loops(drop_short_polls(polled(*counts).graph))] == polls


def test_a_bound_on_a_counting_variable_bounds_the_count():
    s = Sketch(40.0)

    def turn(t, x, n, going):
        n = s.add(n, 2)
        return s.sqrt(x), n, s.bitwise_and(s.less(n, 7), s.greater(x, 2))

    s.returning(s.repeat(UNBOUNDED, [*s.inputs, 0, True], turn, test=2)[1])
    assert_rewrites(
        s,
        substitute_induction_variables,
        """
        %0: float64[] = input(slot=0)
        %1: int64[] = constant(value=0)
        %2: bool[] = constant(value=True)
        %3: bool[] = repeat(%0, %1, %2, count=4611686018427387904, counter=t0, test=2)
            %0: float64[] = parameter(position=0)
            %1: int64[] = parameter(position=1)
            %2: bool[] = parameter(position=2)
            %3: int64[] = constant(value=2)
            %4: int64[] = add(%1, %3)
            %5: float64[] = sqrt(%0)
            %6: int64[] = constant(value=7)
            %7: bool[] = less(%4, %6)
            %8: float64[] = constant(value=2.0)
            %9: bool[] = greater(%0, %8)
            %10: bool[] = bitwise_and(%7, %9)
            return %5, %4, %10
        %4: float64[] = item(%3, position=0)
        %5: int64[] = item(%3, position=1)
        %6: bool[] = item(%3, position=2)
        return %5
        ==>
        %0: float64[] = input(slot=0)
        %1: int64[] = constant(value=0)
        %2: bool[] = constant(value=True)
        %3: bool[] = repeat(%0, %1, %2, count=4, counter=t0, test=2)
            %0: float64[] = parameter(position=0)
            %1: int64[] = index(expr=2*t0 + 2)
            %2: float64[] = sqrt(%0)
            %3: int64[] = constant(value=7)
            %4: bool[] = less(%1, %3)
            %5: float64[] = constant(value=2.0)
            %6: bool[] = greater(%0, %5)
            %7: bool[] = bitwise_and(%4, %6)
            return %2, %1, %7
        %4: float64[] = item(%3, position=0)
        %5: int64[] = item(%3, position=1)
        %6: bool[] = item(%3, position=2)
        return %5
        """,
        also=[(1.0,), (1e300,)],
    )


def test_turns_that_branch_become_one_write_of_a_choice():
    s = Sketch(X)
    (x,) = s.inputs

    def turn(t, out):
        positive = s.greater(s.at(x, t), 0)
        (out,) = s.branch(positive, [out], lambda out: s.store(out, t, s.exp(s.at(x, t))))
        (out,) = s.branch(s.invert(positive), [out], lambda out: s.store(out, t, 0))
        s.poll(out)
        return out

    assert_rewrites(
        s.returning(*s.repeat(4, [s.empty(X.shape)], turn)),
        run_independent_turns_at_once,
        """
        %0: float64[4] = input(slot=0)
        %1: float64[4] = empty()
        %2: bool[] = repeat(%1, %0, count=4, counter=t0)
            %0: float64[4] = parameter(position=0)
            %1: float64[4] = parameter(position=1)
            %2: float64[] = reindex(%1, map=(t0,))
            %3: float64[] = constant(value=0.0)
            %4: bool[] = greater(%2, %3)
            %5: bool[] = branch(%0, %1, %4)
                %0: float64[4] = parameter(position=0)
                %1: float64[4] = parameter(position=1)
                %2: float64[] = reindex(%1, map=(t0,))
                %3: float64[] = exp(%2)
                %4: float64[4] = update.copy(%0, %3, map=(t0,), region=())
                return %4
            %6: float64[4] = item(%5, position=0)
            %7: bool[] = invert(%4)
            %8: bool[] = branch(%6, %7)
                %0: float64[4] = parameter(position=0)
                %1: float64[] = constant(value=0.0)
                %2: float64[4] = update.copy(%0, %1, map=(t0,), region=())
                return %2
            %9: float64[4] = item(%8, position=0)
            %10: bool[] = constant(value=True)
            %11: bool[] = exit(%10, %9, number=0, is_poll=True)
            return %9
        %3: float64[4] = item(%2, position=0)
        return %3
        ==>
        %0: float64[4] = input(slot=0)
        %1: float64[4] = empty()
        %2: float64[] = constant(value=0.0)
        %3: float64[1] = reindex(%2, map=())
        %4: bool[4] = greater(%0, %3)
        %5: float64[4] = exp(%0)
        %6: float64[1] = reindex(%2, map=())
        %7: float64[4] = where(%4, %5, %6)
        %8: float64[4] = update.copy(%1, %7, map=(i0,), region=(4,), by_turns=True)
        return %8
        """,
    )


def test_only_the_turns_before_the_first_that_fails_its_check_store():
    s = Sketch(np.array([1, 2, 0, 1]), np.zeros(4, int))
    ids, out = s.inputs

    def turn(t, out):
        s.check(s.at(ids, t), 0, 2)
        return s.store(out, t, 7, visible=True)

    s.repeat(4, [out], turn, memories=(0,))
    failing = [(ids, np.zeros(4, int)) for ids in ([9, 0, 0, 8], [0, 0, -1, 8], [0, 0, 0, 8])]
    assert_rewrites(
        s.returning(),
        run_independent_turns_at_once,
        """
        %0: int64[4] = input(slot=0)
        %1: int64[4] = input(slot=1)
        %2: bool[] = repeat(%1, %0, memories=(0,), count=4, counter=t0)
            %0: int64[4] = parameter(position=0)
            %1: int64[4] = parameter(position=1)
            %2: int64[] = reindex(%1, map=(t0,))
            %3: int64[] = check(%2, low=0, high=2)
            %4: int64[] = constant(value=7)
            %5: int64[4] = update.copy(%0, %4, map=(t0,), region=(), visible=True)
            return %5
        %3: int64[4] = item(%2, position=0, visible=True)
        return
        ==>
        %0: int64[4] = input(slot=0)
        %1: int64[4] = input(slot=1)
        %2: int64[] = constant(value=7)
        %3: int64[] = constant(value=4)
        %4: int64[] = constant(value=0)
        %5: int64[] = constant(value=2)
        %6: bool[4] = less(%0, %4)
        %7: bool[4] = greater(%0, %5)
        %8: bool[4] = bitwise_or(%6, %7)
        %9: int64[4] = index(expr=i0)
        %10: int64[4] = where(%8, %9, %3)
        %11: int64[1] = reduce.minimum(%10, axes=(0,))
        %12: int64[] = reindex(%11, map=(0,))
        %13: int64[] = constant(value=1)
        %14: int64[] = floor_divide(%12, %13)
        %15: int64[] = gather(%0, %14, map=(pick0,), picks=(pick0,))
        %16: int64[1] = reindex(%2, map=())
        %17: int64[4] = index(expr=i0 + 1)
        %18: bool[4] = less_equal(%17, %12)
        %19: int64[4] = update.copy(%1, %16, %18, map=(i0,), region=(4,), visible=True, masked=True, by_turns=True)
        %20: int64[] = check(%15, low=0, high=2)
        return
        """,
        also=failing,
    )


@pytest.mark.parametrize(("count", "stays"), [(4, False), (4 - ix.Symbol("first", 4, slot=1).index, True)])
def test_a_loop_that_is_resumed_after_each_exit_does_not_look_ahead(count, stays):
    s = Sketch(X, 0)
    s.repeat(count, [], lambda t: s.exit(s.less(s.at(s.inputs[0], t), 0), t))
    assert bool(loops(rewritten(s.returning(), run_independent_turns_at_once))) == stays


def nest(place, test=lambda s, t: None):
    """Return a loop around another, which adds to the item at `place(outer counter, inner counter)`."""
    s = Sketch(np.arange(20.0))

    def step(t, u, out, total):
        test(s, u)
        total = s.add(total, s.at(out, place(t, u)))
        return s.store(out, place(t, u), total), total

    def turn(t, out):
        out, _ = s.repeat(3, [out, 0.0], lambda u, *carried: step(t, u, *carried))
        s.poll(out)
        return out

    return s.returning(*s.repeat(4, s.inputs, turn))


@pytest.mark.parametrize(
    ("sketch", "independent"),
    [
        (nest(lambda t, u: 3 * t + u), True),
        (nest(lambda t, u: 2 * t + u), False),
        (nest(lambda t, u: u), False),
        (nest(lambda t, u: t, lambda s, u: s.check(u, 0, 5)), False),
    ],
)
def test_a_loop_around_another_is_marked_if_its_turns_never_meet(sketch, independent):
    assert loops(rewritten(sketch, run_independent_turns_at_once))[0].independent == independent


def summing(count, **fields):
    s = Sketch(np.linspace(-1, 1, count))
    (x,) = s.inputs

    def turn(t, total, going):
        item = s.at(x, t)
        return *s.branch(
            s.greater(item, 0), [total], lambda total: s.add(total, s.sin(s.exp(item, libm=True), libm=True))
        ), going

    return s.returning(s.repeat(count, [0.0, True], turn, **fields)[0])


def test_the_costly_part_of_a_running_sum_is_computed_for_all_turns_first():
    assert_rewrites(
        summing(500),
        [remove_unused_results, split_loops],
        """
        %0: float64[500] = input(slot=0)
        %1: float64[] = constant(value=0.0)
        %2: bool[] = constant(value=True)
        %3: bool[] = repeat(%1, %2, %0, count=500, counter=t0)
            %0: float64[] = parameter(position=0)
            %1: bool[] = parameter(position=1)
            %2: float64[500] = parameter(position=2)
            %3: float64[] = reindex(%2, map=(t0,))
            %4: float64[] = constant(value=0.0)
            %5: bool[] = greater(%3, %4)
            %6: bool[] = branch(%0, %3, %5)
                %0: float64[] = parameter(position=0)
                %1: float64[] = parameter(position=1)
                %2: float64[] = exp(%1, libm=True)
                %3: float64[] = sin(%2, libm=True)
                %4: float64[] = add(%0, %3)
                return %4
            %7: float64[] = item(%6, position=0)
            return %7, %1
        %4: float64[] = item(%3, position=0)
        %5: bool[] = item(%3, position=1)
        return %4
        ==>
        %0: float64[500] = input(slot=0)
        %1: float64[] = constant(value=0.0)
        %2: float64[] = constant(value=0.0)
        %3: float64[1] = reindex(%2, map=())
        %4: bool[500] = greater(%0, %3)
        %5: float64[500] = exp(%0, libm=True)
        %6: float64[500] = sin(%5, libm=True)
        %7: bool[] = repeat(%1, %0, %4, %6, count=500, counter=t0)
            %0: float64[] = parameter(position=0)
            %1: bool[500] = parameter(position=2)
            %2: bool[] = reindex(%1, map=(t0,))
            %3: float64[500] = parameter(position=3)
            %4: float64[] = reindex(%3, map=(t0,))
            %5: float64[] = add(%0, %4)
            %6: float64[] = where(%2, %5, %0)
            return %6
        %8: float64[] = item(%7, position=0)
        return %8
        """,
    )


@pytest.mark.parametrize("sketch", [summing(20), summing(500, test=1)], ids=["short", "with a test"])
def test_a_loop_is_not_split_if_it_is_short_or_may_end_early(sketch):
    assert_keeps(sketch, split_loops)


def test_a_few_elementwise_turns_are_written_out():
    s = Sketch(X)
    assert_rewrites(
        s.returning(*s.repeat(2, s.inputs, lambda t, x: s.exp(x))),
        unroll_elementwise_repeats,
        """
        %0: float64[4] = input(slot=0)
        %1: bool[] = repeat(%0, count=2, counter=t0)
            %0: float64[4] = parameter(position=0)
            %1: float64[4] = exp(%0)
            return %1
        %2: float64[4] = item(%1, position=0)
        return %2
        ==>
        %0: float64[4] = input(slot=0)
        %1: float64[4] = exp(%0)
        %2: float64[4] = exp(%1)
        return %2
        """,
    )


def test_a_loop_that_is_partly_written_out_keeps_one_poll_after_its_last_turn():
    s = Sketch(np.ones(4096))

    def turn(t, x):
        s.poll(x := s.add(x, x), t)
        return x

    (loop,) = loops(rewritten(s.returning(*s.repeat(70, s.inputs, turn)), unroll_elementwise_repeats))
    (poll,) = filter(is_poll, loop.body)
    assert (loop.count, poll.operands[1]) == (2, loop.body.outputs[0].node)
    assert poll.operands[2].expr == 32 * loop.counter.index + 31
