"""Solving and factorising stacks of matrices. As in NumPy, the work is done in float64 or complex128."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ir.graph import broadcast_shapes
from jitfuse.ir.native import FAILURE_MARK
from jitfuse.ir.node import Shape
from jitfuse.ops.core import fp_errors, primitives
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.native import native
from jitfuse.ops.core.numeric import fresh, is_inexact, leave_to_python, refuse, xp
from jitfuse.ops.core.primitives import cast
from jitfuse.ops.core.registry import implements

_SINGULAR, _NO_EIGENVALUES = "Singular matrix", "Eigenvalues did not converge"


def _order_of(a: Array) -> ix.Extent:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("the matrices are not square")
    return a.shape[-1]


def _lapack(
    name: str, operands: Sequence[tuple[Array, int]], shapes: Sequence[Shape], failure: str = ""
) -> list[Array]:
    """Return the results of one of NumPy's loops, given the shape of each for one matrix."""
    arrays = [x for x, _ in operands]
    if any(x.size == 0 or (is_inexact(x) and x.dtype.char not in "fdFD") for x in arrays):
        raise Unsupported(f"{name} of an empty array, or of 16-bit floats")
    dtype = np.result_type(*(x.dtype if is_inexact(x) else np.float64 for x in arrays))
    wide = np.promote_types(dtype, np.float64)
    batch = broadcast_shapes(*(x.shape[: x.ndim - own] for x, own in operands))
    parts = shapes if len(shapes) > 1 else ()
    row = (sum(map(math.prod, parts)),) if parts else shapes[0]
    widened = [(cast(x, wide), own) for x, own in operands]
    whole = native("lapack", widened, batch, row, wide, ufunc=f"numpy.linalg._umath_linalg.{name}", parts=parts)
    if failure:
        first, _ = primitives.parts(whole[(..., *[0] * len(row))])
        refuse(primitives.elementwise("bitcast", first, dtype=np.int64) == FAILURE_MARK, np.linalg.LinAlgError, failure)
    results, start = [] if parts else [whole], 0
    for shape in parts:
        at, steps = ix.axes(full := (*batch, *shape)), layout.dense_strides(shape, layout.c_order(len(shape)))
        results.append(whole.reindexed(full, (*at[: len(batch)], start + ix.dot(at[len(batch) :], steps))))
        start += math.prod(shape)
    stacks = layout.common_order(len(batch), [(x.shape[:-own], x.strides[:-own]) for x, own in operands])
    with fp_errors.unwatched():  # it would test the imaginary halves of real results, which hold anything
        results = [cast(result, dtype) for result in results]
    results = [fresh(result, (*stacks, *range(len(batch), result.ndim))) for result in results]
    for result in results if dtype != wide else ():
        fp_errors.watch_finite(primitives.parts(result)[0] if parts else result)
    return results


def _real(result: Array) -> Array:
    return fresh(primitives.parts(result)[0], result.order_for("K"))


@implements(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    own = min(b.ndim, 2)
    if not own or b.shape[-own] != _order_of(a):
        raise ValueError("the right-hand side does not fit")
    return _lapack("solve" if own == 2 else "solve1", [(a, 2), (b, own)], [b.shape[-own:]], _SINGULAR)[0]


@implements(np.linalg.inv)
def inv(a: Array) -> Array:
    return _lapack("inv", [(a, 2)], [(_order_of(a),) * 2], _SINGULAR)[0]


@implements(np.linalg.cholesky)
def cholesky(a: Array, /, *, upper: bool = False) -> Array:
    name = "cholesky_up" if upper else "cholesky_lo"
    return _lapack(name, [(a, 2)], [(_order_of(a),) * 2], "Matrix is not positive definite")[0]


@implements(np.linalg.det)
def det(a: Array) -> Array:
    _order_of(a)
    (result,) = _lapack("det", [(a, 2)], [()])
    fp_errors.watch_finite(result)
    return result


@implements(np.linalg.slogdet)
def slogdet(a: Array) -> Any:
    _order_of(a)
    sign, logarithm = _lapack("slogdet", [(a, 2)], [(), ()])
    fp_errors.watch_finite(logarithm := _real(logarithm))
    return type(xp.linalg.slogdet([[1]]))(sign, logarithm)


def _triangle(which: str) -> str:
    return {"L": "lo", "U": "up"}[which.upper()]


@implements(np.linalg.eigh)
def eigh(a: Array, UPLO: str = "L") -> Any:
    n = _order_of(a)
    values, vectors = _lapack(f"eigh_{_triangle(UPLO)}", [(a, 2)], [(n,), (n, n)], _NO_EIGENVALUES)
    return type(xp.linalg.eigh([[1]]))(_real(values), vectors)


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Array, UPLO: str = "L") -> Array:
    values = _lapack(f"eigvalsh_{_triangle(UPLO)}", [(a, 2)], [(_order_of(a),)], _NO_EIGENVALUES)
    return _real(*values)


@implements(np.linalg.svd)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    (m, n), failure = a.shape[-2:], "SVD did not converge"
    k = ix.minimum(m, n)
    if is_inexact(a):  # LAPACK may never return from an infinity, and the plan may run it ahead of a test for one
        leave_to_python(is_infinite := xp.isinf(a), "svd of a matrix that holds an infinity")
        a = fresh(xp.where(is_infinite, 0, a), a.order_for("K"))
    if not compute_uv:
        return _real(*_lapack("svd", [(a, 2)], [(k,)], failure))
    name, shapes = ("svd_f", [(m, m), (k,), (n, n)]) if full_matrices else ("svd_s", [(m, k), (k,), (k, n)])
    u, s, vh = _lapack(name, [(a, 2)], shapes, failure)
    return type(xp.linalg.svd([[1]]))(u, _real(s), vh)


@implements(np.linalg.svdvals)
def svdvals(x: Array, /) -> Array:
    return svd(x, compute_uv=False)
