"""The arguments that the filters of `scipy.ndimage` share, and the way in which they store a result.

Whatever is unusual or wrong here is `Unsupported`, so that SciPy itself runs the call or raises.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ops.core import fp_errors
from jitfuse.ops.core.array import Array, Operand, Raw
from jitfuse.ops.core.convert import asarray
from jitfuse.ops.core.numeric import delivered, fresh
from jitfuse.ops.core.primitives import cast
from jitfuse.ops.core.registry import Foreign, call, implements
from jitfuse.ops.scipy.neighbours import Window, by_rows

_PAD_MODES = {
    "constant": "constant", "grid-constant": "constant", "nearest": "edge", "mirror": "reflect",
    "reflect": "symmetric", "grid-mirror": "symmetric", "wrap": "wrap", "grid-wrap": "wrap",
}  # fmt: skip

Definition = Callable[..., Array]


def _into_array(name: str, arguments: dict[str, Any], may_overwrite_input: bool) -> Array:
    """Fill a filter's output with the result that it gives for that array's dtype."""
    x, out = arguments["input"], arguments["output"]
    safe = ("output", "input") if x is out and may_overwrite_input else ("output",)
    read = [y for key, y in arguments.items() if type(y) is Array and key not in safe]
    if not out.writeable or out.shape != x.shape or out.dtype.kind not in "biuf" or any(map(out.may_overlap, read)):
        raise Unsupported(f"{name} into an array that does not fit, or that it reads")
    return delivered(call(getattr(sys.modules["scipy.ndimage"], name), **arguments | {"output": out.dtype}), out)


def image_filter(name: str, ends_in_numpy: bool = False) -> Callable[[Definition], Definition]:
    """Register a filter, which gets an image that is read by rows.

    SciPy's loops report no floating-point errors, but a filter that `ends_in_numpy` combines their results by ufuncs.
    """

    def register(definition: Definition) -> Definition:
        @functools.wraps(definition)
        def checked(*args: Any, **kwargs: Any) -> Array:
            arguments = inspect.signature(definition).bind(*args, **kwargs).arguments
            x = arguments["input"]
            if not x.ndim or x.size == 0 or x.dtype.char not in "?bBhHiIlLqQfd":
                raise Unsupported(f"{name} of an array with this shape or dtype")
            if type(arguments.get("output")) is Array:
                return _into_array(name, arguments, may_overwrite_input=not ends_in_numpy)
            with fp_errors.unwatched():
                result = fresh(definition(**arguments | {"input": by_rows(x)}))
            if ends_in_numpy:
                fp_errors.watch_finite(result)
            return result

        implements(Foreign("scipy.ndimage", name))(checked)
        return definition

    return register


def whole(value: Any) -> int:
    if not isinstance(value, int | np.integer):
        raise Unsupported(f"a filter with {value!r} in place of an integer")
    return int(value)


def one_axis(axis: Any, ndim: int) -> int:
    if not -ndim <= whole(axis) < ndim:
        raise Unsupported("a filter along an axis that is out of range")
    return int(axis) % ndim


def chosen_axes(axes: Any, ndim: int) -> list[int]:
    given = range(ndim) if axes is None else axes if isinstance(axes, list | tuple) else [axes]
    found = [one_axis(axis, ndim) for axis in given]
    if not found or len(set(found)) < len(found):
        raise Unsupported("a filter along no axes, or twice along one")
    return found


def for_each(option: Any, count: int) -> list[Any]:
    """Return an option for each axis, given one for all or a sequence."""
    if not np.iterable(option) or isinstance(option, str):
        return [option] * count
    if not isinstance(option, list | tuple | np.ndarray) or len(option) != count:
        raise Unsupported("a filter with an option that does not fit its axes")
    return list(option)


def window(size: Any, origin: Any, mode: Any) -> Window:
    before = whole(size) // 2 + whole(origin)
    if not 0 <= before < size or not isinstance(mode, str) or mode not in _PAD_MODES:
        raise Unsupported("a filter with this size, origin or mode")
    return Window(int(size), before, _PAD_MODES[mode])


def block(x: Array, sizes: tuple[Any, ...], axes: Any, origins: list[Any], mode: Any) -> dict[int, Window]:
    """Return the windows of a filter that takes several axes at once."""
    axes = chosen_axes(axes, x.ndim)
    if axes != sorted(axes) or len(sizes) != len(axes):
        raise Unsupported("a filter whose axes are out of order, or do not fit its weights")
    windows = {axis: window(size, origin, mode) for axis, size, origin in zip(axes, sizes, origins, strict=True)}
    # SciPy reads outside the array for some of these.
    if any(each.mode == "symmetric" and each.before > 2 * x.shape[axis] for axis, each in windows.items()):
        raise Unsupported("a filter that is far longer than the array")
    return windows


def output_dtype(output: Raw, x: Array, allowed: str = "bBhHiIlLqfd") -> np.dtype:
    if output is not None and not isinstance(output, type | np.dtype):
        raise Unsupported("a filter whose output is not a dtype")
    dtype = np.dtype(x.dtype.name if output is None else output)
    if dtype.char not in allowed or dtype == np.uint64 or not dtype.isnative:
        raise Unsupported(f"a filter whose output is {dtype}")
    return dtype


def fill_value(cval: Operand) -> Array:
    if (fill := asarray(cval)).ndim or fill.dtype.kind == "c":
        raise Unsupported("a filter whose cval is not a real number")
    return cast(fill, np.float64)


def narrowed(x: Array, dtype: np.dtype) -> Array:
    """Convert a float64 result as SciPy stores it: an integer is truncated, and a narrow one then wraps round."""
    is_narrow = dtype.kind in "iu" and dtype.itemsize < 4
    return cast(cast(x, np.int32) if is_narrow else cast(x, np.int64) if dtype.kind == "u" else x, dtype)


def unfiltered(x: Array, dtype: np.dtype) -> Array:
    """Return the result of a filter that has nothing to do."""
    if not np.can_cast(x.dtype, dtype):
        raise Unsupported("a filter that only casts, of which NumPy may warn")
    return cast(x, dtype)
