"""The wrapper of a Dask array: which steps join a chain, and which of Dask's own wait beside them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask
import dask.array
import numpy as np
from dask.array.core import Array

from jitfuse.adapters.dask import forms
from jitfuse.adapters.dask.chains import Operation, Step, operation_of
from jitfuse.adapters.dask.forms import Form
from jitfuse.wrappers import Later, Unsupported, Wrapper, ask, constant, implements, read, register

_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()  # noqa: SIM905
_IN_PLACE = {getattr(operator, f"__i{name}__"): getattr(operator, f"__{name}__") for name in _BINARY}
_OTHERS = "lt le gt ge eq ne neg abs invert".split()  # noqa: SIM905
_OPERATORS = {getattr(operator, f"__{name}__") for name in (*_BINARY, *_OTHERS)}
# The functions that Dask maps over chunks, with their numbers of operands and the options that may follow.
_FUNCTIONS: dict[Any, tuple[int, tuple[str, ...]]] = {
    **dict.fromkeys([np.real, np.imag, np.isreal, np.iscomplex, np.fix, np.i0, np.sinc, np.nan_to_num], (1, ())),
    **dict.fromkeys([np.round, np.around], (1, ("decimals",))),
    **dict.fromkeys([np.where, np.clip], (3, ())),
    np.angle: (1, ("deg",)),
    np.isclose: (2, ("rtol", "atol", "equal_nan")),
}
_PARTS = [operator.attrgetter(name) for name in ("dask", "name", "chunks", "_meta")]
_METHODS = "sum prod mean var std min max any all argmin argmax cumsum cumprod transpose".split()  # noqa: SIM905
_NAN_FUNCTIONS = "nansum nanprod nanmean nanvar nanstd nanmin nanmax".split()  # noqa: SIM905
# Steps of Dask's own whose shapes, dtypes and errors do not depend on the chunks, and which leave no chunk empty.
_OF_ONE = {getattr(np, name) for name in (*_METHODS, *_NAN_FUNCTIONS)}
_OF_SEVERAL = {np.stack, np.concatenate}


def _layers_are_plain() -> bool:
    """Return whether nothing is done to each new layer, as inside `dask.annotate`."""
    return not (dask.config.get("array_plugins", ()) or dask.get_annotations())


def _array(graph: Any, name: str, chunks: Any, meta: np.ndarray) -> Array:
    return Array(graph, name, chunks, meta=meta)


def _is_plain_index(index: Any) -> bool:
    """Return whether an index is a constant that leaves no chunk empty, as a step may."""
    if type(index) is slice:
        return index.step is None and {type(index.start), type(index.stop)} <= {int, type(None)}
    return index is None or index is ... or type(index) is int


def _bound(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    """Return the operands and the options of an elementwise call."""
    names: tuple[str, ...] = ()
    if type(function) is np.ufunc and function.nout == 1 and not function.signature:
        count = function.nin
    elif function in _OPERATORS:
        count = len(args)
    elif function in _FUNCTIONS:
        count, names = _FUNCTIONS[function]
    else:
        raise Unsupported
    if not count <= len(args) <= count + len(names) or not {*kwargs} <= {*names[len(args) - count :]}:
        raise Unsupported("with these arguments")
    options = dict(zip(names, args[count:])) | dict(kwargs)
    return args[:count], {name: constant(options[name]) for name in names if name in options}


def _elementwise(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> DaskArray:
    operands, options = _bound(function, args, kwargs)
    if any(isinstance(each, Wrapper) and type(each) is not DaskArray for each in operands):
        raise Unsupported
    lazy = [each for each in operands if type(each) is DaskArray]
    if not lazy or not ask(_layers_are_plain):
        raise Unsupported
    if function is np.where and not isinstance(operands[0], DaskArray | np.ndarray):
        raise Unsupported("with a scalar condition")
    form = forms.of_elementwise(function, [x.form if type(x) is DaskArray else x for x in operands], options)
    if function in (np.round, np.around) and form.dtype != lazy[0].dtype:  # which Dask would declare
        raise Unsupported
    return _step(function, operands, options, form, casts=function is np.isclose or any(not each.ndim for each in lazy))


def _step(
    function: Any, operands: Sequence[Any], options: dict[str, Any], form: Form, casts: bool = False
) -> DaskArray:
    # Dask takes a copy of a NumPy array, which the function may go on to change.
    nodes = [x.node if type(x) is DaskArray else x.copy() if isinstance(x, np.ndarray) else x for x in operands]
    earlier = [operation for operation in map(operation_of, nodes) if operation]
    for operation in earlier:
        operation.forget_layer()
    return DaskArray(Step(Operation(function, options, form.dtype, casts, earlier), tuple(nodes)), form)


def _called(function: Any, is_of_several: bool, args: Any, kwargs: Any, *arrays: Array) -> Any:
    return function(list(arrays) if is_of_several else arrays[0], *args, **dict(kwargs))


def _own_step(function: Any, first: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> DaskArray:
    """Return the result of a step that Dask adds later, given one array or a sequence of them, and constants."""
    arrays = first if (is_of_several := type(first) in (list, tuple)) else [first]
    has_list = list in map(type, (*args, *kwargs.values()))  # which would become a tuple
    if {*map(type, arrays)} != {DaskArray} or has_list or not ask(_layers_are_plain):
        raise Unsupported
    keywords = [(name, constant(value)) for name, value in kwargs.items()]
    step = functools.partial(_called, function, is_of_several, constant(tuple(args)), keywords)
    form = forms.of_own_step(step, [array.form for array in arrays])
    if not form:
        return arrays[0]
    nodes = [array.node for array in arrays]
    for operation in filter(None, map(operation_of, nodes)):
        operation.is_read = True
    return DaskArray(Later(step, *nodes), form)


def _function(function: Any, applied: Any, /, *args: Any, **kwargs: Any) -> DaskArray:
    """Trace a call of `applied`, which is one of NumPy's functions or Dask's function of the same name."""
    if function in _OF_ONE or function in _OF_SEVERAL:
        if not args or (function in _OF_SEVERAL) != (type(args[0]) in (list, tuple)):
            raise Unsupported
        return _own_step(applied, args[0], args[1:], kwargs)
    return _elementwise(function, args, kwargs)


@register(Array)
class DaskArray(Wrapper):
    """Its `node` gives the value that it has now, whatever is assigned to the real array later."""

    _overhead_ns_ = 1_000_000  # to add a layer, and on the low side for the pass over each chunk that fusion saves

    def __init__(self, node: Wrapper, form: Form) -> None:
        self.node, self.form = node, form

    def _unwrap_(self) -> None:
        self.form = forms.form_from(ask(forms.shape_and_type, self))
        self.node = Later(_array, *(read(part, self) for part in _PARTS))

    def _rewrap_(self) -> tuple[Any, ...]:
        return Array.copy, self.node

    @classmethod
    def _apply_(cls, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if args and type(first := args[0]) is DaskArray and not kwargs:
            if function is len and first.ndim:
                return first.shape[0]
            if function is operator.pos:
                return first
            if function is operator.getitem:
                if not all(map(_is_plain_index, args[1] if type(args[1]) is tuple else [args[1]])):
                    raise Unsupported("with such an index")
                return _own_step(function, first, args[1:], {})
            if function in (np.shape, np.ndim):
                return getattr(first, function.__name__)
            function = _IN_PLACE.get(function, function)  # as Dask has no such operators
        return _function(function, function, *args, **kwargs)

    @property
    def T(self) -> DaskArray:
        return _own_step(Array.transpose, self, (), {})

    @property
    def shape(self) -> tuple[int, ...]:
        return self.form.shape

    @property
    def dtype(self) -> np.dtype:
        return self.form.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def real(self) -> DaskArray:
        return _elementwise(np.real, [self], {})

    @property
    def imag(self) -> DaskArray:
        return _elementwise(np.imag, [self], {})

    def conj(self) -> DaskArray:
        return _elementwise(np.conjugate, [self], {})

    def clip(self, min: Any = None, max: Any = None) -> DaskArray:
        return _elementwise(np.clip, [self, min, max], {})

    def round(self, decimals: Any = 0) -> DaskArray:
        return _elementwise(np.round, [self, decimals], {})

    def copy(self) -> DaskArray:
        return DaskArray(self.node, self.form)

    def astype(self, dtype: Any, *, copy: Any = True) -> DaskArray:
        try:
            dtype = np.dtype(constant(dtype))
        except TypeError:
            raise Unsupported from None
        if dtype == self.dtype:
            return self
        drops_a_part = self.dtype.kind == "c" and dtype.kind not in "cb"  # of which Dask warns at once
        if drops_a_part or not (forms.is_numeric(dtype) and self.ndim and ask(_layers_are_plain)):
            raise Unsupported
        return _step(np.astype, [self], {"dtype": dtype}, Form(self.shape, dtype))


def _method(name: str) -> Callable[..., DaskArray]:
    return lambda self, /, *args, **kwargs: _own_step(getattr(Array, name), self, args, kwargs)


for _name in _METHODS:
    setattr(DaskArray, _name, _method(_name))

# `dask.array.exp` and its like, which NumPy's functions call.
for _name, _theirs in vars(dask.array).items():
    _known = {*_FUNCTIONS, *_OF_ONE, *_OF_SEVERAL, getattr(_theirs, "_ufunc", None)}
    if callable(_ours := vars(np).get(_name)) and _ours in _known:
        implements(_theirs)(functools.partial(_function, _ours, _theirs))
