"""A masked array taken apart, which is what the rest of this adapter computes with."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jitfuse.adapters.masked.decisions import FALSE, TRUE, Flag, all_of, any_of, either
from jitfuse.wrappers import Unsupported, Wrapper, call, constant, unless

KINDS = "biufc"  # of the dtypes that compile
MASKED: Any = object()  # stands for `np.ma.masked`

ALL_MASKED = "a result is `np.ma.masked`"
NO_MASK = "the data make a mask `np.ma.nomask`"
LATE_FILL = "whether a masked array has a fill value depends on the data"
HARD_MASK = "a hard mask is written to"


class Optional(NamedTuple):
    """A mask or a fill value, which an array has only where the flag holds. A mask that it lacks is all false."""

    array: Any = None  # None if the flag is `FALSE`
    exists: Flag = FALSE


NONE = Optional()


def present(array: Any, exists: Flag = TRUE) -> Optional:
    return NONE if exists is FALSE else Optional(array, exists)


def shrunk(mask: Any) -> Optional:
    """Return a mask that is `nomask` if it masks nothing."""
    return NONE if mask is None else present(mask, mask.any())


@dataclasses.dataclass(eq=False)
class Parts:
    """Holds the very arrays that NumPy would hold, so they are shared wherever NumPy shares them."""

    data: Any
    mask: Optional = NONE
    fill: Optional = NONE  # a 0-d array of any dtype. NumPy makes the default one when it is first read
    is_hard: Flag = FALSE
    is_shared: Flag = FALSE
    on_change: Callable[[Parts], None] | None = None  # tells the wrapper that it was taken from

    def change(self, **fields: Any) -> None:
        """Replace some parts of this very array. It may raise `Unsupported`, so it comes before any write."""
        if self.on_change:
            self.on_change(dataclasses.replace(self, **fields))
        vars(self).update(fields)

    def derived(self, data: Any, mask: Optional = NONE, **fields: Any) -> Parts:
        """Return another array, which inherits this one's fill value and flags."""
        return dataclasses.replace(self, data=data, mask=mask, on_change=None, **fields)

    def mapped(self, function: Callable[[Any], Any]) -> Parts:
        """Return the array that a function makes of the data and of the mask."""
        mask = self.mask
        return self.derived(
            function(self.data), mask if mask.array is None else mask._replace(array=function(mask.array))
        )

    def rebuilt(self, data: Any, copies_mask: bool) -> Parts:
        """Return what NumPy's C code makes of it for other data of its shape, as in `astype`."""
        mask, fill = self.mask, self.fill
        if mask.array is not None:
            mask = mask._replace(array=_copy_like(mask.array, data) if copies_mask else mask.array[...])
        return self.derived(data, mask, fill=converted(fill, data.dtype))


def _copy_like(mask: Any, data: Any) -> Any:
    if data.ndim < 2:
        return mask.copy()
    return mask.copy("C" if data.flags.c_contiguous else "F" if data.flags.f_contiguous else "K")


def converted(fill: Optional, dtype: Any) -> Optional:
    """Return a copy of a fill value, in a dtype."""
    return fill if fill.array is None else fill._replace(array=fill.array.astype(dtype))


def checked(data: Any) -> Any:
    if data.dtype.kind not in KINDS or not data.dtype.isnative:
        raise Unsupported(f"with items of type {data.dtype}")
    return data


def _holds_containers(value: Any) -> bool:
    if type(value) in (list, tuple):
        return any(map(_holds_containers, value))
    return value is MASKED or issubclass(type(value), Parts | Wrapper)


def plain(value: Any) -> Any:
    """Return a value that is no masked array or other container, and holds none."""
    if _holds_containers(value):
        raise Unsupported
    return value


def raw_data(value: Any) -> Any:
    """Return the data of a masked array, and any plain value as it is."""
    return value.data if type(value) is Parts else plain(value)


def data_of(value: Any) -> Any:
    """Return what `np.ma.getdata` does, in which a Python number has a dtype of its own."""
    if type(value) is Parts:
        return value.data
    if not isinstance(plain(value), np.ndarray | np.generic | int | float | complex | list | tuple):
        raise Unsupported
    return checked(value if isinstance(value, np.ndarray) else call(np.asarray, value))


def mask_of(value: Any) -> Optional:
    return value.mask if type(value) is Parts else NONE


def parts_of(value: Any) -> Parts:
    """Return what `np.ma.asanyarray` does."""
    if type(value) is Parts:
        return value
    if not isinstance(value, np.ndarray) or not value.ndim:
        raise Unsupported
    return Parts(data_of(value)[...], is_shared=TRUE)


def first_masked(*operands: Any) -> Parts:
    """Return the operand from which a result inherits."""
    return next((operand for operand in operands if type(operand) is Parts), Parts(None))


def blank_mask(data: Any) -> Any:
    return call(np.zeros_like, data, bool, **({"order": "C"} if data.ndim > 1 else {}))


def mask_items(value: Any) -> Any:
    """Return an array, only to be read, that says which items of any operand are masked."""
    return blank_mask(data_of(value)) if (mask := mask_of(value).array) is None else mask


def mask_array(value: Any) -> Any:
    """Return what `np.ma.getmaskarray` does: the mask itself, or else a new one."""
    mask = mask_of(value)
    return mask.array if mask.exists is TRUE else either(mask.exists, mask.array, blank_mask(data_of(value)))


def union(*masks: Any) -> Any:
    """Return what any of some masks holds, in an array that is new unless only one of them is not None."""
    found = None
    for mask in masks:
        found = found if mask is None else mask if found is None else found | mask
    return found


def mask_to_write(a: Parts, is_needed: Flag) -> Any:
    """Return the mask of an array, which first gets one of its own if it has none and the flag holds."""
    if a.mask.exists is not TRUE and is_needed is not FALSE:
        old, new = a.mask, blank_mask(a.data)
        mask = new if old.array is None else either(any_of(old.exists, ~is_needed), old.array, new)
        a.change(mask=present(mask, any_of(old.exists, is_needed)))
    return a.mask.array


def overlaid(result: Any, values: Any, where: Any) -> Any:
    """Return a new array, with other values where a mask holds. The array must not be used again."""
    values = call(np.asarray, values)
    if values.dtype.kind == "c" and result.dtype.kind not in "bc":  # for which NumPy warns
        raise Unsupported
    if result.ndim < 2:  # it may be what a mask selects, which takes no writes
        return np.where(where, values.astype(result.dtype), result)
    np.copyto(result, values.astype(result.dtype), where=where)
    return result


def scalar(value: Any, is_masked: Any) -> Any:
    """Return a result that has no axes, unless it is masked."""
    if is_masked is not None:
        unless(is_masked, ALL_MASKED)
    return value


def new_fill(value: Any, dtype: np.dtype) -> Any:
    """Return the 0-d array for a fill value that the user gives, or for the default."""
    if value is None:
        default = np.ma.default_fill_value(dtype)
        return call(np.array, np.uint(default) if dtype.kind == "u" else default)
    if not isinstance(value, int | float | complex | np.number | np.bool_):
        raise Unsupported("with a fill value that is not a number")
    return call(np.array, value, dtype)


def fill_of(a: Parts, is_read: Flag = TRUE) -> Any:
    """Return an array's fill value. NumPy keeps the default from the moment that it is read."""
    fill = a.fill
    if fill.exists is not TRUE:
        array = new_fill(None, a.data.dtype)
        if fill.array is not None and fill.array.dtype == array.dtype:
            array = either(~fill.exists, np.where(fill.exists, fill.array, array), fill.array)
        elif fill.array is not None:
            unless(fill.exists, LATE_FILL)
        a.change(fill=present(array, any_of(fill.exists, is_read)))
        return array
    return fill.array


def with_fill(data: Any, fill: Any, where: Any) -> Any:
    """Return `overlaid` for a fill value, which NumPy converts only within its kind."""
    if not np.can_cast(fill.dtype, data.dtype, "same_kind"):
        raise Unsupported("with a fill value of another kind than the items")
    return overlaid(data, fill, where)


def filled_items(a: Parts, value: Any = None) -> Any:
    """Return an array, only to be read, with a value in place of the masked items."""
    if a.mask.array is None:
        return a.data
    if isinstance(value, np.ndarray):
        fill = call(np.asarray, value, a.data.dtype)
    else:
        fill = fill_of(a, a.mask.exists) if value is None else new_fill(value, a.data.dtype)
    return with_fill(a.data.copy("K") if a.data.ndim > 1 else a.data, fill, a.mask.array)


def filled(a: Parts, fill_value: Any = None) -> Any:
    """Return what the method does, which is a view of the data if nothing is masked."""
    if a.mask.array is None:
        return a.data[...]
    if isinstance(fill_value, np.ndarray) and fill_value.ndim and fill_value.shape != a.data.shape:
        raise Unsupported
    return either(a.mask.array.any(), filled_items(a, fill_value), a.data[...])


def require_soft(a: Parts) -> None:
    unless(all_of(a.is_hard, a.mask.exists), HARD_MASK)


def is_set(option: Any) -> bool:
    """Return the truth of an option such as `keepdims`, which NumPy may have left without a value."""
    return option is not np._NoValue and bool(constant(option))


def dtype_option(dtype: Any) -> Any:
    """Return the plain value of a `dtype` argument, unless it describes records."""
    if type(dtype) in (list, tuple, dict):
        raise Unsupported("with records")
    return constant(dtype)
