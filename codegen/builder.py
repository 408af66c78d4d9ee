"""Writes LLVM IR as text: typed vectors with Python's operators, and structured control flow.

The IR leaves here in SSA form with its invariants hoisted, so a kernel goes to LLVM's code generator with no
optimiser in between. That halves compile time.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.formats import PLAIN, ItemFormat
from jitfuse.codegen.jit import OPTIMISED

BOOL, I32, I64 = map(np.dtype, ("?", "i4", "i8"))
U8, U16, U32, U64, F32, F64 = map(np.dtype, ("u1", "u2", "u4", "u8", "f4", "f8"))


Operand: TypeAlias = "Vec | int | float"

# Each has one right answer, so LLVM may fold or rewrite it freely. Its `pow`, `exp` and the like do not.
_EXACT_INTRINSICS = {
    "bswap",
    "ceil",
    "copysign",
    "ctpop",
    "fabs",
    "floor",
    "fma",
    "rint",
    "smax",
    "smin",
    "sqrt",
    "trunc",
}


def is_real(dtype: np.dtype) -> bool:
    """Return whether the processor computes in this float type. 16-bit floats are carried as their bits."""
    return dtype.kind == "f" and dtype.itemsize >= 4


def type_of(dtype: np.dtype, lanes: int = 1) -> str:
    if is_real(dtype):
        item = "float" if dtype.itemsize == 4 else "double"
    else:
        item = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return item if lanes == 1 else f"<{lanes} x {item}>"


def _literal(value: Any, dtype: np.dtype) -> str:
    if is_real(dtype):
        with np.errstate(all="ignore"):
            return "0x" + struct.pack(">d", dtype.type(value)).hex()
    if dtype.kind == "b":
        return "true" if value else "false"
    if dtype.kind not in "iu":
        value = np.array(value, dtype).view(U16)
    half = 1 << (8 * dtype.itemsize - 1)
    return str((int(value) + half) % (2 * half) - half)


class Vec:
    """An SSA value of `lanes` items. In any operation, scalars and Python numbers are spread to the widest operand."""

    __slots__ = ("constant", "dtype", "fn", "lanes", "ref")

    def __init__(self, fn: Function, ref: str, dtype: np.dtype, lanes: int, constant: Any = None) -> None:
        self.fn, self.ref, self.dtype, self.lanes = fn, ref, dtype, lanes
        self.constant = constant  # the value of every lane, if that is known

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("a Vec has no value until the kernel runs")

    def like(self, value: Operand) -> Vec:
        return value if isinstance(value, Vec) else self.fn.const(value, self.dtype, self.lanes)

    def _binary(self, other: Operand, real: str, signed: str, unsigned: str = "", dtype: Any = None) -> Vec:
        a, b = aligned(self, other)
        opcode = real if is_real(a.dtype) else signed if a.dtype.kind == "i" else unsigned or signed
        return a.fn.value(f"{opcode} {a}, {b.ref}", a.dtype if dtype is None else dtype, a.lanes)

    def __add__(self, other: Operand) -> Vec:
        return self._binary(other, "fadd" + self.fn.float_flags, "add")

    def __sub__(self, other: Operand) -> Vec:
        return self._binary(other, "fsub" + self.fn.float_flags, "sub")

    def __mul__(self, other: Operand) -> Vec:
        return self._binary(other, "fmul" + self.fn.float_flags, "mul")

    def __truediv__(self, other: Operand) -> Vec:
        """Divide. Integers round towards zero, and trap as the processor does."""
        return self._binary(other, "fdiv" + self.fn.float_flags, "sdiv", "udiv")

    def __and__(self, other: Operand) -> Vec:
        return self._binary(other, "", "and")

    def __or__(self, other: Operand) -> Vec:
        return self._binary(other, "", "or")

    def __xor__(self, other: Operand) -> Vec:
        return self._binary(other, "", "xor")

    def __lshift__(self, other: Operand) -> Vec:
        return self._binary(other, "", "shl")

    def __rshift__(self, other: Operand) -> Vec:
        return self._binary(other, "", "ashr", "lshr")

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Vec:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Vec:
        return self.like(other) / self

    def __lt__(self, other: Operand) -> Vec:
        return self._binary(other, "fcmp olt", "icmp slt", "icmp ult", BOOL)

    def __le__(self, other: Operand) -> Vec:
        return self._binary(other, "fcmp ole", "icmp sle", "icmp ule", BOOL)

    def __gt__(self, other: Operand) -> Vec:
        return self._binary(other, "fcmp ogt", "icmp sgt", "icmp ugt", BOOL)

    def __ge__(self, other: Operand) -> Vec:
        return self._binary(other, "fcmp oge", "icmp sge", "icmp uge", BOOL)

    def eq(self, other: Operand) -> Vec:
        return self._binary(other, "fcmp oeq", "icmp eq", dtype=BOOL)

    def ne(self, other: Operand) -> Vec:
        return self._binary(other, "fcmp une", "icmp ne", dtype=BOOL)

    def isnan(self) -> Vec:
        return self._binary(0, "fcmp uno", "", dtype=BOOL)

    def __neg__(self) -> Vec:
        return self.fn.value(f"fneg {self}", self.dtype, self.lanes) if is_real(self.dtype) else 0 - self

    def __invert__(self) -> Vec:
        return self ^ -1

    def __abs__(self) -> Vec:
        return intrinsic("fabs", self) if is_real(self.dtype) else where(self < 0, -self, self)

    def bits(self, dtype: np.dtype) -> Vec:
        """Return the same bits as another type of the same size."""
        target = type_of(dtype, self.lanes)
        if target == self.type:
            return Vec(self.fn, self.ref, dtype, self.lanes)
        return self.fn.value(f"bitcast {self} to {target}", dtype, self.lanes)

    def to(self, dtype: np.dtype) -> Vec:
        """Convert as C does. A float outside an integer's range gives some fixed value."""
        if dtype == self.dtype:
            return self
        if dtype.kind == "b":
            return self.ne(0)
        wider = dtype.itemsize > self.dtype.itemsize or self.dtype.kind == "b"
        if is_real(self.dtype):
            opcode = (
                ("fpext" if wider else "fptrunc") if is_real(dtype) else "fptosi" if dtype.kind == "i" else "fptoui"
            )
        elif is_real(dtype):
            opcode = "sitofp" if self.dtype.kind == "i" else "uitofp"
        elif not wider and dtype.itemsize == self.dtype.itemsize:
            return self.bits(dtype)
        else:
            opcode = "trunc" if not wider else "sext" if self.dtype.kind == "i" else "zext"
        result = self.fn.value(f"{opcode} {self} to {type_of(dtype, self.lanes)}", dtype, self.lanes)
        return self.fn.value(f"freeze {result}", dtype, self.lanes) if opcode in ("fptosi", "fptoui") else result

    def spread(self, lanes: int) -> Vec:
        if self.lanes == lanes:
            return self
        assert self.lanes == 1, (self.lanes, lanes)
        if self.constant is not None:
            return self.fn.const(self.constant, self.dtype, lanes)
        return self.shuffle([0] * lanes)

    def lane(self, index: int | Vec) -> Vec:
        if self.lanes == 1:
            return self
        position = index if isinstance(index, Vec) else f"i32 {index}"
        return self.fn.value(f"extractelement {self}, {position}", self.dtype, 1)

    def shuffle(self, picks: Sequence[int], other: Vec | None = None) -> Vec:
        """Return the lanes numbered in `picks`. Those of `other`, which is as wide as this, follow our own."""
        if len(picks) == 1:
            return self.lane(picks[0]) if other is None or picks[0] < self.lanes else other.lane(picks[0] - self.lanes)
        kind = f"<{self.lanes} x {type_of(self.dtype)}>"
        first, second = (
            "poison"
            if v is None
            else v.ref
            if v.lanes > 1
            else self.fn.emit(f"insertelement {kind} poison, {v}, i32 0")
            for v in (self, other)
        )
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.fn.value(f"shufflevector {kind} {first}, {kind} {second}, {mask}", self.dtype, len(picks))

    def any(self) -> Vec:
        if self.lanes == 1:
            return self
        packed = self.fn.emit(f"bitcast {self} to i{self.lanes}")
        return self.fn.value(f"icmp ne i{self.lanes} {packed}, 0", BOOL, 1)


def aligned(*operands: Operand) -> list[Vec]:
    """Return the operands at one width. Python numbers take the type of the first Vec."""
    vectors = [v for v in operands if isinstance(v, Vec)]
    assert all(v.dtype == vectors[0].dtype for v in vectors), [v.dtype for v in vectors]
    lanes = max(v.lanes for v in vectors)
    return [vectors[0].like(v).spread(lanes) for v in operands]


def where(condition: Vec, yes: Operand, no: Operand) -> Vec:
    a, b = aligned(yes, no)
    lanes = max(a.lanes, condition.lanes)
    hint = ", !unpredictable !{}" if condition.lanes == 1 else ""  # or LLVM may turn it back into a branch
    return a.fn.value(f"select {condition}, {a.spread(lanes)}, {b.spread(lanes)}{hint}", a.dtype, lanes)


def _suffix(v: Vec) -> str:
    return (f"v{v.lanes}" if v.lanes > 1 else "") + ("f" if is_real(v.dtype) else "i") + str(8 * v.dtype.itemsize)


def intrinsic(name: str, *operands: Operand) -> Vec:
    """Call `llvm.<name>` on operands of one type."""
    assert name in _EXACT_INTRINSICS, name
    args = aligned(*operands)
    return args[0].fn.call(f"llvm.{name}.{_suffix(args[0])}", args, args[0].dtype, args[0].lanes)


def fma(a: Operand, b: Operand, c: Operand) -> Vec:
    """Return a * b + c, rounded once on a processor that can (`fn.cpu.has_fma`), and twice on another."""
    x, y, z = aligned(a, b, c)
    return intrinsic("fma", x, y, z) if x.fn.cpu.has_fma and is_real(x.dtype) else x * y + z


def overflows(op: str, a: Vec, b: Vec) -> Vec:
    """Return the processor's overflow flag for "add", "subtract" or "multiply" of two single int64."""
    name = f"@llvm.s{op[:3]}.with.overflow.i64"
    a.fn.module.declarations.add(f"declare {{i64, i1}} {name}(i64, i64)")
    pair = a.fn.emit(f"call {{i64, i1}} {name}({a}, {b})")
    return a.fn.value(f"extractvalue {{i64, i1}} {pair}, 1", BOOL, 1)


def pack(items: Sequence[Vec]) -> Vec:
    """Pack scalars into one vector."""
    if len(items) == 1:
        return items[0]
    result = Vec(items[0].fn, "poison", items[0].dtype, len(items))
    for lane, item in enumerate(items):
        result = result.fn.value(f"insertelement {result}, {item}, i32 {lane}", result.dtype, result.lanes)
    return result


def libm(name: str, *operands: Vec) -> Vec:
    """Call the C library's function, a lane at a time. `name` is that of the float64 version."""
    args = aligned(*operands)
    fn, dtype, lanes = args[0].fn, args[0].dtype, args[0].lanes
    if lanes == 1:
        return fn.call_libm(name, *args)
    slots = [fn.allocate(dtype, lanes) for _ in args]
    for slot, arg in zip(slots, args):
        slot.store(arg)
    with fn.loop(0, lanes) as lane:
        items = [slot.at(lane).load() for slot in slots]
        slots[0].at(lane).store(fn.call_libm(name, *items))
    return slots[0].load(lanes)


class Pointer:
    """The address of an item of `dtype`, or a vector of such addresses. It need not be aligned."""

    __slots__ = ("dtype", "fn", "format", "lanes", "ref")

    def __init__(self, fn: Function, ref: str, dtype: np.dtype, lanes: int = 1, format: ItemFormat = PLAIN) -> None:
        self.fn, self.ref, self.dtype, self.lanes, self.format = fn, ref, dtype, lanes, format

    def formatted(self, format: ItemFormat) -> Pointer:
        return Pointer(self.fn, self.ref, self.dtype, self.lanes, format)

    @property
    def _stored(self) -> np.dtype:
        if self.format.is_swapped:
            return np.dtype(f"u{self.dtype.itemsize}")
        return U8 if self.dtype.kind == "b" else self.dtype

    def _decoded(self, stored: Vec) -> Vec:
        return intrinsic("bswap", stored).bits(self.dtype) if self.format.is_swapped else stored.to(self.dtype)

    def _encoded(self, value: Vec) -> Vec:
        return intrinsic("bswap", value.bits(self._stored)) if self.format.is_swapped else value.to(self._stored)

    def at(self, offset: Vec | int) -> Pointer:
        offset = self.fn.index(offset)
        if offset.constant == 0:
            return self
        unit = U8 if self.format.is_packed else self._stored
        ref = self.fn.emit(f"getelementptr {type_of(unit)}, ptr {self.ref}, {offset}")
        return Pointer(self.fn, ref, self.dtype, offset.lanes, self.format)

    def unless(self, condition: Vec, other: Pointer) -> Pointer:
        """Return this address, or the other if a single condition holds."""
        ref = self.fn.emit(f"select {condition}, ptr {other.ref}, ptr {self.ref}, !unpredictable !{{}}")
        return Pointer(self.fn, ref, self.dtype, format=self.format)

    def load(self, lanes: int = 1) -> Vec:
        """Load `lanes` consecutive items, or one from each address of a vector, and touch nothing else."""
        stored = self._stored
        if self.lanes > 1:
            return pack([address.load() for address in self._each()])
        text = f"load {type_of(stored, lanes)}, ptr {self.ref}, align 1"
        return self._decoded(self.fn.value(text, stored, lanes))

    def reload(self) -> Vec:
        """Load one item from memory, even if the optimiser knows what was stored there."""
        stored = self._stored
        text = f"load volatile {type_of(stored)}, ptr {self.ref}, align 1"
        return self._decoded(self.fn.value(text, stored, 1))

    def store(self, value: Vec, streaming: bool = False) -> None:
        """Store a value. A streaming store bypasses the caches, and needs an address aligned to the vectors."""
        if self.lanes > 1:
            for lane, address in enumerate(self._each()):
                address.store(value.lane(lane))
            return
        stored = self._encoded(value)
        hint = f"align {self.fn.cpu.vector_bytes}, !nontemporal !1" if streaming else "align 1"
        self.fn.do(f"store {stored}, ptr {self.ref}, {hint}")

    def load_where(self, mask: Vec) -> Vec:
        """Load the lanes of a mask, and zero in the others, whose items need not exist."""
        zero = self.fn.const(0, self._stored, mask.lanes)
        return self._decoded(self.fn.value(self._masked("load", zero, mask), self._stored, mask.lanes))

    def store_where(self, mask: Vec, value: Vec) -> None:
        self.fn.do(self._masked("store", self._encoded(value), mask))

    def _masked(self, access: str, value: Vec, mask: Vec) -> str:
        args = [f"ptr {self.ref}", "i32 1", str(mask)]
        result, args = (value.type, [*args, str(value)]) if access == "load" else ("void", [str(value), *args])
        types = ["ptr", "i32", mask.type]
        types = [*types, value.type] if access == "load" else [value.type, *types]
        name = f"@llvm.masked.{access}.{_suffix(value)}.p0"
        self.fn.module.declarations.add(f"declare {result} {name}({', '.join(types)})")
        return f"call {result} {name}({', '.join(args)})"

    def copy_from(self, source: Pointer, items: Vec) -> None:
        name = "@llvm.memmove.p0.p0.i64"
        self.fn.module.declarations.add(f"declare void {name}(ptr, ptr, i64, i1)")
        nbytes = items * self.dtype.itemsize
        self.fn.do(f"call void {name}(ptr {self.ref}, ptr {source.ref}, {nbytes}, i1 false)")

    def prefetch(self) -> None:
        self.fn.module.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.fn.do(f"call void @llvm.prefetch.p0(ptr {self.ref}, i32 0, i32 3, i32 1)")

    def _each(self) -> Iterator[Pointer]:
        for lane in range(self.lanes):
            ref = self.fn.emit(f"extractelement <{self.lanes} x ptr> {self.ref}, i32 {lane}")
            yield Pointer(self.fn, ref, self.dtype, format=self.format)


class Mutable:
    """A value that may be assigned inside loops and branches begun after it was made."""

    def __init__(self, value: Vec) -> None:
        self.value = value

    def set(self, value: Vec) -> None:
        self.value = value.spread(self.value.lanes)


class Function:
    """An entry point `i32 name(ptr args, i64 part, i64 parts)`, in which thread `part` does its share."""

    def __init__(self, module: Module, name: str) -> None:
        self.module, self.name, self.cpu = module, name, module.cpu
        self.part, self.parts = Vec(self, "%part", I64, 1), Vec(self, "%parts", I64, 1)
        self.float_flags = ""
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._variables: list[Mutable] = []
        self._block = "entry"
        self._count = 0

    @property
    def block(self) -> str:
        """The label of the basic block that is being written."""
        return self._block

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append("  " + instruction)

    def emit(self, instruction: str) -> str:
        ref = self._fresh("%t")
        self._lines.append(f"  {ref} = {instruction}")
        return ref

    def value(self, instruction: str, dtype: np.dtype, lanes: int) -> Vec:
        return Vec(self, self.emit(instruction), dtype, lanes)

    def const(self, value: Any, dtype: np.dtype, lanes: int = 1) -> Vec:
        text = _literal(value, dtype)
        return Vec(self, text if lanes == 1 else f"splat ({type_of(dtype)} {text})", dtype, lanes, value)

    def vector(self, values: Sequence[Any], dtype: np.dtype) -> Vec:
        if len(values) == 1:
            return self.const(values[0], dtype)
        items = ", ".join(f"{type_of(dtype)} {_literal(value, dtype)}" for value in values)
        return Vec(self, f"<{items}>", dtype, len(values))

    def index(self, value: Vec | int) -> Vec:
        return value if isinstance(value, Vec) else self.const(value, I64)

    def call(self, name: str, args: Sequence[Vec], dtype: np.dtype, lanes: int, attributes: str = "") -> Vec:
        result, parameters = type_of(dtype, lanes), ", ".join(arg.type for arg in args)
        self.module.declarations.add(f"declare {result} @{name}({parameters}) {attributes}".rstrip())
        return self.value(f"call {result} @{name}({', '.join(map(str, args))})", dtype, lanes)

    def call_libm(self, name: str, *args: Vec) -> Vec:
        """Call the C library's maths function on scalars. `name` is that of the float64 version.

        LLVM may move the call, but not replace it: it would turn `pow(8.0, x)` into the far less exact `exp2(3 * x)`.
        """
        name += "f" if args[0].dtype == F32 else ""
        return self.call(name, args, args[0].dtype, 1, "nobuiltin nounwind willreturn speculatable memory(none)")

    def invoke(self, address: Vec, args: Sequence[Vec], dtype: np.dtype, filled: Pointer | None = None) -> Vec:
        """Call the C function at an int64 address. Of this function's memory it may touch only what is `filled`."""
        function = self.emit(f"inttoptr {address} to ptr")
        listed = ", ".join([*map(str, args), *([f"ptr nocapture {filled.ref}"] if filled else [])])
        attributes = "nounwind willreturn memory(argmem: readwrite, inaccessiblemem: readwrite)"
        return self.value(f"call {type_of(dtype)} {function}({listed}) {attributes}", dtype, 1)

    def fence_streaming_stores(self) -> None:
        """Make earlier streaming stores visible before any later store. On x86, LLVM's `fence` does not promise it."""
        if self.cpu.is_x86:
            self.module.declarations.add("declare void @llvm.x86.sse.sfence()")
            self.do("call void @llvm.x86.sse.sfence()")
        else:
            self.do("fence seq_cst")

    def argument(self, position: int, dtype: np.dtype) -> Pointer:
        slot = self.emit(f"getelementptr ptr, ptr %args, i64 {position}")
        return Pointer(self, self.emit(f"load ptr, ptr {slot}"), dtype)

    def allocate(self, dtype: np.dtype, count: int) -> Pointer:
        """Allocate stack memory, which is private to the thread."""
        ref = self._fresh("%stack")
        self._prologue.append(f"  {ref} = alloca [{count * dtype.itemsize} x i8], align 64")
        return Pointer(self, ref, dtype)

    def table(self, values: Sequence[Any], dtype: np.dtype) -> Pointer:
        items = ", ".join(f"{type_of(dtype)} {_literal(value, dtype)}" for value in values)
        tables = self.module.tables
        return Pointer(
            self, tables.setdefault(f"[{len(values)} x {type_of(dtype)}] [{items}]", f"@table{len(tables)}"), dtype
        )

    def variable(self, initial: Vec) -> Mutable:
        self._variables.append(Mutable(initial))
        return self._variables[-1]

    def _begin(self, block: str) -> None:
        self._block = block
        self._lines.append(f"{block}:")

    @contextmanager
    def carrying(self, variables: Iterable[Mutable]) -> Iterator[None]:
        """Let the loops and branches that are begun inside assign these variables, which were made elsewhere."""
        with self._always():
            self._variables += [variable for variable in variables if not self.carries(variable)]
            yield

    def carries(self, variable: Mutable) -> bool:
        return variable in self._variables

    @contextmanager
    def do_while(self) -> Iterator[Callable[[Vec], None]]:
        """Emit a loop that runs at least once. Its body ends by giving what this yields the condition for going on."""
        body, done, entry = self._fresh("loop"), self._fresh("done"), self._block
        carried = [(variable, variable.value, self._fresh("%phi")) for variable in self._variables]
        self.do(f"br label %{body}")
        self._begin(body)
        head = len(self._lines)
        for variable, before, ref in carried:
            variable.value = Vec(self, ref, before.dtype, before.lanes)
        with self._always():
            yield lambda condition: self.do(f"br {condition}, label %{body}, label %{done}")
        self._lines[head:head] = [
            f"  {ref} = phi {before.type} [{before.ref}, %{entry}], [{variable.value.ref}, %{self._block}]"
            for variable, before, ref in carried
        ]
        for variable, before, ref in carried:
            if variable.value.ref == ref:
                variable.value = before
        self._begin(done)

    @contextmanager
    def loop(self, start: Vec | int, stop: Vec | int, step: int = 1) -> Iterator[Vec]:
        """Emit `for counter in range(start, stop, step)`, with a positive step."""
        first, limit = self.index(start), self.index(stop)
        runs = first.constant is not None and limit.constant is not None and first.constant < limit.constant
        with self._always() if runs else self.when(first < limit):  # no optimiser would remove the test
            counter = self.variable(first)
            with self.do_while() as go_on_if:
                yield counter.value
                counter.set(counter.value + step)
                go_on_if(counter.value < limit)

    @contextmanager
    def _always(self) -> Iterator[None]:
        count = len(self._variables)
        yield
        del self._variables[count:]

    @contextmanager
    def when(self, condition: Vec, rare: bool = False) -> Iterator[None]:
        then, after, entry = self._fresh("then"), self._fresh("after"), self._block
        before = [variable.value for variable in self._variables]
        self.do(f"br {condition}, label %{then}, label %{after}{', !prof !0' if rare else ''}")
        self._begin(then)
        yield
        last = self._block
        self.do(f"br label %{after}")
        self._begin(after)
        del self._variables[len(before) :]
        for variable, old in zip(self._variables, before):
            if variable.value is not old:
                merged = f"phi {old.type} [{old.ref}, %{entry}], [{variable.value.ref}, %{last}]"
                variable.value = self.value(merged, old.dtype, old.lanes)

    def leave(self, status: int) -> None:
        self.do(f"ret i32 {status}")
        self._begin(self._fresh("never"))

    def return_if(self, condition: Vec, status: int) -> None:
        with self.when(condition, rare=True):
            self.leave(status)

    def _definition(self, head: str, *first: str) -> str:
        lines = [*self._prologue, *first, *self._lines]
        return "\n".join([f"define {head} #0 {{", "entry:", *lines, "  ret i32 0", "}"])

    def __str__(self) -> str:
        return self._definition(f"i32 @{self.name}(ptr %args, i64 %part, i64 %parts)")


# It keeps the integer registers, so that a cold call does not push a hot loop's values onto the stack. `preserve_allcc`
# would keep the vector registers too, but LLVM clears their upper halves as such a function returns.
_CALL_BACK = """define internal preserve_mostcc i32 @call_back(ptr %callback, i64 %step) cold noinline #0 {
  %run = load ptr, ptr %callback
  %has_ended = call i32 %run(ptr %callback, i64 %step)
  ret i32 %has_ended
}"""


class NestFunction(Function):
    """An entry point for the optimiser, which is told that the buffers lie apart. The callback follows them."""

    def __init__(self, module: Module, name: str) -> None:
        super().__init__(module, name)
        self.argument_count = 0
        self.exposed: list[Pointer] = []  # the buffers that the callback may touch

    def argument(self, position: int, dtype: np.dtype) -> Pointer:
        self.argument_count = max(self.argument_count, position + 1)
        return Pointer(self, f"%a{position}", dtype)

    def call_back(self, step: int) -> Vec:
        """Have the runtime run a step, or for 0 look for signals. The result says whether to return at once."""
        self.module.declarations.add(_CALL_BACK)
        return self.value(f"call preserve_mostcc i32 @call_back(ptr %callback, i64 {step})", I32, 1).ne(0)

    def __str__(self) -> str:
        entry, positions = Function(self.module, self.name), range(self.argument_count)
        arguments = [f"ptr {entry.argument(position, U8).ref}" for position in range(self.argument_count + 1)]
        entry.emit(f"call i32 @nest({', '.join(arguments)}, i64 %part, i64 %parts)")
        # Only a buffer whose address has escaped can be touched by a call.
        escapes = [f"  store volatile ptr {pointer.ref}, ptr %escaped" for pointer in self.exposed]
        parameters = ", ".join([*(f"ptr noalias %a{k}" for k in positions), "ptr %callback, i64 %part, i64 %parts"])
        head = f"internal i32 @nest({parameters}) noinline"
        return "\n".join([OPTIMISED, self._definition(head, "  %escaped = alloca ptr", *escapes), str(entry)])


class Module:
    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu
        self.functions: list[Function] = []
        self.declarations: set[str] = set()
        self.tables: dict[str, str] = {}

    def function(self, fastmath: bool = False, kind: type[Function] = Function) -> Function:
        self.functions.append(fn := kind(self, f"phase{len(self.functions)}"))
        fn.float_flags = " contract reassoc arcp" if fastmath else ""
        return fn

    def __str__(self) -> str:
        bits = 8 * self.cpu.vector_bytes
        return "\n".join([
            *(f"{name} = private constant {table}, align 64" for table, name in self.tables.items()),
            *map(str, self.functions),
            *sorted(self.declarations),
            f'attributes #0 = {{ nounwind "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}" }}',
            '!0 = !{!"branch_weights", i32 1, i32 2000}',
            "!1 = !{i32 1}",
        ])  # fmt: skip
