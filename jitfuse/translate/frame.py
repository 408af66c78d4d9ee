"""Names: those of the function that the loop is in, of the helpers that it calls, and of comprehensions."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from types import CodeType

from jitfuse.base.errors import Unsupported
from jitfuse.translate import inputs, kinds, outside, values
from jitfuse.translate.choices import Meeting
from jitfuse.translate.flow import Flow
from jitfuse.translate.iteration import Exits
from jitfuse.translate.values import Value

RESULT = ".result"  # the variable that a `return` in the loop itself assigns


def names_assigned(node: ast.AST) -> set[str]:
    return {name.id for name in ast.walk(node) if isinstance(name, ast.Name) and not isinstance(name.ctx, ast.Load)}


@dataclass(eq=False)
class Frame:
    flow: Flow
    code: CodeType
    prefix: str  # of its variables in the flow
    assigned: set[str]
    function: int = 0  # its number outside. The scope stands for the one that the loop is in.
    caller: Frame | None = None
    enclosing: Frame | None = None  # of a comprehension
    result: Meeting | None = None  # of a helper
    loops: list[Exits] = field(default_factory=list)
    first_types: dict[str, kinds.Type] = field(default_factory=dict)  # of those that were read as the loop found them

    def place(self, node: ast.AST) -> str:
        return f"{self.prefix}{id(node)}"

    @property
    def outermost(self) -> Frame:
        return self.caller.outermost if self.caller else self

    def assign(self, name: str, value: Value, is_from_data: bool) -> None:
        if name not in self.assigned:
            raise Unsupported(f"an assignment to {name}, which is not local")
        self.flow.assign(self.prefix + name, value)
        learned = self.flow.learned
        if is_from_data and self.prefix + name not in learned.from_data:
            learned.from_data.add(self.prefix + name)
            learned.has_grown = True

    def type_of(self, name: str) -> kinds.Type:
        """Until the loop assigns a variable of its own function, that is as the loop found it."""
        type_ = self.flow.type_of(self.prefix + name)
        is_as_found = type_[0].tag == kinds.UNBOUND and name in self.first_types
        return kinds.join(type_[1:], self.first_types[name]) if is_as_found else type_

    def _bring_in(self, name: str) -> None:
        try:
            value = inputs.follow(self.flow, outside.local, 0, name)
        except Unsupported:
            return
        self.first_types[name] = values.type_of(value)
        with self.flow.at_entry():
            self.flow.store(name, value)

    def read(self, name: str) -> Value:
        flow, code = self.flow, self.code
        if name in self.assigned:
            if not self.caller and self.type_of(name)[0].tag == kinds.UNBOUND:
                self._bring_in(name)
            flow.data_reads += self.prefix + name in flow.learned.from_data
            return flow.read(self.prefix + name, self.type_of(name))
        if self.enclosing:
            return self.enclosing.read(name)
        if name not in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            return inputs.follow(flow, outside.global_, self.function, name)
        if not self.caller:
            return inputs.follow(flow, outside.local, 0, name)
        if name not in code.co_freevars or name in self.outermost.assigned:
            raise Unsupported(f"{name}, which the loop assigns and a helper reads")
        return inputs.follow(flow, outside.cell, self.function, code.co_freevars.index(name))

    def is_inside(self, code: CodeType) -> bool:
        return self.code == code or (self.caller is not None and self.caller.is_inside(code))

    def clear(self) -> None:
        for name in sorted(self.assigned):
            self.flow.unbind(self.prefix + name)
