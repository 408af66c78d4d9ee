"""Rewrites a step's kernel as statements of a nest, over the places where the nest keeps each memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TypeAlias

from jitfuse.codegen import index as ix
from jitfuse.codegen.loops import (
    Assign,
    Body,
    Buffer,
    Compute,
    Fold,
    If,
    Immediate,
    Load,
    Loop,
    Position,
    Prefetch,
    Read,
    Statement,
    Store,
    Variable,
    walk,
)

Home: TypeAlias = Variable | Buffer


def load(name: str, home: Home, address: ix.Index = 0) -> Statement:
    return Read(name, home) if isinstance(home, Variable) else Load(name, home, address)


def store(home: Home, address: ix.Index, value: str, mask: str = "") -> Statement:
    if isinstance(home, Buffer):
        return Store(home, address, value, mask=mask)
    return If(mask, (Assign(home, value),)) if mask else Assign(home, value)


class Inliner:
    """Gives one kernel's values and scratch new names, and moves each argument to a home and an offset in items."""

    def __init__(self, places: Mapping[Buffer, tuple[Home, int]], fresh: Callable[[str], str]) -> None:
        self._places, self._fresh = dict(places), fresh
        self._names: dict[str, str] = {}

    def _name(self, name: str) -> str:
        if name not in self._names:
            self._names[name] = self._fresh("v")
        return self._names[name]

    def _index(self, index: ix.Index) -> ix.Index:
        picks = [var for var in ix.variables(index) if var.text in self._names and not isinstance(var, ix.Symbol)]
        return ix.substitute(index, {var: ix.Var(self._names[var.text], var.extent).index for var in picks})

    def _place(self, access: Load | Store | Prefetch) -> tuple[Home, ix.Index]:
        if access.buffer not in self._places:
            self._places[access.buffer] = replace(access.buffer, name=self._fresh("row")), 0
        home, offset = self._places[access.buffer]
        address = self._index(access.address)
        return home, address + offset if offset else address

    def _combining(self, combine: Store) -> Iterator[Statement]:
        (home, address), value = self._place(combine), self._name(combine.value)
        mask = combine.mask and self._name(combine.mask)
        if isinstance(home, Buffer):
            yield Store(home, address, value, mask=mask, op=combine.op)
            return
        old, new = self._fresh("v"), self._fresh("v")
        yield from (Read(old, home), Compute(new, home.dtype, combine.op, (old, value)), store(home, 0, new, mask))

    def body(self, body: Body) -> Iterator[Statement]:
        name = self._name
        for statement in body:
            match statement:
                case Immediate():
                    yield replace(statement, name=name(statement.name))
                case Position():
                    yield Position(name(statement.name), self._index(statement.index))
                case Compute():
                    yield Compute(name(statement.name), statement.dtype, statement.op, tuple(map(name, statement.args)))
                case Fold():
                    yield replace(statement, name=name(statement.name), value=name(statement.value))
                case Load():
                    yield load(name(statement.name), *self._place(statement))
                case Store(op=op) if op:
                    yield from self._combining(statement)
                case Store():
                    yield store(*self._place(statement), name(statement.value), statement.mask and name(statement.mask))
                case Loop() if ix.same_form(statement.extent, 1) and not statement.folds:
                    yield from self.body(statement.body)
                case Loop():
                    inner = tuple(self.body(statement.body))
                    has_one_item = any(isinstance(each, Assign) for each in walk(inner))  # which a register holds
                    yield replace(statement, body=inner, lanes=1 if has_one_item else statement.lanes)
                case Prefetch():
                    home, address = self._place(statement)
                    yield from [Prefetch(home, address)] if isinstance(home, Buffer) else []
