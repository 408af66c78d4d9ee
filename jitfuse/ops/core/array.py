"""What definitions compute with: arrays with NumPy's strides and aliasing, whose contents are graph nodes."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.base.flags import is_writeable, warns_on_write
from jitfuse.codegen import index as ix
from jitfuse.codegen.records import changed, record, structure
from jitfuse.ir import layout
from jitfuse.ir.graph import broadcast_shapes
from jitfuse.ir.node import After, Input, Node, Order, Parameter, Shape, Write
from jitfuse.ops.core.program import Map, Storage, current
from jitfuse.ops.core.registry import DEFINITIONS, Attribute, Member, Method, call

Operand: TypeAlias = Any  # an Array, a Weak, or a Python number
Raw: TypeAlias = Any
Bounds: TypeAlias = tuple[int, int]  # the least and the greatest value of an int

INT64: Bounds = -(2**63), 2**63 - 1
PYTHON_DTYPES: dict[type, np.dtype] = {kind: np.dtype(kind) for kind in (bool, int, float, complex)}


_CHANGING_MEMORY = Input | After | Write | Parameter


def compiles(dtype: np.dtype) -> bool:
    return dtype.isnative and (dtype.char in "?bBhHiIlLqQefdFD" or dtype.name == "bfloat16") and dtype.metadata is None


def native(dtype: np.dtype) -> np.dtype:
    """Return a dtype in this machine's byte order, as nodes have it."""
    if dtype.isnative:
        return dtype
    return np.dtype(dtype.char) if dtype.kind in "iufc" and dtype.metadata is None else dtype.newbyteorder("=")


@record
class Recipe:
    """The call that makes a real object, once the plan has run. Its arguments may be arrays or other recipes."""

    function: Callable[..., Any]
    args: tuple[Any, ...]


@structure
class Weak:
    """A Python number that is not a constant of the plan. Like a literal, it takes the dtype of what it meets."""

    type: Any
    node: Node
    pin: Callable[[], Any]  # gives the number itself, and the plan then holds for this value only
    # Whether an int is in a closed range. The plan then holds only where the answer is the same.
    within: Callable[[int, int], bool]
    is_late: bool = False  # known only in mid-plan
    bounds: Bounds | None = None  # of an int that the guards do not hold


@structure
class Array:
    """A view of a storage. NumPy's functions, operators and methods work on it, through their definitions."""

    storage: Storage
    shape: Shape
    map: Map  # from this array's axes to the storage's
    strides: layout.Strides  # in bytes, as NumPy would have them
    dtype: np.dtype  # may be swapped, except in what definitions are given: see `byte_order.py`
    offset: ix.Extent = 0  # in bytes, from the storage's first item
    writeable: bool = True
    warns_on_write: bool = False  # as a result of `np.broadcast_arrays` does
    is_scalar: bool = False  # a NumPy scalar, not a 0-d array
    is_view: bool = False  # not the object that the storage was made as
    is_python: bool = False  # a Python number, which definitions get as a `Weak`
    part: str = ""  # "real" or "imag" of a complex storage, or "bitcast" for another dtype of the same size
    bounds: Bounds | None = None  # of a Python int

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> ix.Extent:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def geometry(self) -> tuple[Any, ...]:
        """The fields that say which items of the storage it shows, and that may hold symbols."""
        return self.shape, self.map, self.strides, self.offset

    @geometry.setter
    def geometry(self, fields: tuple[Any, ...]) -> None:
        self.shape, self.map, self.strides, self.offset = fields

    @property
    def node(self) -> Node:
        """The array's contents now. Use the node at once: it does not follow later writes."""
        graph = current().graph
        node = graph.reindex(self.storage.value, self.shape, self.map)
        return graph.elementwise(self.part, node, dtype=native(self.dtype)) if self.part else node

    @property
    def scalar_type(self) -> type:
        return {"b": bool, "i": int, "f": float, "c": complex}[self.dtype.kind] if self.is_python else self.dtype.type

    def is_contiguous(self, order: str = "C") -> bool:
        axes = layout.c_order(self.ndim)
        return layout.is_dense(self.shape, self.strides, axes if order == "C" else axes[::-1], self.itemsize)

    def may_overlap(self, other: Array) -> bool:
        return self.storage is other.storage or other.storage in getattr(self.storage, "overlapping", ())

    def order_for(self, order: str | None) -> Order:
        """Return the memory order that "C", "F", "A" or "K" asks of a copy."""
        axes = layout.c_order(self.ndim)
        if order not in ("C", "F", "A", "K", None):
            raise Unsupported(f"order={order!r}")
        if order in ("K", None) and any(map(self.storage.program.is_from_data, self.shape)):
            return layout.order_of(self.strides)
        if order == "C" or (order != "F" and self.is_contiguous()):
            return axes
        if order == "F" or self.is_contiguous("F"):
            return axes[::-1]
        return axes if order == "A" else layout.order_of(self.strides)

    def viewed(self, shape: Shape, mapping: Sequence[ix.Index], strides: layout.Strides | None = None) -> Array:
        """Return the view whose item i is this array's item `mapping(i)`. A map that is not affine needs `strides`."""
        address = ix.dot(mapping, self.strides)
        origin = dict.fromkeys(ix.axis_vars(shape), 0)
        start: ix.Index
        if (
            type(address) is ix.Expr
            and address.is_linear
            and not ix.symbols(address)
            and address.variables <= {*origin}
        ):
            weights, start = dict(address.terms), address.constant
            strides = tuple([weights.get(var, 0) for var in origin]) if strides is None else strides
        else:
            start = 0 if 0 in shape else ix.substitute(address, origin)
            strides = tuple(ix.stride(address, var) for var in origin) if strides is None else strides
        return changed(
            self,
            shape=tuple(shape),
            map=ix.compose(self.map, self.shape, mapping),
            strides=strides,
            offset=self.offset + (0 if 0 in shape else start),
            is_scalar=False,
            is_view=True,
        )

    def reindexed(self, shape: Shape, mapping: Sequence[ix.Index], order: Order | None = None) -> Array:
        """Return a new array whose item i is this array's item `mapping(i)`."""
        return new(current().graph.reindex(self.node, tuple(shape), mapping), order)

    def assign(self, value: Array) -> None:
        """Overwrite the items with those of `value`, which has this dtype and broadcasts to this shape."""
        assert value.dtype == self.dtype
        if broadcast_shapes(self.shape, value.shape) != self.shape:
            raise ValueError("the value does not broadcast to its destination")
        self.require_writeable()
        if self.size == 0 or ix.same_form((value.storage, value.map, value.part), (self.storage, self.map, self.part)):
            return
        graph, node = current().graph, value.node
        stored = self.storage.value.dtype
        if self.part == "bitcast":
            if stored.kind == "b":  # not every byte is a valid bool
                raise Unsupported("a write to bools through a view of another dtype")
            node = graph.elementwise("bitcast", node, dtype=stored)
        elif self.part:
            other = dataclasses.replace(self, part="imag" if self.part == "real" else "real").node
            node = graph.elementwise(
                "complex", *((node, other) if self.part == "real" else (other, node)), dtype=stored
            )
        self.storage.write(self.shape, self.map, node)

    def scatter(
        self,
        region: Shape,
        mapping: Map,
        picks: dict[ix.Var, Array],
        value: Array,
        op: str = "copy",
        distinct: bool = False,
    ) -> None:
        """Store `value[i]` at `mapping(i)` over `region`, combined by `op`. `picks` gives the map's other variables."""
        self.require_writeable()
        if self.part:
            raise Unsupported("index assignment through a view of another dtype")
        if 0 not in region:
            operands = [value.node, *(index.node for index in picks.values())]
            mapping = ix.compose(self.map, self.shape, mapping)
            self.storage.scatter(op, operands, map=mapping, region=tuple(region), picks=tuple(picks), distinct=distinct)

    def require_writeable(self) -> None:
        if self.is_scalar or not self.writeable:
            raise ValueError("the destination is read-only")
        if layout.may_repeat_items(self.shape, self.strides, self.itemsize):
            raise Unsupported("a write to an array whose items overlap one another")
        if self.warns_on_write:
            raise Unsupported("a write to a result of np.broadcast_arrays, of which NumPy warns")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return call(ufunc if method == "__call__" else Member(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise TypeError("an array was passed to a part of NumPy that is not compiled")

    def __bool__(self) -> bool:
        raise TypeError("a definition tested an Array")

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Array:
        return call(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        call(operator.setitem, self, key, value)

    def __getattr__(self, name: str) -> Any:
        if Attribute(name) in DEFINITIONS:
            return call(Attribute(name), self)
        if Method(name) in DEFINITIONS:
            return lambda *args, **kwargs: call(Method(name), self, *args, **kwargs)
        raise AttributeError(name)

    def __repr__(self) -> str:
        return f"Array({self.dtype}{list(self.shape)})"

    if TYPE_CHECKING:

        def _operator(self, other: Any = ...) -> Array: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _operator
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = _operator
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __lshift__ = __rshift__ = __rlshift__ = _operator
        __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __abs__ = __invert__ = _operator
        __eq__ = __ne__ = _operator  # type: ignore[assignment]


ARITHMETIC = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
]
RELATIONS = ["lt", "le", "gt", "ge", "eq", "ne"]
UNARY = ["neg", "pos", "abs", "invert"]


def define_operators(cls: type, method: Callable[[Any, bool], Callable[..., Any]], in_place: bool = True) -> None:
    """Give a class Python's operators. `method(function, reflected)` makes each, from its function in `operator`."""
    for name in [*ARITHMETIC, *RELATIONS, *UNARY, *(f"i{name}" for name in ARITHMETIC if in_place), "divmod"]:
        function = getattr(operator, f"__{name}__", divmod)
        setattr(cls, f"__{name}__", method(function, False))
        if name in ARITHMETIC or function is divmod:
            setattr(cls, f"__r{name}__", method(function, True))


def _operator(function: Any, reflected: bool) -> Callable[..., Any]:
    return lambda *operands: call(function, *operands[:: -1 if reflected else 1])


define_operators(Array, _operator, in_place=False)  # so that `+=` in a definition never writes to an argument


def new(node: Node, order: Order | None = None, scalar: bool = False) -> Array:
    """Return a new array that holds `node`, in C order by default. With `scalar`, a 0-d one is a NumPy scalar."""
    program = current()
    if not compiles(node.dtype):
        raise Unsupported(f"dtype {node.dtype} is not compiled")
    if isinstance(node.viewed, _CHANGING_MEMORY) or node.viewed.is_effect:
        node = program.graph.elementwise("copy", node)
    if not node.shape:
        return Array(Storage(program, node, ()), (), (), (), node.dtype, is_scalar=scalar)
    order = layout.c_order(node.ndim) if order is None else order
    strides = layout.dense_strides(node.shape, order, 0 if 0 in node.shape else node.dtype.itemsize)  # as NumPy's
    return Array(Storage(program, node, order), node.shape, ix.axes(node.shape), strides, node.dtype)


def ordered_like(model: Array, array: Array) -> Array:
    """Return a new array of a model's type of items with the byte order of that model."""
    return array if model.dtype.isnative else changed(array, dtype=model.dtype)


def as_python(number: Array) -> Array:
    return changed(new(number.node, scalar=True), is_python=True)


def from_caller(slot: int, value: np.ndarray | np.generic, sizes: tuple[Shape, layout.Strides] | None = None) -> Array:
    """Add an input to the current program. `sizes` gives its shape and strides, if they hold symbols."""
    array = np.asarray(value)
    shape, strides = sizes or (array.shape, array.strides)
    storage = current().input(slot, array, native(array.dtype), shape, strides)
    storage.is_scalar = array is not value
    return Array(
        storage, shape, ix.axes(shape), strides, array.dtype,
        writeable=is_writeable(array), warns_on_write=warns_on_write(array), is_scalar=array is not value,
    )  # fmt: skip


def result_order(ndim: int, operands: Sequence[Array]) -> Order:
    return layout.common_order(ndim, [(operand.shape, operand.strides) for operand in operands])
