"""The primitives, one class for each kind. A node is an immutable array value.

A node is made from its operands, shape and dtype, and then its own fields by keyword. Any extent, map or count may hold
symbols. The two kinds that hold a graph, `Repeat` and `Branch`, are in `regions.py`.

Complex values pass only through structural nodes, "copy", "where", "real", "imag", "complex" and contractions; 16-bit
floats only through structural nodes, "copy", "where", "cast" and "bitcast".
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import MISSING, dataclass, field, fields
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    NamedTuple,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    dataclass_transform,
)

import numpy as np

from jitfuse.base.errors import Source
from jitfuse.codegen.formats import PLAIN, ItemFormat
from jitfuse.codegen.index import Extent, Index, Symbol, Var, loop_variables, most
from jitfuse.ir.onednn import Call, Slide

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Shape: TypeAlias = tuple[Extent, ...]
Order: TypeAlias = tuple[int, ...]  # the axes from slowest to fastest in memory
Map: TypeAlias = tuple[Index, ...]  # a place in an array, in terms of `axis_vars` of another shape

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})
# Each says whether the exact result of an operation on two int64 lies outside that type.
OVERFLOWS = {f"{op}_overflows": op for op in ("add", "subtract", "multiply")}
_FLOAT = """divide sqrt floor ceil trunc rint copysign nextafter ldexp exp exp2 expm1 log log2 log10 log1p
    sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh cbrt hypot logaddexp logaddexp2
    erf erfc expit"""

# The dtype kinds of the operands that each takes. A name means what NumPy or SciPy means by it, except that
# "ldexp" takes its exponent as a float, and that an integer "power" treats a negative exponent as zero.
# "fma" is a * b + c, rounded once if the processor can.
# "makes_nan" and "makes_infinity" say whether their first operand is such a value, though the others are tamer.
ELEMENTWISE: dict[str, str] = {
    **dict.fromkeys(["copy", "where"], "biufcV"),
    **dict.fromkeys(["cast", "bitcast"], "biufV"),
    **dict.fromkeys(["real", "imag"], "c"),
    **dict.fromkeys(["complex", "fma", "makes_nan", "makes_infinity"], "f"),
    **dict.fromkeys([*COMPARISONS, "maximum", "minimum"], "biuf"),
    **dict.fromkeys(["add", "subtract", "multiply", "negative", "absolute", "power", "fmod"], "iuf"),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor", "invert"], "biu"),
    **dict.fromkeys(["floor_divide", "remainder", "left_shift", "right_shift", "bitwise_count", "gcd"], "iu"),
    **dict.fromkeys(OVERFLOWS, "i"),
    **dict.fromkeys(_FLOAT.split(), "f"),
}

# "argmax" and "argmin" reduce one axis, give int64, and cannot be scans. No axis that is reduced is empty.
FOLDS = frozenset(
    {"add", "multiply", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor", "argmax", "argmin"}
)

# The functions that can be taken from the C library, for float64.
LIBM = frozenset(
    """sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh exp exp2 expm1 log log2 log10
    log1p cbrt power erf erfc""".split()  # noqa: SIM905
)

_Given = TypeVar("_Given")
_Held = TypeVar("_Held")
_Kind = TypeVar("_Kind", bound="Node")

if TYPE_CHECKING:

    class _Converted(Generic[_Given, _Held]):
        """Tells the type checker that a field accepts one type and holds another."""

        def __get__(self, node: object, owner: object) -> _Held: ...

        def __set__(self, node: object, value: _Given) -> None: ...


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(field,))
def node_kind(cls: type[_Kind]) -> type[_Kind]:
    """Make a kind of node from a class whose annotations are its fields. Nodes compare by identity."""
    cls = dataclass(init=False, eq=False, repr=False, kw_only=True, match_args=False)(cls)
    cls.defaults = {own.name: own.default for own in fields(cls)[4:]}
    cls.allowed = frozenset(["source", *cls.defaults])
    cls.required = frozenset(name for name, default in cls.defaults.items() if default is MISSING)
    if "op" not in cls.defaults and "op" not in vars(cls):
        cls.op = cls.__name__.lower()
    return cls


class _Queries:
    """The questions that any node answers. A kind for which the answer varies has a field of that name."""

    op: str  # the operation, or else the name of the kind
    order: Order | None = None  # the order in which it must be stored
    visible: bool = False  # whether it is a new version of the caller's memory
    label: str = ""  # the name under which `explain` lists it, if that is not `op`
    picks: tuple[Var, ...] = ()  # the variables in its map that stand for the items of index operands
    format: ItemFormat = PLAIN  # of the memory of which it is the first version
    is_aligned: bool = True  # the same
    # The same. A container's columns have far more room than items, and Python may read them at any poll or callback.
    stays_on_host: bool = False
    known_symbols: frozenset[Symbol] | None = None  # a cache for `symbols.symbols_of`


@node_kind
class Node(_Queries):
    """An array value, with the line of the user's code that made it."""

    operands: _Converted[Iterable[Node], tuple[Node, ...]] = field(kw_only=False)
    shape: _Converted[Iterable[Extent], Shape] = field(kw_only=False)
    dtype: _Converted[DTypeLike, np.dtype] = field(kw_only=False)
    source: Source | None = None

    defaults: ClassVar[dict[str, object]]  # of the kind's own fields
    required: ClassVar[frozenset[str]]
    allowed: ClassVar[frozenset[str]]
    index_fields: ClassVar[tuple[str, ...]] = ()  # the fields that may hold symbols

    if not TYPE_CHECKING:  # one for all kinds, as generating one for each would add to the first call

        def __init__(self, operands, shape, dtype, **own):
            if not self.required <= own.keys() <= self.allowed:
                wrong = self.required - own.keys() | own.keys() - self.allowed
                raise TypeError(f"{type(self).__name__} lacks or does not take {', '.join(sorted(wrong))}")
            self.__dict__ = own
            self.operands, self.shape, self.dtype = tuple(operands), tuple(shape), np.dtype(dtype)

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}{list(self.shape)}>"

    def with_operands(self, operands: Iterable[Node]) -> Self:
        """Return a node like this one, on other operands."""
        copy = object.__new__(type(self))
        copy.__dict__ = self.__dict__ | {"operands": tuple(operands)}
        return copy

    def own_fields(self) -> Iterator[tuple[str, object]]:
        """Yield the name and value of each field of its kind that does not have its default."""
        for name, default in self.defaults.items():
            value = getattr(self, name)
            if default is MISSING or type(value) is not type(default) or value != default:
                yield name, value

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def extents(self) -> Shape:
        """The node's shape, and for a write its region too."""
        return self.shape

    @property
    def size(self) -> Extent:
        return math.prod(self.shape)

    @property
    def most_items(self) -> int:
        """The largest size that the node can have, whatever the values of its symbols."""
        return math.prod([extent if type(extent) is int else max(most(extent), 0) for extent in self.shape])

    @property
    def replaced(self) -> Node | None:
        """The version of a buffer that this one takes the place of."""
        return None

    @property
    def carried(self) -> tuple[Node, ...]:
        """The operands that a region or a move changes."""
        return ()

    @property
    def is_effect(self) -> bool:
        """True if the caller can tell that the node ran, and when."""
        return self.visible

    @property
    def is_irregular(self) -> bool:
        """True for an input whose memory only generated kernels can read in place."""
        return self.format != PLAIN or not self.is_aligned

    @property
    def viewed(self) -> Node:
        """The node whose items this one shows."""
        return self

    @property
    def literal(self) -> Any:
        """The NumPy scalar that every item equals, or None."""
        node = self.viewed
        return node.value[()] if isinstance(node, Constant) and node.shape == () else None


class Derivation(Protocol):
    """Computes an input once from frozen arrays; see `passes/frozen_work.py`."""

    node: Node  # the work
    sources: list[Input]
    recipe: tuple[int, int]  # a digest, which is the same in every plan that does this work

    def value(self, arrays: dict[Node, np.ndarray]) -> np.ndarray: ...

    def __call__(self, *arrays: np.ndarray) -> np.ndarray: ...


@node_kind
class Input(Node):
    """An array, a Python number or a generator of the call. When a body is compiled, its parameters become inputs."""

    slot: int = -1  # where the guards leave it; one that is derived, or stands for a parameter, has none
    strides: tuple[Extent, ...] = ()  # in the unit of its format, which is usually items
    format: ItemFormat = PLAIN
    is_aligned: bool = True
    frozen: bool = False
    derived: Derivation | None = None
    order: Order | None = None
    owned: bool = False  # whether the plan may overwrite it
    stays_on_host: bool = False

    index_fields = ("strides",)


@node_kind
class Constant(Node):
    """An array that is known while compiling."""

    value: np.ndarray


@node_kind
class Empty(Node):
    """Memory whose items may hold anything."""

    stays_on_host: bool = False


@node_kind
class Pure(Node):
    """A value that its operands and fields decide. Computing it never fails, whatever the operands hold."""


@node_kind
class Iota(Pure):
    """An int64 array in which each item is `expr` of its own position."""

    expr: Index

    op = "index"
    index_fields = ("expr",)


@node_kind
class Elementwise(Pure):
    """One of the operations in `ELEMENTWISE`. Operands broadcast, and a cast is a node of its own."""

    op: str = field()
    libm: bool = False  # whether it is the C library's function, with that function's exact bits
    order: Order | None = None  # makes a "copy" be stored
    packs: bool = False  # whether such a copy lays out weights for a product
    selects: bool = False  # whether it is a "where" whose first choice NumPy computes only for the true items
    may_wrap: bool = False  # whether it is a Python int that NumPy never gets, so that only its low bits may matter
    label: str = ""


@node_kind
class Reindex(Pure):
    """A view of its operand: out[i] = source[map(i)]."""

    map: Map

    index_fields = ("map",)

    @property
    def viewed(self) -> Node:
        return self.operands[0].viewed

    @property
    def may_overlap(self) -> bool:
        """True if two of its axes move along one of its operand's, as those of sliding windows do."""
        return any(len(loop_variables(index)) > 1 for index in self.map)


@node_kind
class Gather(Pure):
    """out[i] = source[map(i)], for the operands (source, *indices), where picks[k] stands for indices[k][i].

    A pick is clamped to its variable's range, so nothing reads outside an array. A `Check` does the raising.
    """

    map: Map
    picks: tuple[Var, ...] = field()

    index_fields = ("map", "picks")


@node_kind
class Concatenate(Pure):
    """The operands, joined along `axis`."""

    axis: int


@node_kind
class Reduce(Pure):
    """A reduction by one of `FOLDS` over `axes`, which stay with extent 1."""

    op: str = field()
    axes: tuple[int, ...]
    label: str = ""


@node_kind
class Scan(Pure):
    """An inclusive scan by one of `FOLDS` along `axis`."""

    op: str = field()
    axis: int


class GemmLoops(NamedTuple):
    """The loops in which the generated GEMM runs a `Contract`, whose first operand has the rows."""

    batch: tuple[Var, ...]
    rows: tuple[Var, ...]
    columns: tuple[Var, ...]
    depth: tuple[Var, ...]
    position: Map  # along each axis of the operands


@node_kind
class Contract(Pure):
    """The product of two operands, summed over their last `reduced` axes, which go."""

    op: str = "contract"  # the function that the user called
    reduced: int
    nest: GemmLoops | None = None  # set when the generated GEMM is chosen for it
    why: str = ""  # the reason for that choice
    prepared: bool = False  # whether the second operand is already packed for the GEMM
    skips_zeros: bool = False  # whether the GEMM looks for zeros in the first operand, and leaves their terms out


@node_kind
class Write(Node):
    """A new version of a buffer, for the operands (base, value, *indices): base[map(i)] = value[i] for i in `region`.

    If it is `masked`, a last bool operand broadcasts to the region, and an item is stored only where that holds.
    The other items are not touched, since another thread may own them.
    """

    op: str = "copy"
    map: Map
    region: Shape
    visible: bool = False
    masked: bool = False
    by_turns: bool = False  # whether the region's first axis is the turns of a loop, between which Ctrl-C may stop it

    @property
    def replaced(self) -> Node:
        return self.operands[0]

    @property
    def extents(self) -> Shape:
        return (*self.shape, *self.region)

    @property
    def indices(self) -> tuple[Node, ...]:
        return self.operands[2 : len(self.operands) - self.masked]

    @property
    def mask(self) -> Node | None:
        return self.operands[-1] if self.masked else None


@node_kind
class Update(Write):
    """A write to places that are all different, and do not depend on the data."""

    index_fields = ("map", "region")


@node_kind
class Scatter(Write):
    """A write with `picks` as in a `Gather`, done in C order. An op other than "copy" combines with the old item."""

    picks: tuple[Var, ...] = ()
    distinct: bool = False  # whether no item is written twice, so that any order will do

    index_fields = ("map", "region", "picks")


@node_kind
class After(Node):
    """The same memory as `version`, after a write to an input that overlaps it. The operands are (version, write)."""

    slot: int

    @property
    def replaced(self) -> Node:
        return self.operands[0]


@node_kind
class Effect(Node):
    """A node that is kept, and keeps its place among other effects, although nothing may use its value."""

    @property
    def is_effect(self) -> bool:
        return True


@node_kind
class Check(Effect):
    """Raises error(message.format(item, *size)) unless low <= item <= high. The operands are (value, *size).

    One whose error is None is a late guard: where it fails, the plan does not hold.
    """

    low: Extent
    high: Extent
    error: type[BaseException] | None
    message: str

    index_fields = ("low", "high")


class NativeDraw(NamedTuple):
    """The recipe by which generated code makes each item of a draw, in C order: a C function of the generator's state.

    The parameters of "random_uniform" and "random_bounded_uint64" are the user's low and high, and so are those of
    "random_interval", to whose result low is added.
    """

    function: str
    state_offset: int  # in the generator object
    parameters: tuple[int | np.generic, ...]  # each is the position of a 0-d operand, or a constant
    items: int | None = None  # how many it draws, unless only its result can tell


class ParallelDraw(NamedTuple):
    """The recipe by which many threads make a draw from PCG64: a standard distribution, scaled and shifted."""

    method: str  # "random", "standard_normal" or "standard_exponential"
    parameters: tuple[int | np.generic, ...]  # none, or those of `uniform`, `normal` or `exponential`, as above


@node_kind
class Host(Effect):
    """A call of `call(*arrays)`, which NumPy runs. Its results are `Item`s."""

    op: str = "host"  # the function that the user called
    call: Callable[..., Any]
    draws: bool = False  # whether its first operand is a generator, of dtype object
    fill: Callable[..., Any] | None = None  # makes the same draw into memory that exists
    native: NativeDraw | None = None  # makes the same draw, which then cannot raise, without Python
    parallel: ParallelDraw | None = None  # makes the same draw on a GPU


@node_kind
class Callback(Host):
    """A call of the user's own Python, in program order. `call(positions, *arrays)` gives the results that are used.

    It carries its first `memory_count` operands, which are the caller's memory, since that code may write there. The
    first as many results are their next versions. The call gets the other operands.
    """

    memory_count: int = 0
    number: int = 0  # which of the entry's callbacks it makes
    only_reports: bool = False  # whether it is known to leave the caller's memory alone

    @property
    def carried(self) -> tuple[Node, ...]:
        return self.operands[: self.memory_count]


@node_kind
class Mark(Effect):
    """A point in the plan: a call that fails after it has made the stores to objects that came before it."""


@node_kind
class Exit(Effect):
    """Ends the plan if a 0-d bool holds, and Python goes on with the values. The operands are (condition, *values).

    All earlier effects have then happened, and no later one. A poll is the last node of a repeat's body. It fires only
    if the runtime's time slice is up as well, and the plan usually goes on afterwards, so a pass may drop it.
    """

    number: int  # which of the entry's exits it takes; several nodes may have the same
    is_poll: bool = False


@node_kind
class Define(Node):
    """Makes its int64 0-d operand, clamped to the symbol's range, the value of `symbol`.

    That holds for the later nodes of the same graph and the bodies inside them, which depend on it with no edge.
    """

    symbol: Symbol


@node_kind
class Routine(Node):
    """A value that a fixed kernel makes, in a step of its own. It fuses with nothing, and never fails."""


@node_kind
class Compact(Routine):
    """The number of true items in a vector of bools, and then their positions in order.

    It is an int64 vector with one item more than its operand. The items after the last position may hold anything.
    """


@node_kind
class Search(Routine, Pure):
    """`np.searchsorted` for the operands (table, values), which are vectors of one dtype."""

    is_right: bool


@node_kind
class Native(Routine, Pure):
    """One of the runtime's routines, which `native.py` lists, on each row of a batch.

    The batch is the first `batch` axes of the node, and of each operand.
    """

    op: str = field()
    batch: int
    options: tuple[Index, ...] = ()
    ufunc: str = ""  # the full name of the one whose inner loop it calls
    parts: tuple[Shape, ...] = ()  # of a row, if that holds several results
    is_final: bool = False  # whether no pass may write it out

    index_fields = ("options", "parts")


@node_kind
class SmallProduct(Routine, Pure):
    """The product of two small matrices, by a kernel that a nest can take in."""

    op: str = field()  # the function that the user called


@node_kind
class Zeros(Routine):
    """An array of zeros, whose pages may not exist until they are used."""


@node_kind
class Move(Routine):
    """A new version of its operand, in place: base[map(i)] = base[origin(i)] for i in `region`, all read first.

    Both parts are blocks of memory with no gaps and with the same strides, so this holds only once layouts are final.
    """

    map: Map
    origin: Map
    region: Shape
    visible: bool = False

    index_fields = ("map", "origin", "region")

    @property
    def items(self) -> Extent:
        return math.prod(self.region)

    @property
    def replaced(self) -> Node:
        return self.operands[0]

    @property
    def carried(self) -> tuple[Node, ...]:
        return self.operands


class OneDnnReport(NamedTuple):
    """The operations, lines and notes that `explain` gives for a oneDNN step."""

    ops: tuple[str, ...]
    sources: tuple[Source, ...]
    notes: tuple[str, ...]


@node_kind
class OneDnn(Node):
    """A oneDNN primitive. Its operands are those of `call`."""

    op: str = field()  # the kind of the call
    call: Call
    order: Order = field()
    report: OneDnnReport | None = None  # a reorder has none


@node_kind
class GpuProduct(Node):
    """A product that one of NVIDIA's libraries computes, for the operands (a, b) or (a, b, addend).

    With no `slides` it is `a @ b` on three axes, by cuBLASLt; either batch may have extent 1. Otherwise cuDNN
    correlates the images `a` with the filters `b`. The shapes have the channels first, and give the number of groups.
    """

    op: str = field()  # the function that the user called
    order: Order = field()
    slides: tuple[Slide, ...] = ()
    epilogue: str = ""  # "bias" adds an item to each column or channel, and "residual" an array like the result
    allows_tf32: bool = False

    @property
    def multiply_adds(self) -> int:
        b = self.operands[1].shape
        return self.size * (math.prod(b[1:]) if self.slides else b[1])


@node_kind
class Parameter(Node):
    """A body's stand-in for the region's operand at `position`.

    While a body is being traced it has no position yet, and its one operand is the value that it has in this turn.
    """

    position: int = -1
    changes: bool = False  # while tracing: whether later turns are expected to have other values


@node_kind
class Item(Node):
    """The result at `position` of a host call or a region."""

    position: int
    visible: bool = False
    order: Order | None = None

    @property
    def replaced(self) -> Node | None:
        step = self.operands[0]
        return None if isinstance(step, Host) and not self.visible else step.operands[self.position]
