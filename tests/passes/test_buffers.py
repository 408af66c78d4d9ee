"""The passes that keep buffers from being copied, and the one that adds the copies that are needed."""

import numpy as np
from sketch import Sketch, assert_keeps, assert_rewrites

from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.early_reads import read_before_writing
from jitfuse.passes.own_buffers import own_buffers
from jitfuse.passes.regions.arm_buffers import carry_alternatives, read_latest_versions
from jitfuse.passes.regions.cold_work import sink_cold_work
from jitfuse.passes.regions.unused_fills import skip_unused_fills
from jitfuse.passes.regions.unused_results import remove_unused_results

X = np.arange(8.0)


def test_a_buffer_is_copied_if_its_old_version_is_read_after_a_write():
    s = Sketch(X)
    old = s.sqrt(*s.inputs)
    s.returning(s.add(s.store(old, 0, 9), old))
    assert_rewrites(
        s,
        own_buffers,
        """
        %0: float64[8] = input(slot=0)
        %1: float64[8] = sqrt(%0)
        %2: float64[] = constant(value=9.0)
        %3: float64[8] = update.copy(%1, %2, map=(0,), region=())
        %4: float64[8] = add(%3, %1)
        return %4
        ==>
        %0: float64[8] = input(slot=0)
        %1: float64[8] = sqrt(%0)
        %2: float64[] = constant(value=9.0)
        %3: float64[8] = copy(%1)
        %4: float64[] = copy(%2)
        %5: float64[8] = update.copy(%3, %4, map=(0,), region=())
        %6: float64[8] = add(%5, %1)
        return %6
        """,
    )


def test_one_item_of_an_old_version_is_read_before_the_write():
    s = Sketch(X)
    old = s.sqrt(*s.inputs)
    new = s.store(old, 0, s.at(old, 1))
    s.returning(s.store(new, 1, s.at(old, 0)))
    assert_rewrites(
        s,
        read_before_writing,
        """
        %0: float64[8] = input(slot=0)
        %1: float64[8] = sqrt(%0)
        %2: float64[] = reindex(%1, map=(1,))
        %3: float64[8] = update.copy(%1, %2, map=(0,), region=())
        %4: float64[] = reindex(%1, map=(0,))
        %5: float64[8] = update.copy(%3, %4, map=(1,), region=())
        return %5
        ==>
        %0: float64[8] = input(slot=0)
        %1: float64[8] = sqrt(%0)
        %2: float64[] = reindex(%1, map=(1,))
        %3: float64[] = reindex(%1, map=(0,))
        %4: float64[] = copy(%3)
        %5: float64[8] = update.copy(%1, %2, map=(0,), region=())
        %6: float64[8] = update.copy(%5, %4, map=(1,), region=())
        return %6
        """,
    )


def test_memory_that_holds_nothing_is_never_copied():
    s = Sketch(X, True)
    x, condition = s.inputs
    blank = s.empty(X.shape)
    s.returning(*s.branch(condition, [blank, blank], lambda a, b: (s.sqrt(x), s.exp(x))))
    assert_rewrites(
        s,
        [remove_unused_results, own_buffers, remove_dead_code],
        """
        %0: float64[8] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: float64[8] = empty()
        %3: bool[] = branch(%2, %2, %0, %1)
            %0: float64[8] = parameter(position=0)
            %1: float64[8] = parameter(position=1)
            %2: float64[8] = parameter(position=2)
            %3: float64[8] = sqrt(%2)
            %4: float64[8] = exp(%2)
            return %3, %4
        %4: float64[8] = item(%3, position=0)
        %5: float64[8] = item(%3, position=1)
        return %4, %5
        ==>
        %0: float64[8] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: float64[8] = empty()
        %3: float64[8] = empty()
        %4: bool[] = branch(%2, %3, %0, %1)
            %0: float64[8] = parameter(position=2)
            %1: float64[8] = sqrt(%0)
            %2: float64[8] = exp(%0)
            return %1, %2
        %5: float64[8] = item(%4, position=0)
        %6: float64[8] = item(%4, position=1)
        return %5, %6
        """,
    )


def test_an_exit_takes_a_buffer_in_place_of_its_copy():
    s = Sketch(X, True)
    x, condition = s.inputs
    s.exit(condition, s.copy(x))
    assert_rewrites(
        s.returning(),
        [own_buffers, remove_dead_code],
        """
        %0: float64[8] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: float64[8] = copy(%0)
        %3: bool[] = exit(%1, %2, number=0)
        return
        ==>
        %0: float64[8] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: bool[] = exit(%1, %0, number=0)
        return
        """,
    )


def test_the_later_arm_starts_from_the_result_of_the_earlier_one():
    s = Sketch(X, True)
    x, condition = s.inputs
    (a,) = s.branch(condition, [s.empty(X.shape)], lambda _: s.sqrt(x))
    (b,) = s.branch(s.invert(condition), [s.empty(X.shape)], lambda _: s.exp(x))
    assert_rewrites(
        s.returning(s.where(condition, a, b)),
        carry_alternatives,
        """
        %0: float64[8] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: float64[8] = empty()
        %3: bool[] = branch(%2, %0, %1)
            %0: float64[8] = parameter(position=0)
            %1: float64[8] = parameter(position=1)
            %2: float64[8] = sqrt(%1)
            return %2
        %4: float64[8] = item(%3, position=0)
        %5: bool[] = invert(%1)
        %6: float64[8] = empty()
        %7: bool[] = branch(%6, %0, %5)
            %0: float64[8] = parameter(position=0)
            %1: float64[8] = parameter(position=1)
            %2: float64[8] = exp(%1)
            return %2
        %8: float64[8] = item(%7, position=0)
        %9: float64[8] = where(%1, %4, %8)
        return %9
        ==>
        %0: float64[8] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: float64[8] = empty()
        %3: bool[] = branch(%2, %0, %1)
            %0: float64[8] = parameter(position=1)
            %1: float64[8] = sqrt(%0)
            return %1
        %4: float64[8] = item(%3, position=0)
        %5: bool[] = invert(%1)
        %6: bool[] = branch(%4, %0, %5)
            %0: float64[8] = parameter(position=1)
            %1: float64[8] = exp(%0)
            return %1
        %7: float64[8] = item(%6, position=0)
        return %7
        """,
        also=[(X, False)],
    )


def test_an_arm_that_reads_what_it_now_starts_from_has_it_only_once():
    s = Sketch(X, True)
    x, condition = s.exp(s.inputs[0]), s.inputs[1]
    (a,) = s.branch(condition, [s.empty(X.shape)], lambda _: s.sqrt(x))
    assert_rewrites(
        s.returning(s.where(condition, a, x)),
        carry_alternatives,
        """
        %0: float64[8] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: float64[8] = exp(%0)
        %3: float64[8] = empty()
        %4: bool[] = branch(%3, %2, %1)
            %0: float64[8] = parameter(position=0)
            %1: float64[8] = parameter(position=1)
            %2: float64[8] = sqrt(%1)
            return %2
        %5: float64[8] = item(%4, position=0)
        %6: float64[8] = where(%1, %5, %2)
        return %6
        ==>
        %0: float64[8] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: float64[8] = exp(%0)
        %3: bool[] = branch(%2, %1)
            %0: float64[8] = parameter(position=0)
            %1: float64[8] = sqrt(%0)
            return %1
        %4: float64[8] = item(%3, position=0)
        return %4
        """,
        also=[(X, False)],
    )


def test_a_choice_stays_if_the_arm_would_need_a_copy_to_start_from():
    s = Sketch(X, True)
    x, condition = s.inputs
    (a,) = s.branch(condition, [s.empty(X.shape)], lambda _: s.sqrt(x))
    assert_keeps(s.returning(s.where(condition, a, x)), carry_alternatives)


def test_the_other_arm_reads_a_buffer_as_the_first_leaves_it():
    s = Sketch(X, True)
    x, condition = s.inputs
    (written,) = s.branch(condition, [x], lambda x: s.store(x, 0, 9))
    (total,) = s.branch(s.invert(condition), [0.0], lambda _: s.fold("add", x))
    assert_rewrites(
        s.returning(written, total),
        read_latest_versions,
        """
        %0: float64[8] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: bool[] = branch(%0, %1)
            %0: float64[8] = parameter(position=0)
            %1: float64[] = constant(value=9.0)
            %2: float64[8] = update.copy(%0, %1, map=(0,), region=())
            return %2
        %3: float64[8] = item(%2, position=0)
        %4: bool[] = invert(%1)
        %5: float64[] = constant(value=0.0)
        %6: bool[] = branch(%5, %0, %4)
            %0: float64[] = parameter(position=0)
            %1: float64[8] = parameter(position=1)
            %2: float64[1] = reduce.add(%1, axes=(0,))
            %3: float64[] = reindex(%2, map=(0,))
            return %3
        %7: float64[] = item(%6, position=0)
        return %3, %7
        ==>
        %0: float64[8] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: bool[] = branch(%0, %1)
            %0: float64[8] = parameter(position=0)
            %1: float64[] = constant(value=9.0)
            %2: float64[8] = update.copy(%0, %1, map=(0,), region=())
            return %2
        %3: float64[8] = item(%2, position=0)
        %4: bool[] = invert(%1)
        %5: float64[] = constant(value=0.0)
        %6: bool[] = branch(%5, %3, %4)
            %0: float64[] = parameter(position=0)
            %1: float64[8] = parameter(position=1)
            %2: float64[1] = reduce.add(%1, axes=(0,))
            %3: float64[] = reindex(%2, map=(0,))
            return %3
        %7: float64[] = item(%6, position=0)
        return %3, %7
        """,
        also=[(X, False)],
    )


def test_work_that_only_an_exit_needs_waits_until_it_is_taken():
    s = Sketch(np.arange(99.0), True)
    x, condition = s.inputs
    s.exit(condition, s.sqrt(x))
    assert_rewrites(
        s.returning(),
        sink_cold_work,
        """
        %0: float64[99] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: float64[99] = sqrt(%0)
        %3: bool[] = exit(%1, %2, number=0)
        return
        ==>
        %0: float64[99] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: bool[] = branch(%0, %1)
            %0: float64[99] = parameter(position=0)
            %1: float64[99] = sqrt(%0)
            %2: bool[] = constant(value=True)
            %3: bool[] = exit(%2, %1, number=0)
            return
        return
        """,
        also=[(np.ones(99), False)],
    )


def test_work_for_an_exit_does_not_wait_past_a_write_to_what_it_reads():
    s = Sketch(np.arange(99.0), True)
    x, condition = s.inputs
    roots = s.sqrt(x)
    s.store(x, 0, 1, visible=True)
    s.exit(condition, roots)
    assert_keeps(s.returning(), sink_cold_work)


def filling(leaves):
    s = Sketch(np.ones(4096))

    def turn(t, table):
        if leaves:
            s.exit(s.equal(t, 9), table)
        return s.store(table, t + 1, *s.inputs)

    return s.returning(*s.repeat(2, [s.graph.broadcast(s.local(0.0), (3, 4096))], turn))


def test_rows_that_a_loop_overwrites_are_not_filled_first():
    assert_rewrites(
        filling(leaves=False),
        skip_unused_fills,
        """
        %0: float64[4096] = input(slot=0)
        %1: float64[] = constant(value=0.0)
        %2: float64[3, 4096] = reindex(%1, map=())
        %3: bool[] = repeat(%2, %0, count=2, counter=t0)
            %0: float64[3, 4096] = parameter(position=0)
            %1: float64[4096] = parameter(position=1)
            %2: float64[3, 4096] = update.copy(%0, %1, map=(t0 + 1, i0), region=(4096,))
            return %2
        %4: float64[3, 4096] = item(%3, position=0)
        return %4
        ==>
        %0: float64[4096] = input(slot=0)
        %1: float64[3, 4096] = empty()
        %2: float64[] = constant(value=0.0)
        %3: float64[3, 4096] = update.copy(%1, %2, map=(0, i1), region=(1, 4096))
        %4: bool[] = repeat(%3, %0, count=2, counter=t0)
            %0: float64[3, 4096] = parameter(position=0)
            %1: float64[4096] = parameter(position=1)
            %2: float64[3, 4096] = update.copy(%0, %1, map=(t0 + 1, i0), region=(4096,))
            return %2
        %5: float64[3, 4096] = item(%4, position=0)
        return %5
        """,
    )


def test_rows_are_filled_if_the_loop_may_be_left_early():
    assert_keeps(filling(leaves=True), skip_unused_fills)
