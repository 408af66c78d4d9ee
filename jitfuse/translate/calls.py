"""Translates calls. A user's function is translated where it is called."""

from __future__ import annotations

import ast
import math
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitfuse._runtime import Dispatcher
from jitfuse.base.errors import Unsupported
from jitfuse.translate import inputs, kinds, outside, source, values, worth
from jitfuse.translate.choices import Meeting, settled, split
from jitfuse.translate.expressions import Expressions
from jitfuse.translate.frame import Frame
from jitfuse.translate.library import registry
from jitfuse.translate.operations import Bound
from jitfuse.translate.values import NONE, Known, List, Number, Value

_TO_INT = (int, round, math.floor, math.ceil)
_GENERATORS = (np.random.Generator, np.random.RandomState)


def _is_float(value: Value) -> bool:
    tags = [kind.tag for kind in values.type_of(value)] if values.is_number(value) else []
    return any(np.dtype(kinds.NUMBER_TYPES[tag]).kind == "f" for tag in tags)


class Call:
    def __init__(self, caller: Expressions, node: ast.Call, run: Callable[[Frame, Sequence[ast.stmt]], None]) -> None:
        """`run` translates a helper's body."""
        self.frame, self.flow, self.node, self._run = caller.frame, caller.flow, node, run
        self.name = ast.unparse(node.func)
        if any(keyword.arg is None for keyword in node.keywords):
            raise Unsupported("a call with **")
        self.function, reads = caller.value(node.func), self.flow.data_reads
        self.args = list(map(caller.value, node.args))
        self.kwargs = {str(keyword.arg): caller.value(keyword.value) for keyword in node.keywords}
        self.has_data = self.flow.data_reads > reads

    def value(self) -> Value:
        if isinstance(self.function, Bound):
            return split(self.flow, lambda receiver: self._method(receiver, self.function.name), self.function.receiver)
        return self._of(self.function, self.args)

    def _library(self, function: Any, args: Sequence[Value]) -> Value:
        self.flow.place = self.frame.place(self.node)
        self.flow.looks_at_data |= function in _TO_INT and self.has_data and any(map(_is_float, args))
        return registry.call(self.flow, function, self.name, args, self.kwargs)

    def _method(self, receiver: Value, name: str) -> Value:
        owner: type = np.ndarray if values.is_array(receiver) else list if isinstance(receiver, List) else Number
        if isinstance(receiver, Known):
            owner = type(self.flow.sample(receiver))
        if owner is Number and not values.is_number(receiver):
            raise Unsupported(f"a call of {self.name}")
        return self._library(registry.Method(owner, name), [receiver, *self.args])

    def _of(self, function: Value, args: Sequence[Value]) -> Value:
        flow = self.flow
        if flow.is_constant(function):
            return self._library(flow.sample(function), args)
        if not isinstance(function, Known):
            raise Unsupported(f"a call of {self.name}")
        real, number = flow.sample(function), function.number
        if type(real) is Dispatcher:
            return self._of(inputs.follow(flow, getattr, number, "_function"), args)
        if type(real) in (types.MethodType, types.BuiltinFunctionType):
            owner = inputs.follow(flow, getattr, number, "__self__")
            if isinstance(owner, List) or (isinstance(owner, Known) and type(flow.sample(owner)) in _GENERATORS):
                return self._method(owner, self._name_of(function))
            if type(real) is types.MethodType:
                return self._of(inputs.follow(flow, getattr, number, "__func__"), [owner, *args])
        if type(real) is not types.FunctionType:
            raise Unsupported(f"a call of {self.name}")
        return self._inlined(real, number, args)

    def _name_of(self, method: Known) -> str:
        """Of a method that is written in C."""
        real = self.flow.sample(method)
        if type(real) is types.MethodType and not self.flow.is_constant(
            inputs.follow(self.flow, getattr, method.number, "__func__")
        ):
            raise Unsupported(f"a call of {self.name}")
        return real.__name__

    def _parameters(self, arguments: ast.arguments, number: int, args: Sequence[Value]) -> dict[str, Value]:
        positional = [arg.arg for arg in (*arguments.posonlyargs, *arguments.args)]
        named = [arg.arg for arg in (*arguments.args, *arguments.kwonlyargs)]
        given = dict(zip(positional, args))
        is_stray = len(args) > len(positional) or any(name in given or name not in named for name in self.kwargs)
        if arguments.vararg or arguments.kwarg or is_stray:
            raise Unsupported(f"a call of {self.name} with these arguments")
        given |= self.kwargs
        defaults: dict[str, int | str] = {name: at - len(positional) for at, name in enumerate(positional)}
        for name, key in (defaults | {arg.arg: arg.arg for arg in arguments.kwonlyargs}).items():
            if name not in given:
                given[name] = inputs.follow(self.flow, outside.default, number, key)
        return {name: settled(self.flow, value) for name, value in given.items()}

    def _inlined(self, function: types.FunctionType, number: int, args: Sequence[Value]) -> Value:
        flow, code = self.flow, function.__code__
        definitions = flow.learned.definitions
        if code not in definitions:
            definitions[code] = source.definition_of(code, function.__globals__)
        if (definition := definitions[code]) is None:
            raise Unsupported(f"a call of {self.name}, whose source is not at hand")
        if self.frame.is_inside(definition.code) or flow.is_too_long():
            raise Unsupported(f"a call of {self.name}, which recurs or makes the loop too long")
        code, place = definition.code, flow.source
        names, result = {*code.co_varnames, *code.co_cellvars}, Meeting(flow)
        frame = Frame(flow, code, f"{self.frame.place(self.node)}.", names, number, self.frame, result=result)
        parameters = self._parameters(definition.node.args, number, args)
        frame.clear()
        for name, value in parameters.items():
            frame.assign(name, value, self.has_data)
        worth.save(flow, worth.A_CALL)
        self._run(frame, definition.node.body)
        if flow.types is not None:
            result.arrive(NONE)
        flow.source = place
        value = result.value(flow.objections)
        frame.clear()
        return value
