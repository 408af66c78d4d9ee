"""Advanced indexing: the items that index arrays select, and how they are read and written."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfuse.base.errors import NeedsFlow, Unsupported
from jitfuse.codegen import index as ix
from jitfuse.codegen.records import structure
from jitfuse.ir import layout
from jitfuse.ir.graph import broadcast_index, broadcast_shapes
from jitfuse.ir.node import Iota, Order, Shape
from jitfuse.ops.core import convert, primitives
from jitfuse.ops.core.array import Array, result_order
from jitfuse.ops.core.convert import is_known
from jitfuse.ops.core.numeric import refuse
from jitfuse.ops.core.program import Map, current
from jitfuse.ops.core.selected import where_selected
from jitfuse.ops.dynamic import extents
from jitfuse.ops.indexing import keys
from jitfuse.ops.shapes.assignment import too_large, without_leading_ones
from jitfuse.ops.shapes.views import arranged, at_least


def is_mask(entry: Any) -> bool:
    return type(entry) is Array and entry.dtype == bool


def depends_on_data(mask: Array) -> bool:
    return mask.size != 0 and not is_known(mask)


def check_index(index: Array, extent: int, axis: int) -> None:
    if index.dtype == np.uint64:  # an array of these is read as signed, but a single one as a Python int
        if not index.ndim:
            refuse(index >= 2**63, OverflowError, too_large(np.dtype(np.intp).char))
        index = primitives.cast(index, np.int64)
    message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
    primitives.check_within(index, -extent, extent, IndexError, message)


def from_start(index: Array, extent: int) -> Array:
    """Return the indices as int64, with those that count from the end made positive."""
    wide = primitives.cast(index, np.int64)
    if index.bounds and index.bounds[0] >= 0:
        return wide
    if is_known(index) and (isinstance(extent, int) or (convert.static(wide) >= 0).all()):
        values = convert.static(wide)
        return wide if (values >= 0).all() else primitives.constant(np.where(values < 0, values + extent, values))
    formula = viewed.expr if isinstance(viewed := index.node.viewed, Iota) else None
    if (index.dtype.kind != "i" and index.itemsize < 8) or (formula is not None and ix.bounds(formula)[0] >= 0):
        return wide
    return primitives.elementwise("where", wide < 0, wide + extent, wide)


def as_sizes(x: Array, key: keys.Key) -> keys.Key:
    """Return a key whose only arrays are integer scalars, with sizes in their place, so that it selects a view."""
    program, entries, axis = current(), [], 0
    for entry in key:
        if type(entry) is Array and (not program.control or x.shape[axis] == 0):
            entry = int(convert.static(entry))
        elif type(entry) is Array:
            check_index(entry, extent := x.shape[axis], axis)
            entry = extents.place(from_start(entry, extent).node, extent - 1, primitives.uncopied(entry.node))
        entries.append(entry)
        axis += keys.axes_taken(entry)
    return entries


def _formula(index: Array, at: Map) -> ix.Index | None:
    """Return the item of `index` at `at`, if its items are constants that change steadily along each axis."""
    if not index.size or not is_known(index):
        return None
    values: Any = np.asarray(convert.static(index))
    first = int(values.flat[0])
    steps = [int(values.take(min(n - 1, 1), axis).flat[0]) - first for axis, n in enumerate(values.shape)]
    if np.any(values != first + np.tensordot(np.array(steps, np.int64), np.indices(values.shape), 1)):
        return None
    return first + ix.dot(broadcast_index(at, index.shape), steps)


@structure
class Selection:
    """Items of `source`, picked along some axes by arrays whose common shape stands at `place` among the others."""

    source: Array
    indices: dict[int, Array]  # by axis of the source; in range, or at least checked
    place: int
    is_distinct: bool = False  # whether no item is picked twice, as by a mask

    @property
    def common(self) -> Shape:
        return broadcast_shapes(*(index.shape for index in self.indices.values()))

    @property
    def others(self) -> list[int]:
        return [axis for axis in range(self.source.ndim) if axis not in self.indices]

    @property
    def shape(self) -> Shape:
        rest = [self.source.shape[axis] for axis in self.others]
        return (*rest[: self.place], *self.common, *rest[self.place :])

    @property
    def order(self) -> Order:
        """The result's memory order. NumPy puts the index arrays' axes outermost, wherever they stand in the shape."""
        count, picks_items = len(self.common), all(self.source.shape[axis] == 1 for axis in self.others)
        outer = [self.place + axis for axis in result_order(count, list(self.indices.values()) if picks_items else [])]
        inner = layout.order_of(tuple(self.source.strides[axis] for axis in self.others))
        return (*outer, *(axis if axis < self.place else axis + count for axis in inner))

    def _map(self, formulas: bool = True) -> tuple[Map, dict[ix.Var, Array]]:
        at, end = ix.axes(self.shape), self.place + len(self.common)
        mapping = dict(zip(self.others, (*at[: self.place], *at[end:])))
        picks: dict[ix.Var, Array] = {}
        for axis, index in self.indices.items():
            index = from_start(index, self.source.shape[axis])
            formula = (
                _formula(index, at[self.place : end])
                if formulas and not current().is_from_data(self.source.shape[axis])
                else None
            )
            if formula is None:
                pick = primitives.pick(len(picks), self.source.shape[axis])
                picks[pick] = arranged(index, [*range(index.ndim), *[None] * (len(at) - end)])
            mapping[axis] = pick.index if formula is None else formula
        return tuple(mapping[axis] for axis in range(self.source.ndim)), picks

    def _reaches_no_item(self) -> bool:
        """Return whether nothing is selected, or an axis is empty, so that any index into it fails its check."""
        return 0 in self.shape or any(type(extent) is int and extent == 0 for extent in self.source.shape)

    def read(self, order: Order | None = None) -> Array:
        if self._reaches_no_item():
            return primitives.filled(self.shape, primitives.constant(0, self.source.dtype))
        mapping, picks = self._map()
        if not picks:
            return self.source.reindexed(self.shape, mapping, order)
        return primitives.gather(self.source, self.shape, mapping, picks, order)

    def write(self, value: Array, op: str = "copy") -> None:
        value = extents.shaped_as(value, self.shape)
        if broadcast_shapes(self.shape, value.shape) != self.shape:
            raise ValueError("the value does not broadcast to the selection")
        if self._reaches_no_item():
            return
        mapping, picks = self._map()
        if not picks:
            view = self.source.viewed(self.shape, mapping)
            if not layout.may_repeat_items(view.shape, view.strides, view.itemsize):
                return view.assign(value if op == "copy" else primitives.elementwise(op, view, value))
            mapping, picks = self._map(formulas=False)
        self.source.scatter(self.shape, mapping, picks, value, op, self.is_distinct)

    def has_last_write(self) -> bool:
        """Return whether NumPy visits the indices in C order. It follows their memory, if that runs another way."""
        arrays = [at_least(index, len(self.common)) for index in self.indices.values()]
        if len(arrays) == 1 and arrays[0].ndim == 1:
            return True
        long = [axis for axis, extent in enumerate(self.common) if extent > 1]
        backwards = any(all(x.strides[axis] <= 0 or x.shape[axis] == 1 for x in arrays) and
                        any(x.strides[axis] < 0 for x in arrays) for axis in long)  # fmt: skip
        return not backwards and [axis for axis in result_order(len(self.common), arrays) if axis in long] == long


def located(x: Array, key: keys.Key) -> tuple[Array, list[tuple[Array, int, int]], int]:
    """Return the view for the rest of the key; each array, with its first axis there and in `x`; and their place."""
    plain: keys.Key = []
    arrays, axis, viewed_axis, places = [], 0, 0, {}
    for position, entry in enumerate(key):
        if type(entry) in (Array, int, ix.Expr):
            places[position] = viewed_axis
        if type(entry) is Array:
            taken = keys.axes_taken(entry)
            if is_mask(entry) and 1 not in entry.shape:
                entry = extents.shaped_as(entry, x.shape[axis : axis + taken])
            if is_mask(entry) and entry.shape != x.shape[axis : axis + taken]:
                raise IndexError("the mask does not match the array")
            arrays.append((entry, viewed_axis, axis))
            plain += [slice(None)] * taken or [None]
            viewed_axis += taken or 1
        else:
            plain.append(entry)
            viewed_axis += entry is None or type(entry) is slice
        axis += keys.axes_taken(entry)
    together = places and max(places) - min(places) == len(places) - 1
    return keys.sliced(x, plain), arrays, places[min(places)] if together else 0


def select(x: Array, key: keys.Key) -> Selection:
    """Return what a key with arrays selects. This adds the checks of the indices, so call it before other reads."""
    view, arrays, place = located(x, key)
    indices: dict[int, Array] = {}
    for array, first, _ in arrays:
        if not is_mask(array):
            indices[first] = array
        elif not depends_on_data(array):
            found = np.atleast_1d(convert.static(array) if array.size else np.zeros(array.shape)).nonzero()
            indices.update(enumerate((primitives.constant(index.copy()) for index in found), first))
        elif current().control and array.ndim:
            indices.update(enumerate(extents.nonzero(array), first))
        else:
            raise NeedsFlow("indexing with a mask, which gives a length that depends on the data")
    selection = Selection(view, dict(zip(indices, extents.aligned(*indices.values()))), place)
    selection.is_distinct = len(arrays) == 1 and is_mask(arrays[0][0]) and ix.most(arrays[0][0].size) > 1
    is_empty = 0 in selection.common
    for array, _, axis in sorted(arrays, key=lambda found: found[0].ndim > 0):  # NumPy checks single integers first
        if not is_mask(array) and not (is_empty and array.ndim):
            check_index(array, x.shape[axis], axis)
    return selection


def write_masked(x: Array, key: keys.Key, value: Array) -> bool:
    """Do `x[key] = value` as a select, if the key's only array is a mask and all its items get the same value."""
    view, arrays, place = located(x, key)
    if len(arrays) != 1 or not is_mask(arrays[0][0]):
        return False
    mask, first, _ = arrays[0]
    if len(key) == 1 and value.ndim > 1:
        raise TypeError("a value assigned through a mask must be a scalar or a vector")
    require_apart(view, mask)
    spanned = mask.ndim or 1
    ndim = view.ndim - spanned + 1
    value = at_least(without_leading_ones(value, ndim), ndim)
    if value.shape[place] != 1:
        return False
    rest = [axis for axis in range(ndim) if axis != place]
    value = arranged(value, [*rest[:first], *[None] * spanned, *rest[first:]])
    write_where(view, mask, value, first)
    return True


def require_apart(view: Array, mask: Array) -> None:
    if mask.may_overlap(view) and (mask.storage, mask.map) != (view.storage, view.map):
        raise Unsupported("a write through a mask that is part of the same array")  # NumPy reads it as it writes


def write_where(view: Array, mask: Array, value: Array, first: int = 0) -> None:
    """Assign `value` where the mask holds. The mask's axes are those of `view` from `first` on."""
    mask = arranged(mask, [*range(mask.ndim), *[None] * (view.ndim - mask.ndim - first)])
    view.assign(where_selected(mask, value, view))
