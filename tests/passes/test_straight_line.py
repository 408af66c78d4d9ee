"""The graph before and after each of the passes that need no loop or branch."""

import numpy as np
from sketch import Sketch, assert_rewrites

from jitfuse.codegen import index as ix
from jitfuse.ir.node import Contract, Input
from jitfuse.ir.regions import UNBOUNDED
from jitfuse.passes.common_subexpressions import merge_common_subexpressions
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.delay_checks import delay_checks
from jitfuse.passes.direct_checks import direct_checks
from jitfuse.passes.frozen_work import hoist_frozen_work
from jitfuse.passes.products.expand_contractions import expand_contractions
from jitfuse.passes.products.gathered_products import gather_before_products
from jitfuse.passes.relabel_outputs import relabel_outputs
from jitfuse.passes.simplify import simplify

X = np.arange(6.0).reshape(2, 3)


def test_constants_are_folded_and_a_division_by_a_power_of_two_is_a_product():
    s = Sketch(X)
    s.returning(s.divide(*s.inputs, s.add(1.0, 3.0)))
    assert_rewrites(
        s,
        [simplify, remove_dead_code],
        """
        %0: float64[2, 3] = input(slot=0)
        %1: float64[] = constant(value=1.0)
        %2: float64[] = constant(value=3.0)
        %3: float64[] = add(%1, %2)
        %4: float64[2, 3] = divide(%0, %3)
        return %4
        ==>
        %0: float64[2, 3] = input(slot=0)
        %1: float64[] = constant(value=0.25)
        %2: float64[2, 3] = multiply(%0, %1)
        return %2
        """,
    )


def test_a_write_to_all_of_a_new_array_takes_its_place():
    s = Sketch(X)
    s.returning(s.store(s.graph.broadcast(s.local(0.0), X.shape), (), s.sqrt(*s.inputs)))
    assert_rewrites(
        s,
        [simplify, remove_dead_code],
        """
        %0: float64[2, 3] = input(slot=0)
        %1: float64[] = constant(value=0.0)
        %2: float64[2, 3] = reindex(%1, map=())
        %3: float64[2, 3] = sqrt(%0)
        %4: float64[2, 3] = update.copy(%2, %3, map=(i0, i1), region=(2, 3))
        return %4
        ==>
        %0: float64[2, 3] = input(slot=0)
        %1: float64[2, 3] = sqrt(%0)
        return %1
        """,
    )


def test_equal_values_are_merged_whatever_the_order_of_a_sum():
    s = Sketch(X, X)
    a, b = s.inputs
    s.returning(s.multiply(s.add(a, b), s.add(b, a)), s.subtract(b, a), s.subtract(a, b))
    assert_rewrites(
        s,
        merge_common_subexpressions,
        """
        %0: float64[2, 3] = input(slot=0)
        %1: float64[2, 3] = input(slot=1)
        %2: float64[2, 3] = add(%0, %1)
        %3: float64[2, 3] = add(%1, %0)
        %4: float64[2, 3] = multiply(%2, %3)
        %5: float64[2, 3] = subtract(%1, %0)
        %6: float64[2, 3] = subtract(%0, %1)
        return %4, %5, %6
        ==>
        %0: float64[2, 3] = input(slot=0)
        %1: float64[2, 3] = input(slot=1)
        %2: float64[2, 3] = add(%0, %1)
        %3: float64[2, 3] = multiply(%2, %2)
        %4: float64[2, 3] = subtract(%1, %0)
        %5: float64[2, 3] = subtract(%0, %1)
        return %3, %4, %5
        """,
    )


def test_a_definition_lives_as_long_as_its_symbol_is_used():
    s = Sketch(X, 1)
    x, k = s.inputs
    s.at(x, s.define(k, 2))
    s.returning(s.sqrt(s.at(x, s.define(k, 2))))
    assert_rewrites(
        s,
        remove_dead_code,
        """
        %0: float64[2, 3] = input(slot=0)
        %1: int64[] = input(slot=1)
        %2: bool[] = define(%1, symbol=k1)
        %3: float64[3] = reindex(%0, map=(k1, i0))
        %4: bool[] = define(%1, symbol=k2)
        %5: float64[3] = reindex(%0, map=(k2, i0))
        %6: float64[3] = sqrt(%5)
        return %6
        ==>
        %0: float64[2, 3] = input(slot=0)
        %1: int64[] = input(slot=1)
        %2: bool[] = define(%1, symbol=k2)
        %3: float64[3] = reindex(%0, map=(k2, i0))
        %4: float64[3] = sqrt(%3)
        return %4
        """,
    )


def test_a_check_waits_for_the_next_effect_and_an_exit_for_work_on_arrays():
    s = Sketch(X, 1)
    x, k = s.inputs
    s.exit(s.less(k, 0), k)
    s.check(s.add(k, k), 0, 9)
    s.store(x, (), s.sqrt(x), visible=True)
    assert_rewrites(
        s.returning(),
        delay_checks,
        """
        %0: float64[2, 3] = input(slot=0)
        %1: int64[] = input(slot=1)
        %2: int64[] = constant(value=0)
        %3: bool[] = less(%1, %2)
        %4: bool[] = exit(%3, %1, number=0)
        %5: int64[] = add(%1, %1)
        %6: int64[] = check(%5, low=0, high=9)
        %7: float64[2, 3] = sqrt(%0)
        %8: float64[2, 3] = update.copy(%0, %7, map=(i0, i1), region=(2, 3), visible=True)
        return
        ==>
        %0: float64[2, 3] = input(slot=0)
        %1: int64[] = input(slot=1)
        %2: int64[] = constant(value=0)
        %3: bool[] = less(%1, %2)
        %4: int64[] = add(%1, %1)
        %5: bool[] = exit(%3, %1, number=0)
        %6: float64[2, 3] = sqrt(%0)
        %7: int64[] = check(%4, low=0, high=9)
        %8: float64[2, 3] = update.copy(%0, %6, map=(i0, i1), region=(2, 3), visible=True)
        return
        """,
        also=[(X, -1), (X, 5)],
    )


def test_a_check_is_not_moved_past_a_loop_that_may_never_end():
    s = Sketch(4)
    (k,) = s.inputs
    s.check(k, 1, 9)
    s.returning(*s.repeat(UNBOUNDED, [True], lambda t, going: s.not_equal(k, t), test=0))
    assert [node.op for node in delay_checks(s.graph) if node.is_effect] == ["check", "repeat"]


def test_a_few_indices_are_checked_where_they_lie():
    s = Sketch(np.arange(5))
    for end in "maximum", "minimum":
        s.check(s.fold(end, *s.inputs), 0, 4)
    assert_rewrites(
        s.returning(),
        [direct_checks, remove_dead_code],
        """
        %0: int64[5] = input(slot=0)
        %1: int64[1] = reduce.maximum(%0, axes=(0,))
        %2: int64[] = reindex(%1, map=(0,))
        %3: int64[] = check(%2, low=0, high=4)
        %4: int64[1] = reduce.minimum(%0, axes=(0,))
        %5: int64[] = reindex(%4, map=(0,))
        %6: int64[] = check(%5, low=0, high=4)
        return
        ==>
        %0: int64[5] = input(slot=0)
        %1: int64[] = check(%0, low=0, high=4)
        return
        """,
    )


def test_a_check_of_one_end_stays():
    s = Sketch(np.arange(5))
    s.check(s.fold("maximum", *s.inputs), 0, 4)
    s.returning()
    assert direct_checks(s.graph) is s.graph


def product(s):
    a, b = s.inputs[:2]
    rows, columns, depth = ix.axes((len(s.arrays[0]), len(s.arrays[1]), a.shape[1]))
    left = s.graph.reindex(a, (a.shape[0], 1, a.shape[1]), (rows, depth))
    right = s.graph.reindex(b, (1, *b.shape), (columns, depth))
    return s.graph.add(Contract([left, right], (a.shape[0], b.shape[0]), a.dtype, op="matmul", reduced=1))


def test_a_contraction_becomes_a_product_and_a_sum():
    s = Sketch(X, X)
    assert_rewrites(
        s.returning(product(s)),
        expand_contractions,
        """
        %0: float64[2, 3] = input(slot=0)
        %1: float64[2, 3] = input(slot=1)
        %2: float64[2, 1, 3] = reindex(%0, map=(i0, i2))
        %3: float64[1, 2, 3] = reindex(%1, map=(i1, i2))
        %4: float64[2, 2] = contract.matmul(%2, %3, reduced=1)
        return %4
        ==>
        %0: float64[2, 3] = input(slot=0)
        %1: float64[2, 3] = input(slot=1)
        %2: float64[2, 1, 3] = reindex(%0, map=(i0, i2))
        %3: float64[1, 2, 3] = reindex(%1, map=(i1, i2))
        %4: float64[2, 2, 3] = multiply(%2, %3, label='matmul')
        %5: float64[2, 2, 1] = reduce.add(%4, axes=(2,), label='matmul')
        %6: float64[2, 2] = reindex(%5, map=(i0, i1, 0))
        return %6
        """,
    )


def test_only_the_row_of_a_product_that_is_gathered_is_computed():
    s = Sketch(X, X, 1)
    assert_rewrites(
        s.returning(s.at(product(s), s.inputs[2])),
        gather_before_products,
        """
        %0: float64[2, 3] = input(slot=0)
        %1: float64[2, 3] = input(slot=1)
        %2: int64[] = input(slot=2)
        %3: float64[2, 1, 3] = reindex(%0, map=(i0, i2))
        %4: float64[1, 2, 3] = reindex(%1, map=(i1, i2))
        %5: float64[2, 2] = contract.matmul(%3, %4, reduced=1)
        %6: float64[2] = gather(%5, %2, map=(pick0, i0), picks=(pick0,))
        return %6
        ==>
        %0: float64[2, 3] = input(slot=0)
        %1: float64[2, 3] = input(slot=1)
        %2: int64[] = input(slot=2)
        %3: int64[1] = reindex(%2, map=())
        %4: float64[1, 3] = gather(%0, %3, map=(pick0, i1), picks=(pick0,))
        %5: float64[2] = contract.matmul(%4, %1, reduced=1)
        return %5
        """,
    )


def test_an_output_that_is_only_reshaped_is_computed_in_its_place():
    s = Sketch(X)
    (flat,) = ix.axes((6,))
    s.returning(s.graph.reindex(root := s.sqrt(*s.inputs), (6,), (flat // 3, flat % 3)))
    assert relabel_outputs(s.graph).outputs == [(root, (0, 1))]


def test_work_on_a_frozen_array_becomes_an_input_that_is_derived_from_it():
    s = Sketch(X)
    weights = s.graph.add(Input((), X.shape, X.dtype, slot=1, strides=(3, 1), frozen=True))
    s.returning(s.add(*s.inputs, s.sqrt(weights)))
    _, derived, _ = remove_dead_code(hoist_frozen_work(s.graph))
    assert (derived.derived.sources, derived.derived(X).tolist()) == ([weights], np.sqrt(X).tolist())
