"""The function under construction: its jumps, its variables and their types, and the ways out of it.

Where Python would raise, or need more than 64 bits, the function backs out: the runtime undoes what it did, and
Python runs the loop from its start.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import numpy as np

from jitfuse.base import limits
from jitfuse.base.errors import Reason, Source, Unsupported
from jitfuse.codegen import builder
from jitfuse.codegen.builder import I64, Function, Module, Pointer, Variable, Vec
from jitfuse.translate import kinds, values
from jitfuse.translate.kinds import Type
from jitfuse.translate.outside import Itself, Outside
from jitfuse.translate.source import Definition
from jitfuse.translate.values import Known, Value

# As in runtime/translated/loop.cpp. From BACKED_OUT on, a status is the number of a reason.
FINISHED, INTERRUPTED, BACKED_OUT = range(3)
ARGUMENTS = ("run", "inputs", "outputs", "addresses", "new_array", "new_list", "reserve", "poll", "float32", "float64")

Types = dict[str, Type]  # of the variables. One that is left out is unbound.


@dataclass
class Learned:
    """What one pass over the loop leaves to the next. They go on until it no longer grows."""

    outside: Outside
    heads: dict[Hashable, Types] = field(default_factory=dict)  # of loops
    item: Type = ()  # of every list
    from_data: set[str] = field(default_factory=set)  # variables
    definitions: dict[CodeType, Definition | None] = field(default_factory=dict)  # of helpers
    has_grown: bool = True


@dataclass
class Label:
    name: str
    types: Types | None = None  # none while nothing jumps to it


def _joined(first: Types | None, second: Types) -> Types:
    if first is None:
        return dict(second)
    pairs = {name: (first.get(name, kinds.NOTHING), second.get(name, kinds.NOTHING)) for name in first | second}
    return {name: a if a == b else kinds.join(a, b) for name, (a, b) in pairs.items()}


class _InMemory(Variable):
    """Holds across jumps, which the builder's own variables do not."""

    def __init__(self, initial: Vec) -> None:
        self._slot, self._lanes = initial.fn.allocate(initial.dtype, initial.lanes), initial.lanes
        self.set(initial)

    @property
    def value(self) -> Vec:  # type: ignore[override]
        return self._slot.load(self._lanes)

    def set(self, value: Vec) -> None:
        self._slot.store(value.spread(self._lanes))


class Flow(Function):
    def __init__(self, module: Module, learned: Learned) -> None:
        super().__init__(module, "phase0")
        self.learned, self.outside = learned, learned.outside
        self.types: Types | None = {}  # none where the code cannot be reached
        self.source: Source | None = None
        self.reasons = [Reason("Python raises there, or needs more than 64 bits")]
        self.objections: list[Unsupported] = []  # to what every turn would come to
        self.given: dict[int, Value] = {}  # by their numbers outside
        self.written: set[int] = set()  # roots
        self.addresses: list[Hashable] = []
        self.writes = 0  # stores to arrays so far
        self.premise: Vec | None = None  # under which the numbers at hand are of the types that they are taken for
        self.computed: dict[Hashable, Vec] | None = None  # while several premises are tried
        self.likelihood = 1.0  # that a turn comes here
        self.saved = 0.0  # nanoseconds that Python would take for this turn so far
        self.works_on_large_arrays = self.looks_at_data = False
        self.loops = self.data_reads = 0
        self.place = ""  # names the call at hand, the same in every pass
        self.exit = self.label()
        self._entry: list[str] = []
        self._slots: dict[tuple[str, str], Pointer] = {}

    def sample(self, value: Known) -> Any:
        return self.outside.objects[value.number]

    def is_constant(self, value: Value) -> bool:
        """Whether it is the same object, or an equal string, whenever this translation is used."""
        return isinstance(value, Known) and isinstance(self.outside.fingerprint(value.number), Itself)

    def is_too_long(self) -> bool:
        return len(self._lines) > limits.TRANSLATED_INSTRUCTIONS

    def fresh_name(self) -> str:
        return self._fresh(".")

    def fresh_number(self) -> int:
        self._count += 1
        return self._count

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """For code with no branch, which runs before all else."""
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    # Memory and calls

    def pointer(self, address: Vec, dtype: np.dtype = I64) -> Pointer:
        return Pointer(self, self.emit(f"inttoptr {address} to ptr"), dtype)

    def address_of(self, pointer: Pointer) -> Vec:
        return self.value(f"ptrtoint ptr {pointer.ref} to i64", I64, 1)

    def address(self, what: Hashable) -> Vec:
        """One that is known only when the loop starts."""
        self.addresses += [what] * (what not in self.addresses)
        with self.at_entry():
            return self.words("addresses").at(self.addresses.index(what)).load()

    def words(self, name: str) -> Pointer:
        return self.argument(ARGUMENTS.index(name), I64)

    def call_at(self, function: Pointer, args: Sequence[Vec | int], dtype: np.dtype = I64) -> Vec:
        listed = ", ".join(str(self.index(arg)) for arg in args)
        return self.value(f"call {builder.type_of(dtype)} {function.ref}({listed})", dtype, 1)

    def ask_runtime(self, name: str, *args: Vec | int) -> Vec:
        return self.call_at(self.words(name), [self.address_of(self.words("run")), *args])

    def on_stack(self, words: Sequence[Vec]) -> Vec:
        memory = self.allocate(I64, len(words))
        for position, word in enumerate(words):
            memory.at(position).store(word)
        return self.address_of(memory)

    # Jumps

    def label(self) -> Label:
        return Label(self._fresh("label"))

    def _arrive(self, *labels: Label) -> None:
        assert self.types is not None
        for label in labels:
            label.types = _joined(label.types, self.types)
        self.types = None

    def jump(self, label: Label) -> None:
        if self.types is not None:
            self.do(f"br label %{label.name}")
            self._arrive(label)

    def branch(self, condition: Vec, yes: Label, no: Label) -> None:
        if condition.constant is not None:
            return self.jump(yes if condition.constant else no)
        self.do(f"br {condition}, label %{yes.name}, label %{no.name}")
        self._arrive(yes, no)

    def go_on_at(self, label: Label) -> bool:
        """Whether anything gets there."""
        self.jump(label)
        if label.types is not None:
            self._begin(label.name)
            self.types = dict(label.types)
        return self.types is not None

    def go_on_if(self, condition: Vec, otherwise: Label) -> bool:
        self.branch(condition, then := self.label(), otherwise)
        return self.go_on_at(then)

    @contextmanager
    def cycle(self, key: Hashable) -> Iterator[None]:
        """Goes back to the start of its body when it gets to the end."""
        head = Label(self._fresh("head"), self.learned.heads.get(key))
        self.go_on_at(head)
        assumed = head.types
        yield
        self.jump(head)
        assert head.types is not None
        self.learned.heads[key] = head.types
        self.learned.has_grown |= head.types != assumed

    @contextmanager
    def until(self) -> Iterator[Callable[[Vec], None]]:
        """A loop that carries nothing from turn to turn. Its body ends by giving the condition for leaving it."""
        head, done = self._fresh("until"), self._fresh("done")
        self.do(f"br label %{head}")
        self._begin(head)
        yield lambda condition: self.do(f"br {condition}, label %{done}, label %{head}")
        self._begin(done)

    # Backing out

    def status(self, why: str) -> int:
        self.reasons.append(Reason(why, self.source))
        return BACKED_OUT + len(self.reasons) - 1

    def back_out_if(self, condition: Vec, why: str = "") -> None:
        if condition.constant is not None and not condition.constant:
            return
        condition = condition.any() if self.premise is None else condition.any() & self.premise
        if why:
            return self.return_if(condition, self.status(why))
        self.do(f"br {condition}, label %back_out, label %{(fine := self._fresh('fine'))}, !prof !0")
        self._begin(fine)

    @contextmanager
    def attempt(self, failures: list[Unsupported]) -> Iterator[None]:
        """If its body cannot be translated, the function backs out when it gets there."""
        lines = len(self._lines)
        state = self._block, self.premise, self.computed, self.likelihood, self.source
        try:
            yield
        except Unsupported as failure:
            failure.__dict__.setdefault("source", self.source)
            failures.append(failure.with_traceback(None))  # whose frames would keep the user's objects alive
            del self._lines[lines:]
            self._block, self.premise, self.computed, self.likelihood, self.source = state
            self.finish(self.index(self.status(str(failure))))

    def finish(self, status: Vec) -> None:
        self.do(f"ret {status.to(builder.I32)}")
        self.types = None

    # Variables

    def slot(self, variable: str, name: str = "", dtype: np.dtype = I64) -> Pointer:
        """It starts as zero, which is the tag of a variable that is unbound."""
        if (variable, name) not in self._slots:
            slot = self._slots[variable, name] = Pointer(self, self._fresh("%slot"), dtype)
            stored = builder.type_of(slot._stored)
            self._prologue += [f"  {slot.ref} = alloca {stored}", f"  store {stored} zeroinitializer, ptr {slot.ref}"]
        return self._slots[variable, name]

    def variable(self, initial: Vec) -> Variable:
        return _InMemory(initial)

    def type_of(self, variable: str) -> Type:
        assert self.types is not None
        return self.types.get(variable, kinds.NOTHING)

    def store(self, variable: str, value: Value) -> None:
        for name, slot in values.taken_apart(self, value).items():
            self.slot(variable, name, slot.dtype).store(slot)

    def assign(self, variable: str, value: Value) -> None:
        assert self.types is not None
        self.types[variable] = values.type_of(value)
        self.store(variable, value)

    def unbind(self, variable: str) -> None:
        if self.types is not None:
            self.types.pop(variable, None)
            self.slot(variable, "tag").store(self.index(kinds.UNBOUND))

    def load(self, variable: str, type_: Type) -> values.Slots:
        return {name: self.slot(variable, name, dtype).load() for name, dtype in values.slot_dtypes(type_).items()}

    def read(self, variable: str, type_: Type = ()) -> Value:
        type_ = type_ or self.type_of(variable)
        if type_ == kinds.NOTHING:
            raise Unsupported(f"{variable.rpartition('.')[2]} is not bound")
        slots = self.load(variable, type_)
        if type_[0].tag == kinds.UNBOUND:
            self.back_out_if(slots["tag"].eq(kinds.UNBOUND))
        return values.put_together(type_[type_[0].tag == kinds.UNBOUND :], slots)

    def held_blocks(self) -> list[Vec]:
        """All that the loop has made and a variable may still hold."""
        assert self.types is not None
        places = [(variable, name) for variable, type_ in self.types.items() for name in _made_blocks(type_)]
        return [self.slot(*place).load() for place in dict.fromkeys(places)]

    def __str__(self) -> str:
        body = [*self._prologue, *self._entry, *self._lines, "back_out:", f"  ret i32 {BACKED_OUT}"]
        return "\n".join([f"define i32 @{self.name}(ptr %args, i64 %part, i64 %parts) #0 {{", "entry:", *body, "}"])


def _made_blocks(type_: Type) -> Iterator[str]:
    for kind in type_:
        if kinds.MADE in kind.roots:
            yield "block"
        for position, item in enumerate(kind.items):
            yield from (f"{position}.{name}" for name in _made_blocks(item))
