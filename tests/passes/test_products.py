"""The graph before and after each of the passes over products, and after a user's rule."""

import numpy as np
from sketch import Sketch, assert_rewrites

from jitfuse import Rule
from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.ir.node import Contract, Reduce
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.products.gather_convolutions import gather_convolutions
from jitfuse.passes.products.select_gemm import select_gemm
from jitfuse.passes.products.split_depth import split_depth
from jitfuse.passes.rules.apply_rules import apply_rules
from jitfuse.target.machine import Target

AVX2 = Target(Cpu("x86_64-unknown-linux-gnu", "x86-64-v3", frozenset({"avx2", "fma"})))


def whole(*shape):
    """Return small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(float)


def product_of_rows(a, b):
    s = Sketch(a, b)
    row, column, depth = ix.axes((len(a), *b.shape))
    left = s.graph.reindex(s.inputs[0], (len(a), 1, a.shape[1]), (row, depth))
    right = s.graph.reindex(s.inputs[1], (1, *b.shape), (column, depth))
    return s.returning(s.graph.add(Contract([left, right], (len(a), len(b)), a.dtype, op="matmul", reduced=1)))


def test_a_product_of_matrices_gets_the_loops_of_a_gemm():
    assert_rewrites(
        product_of_rows(whole(8, 16), whole(4, 16)),
        lambda graph: select_gemm(graph, AVX2),
        """
        %0: float64[8, 16] = input(slot=0)
        %1: float64[4, 16] = input(slot=1)
        %2: float64[8, 1, 16] = reindex(%0, map=(i0, i2))
        %3: float64[1, 4, 16] = reindex(%1, map=(i1, i2))
        %4: float64[8, 4] = contract.matmul(%2, %3, reduced=1)
        return %4
        ==>
        %0: float64[8, 16] = input(slot=0)
        %1: float64[4, 16] = input(slot=1)
        %2: float64[8, 1, 16] = reindex(%0, map=(i0, i2))
        %3: float64[1, 4, 16] = reindex(%1, map=(i1, i2))
        %4: float64[8, 4] = contract.matmul(%2, %3, reduced=1, nest=GemmLoops(batch=(), rows=(p0,), columns=(p1,), depth=(p2,), position=(p0, p1, p2)), why='8 x 16 by 16 x 4: not for oneDNN in float64')
        return %4
        """,  # noqa: E501
    )


def test_a_long_depth_is_cut_into_a_batch_and_summed():
    assert_rewrites(
        product_of_rows(whole(2, 8192), whole(3, 8192)),
        [lambda graph: split_depth(graph, AVX2), remove_dead_code],
        """
        %0: float64[2, 8192] = input(slot=0)
        %1: float64[3, 8192] = input(slot=1)
        %2: float64[2, 1, 8192] = reindex(%0, map=(i0, i2))
        %3: float64[1, 3, 8192] = reindex(%1, map=(i1, i2))
        %4: float64[2, 3] = contract.matmul(%2, %3, reduced=1)
        return %4
        ==>
        %0: float64[2, 8192] = input(slot=0)
        %1: float64[3, 8192] = input(slot=1)
        %2: float64[16, 2, 1, 512] = reindex(%0, map=(i1, 512*i0 + i3))
        %3: float64[16, 1, 3, 512] = reindex(%1, map=(i2, 512*i0 + i3))
        %4: float64[16, 2, 3] = contract.matmul(%2, %3, reduced=1)
        %5: float64[1, 2, 3] = reduce.add(%4, axes=(0,), label='matmul')
        %6: float64[2, 3] = reindex(%5, map=(0, i0, i1))
        return %6
        """,
    )


def test_windows_times_weights_and_a_sum_become_one_contraction():
    s = Sketch(whole(10), whole(4, 3))
    _, position, tap = ix.axes((4, 8, 3))
    windows = s.graph.reindex(s.inputs[0], (1, 8, 3), [position + tap])
    weights = s.graph.reindex(s.inputs[1], (4, 1, 3), ix.axes((4, 1, 3))[::2])
    total = s.graph.add(Reduce([s.multiply(windows, weights)], (4, 8, 1), float, op="add", axes=(2,)))
    assert_rewrites(
        s.returning(total),
        gather_convolutions,
        """
        %0: float64[10] = input(slot=0)
        %1: float64[4, 3] = input(slot=1)
        %2: float64[1, 8, 3] = reindex(%0, map=(i1 + i2,))
        %3: float64[4, 1, 3] = reindex(%1, map=(i0, i2))
        %4: float64[4, 8, 3] = multiply(%2, %3)
        %5: float64[4, 8, 1] = reduce.add(%4, axes=(2,))
        return %5
        ==>
        %0: float64[10] = input(slot=0)
        %1: float64[4, 3] = input(slot=1)
        %2: float64[4, 8, 1, 3] = reindex(%0, map=(i1 + i3,))
        %3: float64[4, 8, 1, 3] = reindex(%1, map=(i0, i3))
        %4: float64[4, 8, 1] = contract.convolution(%2, %3, reduced=1)
        return %4
        """,
    )


def test_a_rule_replaces_its_pattern():
    s = Sketch(whole(5), whole(5) + 1)
    a, b = s.inputs
    rule = Rule(lambda a, b: a * a - b * b, lambda a, b: (a + b) * (a - b))
    assert_rewrites(
        s.returning(s.subtract(s.multiply(a, a), s.multiply(b, b))),
        lambda graph: apply_rules(graph, [rule])[0],
        """
        %0: float64[5] = input(slot=0)
        %1: float64[5] = input(slot=1)
        %2: float64[5] = multiply(%0, %0)
        %3: float64[5] = multiply(%1, %1)
        %4: float64[5] = subtract(%2, %3)
        return %4
        ==>
        %0: float64[5] = input(slot=0)
        %1: float64[5] = input(slot=1)
        %2: float64[5] = add(%0, %1)
        %3: float64[5] = subtract(%0, %1)
        %4: float64[5] = multiply(%2, %3)
        return %4
        """,
    )
