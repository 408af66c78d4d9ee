"""Products and norms of vectors and small matrices."""

from __future__ import annotations

import dataclasses
import operator
from functools import partial

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen.builder import BOOL, F64
from jitfuse.translate import arrays, elementwise, indexing, stacking, values, worth
from jitfuse.translate.flow import Flow
from jitfuse.translate.indexing import Slice
from jitfuse.translate.library import reductions
from jitfuse.translate.library.registry import an_array, translates
from jitfuse.translate.values import NONE, Lazy, Value, View

_BLAS_GAIN = 4  # over a loop, on a product with a matrix


def _operand(a: Value, *ndims: int) -> View | Lazy:
    if len(an_array(a).shape) not in ndims or a.dtype == BOOL:
        raise Unsupported(f"a product of an array of {a.dtype} with {len(a.shape)} axes")
    return a


@translates(np.matmul, np.dot, "dot")
def matmul(flow: Flow, a: Value, b: Value, /) -> Value:
    a, b = _operand(a, 1, 2), _operand(b, 1, 2)
    flow.back_out_if(a.shape[-1].ne(b.shape[0]))
    saved, has_matrix = flow.saved, len(a.shape) + len(b.shape) > 2
    if len(b.shape) == 2:
        a = indexing.get(flow, a, (values.ELLIPSIS, NONE))
    terms = elementwise.operate(flow, operator.mul, a, b)
    terms = dataclasses.replace(terms, is_c_ordered=flow.const(True, BOOL), cost=terms.cost * _BLAS_GAIN**has_matrix)
    result = reductions.reduced(flow, terms, -len(b.shape), terms.dtype, partial(reductions.total, flow))
    flow.saved = saved
    worth.save(flow, worth.AN_ARRAY_OPERATION)
    return result


@translates(np.outer)
def _outer(flow: Flow, a: Value, b: Value, /) -> Lazy:
    column = indexing.get(flow, _operand(a, 1), (Slice(), NONE))
    return elementwise.operate(flow, operator.mul, column, _operand(b, 1))


@translates(np.cross)
def _cross(flow: Flow, a: Value, b: Value, /) -> View:
    vectors = [arrays.in_memory(flow, _operand(x, 1)) for x in (a, b)]
    for vector in vectors:
        flow.back_out_if(vector.shape[0].ne(3))
    x, y = ([indexing.get(flow, vector, values.constant(flow, k)) for k in range(3)] for vector in vectors)
    worth.save(flow, 10 * worth.AN_ARRAY_OPERATION)

    def component(j: int, k: int) -> Value:
        first, second = (elementwise.operate(flow, operator.mul, x[m], y[n]) for m, n in ((j, k), (k, j)))
        return elementwise.operate(flow, operator.sub, first, second)

    return stacking.array(flow, (component(1, 2), component(2, 0), component(0, 1)))


@translates(np.linalg.norm)
def _norm(flow: Flow, x: Value, /, *, axis: Value = NONE) -> Value:
    if _operand(x, 1, 2, 3).dtype.kind == "c":
        raise Unsupported("the norm of complex numbers")
    x = x if x.dtype.kind == "f" else elementwise.converted(flow, x, F64)
    return elementwise.apply(flow, np.sqrt, reductions.sum_(flow, elementwise.apply(flow, np.square, x), axis))
