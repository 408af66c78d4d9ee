"""The passes that fold conditions, and that merge or remove branches."""

import numpy as np
import pytest
from sketch import Sketch, assert_keeps, assert_rewrites

from jitfuse.ir.printer import show
from jitfuse.ir.regions import Repeat
from jitfuse.passes.regions.folding import fold_conditions
from jitfuse.passes.regions.hoisting import hoist_invariants
from jitfuse.passes.regions.if_conversion import convert_branches
from jitfuse.passes.regions.merge_branches import merge_branches
from jitfuse.passes.regions.merge_writes import merge_masked_writes
from jitfuse.passes.regions.unused_results import remove_unused_results

X = np.arange(4.0)


def test_a_test_of_a_tag_becomes_the_condition_that_chose_it():
    s = Sketch(1.0, 2.0)
    a, b = s.inputs
    tag = s.where(s.less(a, b), 1, 2)
    s.returning(s.where(s.equal(tag, 2), a, s.where(s.less(a, b), b, s.sqrt(b))))
    assert_rewrites(
        s,
        fold_conditions,
        """
        %0: float64[] = input(slot=0)
        %1: float64[] = input(slot=1)
        %2: bool[] = less(%0, %1)
        %3: int64[] = constant(value=1)
        %4: int64[] = constant(value=2)
        %5: int64[] = where(%2, %3, %4)
        %6: int64[] = constant(value=2)
        %7: bool[] = equal(%5, %6)
        %8: bool[] = less(%0, %1)
        %9: float64[] = sqrt(%1)
        %10: float64[] = where(%8, %1, %9)
        %11: float64[] = where(%7, %0, %10)
        return %11
        ==>
        %0: float64[] = input(slot=0)
        %1: float64[] = input(slot=1)
        %2: bool[] = less(%0, %1)
        %3: float64[] = where(%2, %1, %0)
        return %3
        """,
        also=[(3.0, 2.0)],
    )


def test_choices_and_conditions_that_decide_nothing_go():
    s = Sketch(1.0, True, True)
    x, p, q = s.inputs
    same = s.bitwise_or(s.bitwise_and(p, q), s.bitwise_and(s.invert(s.invert(p)), s.invert(q)))
    s.returning(same, s.where(p, s.sqrt(x), s.sqrt(x)), s.where(q, x, s.empty()), s.where(p, q, False))
    assert_rewrites(
        s,
        fold_conditions,
        """
        %0: float64[] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: bool[] = input(slot=2)
        %3: bool[] = bitwise_and(%1, %2)
        %4: bool[] = invert(%1)
        %5: bool[] = invert(%4)
        %6: bool[] = invert(%2)
        %7: bool[] = bitwise_and(%5, %6)
        %8: bool[] = bitwise_or(%3, %7)
        %9: float64[] = sqrt(%0)
        %10: float64[] = sqrt(%0)
        %11: float64[] = where(%1, %9, %10)
        %12: float64[] = empty()
        %13: float64[] = where(%2, %0, %12)
        %14: bool[] = constant(value=False)
        %15: bool[] = where(%1, %2, %14)
        return %8, %11, %13, %15
        ==>
        %0: float64[] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: bool[] = input(slot=2)
        %3: bool[] = bitwise_and(%1, %2)
        %4: float64[] = sqrt(%0)
        return %1, %4, %0, %3
        """,
        also=[(1.0, False, True)],
    )


def test_a_test_that_an_earlier_one_covers_goes():
    s = Sketch(3, False, False)
    k, p, q = s.inputs
    s.check(k, 0, 5)
    s.check(s.add(k, 1), 0, 6)
    s.exit(p)
    s.exit(s.bitwise_and(p, q))
    assert_rewrites(
        s.returning(s.less(k, 0)),
        fold_conditions,
        """
        %0: int64[] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: bool[] = input(slot=2)
        %3: int64[] = check(%0, low=0, high=5)
        %4: int64[] = constant(value=1)
        %5: int64[] = add(%0, %4)
        %6: int64[] = check(%5, low=0, high=6)
        %7: bool[] = exit(%1, number=0)
        %8: bool[] = bitwise_and(%1, %2)
        %9: bool[] = exit(%8, number=0)
        %10: int64[] = constant(value=0)
        %11: bool[] = less(%0, %10)
        return %11
        ==>
        %0: int64[] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: int64[] = check(%0, low=0, high=5)
        %3: bool[] = exit(%1, number=0)
        %4: bool[] = constant(value=False)
        return %4
        """,
        also=[(6, True, True), (0, True, True)],
    )


def test_an_index_that_is_not_data_goes_into_the_map():
    s = Sketch(X)
    k = s.add(s.graph.iota((), 1), 2)
    s.returning(s.store(*s.inputs, k, s.at(*s.inputs, s.local(9))))
    assert_rewrites(
        s,
        fold_conditions,
        """
        %0: float64[4] = input(slot=0)
        %1: int64[] = index(expr=1)
        %2: int64[] = constant(value=2)
        %3: int64[] = add(%1, %2)
        %4: int64[] = constant(value=9)
        %5: float64[] = gather(%0, %4, map=(pick0,), picks=(pick0,))
        %6: float64[4] = scatter.copy(%0, %5, %3, map=(pick0,), region=(), picks=(pick0,))
        return %6
        ==>
        %0: float64[4] = input(slot=0)
        %1: float64[] = reindex(%0, map=(3,))
        %2: float64[4] = update.copy(%0, %1, map=(3,), region=())
        return %2
        """,
    )


def test_a_cheap_arm_runs_under_masks():
    s = Sketch(X, 2, True)
    x, k, condition = s.inputs

    def arm(x, total):
        s.check(k, 1, 3)
        s.exit(s.equal(k, 3), x)
        return s.store(x, 0, 9, visible=True), s.add(total, k)

    s.returning(s.branch(condition, [x, 5], arm, memories=(0,))[1])
    assert_rewrites(
        s,
        convert_branches,
        """
        %0: float64[4] = input(slot=0)
        %1: int64[] = input(slot=1)
        %2: bool[] = input(slot=2)
        %3: int64[] = constant(value=5)
        %4: bool[] = branch(%0, %3, %1, %2, memories=(0,))
            %0: float64[4] = parameter(position=0)
            %1: int64[] = parameter(position=1)
            %2: int64[] = parameter(position=2)
            %3: int64[] = check(%2, low=1, high=3)
            %4: int64[] = constant(value=3)
            %5: bool[] = equal(%2, %4)
            %6: bool[] = exit(%5, %0, number=0)
            %7: float64[] = constant(value=9.0)
            %8: float64[4] = update.copy(%0, %7, map=(0,), region=(), visible=True)
            %9: int64[] = add(%1, %2)
            return %8, %9
        %5: float64[4] = item(%4, position=0, visible=True)
        %6: int64[] = item(%4, position=1)
        return %6
        ==>
        %0: float64[4] = input(slot=0)
        %1: int64[] = input(slot=1)
        %2: bool[] = input(slot=2)
        %3: int64[] = constant(value=5)
        %4: int64[] = constant(value=1)
        %5: int64[] = where(%2, %1, %4)
        %6: int64[] = check(%5, low=1, high=3)
        %7: int64[] = constant(value=3)
        %8: bool[] = equal(%1, %7)
        %9: bool[] = bitwise_and(%2, %8)
        %10: bool[] = exit(%9, %0, number=0)
        %11: float64[] = constant(value=9.0)
        %12: float64[4] = update.copy(%0, %11, %2, map=(0,), region=(), visible=True, masked=True)
        %13: int64[] = add(%3, %1)
        %14: int64[] = where(%2, %13, %3)
        return %14
        """,
        also=[(X, k, holds) for k in (0, 3) for holds in (False, True)],
    )


def test_a_view_that_only_the_condition_kept_inside_is_clamped():
    s = Sketch(X)
    s.returning(
        *s.repeat(4, [0.0], lambda t, last: s.branch(s.greater(t, 0), [last], lambda _: s.at(*s.inputs, t - 1)))
    )
    (loop,) = (node for node in s.graph if isinstance(node, Repeat))
    assert "map=(max(t0 - 1, 0),)" in show(convert_branches(loop.body))


ARMS = {
    "a maths call": lambda s, x: s.sin(s.at(x, 0), libm=True),
    "a large array": lambda s, x: s.fold("add", x),
    "a loop": lambda s, x: s.repeat(2, [0.0], lambda t, total: s.add(total, 1)),
    "a check that cannot pass": lambda s, x: s.check(0, 0, -1) or 1.0,
}


@pytest.mark.parametrize("arm", ARMS)
def test_an_arm_keeps_its_branch_for(arm):
    s = Sketch(np.ones(1000), True)
    x, condition = s.inputs
    assert_keeps(s.returning(*s.branch(condition, [0.0], lambda _: ARMS[arm](s, x))), convert_branches)


def test_the_writes_of_both_arms_become_one_with_no_mask():
    s = Sketch(X, True)
    x, condition = s.inputs
    s.store(s.store(x, 1, 7, True, condition), 1, 8, True, s.invert(condition))
    assert_rewrites(
        s.returning(),
        merge_masked_writes,
        """
        %0: float64[4] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: float64[] = constant(value=7.0)
        %3: float64[4] = update.copy(%0, %2, %1, map=(1,), region=(), visible=True, masked=True)
        %4: bool[] = invert(%1)
        %5: float64[] = constant(value=8.0)
        %6: float64[4] = update.copy(%3, %5, %4, map=(1,), region=(), visible=True, masked=True)
        return
        ==>
        %0: float64[4] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: float64[] = constant(value=7.0)
        %3: float64[] = constant(value=8.0)
        %4: float64[] = where(%1, %2, %3)
        %5: float64[4] = update.copy(%0, %4, map=(1,), region=(), visible=True)
        return
        """,
        also=[(X, False)],
    )


def test_a_visible_write_is_not_moved_past_a_check():
    s = Sketch(X, True, 1)
    x, condition, k = s.inputs
    first = s.store(x, 1, 7, True, condition)
    s.check(k, 0, 0)
    s.store(first, 1, 8, True, s.invert(condition))
    assert_keeps(s.returning(), merge_masked_writes)


def test_neighbours_with_one_condition_become_one_branch():
    s = Sketch(X, True)
    x, condition = s.inputs
    (first,) = s.branch(condition, [x], s.sqrt)
    scale = s.exp(x)
    s.returning(*s.branch(condition, [first], lambda y: s.multiply(y, scale)))
    assert_rewrites(
        s,
        [merge_branches, remove_unused_results],
        """
        %0: float64[4] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: bool[] = branch(%0, %1)
            %0: float64[4] = parameter(position=0)
            %1: float64[4] = sqrt(%0)
            return %1
        %3: float64[4] = item(%2, position=0)
        %4: float64[4] = exp(%0)
        %5: bool[] = branch(%3, %4, %1)
            %0: float64[4] = parameter(position=0)
            %1: float64[4] = parameter(position=1)
            %2: float64[4] = multiply(%0, %1)
            return %2
        %6: float64[4] = item(%5, position=0)
        return %6
        ==>
        %0: float64[4] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: float64[4] = exp(%0)
        %3: bool[] = branch(%0, %2, %1)
            %0: float64[4] = parameter(position=0)
            %1: float64[4] = sqrt(%0)
            %2: float64[4] = parameter(position=1)
            %3: float64[4] = multiply(%1, %2)
            return %3
        %4: float64[4] = item(%3, position=0)
        return %4
        """,
        also=[(X, False)],
    )


def test_a_branch_on_a_constant_is_inlined_or_dropped():
    s = Sketch(X)
    s.returning(*s.branch(True, s.inputs, s.sqrt), *s.branch(False, s.inputs, s.exp))
    assert_rewrites(
        s,
        hoist_invariants,
        """
        %0: float64[4] = input(slot=0)
        %1: bool[] = constant(value=True)
        %2: bool[] = branch(%0, %1)
            %0: float64[4] = parameter(position=0)
            %1: float64[4] = sqrt(%0)
            return %1
        %3: float64[4] = item(%2, position=0)
        %4: bool[] = constant(value=False)
        %5: bool[] = branch(%0, %4)
            %0: float64[4] = parameter(position=0)
            %1: float64[4] = exp(%0)
            return %1
        %6: float64[4] = item(%5, position=0)
        return %3, %6
        ==>
        %0: float64[4] = input(slot=0)
        %1: float64[4] = sqrt(%0)
        return %1, %0
        """,
    )


def test_no_work_is_hoisted_out_of_a_branch():
    s = Sketch(X, X, True)
    x, y, condition = s.inputs
    assert_keeps(s.returning(*s.branch(condition, [x], lambda x: s.add(x, s.exp(y)))), hoist_invariants)
