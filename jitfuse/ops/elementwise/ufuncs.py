"""How a ufunc is called: promotion, Python scalars, `out=` and `where=`. The loops say what it computes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ir import layout
from jitfuse.ir.graph import broadcast_shapes
from jitfuse.ir.node import COMPARISONS
from jitfuse.ops.core import fp_errors
from jitfuse.ops.core.array import Array, Operand, Raw, Weak, compiles, new, result_order
from jitfuse.ops.core.convert import as_dtype, asarray, is_number, operand
from jitfuse.ops.core.numeric import by_numpy, destination, is_half, stand_in, widened
from jitfuse.ops.core.primitives import cast, constant
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import implements
from jitfuse.ops.core.selected import where_selected
from jitfuse.ops.elementwise import complex_loops, powers  # noqa: F401  the first adds to LOOPS
from jitfuse.ops.elementwise.real_loops import LOOPS

UFUNCS = sorted(
    {u for u in vars(np).values() if isinstance(u, np.ufunc) and u.signature is None and u is not np.isnat},
    key=lambda ufunc: ufunc.__name__,
)

# By ufunc, then by dtype kind. What has no loop here is a host step.
FORMULAS: dict[Any, dict[str, Callable[..., Any]]] = {ufunc: LOOPS[ufunc.__name__] for ufunc in UFUNCS}


def _kind_of(x: Operand) -> Any:
    """Return what promotion sees of an operand: a dtype, or the type of a Python number."""
    kind = x.dtype if type(x) is Array else x.type if type(x) is Weak else type(x)
    return np.dtype(bool) if kind is bool else kind


def fits(number: Operand, dtype: np.dtype) -> bool:
    """Return whether a dtype can hold a number. Only a Python int can fail to fit, in an integer dtype."""
    if dtype.kind not in "iu" or _kind_of(number) is not int:
        return True
    info = np.iinfo(dtype)
    return (type(number) is Weak and number.within(info.min, info.max)) or info.min <= pinned(number) <= info.max


def pinned(x: Operand) -> Operand:
    return x.pin() if type(x) is Weak else x


def _takes_root(function: Callable[..., Any], x: Operand, exponent: Operand) -> bool:
    """Return whether the installed NumPy would compute this power with sqrt, were its exponent one half."""
    if type(exponent) is Array and (exponent.size != 1 or exponent.dtype.kind != "f"):
        return False
    if type(x) is Array and x.dtype.kind in "biu":  # has neither -0.0 nor -inf, which tell the two apart
        return False
    half = stand_in(exponent, 0.5) if type(exponent) is Array else 0.5
    with np.errstate(all="ignore"):
        return bool(np.isnan(function(stand_in(x, -np.inf, 2) if type(x) is Array else -np.inf, half)).any())


def _loop(ufunc: Any, operands: Sequence[Operand], dtypes: Sequence[np.dtype], spelling: Any) -> Any:
    name = ufunc.__name__
    if name in COMPARISONS and dtypes[0].kind in "iu" and any(type(x) is Weak and x.is_late for x in operands):
        return apply(ufunc, ufunc, *map(asarray, operands))  # by value, as a Python int that does not fit is
    if name in COMPARISONS and not all(map(fits, operands, dtypes)) and np.dtype(bool) not in map(_kind_of, operands):
        return constant(ufunc(*(x.dtype.type(0) if type(x) is Array else pinned(x) for x in operands)))
    if name in ("power", "float_power") and type(operands[0]) is Array and not operands[0].is_scalar:
        operands = [operands[0], pinned(operands[1])]
    if name.startswith("logical"):  # an int becomes an int64 on its way to a bool
        operands = [as_dtype(x, np.dtype(np.int64)) if _kind_of(x) is int else x for x in operands]
    arrays = [as_dtype(x, dtype) for x, dtype in zip(operands, dtypes)]
    half = is_half(dtypes[0])
    formula = FORMULAS.get(ufunc, {}).get("f" if half else dtypes[0].kind)
    if name == "power" and dtypes[0].kind == "c" and powers.known(arrays[1]) in (2, 3):
        formula = powers.complex_square_or_cube
    if formula is None or (half and name in ("nextafter", "spacing")) or (dtypes[0].kind, name) == ("V", "sign"):
        return by_numpy(ufunc, *arrays)
    if name == "power" and dtypes[0].kind == "f" and _takes_root(spelling, *operands):
        formula = powers.power_or_root
    with fp_errors.unwatched():
        values = formula(*map(widened, arrays))
        results = tuple(map(cast, values if ufunc.nout > 1 else [values], dtypes[ufunc.nin :]))
    fp_errors.watch_ufunc(name, results, arrays)
    if spelling is not ufunc and all(x.is_scalar for x in operands if type(x) is Array):
        fp_errors.watch_scalar_operator(name, arrays)
    return results if ufunc.nout > 1 else results[0]


def apply(
    ufunc: Any,
    spelling: Callable[..., Any],
    /,
    *args: Raw,
    out: Raw = None,
    where: Raw = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
) -> Any:
    """Call `ufunc`, which the user wrote as `spelling`: the ufunc itself or an operator."""
    operands, outs = [operand(x) for x in args[: ufunc.nin]], args[ufunc.nin :]
    if out is not None:
        outs = (*outs, *(out if type(out) is tuple else (out,)))
    if len(operands) != ufunc.nin or len(outs) not in (0, ufunc.nout) or order not in ("K", "C", "F"):
        raise Unsupported(f"{ufunc.__name__} is not compiled with these arguments")
    targets = [None if x is None else destination(x) for x in outs or [None] * ufunc.nout]
    where = None if where is True else asarray(where)
    if where is not None and (where.dtype != bool or any(x is None for x in targets)):
        raise Unsupported("where= without out=, or with a mask that is not bool")
    if all(map(is_number, operands)) and (ufunc.nin == 1 or ufunc.__name__ in COMPARISONS):
        operands = [asarray(x) for x in operands]
    if casting in ("no", "equiv") and any(map(is_number, operands)):
        raise Unsupported(f"casting={casting!r} with a Python number")

    options = {} if dtype is None else {"signature": (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout}
    kinds = (*map(_kind_of, operands), *(None if x is None else x.dtype for x in targets))
    dtypes = ufunc.resolve_dtypes(kinds, casting=casting, **options)
    if not all(map(compiles, dtypes)):
        raise Unsupported(f"{ufunc.__name__} in a dtype that is not compiled")
    if where is not None and ufunc is np.power and dtypes[1].kind == "i":
        raise Unsupported("an integer power with where=")
    if where is not None and dtypes[-1].kind != "c" and any(x is not None and x.dtype.kind == "c" for x in targets):
        raise Unsupported("where= with a real result and a complex out=, of which NumPy warns")
    arrays = [x for x in (*operands, *targets, where) if type(x) is Array]
    shape = broadcast_shapes(*(x.shape for x in arrays))
    if any(x is not None and x.shape != shape for x in targets):
        raise ValueError("out= does not have the shape of the result")
    axes = layout.c_order(len(shape))
    axes = result_order(len(shape), arrays) if order == "K" else axes if order == "C" else axes[::-1]

    with fp_errors.only_where(where, len(shape), first_axis=0 if where is None else len(shape) - where.ndim):
        values = _loop(ufunc, operands, dtypes, spelling)
    results = []
    for value, loop_dtype, target in zip(values if ufunc.nout > 1 else [values], dtypes[ufunc.nin :], targets):
        value = cast(value, loop_dtype)
        if target is not None:
            value = cast(value, target.dtype)
            value = value if where is None else where_selected(where, value, target)
        results.append(new(current().graph.broadcast(value.node, shape), axes, scalar=True))
    for position, target in enumerate(targets):
        if target is not None:
            target.assign(results[position])
            results[position] = target
    return results[0] if ufunc.nout == 1 else tuple(results)


def definition(ufunc: Any) -> Callable[..., Any]:
    return partial(apply, ufunc, ufunc)


for _ufunc in UFUNCS:
    implements(_ufunc)(definition(_ufunc))
