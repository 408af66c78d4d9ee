"""Parts of the standard library that are written in C or look at the interpreter, and that only compute."""

from __future__ import annotations

import functools
import gc
import importlib
import inspect
import logging
import operator
import re
import sys
import types
from collections.abc import Mapping
from typing import Any

from jitfuse._runtime import MISSING, Hooks
from jitfuse.frontend.inspection import frames, kinds
from jitfuse.frontend.membrane.default import DefaultHandler
from jitfuse.frontend.phase import PLANNING, Need
from jitfuse.frontend.stand_ins.number import Number, pinned
from jitfuse.frontend.stand_ins.proxy import PROXIES, handler_of

_LEVELS = {getattr(logging.Logger, name): getattr(logging, name.upper()) for name in ("debug", "info", "warning")}


class _Standard(DefaultHandler):
    """Outside a plan, or with arguments that `_traced` has no use for, a call is an effect."""

    is_guarded_by_identity = True

    def _traced(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        found = self._traced(*args, **kwargs) if self.trace.phase is PLANNING and self.slot is not None else MISSING
        return super().call(args, kwargs) if found is MISSING else found

    def attribute(self, name: str) -> Any:
        if name not in ("__name__", "__qualname__", "__doc__", "__module__", "__wrapped__"):
            return super().attribute(name)
        return self.membrane.wrap(value := getattr(self.real, name), self.membrane.constant(value))

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        return True if name == "bool" else NotImplemented if name in ("eq", "ne") else super().special(name, args)

    def _constant(self, value: Any) -> Any:
        """Return the real object for an argument, guarded to be the same on every call, or MISSING."""
        if type(value) is tuple:
            items = tuple(map(self._constant, value))
            return MISSING if any(item is MISSING for item in items) else items
        if type(value) not in PROXIES:
            return (
                pinned(value)
                if type(value) is Number or issubclass(type(value), type) or kinds.is_inert(value)
                else MISSING
            )
        handler = handler_of(value)
        if handler.slot is None or type(handler.real).__hash__ is not object.__hash__:
            return MISSING
        self.membrane.test("is", handler.slot, handler.real)
        return handler.real


class Cached(_Standard):
    """A function under `functools.cache` or `lru_cache`. The guards take its result from the cache on each call."""

    def _entry(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[Any, Any], Any]:
        """Return the cache, and the key that a call has there. Python has no other way to ask without calling."""
        parts = [part for part in gc.get_referents(self.real) if part is not vars(self.real)]
        cache: dict[Any, Any] = next((part for part in reversed(parts) if type(part) is dict), {})
        mark = [part for part in parts if type(part) is object][-1:]  # which comes before the keywords
        key = (*args, *mark, *(part for pair in kwargs.items() for part in pair)) if kwargs else args
        if self.real.cache_parameters()["typed"]:
            return cache, (*key, *map(type, (*args, *kwargs.values())))
        return cache, key[0] if len(key) == 1 and type(key[0]) in (str, int) else key

    def _traced(self, /, *args: Any, **kwargs: Any) -> Any:
        trace, membrane = self.trace, self.membrane
        if (given := self._constant((args, tuple(kwargs.values())))) is MISSING:
            return MISSING
        call = functools.partial(self.real, *given[0], **(named := dict(zip(kwargs, given[1]))))
        cache, key = self._entry(given[0], named)
        if key not in cache and trace.has_done_nothing:  # so that a trace which starts again repeats nothing
            with Hooks(on=False):
                frames.call_from_traced_line(call, (), {})
        if key not in cache:
            trace.give_up_plan(f"a call of {self.name}", need=Need.ARRAYS)
            return MISSING
        guards, shown = trace.guards, [repr(arg) if kinds.is_inert(arg) else "..." for arg in given[0]]
        guards.test(
            "is",
            [guards.read("call", [], functools.partial(operator.contains, cache, key), same_as=(id(cache), key))],
            True,
        )
        slot = guards.read("call", [], call, f"{self.name}({', '.join(shown)})", same_as=(self.real, key))
        return membrane.wrap(call(), slot, lambda: frames.role(of_result=True))


class Pure(_Standard):
    """A function whose result depends on its arguments alone, and cannot change. It is worked out for constants."""

    def _traced(self, /, *args: Any, **kwargs: Any) -> Any:
        if (given := self._constant((args, tuple(kwargs.values())))) is MISSING:
            return MISSING
        with Hooks(on=False):
            return self._as_traced(self.real(*given[0], **dict(zip(kwargs, given[1]))))

    def _as_traced(self, value: Any) -> Any:
        """Wrap a result. Its lists and dicts are new ones on each call, and so belong to traced code."""
        if kinds.is_namedtuple(kind := type(value)):
            return tuple.__new__(kind, map(self._as_traced, value))
        if kind in (list, dict):
            return (
                list(map(self._as_traced, value)) if kind is list else {k: self._as_traced(x) for k, x in value.items()}
            )
        return value if kinds.is_inert(value) else self.membrane.wrap(value, self.membrane.constant(value, self.name))


class Signature(Pure):
    """A function such as `inspect.signature`, which reads the code and defaults of a function and all that it wraps."""

    def _traced(self, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or type(args[0]) not in PROXIES or (slot := handler_of(args[0]).slot) is None:
            return MISSING
        function, membrane = handler_of(args[0]).real, self.membrane
        while function is not MISSING:
            if type(function) is not types.FunctionType:
                return MISSING
            membrane.test("function", slot, (function.__code__, function.__globals__))
            for by_name, defaults in enumerate((function.__defaults__, function.__kwdefaults__)):
                membrane.test(
                    "is", membrane.read("defaults", slot, bool(by_name)), MISSING if defaults is None else defaults
                )
            own = membrane.read("instance_dict", slot, None)
            membrane.test(
                "is", membrane.read("item", own, "__signature__"), vars(function).get("__signature__", MISSING)
            )
            slot, function = membrane.read("item", own, "__wrapped__"), vars(function).get("__wrapped__", MISSING)
            membrane.test("is", slot, function)
        return super()._traced(*args, **kwargs)


class ImportModule(_Standard):
    def _traced(self, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or kwargs or type(args[0]) is not str or sys.modules.get(args[0]) is None:
            return MISSING
        return self.membrane.item(sys.modules, self.membrane.constant(sys.modules), args[0], args[0])


class Log(_Standard):
    """A method of a logger, which does nothing while its level is switched off."""

    def _traced(self, /, *args: Any, **kwargs: Any) -> Any:
        logger = handler_of(args[0]) if len(args) > 1 and type(args[0]) in PROXIES else None
        if not logger or logger.slot is None or type(logger.real) not in (logging.Logger, logging.RootLogger):
            return MISSING
        guards, level = self.trace.guards, _LEVELS[self.real]
        with Hooks(on=False):
            if logger.real.isEnabledFor(level):
                return MISSING
        guards.test(
            "is",
            [guards.calculate(logging.Logger.isEnabledFor, logger.slot, guards.constant(level, str(level)))],
            False,
        )
        return None


_FUNCTIONS: dict[Any, type[DefaultHandler]] = {
    inspect.signature: Signature,
    inspect.getfullargspec: Signature,
    importlib.import_module: ImportModule,
    **dict.fromkeys(_LEVELS, Log),
    **dict.fromkeys([re.compile, re.escape, re.sub, sys.intern], Pure),
}


def handler_for(value: Any) -> type[DefaultHandler] | None:
    if type(value) is functools._lru_cache_wrapper:
        return Cached
    return _FUNCTIONS.get(value) if type(value) in (types.FunctionType, types.BuiltinFunctionType) else None
