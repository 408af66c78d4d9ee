"""`a[mask]` for a mask that depends on the data. Its length is not known, so work on it is done on all of `a`.

That holds for as long as each item keeps to itself. Anything else is `Unsupported`: the tape then runs, and NumPy picks
the items out. `passes/masks/` gives costly work a second route, which computes only what the mask selects.
"""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jitfuse import _runtime
from jitfuse.base.errors import NeedsFlow, Unsupported
from jitfuse.codegen import index as ix
from jitfuse.codegen.records import changed, structure
from jitfuse.ir.evaluate import pending
from jitfuse.ir.node import Elementwise, Empty, Input, Parameter, Reindex
from jitfuse.ops.core import convert, fp_errors, registry
from jitfuse.ops.core.array import ARITHMETIC, RELATIONS, UNARY, Array, Raw, Recipe, native, new
from jitfuse.ops.core.numeric import fresh
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import Attribute, Method
from jitfuse.ops.core.selected import where_selected
from jitfuse.ops.indexing import keys, masked_folds
from jitfuse.ops.indexing.masked_equality import are_equal
from jitfuse.ops.indexing.selection import depends_on_data, is_mask, located, require_apart, write_where
from jitfuse.ops.shapes.assignment import converted
from jitfuse.ops.shapes.views import arranged

_OPERATORS = [name for name in [*ARITHMETIC, *(f"i{name}" for name in ARITHMETIC)] if not name.endswith("matmul")]
_BROADCASTING = {
    **{getattr(operator, f"__{name}__"): 2 for name in [*_OPERATORS, *RELATIONS, *UNARY]},
    divmod: 2, np.where: 3, np.clip: 4, np.isclose: 2,
}  # fmt: skip

# Besides the ufuncs. Each has the number of its positional arguments that come before one for a shape or an order.
_ITEMWISE: dict[Any, int] = {
    **_BROADCASTING,
    **dict.fromkeys([np.copy, copy.copy, Method("copy"), Method("conj"), Method("conjugate"), np.sinc], 1),
    **dict.fromkeys([np.astype, Method("astype"), np.array, np.asarray, np.angle], 2),
    **dict.fromkeys([np.zeros_like, np.ones_like, np.isposinf, np.isneginf], 2),
    **dict.fromkeys([np.full_like, np.round, np.around, Method("round")], 3),
    **dict.fromkeys([Method("clip"), np.nan_to_num], 4),
}
VIEWS: set[Any] = {np.real, np.imag, Attribute("real"), Attribute("imag")}  # that show each item where it is
_FEW_ITEMS = 256
_LAYOUT_OPTIONS = frozenset({"order", "shape", "ndmin"})


def _turn_number() -> int:
    region = current().region
    return region.turn_number if region else 0


@structure
class Masked:
    """Stands for `dense[mask]`: items, or rows if `dense` has one axis more. No other value writes to the two."""

    dense: Array
    mask: Array
    view_of: tuple[Callable[..., Any], Masked] | None = None  # what gives it, as a view of another
    turn_number: int = dataclasses.field(default_factory=_turn_number)  # of the turn of a loop that made it

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.dense, self.mask

    @property
    def ndim(self) -> int:
        return self.dense.ndim - self.mask.ndim + 1

    def recipe(self) -> Recipe:
        if self.view_of:
            return Recipe(self.view_of[0], self.view_of[1:])
        if not (dtype := self.dense.dtype).isnative:
            return Recipe(np.ndarray.astype, (changed(self, dense=changed(self.dense, dtype=native(dtype))), dtype))
        dense, program = _uncopied(self.dense), current()
        if dense is self.dense and not program.control:
            mask = arranged(self.mask, [*range(self.mask.ndim), *[None] * (dense.ndim - self.mask.ndim)])
            anything = new(program.graph.add(Empty((), dense.shape, dense.dtype)), dense.order_for("K"))
            dense = fresh(where_selected(mask, dense, anything), dense.order_for("K"))
        return Recipe(_runtime.selected, (dense, _uncopied(self.mask)))


def _uncopied(x: Array) -> Array:
    """Return the caller's array, if `x` is a copy of it, neither has changed, and it is as quick to select from."""
    node = x.storage.value
    if isinstance(node, Elementwise) and node.op == "copy" and not x.is_view:
        given = node.operands[0]
        if (
            isinstance(given, Input)
            and not given.is_irregular
            and (given.ndim != 1 or ix.same_form(given.strides, (1,)))
        ):
            for storage in x.storage.program.inputs.values():
                if storage.value is given:
                    return dataclasses.replace(x, storage=storage)
    return x


def _is_a_fill(mask: Array) -> bool:
    """Return whether a large mask has the same constant in every item, as it often has in a loop's first iteration.

    As a constant it would become tables of indices, and that iteration would need kernels of its own.
    """
    if ix.most(mask.size) <= _FEW_ITEMS:
        return False
    steps = (step for step in pending([mask.node], ()) if step.literal is None)
    return all(isinstance(step, Elementwise | Reindex | Parameter) for step in steps)


def concerns(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Return whether a call takes a `Masked`, or may give one."""
    if any(type(leaf) is Masked for leaf in convert.leaves([args, list(kwargs.values())])):
        return True
    if function is not operator.getitem or type(args[0]) is not Array:
        return False
    entries = args[1] if isinstance(args[1], tuple) else [args[1]]
    return any(is_mask(entry) and (depends_on_data(entry) or _is_a_fill(entry)) for entry in entries)


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Add a call that `concerns` has picked to the program, as `registry.call` does for others."""
    given = (leaf for leaf in convert.leaves([args, list(kwargs.values())]) if type(leaf) is Masked)
    if current().control and any(x.turn_number != _turn_number() for x in given):
        raise _needs_length("a loop")  # the items are then picked out once, before it
    if function is operator.getitem:
        return _columns(*args) if type(args[0]) is Masked else _read(*args)
    if function is operator.setitem:
        return _write(*args)
    if function in VIEWS and len(args) == 1:
        return _view(args[0], function, registry.call(function, args[0].dense))
    if function in masked_folds.FOLDS and len(args) in (1, 2) and type(args[0]) is Masked:
        second = dict(zip(["ord" if function is np.linalg.norm else "axis"], args[1:]))
        return _fold(function, args[0], dict(**second, **kwargs))
    if (_is_like_a_ufunc(function) or len(args) <= _ITEMWISE.get(function, -1)) and _LAYOUT_OPTIONS.isdisjoint(kwargs):
        return _itemwise(function, args, kwargs)
    raise _needs_length(registry.name_of(function))


def _is_like_a_ufunc(function: Any) -> bool:
    """Return whether a function broadcasts its operands and works item by item. One of an adapter may say so."""
    return function.signature is None if isinstance(function, np.ufunc) else getattr(function, "is_itemwise", False)


def _needs_length(what: str) -> Unsupported:
    return NeedsFlow(f"{what} with a mask, which gives a length that depends on the data")


def _under_mask(x: Raw, key: Raw) -> tuple[Array, Array]:
    """Return the view whose first axes the key's mask runs over, and that mask."""
    if type(x) is Array and not any(type(leaf) is Masked for leaf in convert.leaves(key)):
        view, arrays, _ = located(x, keys.parse(key, x.ndim))
        if len(arrays) == 1:
            mask, first, _ = arrays[0]
            # With two axes more, the selection's memory order would have to be followed too.
            if is_mask(mask) and mask.ndim and first == 0 and view.ndim <= mask.ndim + 1:
                return view, mask
    raise _needs_length("this indexing")


def _read(x: Array, key: Raw) -> Masked:
    dense, mask = (fresh(array, array.order_for("K")) for array in _under_mask(x, key))
    return Masked(dense, mask)


def _write(x: Raw, key: Raw, value: Raw) -> None:
    view, mask = _under_mask(x, key)
    if type(value) is not Masked or value.dense.ndim != view.ndim or not are_equal(mask, value.mask):
        raise _needs_length("this assignment")
    require_apart(view, mask)
    with fp_errors.only_where(mask, view.ndim):
        items = converted(value.dense, view.dtype)
    write_where(view, mask, items)


def _view(x: Masked, function: Callable[..., Any], dense: Array) -> Masked:
    return x if dense is x.dense else Masked(dense, x.mask, (function, x))


def _pinned(entry: Any) -> Any:
    """Return a key's entry with plain ints for sizes, since a recipe keeps it."""
    if type(entry) is slice:
        return slice(*map(_pinned, (entry.start, entry.stop, entry.step)))
    return entry if entry is None or type(entry) is Array else operator.index(entry)


def _columns(x: Masked, key: Raw) -> Masked:
    """Index a selection as `x[:, 0]`, `x[:, None]` and the like do, which keep every row."""
    if any(type(leaf) in (Masked, Array) for leaf in convert.leaves(key)):
        raise _needs_length("this indexing")
    first, *rest = (_pinned(entry) for entry in keys.parse(key, x.ndim) if entry is not ...)
    left = sum(type(entry) is not int for entry in rest)
    if any(type(entry) is Array for entry in (first, *rest)) or first != slice(None) or left > 1:
        raise _needs_length("this indexing")
    return _view(x, operator.itemgetter((first, *rest)), keys.sliced(x.dense, [*[first] * x.mask.ndim, *rest]))


def _fold(function: Any, x: Masked, options: dict[str, Any]) -> Array | Masked:
    axis = options.pop("axis", None)
    if not any(type(leaf) is Masked for leaf in convert.leaves([axis, *options.values()])):
        axis = convert.static(axis)
        if x.ndim == 2 and type(axis) is int and axis in (1, -1) and not {"out", "where", "mean"} & options.keys():
            return Masked(_without_checks(x, function, [x.dense], {**options, "axis": -1}), x.mask)
        if axis is None or (type(axis) is int and axis in (0, -x.ndim)):
            return masked_folds.fold(function, x.dense, x.mask, axis is None, **options)
    raise _needs_length(f"this call of {registry.name_of(function)}")


def _without_checks(x: Masked, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a function on dense values, unless it could raise: an item outside the mask might be the cause."""
    program = current()
    fallible = program.fallible
    try:
        with fp_errors.only_where(x.mask, x.dense.ndim):
            result = registry.call(function, *args, **kwargs)
        if program.fallible == fallible:
            return result
    except ValueError:
        pass
    raise _needs_length(f"this call of {registry.name_of(function)}")


def _itemwise(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    given = [leaf for leaf in convert.leaves([args, list(kwargs.values())]) if type(leaf) is Masked]
    first, what = given[0], f"this call of {registry.name_of(function)}"
    if any(x.ndim != first.ndim or not are_equal(x.mask, first.mask) for x in given[1:]):
        raise _needs_length(what)

    def dense(value: Any, name: str = "") -> Any:
        if type(value) is Masked:
            return value.dense
        if name == "out" and type(value) is tuple:
            return tuple(map(dense, value))
        if not isinstance(value, Array | list | tuple | range):
            return value
        # Any other array must be the same for every item, however many there are, and so cannot be written to.
        array = convert.asarray(value)
        if array.ndim > first.ndim or (array.ndim == first.ndim and array.shape[0] != 1):
            raise _needs_length(what)
        return dataclasses.replace(array, writeable=False)

    def selected(result: Array | None) -> Masked | None:
        if result is None:
            return None
        return next((x for x in given if x.dense is result), None) or Masked(result, first.mask)

    # The others take their shape from their first argument, and `items += x` extends a list.
    broadcasts = _is_like_a_ufunc(function) or function in _BROADCASTING
    if not args or isinstance(args[0], list) or not (broadcasts or type(args[0]) is Masked):
        raise _needs_length(what)
    result = _without_checks(first, function, list(map(dense, args)), {k: dense(v, k) for k, v in kwargs.items()})
    return tuple(map(selected, result)) if type(result) is tuple else selected(result)
