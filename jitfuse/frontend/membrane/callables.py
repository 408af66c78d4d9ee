"""Functions from outside: the user's are cloned, NumPy's are recorded, and a few of Python's are known to be pure."""

from __future__ import annotations

import functools
import itertools
import operator
import types
from collections.abc import Mapping
from typing import Any

from jitfuse._runtime import MISSING
from jitfuse.base import limits
from jitfuse.frontend.inspection import bytecode, kinds
from jitfuse.frontend.membrane import shadows
from jitfuse.frontend.membrane.default import DefaultHandler
from jitfuse.frontend.membrane.numpy_calls import call_numpy
from jitfuse.frontend.membrane.packages import Origin, origin_of
from jitfuse.frontend.phase import EAGER, PLANNING
from jitfuse.frontend.stand_ins.number import Number, calculate, is_arithmetic, is_number
from jitfuse.frontend.stand_ins.proxy import Proxy, WrapperProxy, handler_of
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.ops.core.registry import DEFINITIONS, Member

_ATTRIBUTES = {name: operator.attrgetter(name) for name in ("__name__", "__qualname__", "__doc__", "__module__")}
PARTIAL_PARTS = [operator.attrgetter(name) for name in ("func", "args", "keywords")]
_WRAPPED = operator.attrgetter("_function")


@functools.lru_cache(maxsize=2048)
def _has_percent(code: types.CodeType) -> bool:
    """Return whether the code has a `%` whose right operand is not a literal."""
    pairs = itertools.pairwise(bytecode.instructions_of(code))
    found = any(op.argrepr in ("%", "%=") and operand.opname != "LOAD_CONST" for operand, op in pairs)
    return found or any(map(_has_percent, bytecode.nested(code)))


class _Callable(DefaultHandler):
    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        if name in ("eq", "ne"):
            return NotImplemented
        return True if name == "bool" else super().special(name, args)


class Function(_Callable):
    """A Python function. It is guarded by its code and globals, so that a lambda made for each call still hits."""

    _code: types.CodeType | None = None  # that the clone was made from

    def guard(self) -> None:
        self.membrane.guard_function(self.real, self.slot)

    def attribute(self, name: str) -> Any:
        membrane = self.membrane
        if name in _ATTRIBUTES:
            return membrane.wrap(getattr(self.real, name), membrane.read("call", self.slot, _ATTRIBUTES[name]))
        if name.startswith("__"):
            return super().attribute(name)
        value = membrane.item(vars(self.real), membrane.read("instance_dict", self.slot, None), name, f".{name}")
        return getattr(self.real, name) if value is MISSING else value

    @property
    def public_name(self) -> str:
        return kinds.public_name(str(self.real.__module__), self.name)

    def objection(self, origin: Origin) -> str | None:
        code = self.real.__code__
        if origin is Origin.CLOSED:
            return f"a call of {self.public_name}"
        if not self.trace.flow and (how := bytecode.assigns_outside(code)) and not bytecode.bypass(code):
            self.trace.consider_flow(f"{self.name} {how}")
            return f"{self.name} {how}"
        if how := bytecode.bypass(code):
            return f"{self.name} {how}"
        if self.trace.phase is EAGER and self.membrane.scope(self.real).is_looked_into(code):
            return f"a call in {self.name} may look into its frame"
        return f"calls nested more than {limits.CALL_DEPTH} deep" if self.membrane.depth >= limits.CALL_DEPTH else None

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if self.trace.phase is EAGER and self.membrane.release.hot.note_use(self.real.__code__):
            real = self.trace.outbound.unwrap
            return self.real(*map(real, args), **{name: real(value) for name, value in kwargs.items()})
        trace, is_local = self.trace, bool(args) and type(args[0]) is Proxy and handler_of(args[0]).local
        if objection := self.objection(origin := origin_of(trace, self.real, is_local)):
            return trace.effect(objection, operator.call, (self.proxy, *args), kwargs)
        if origin is Origin.FOREIGN and not trace.foreign:
            with trace.following(self.real.__code__, self.public_name):
                result = self._follow(args, kwargs)
            trace.outbound.note_likely_result(result)
            return result
        return self._follow(args, kwargs)

    def _follow(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        membrane, code = self.membrane, self.real.__code__
        self.trace.note_crossing()
        self.trace.enter(code)
        if self._code is not code:
            self._allow_formatting(code)
            self._clone, self._code = self._cloned(), code
        if self.trace.phase is not PLANNING or not self._has_defaults:
            self._wrap_defaults(self._clone)
        if self.trace.phase is EAGER:
            args, kwargs = membrane.release.arguments(self.real, args, kwargs)
        elif args and code.co_argcount:
            args = (membrane.in_role(args[0], lambda: bytecode.role_of(code, code.co_varnames[0])), *args[1:])
        membrane.depth += 1
        try:
            return self.trace.flow.call(self._clone, args, kwargs) if self.trace.flow else self._clone(*args, **kwargs)
        finally:
            membrane.depth -= 1

    def _allow_formatting(self, code: types.CodeType) -> None:
        """Keep proxies of tuples from code that may write `text % items`, which works only on a real tuple."""
        if _has_percent(code):
            self.trace.history.variation.may_format = True
            if self.membrane.has_tuple_proxy:
                self.trace.go_eager(f"{self.name} may format a tuple that is data")

    def _cloned(self) -> types.FunctionType:
        real, membrane, code = self.real, self.membrane, self.real.__code__
        membrane.compares_identity |= bytecode.compares_identity(code)
        cells = [membrane.cell(real, self.slot, position) for position in range(len(code.co_freevars))]
        history = self.trace.history
        history.loops.traced.setdefault(code)
        code = history.loops.for_tracing(real) if history.compiles_loops and not self.trace.flow else code
        clone = types.FunctionType(code, membrane.scope(real), real.__name__, None, tuple(cells))
        clone.__qualname__ = real.__qualname__
        self._has_defaults = False
        return clone

    def _wrap_defaults(self, clone: types.FunctionType) -> None:
        """Give a clone wrapped defaults. Having none needs no guard: a call that would use a later one fails now."""
        real, membrane = self.real, self.membrane
        self._has_defaults = True
        if real.__defaults__:
            slot = membrane.read("defaults", self.slot, False, " defaults")
            clone.__defaults__ = membrane.wrap(real.__defaults__, slot)
        if real.__kwdefaults__:
            slot = membrane.read("defaults", self.slot, True, " defaults")
            clone.__kwdefaults__ = {
                name: membrane.item(real.__kwdefaults__, slot, name) for name in real.__kwdefaults__
            }
        if self.trace.phase is EAGER:
            clone.__defaults__, clone.__kwdefaults__ = real.__defaults__, real.__kwdefaults__


class CompiledFunction(_Callable):
    """Another compiled function, which joins this trace."""

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return self.membrane.wrap(self.real._function, self.membrane.read("call", self.slot, _WRAPPED))(*args, **kwargs)

    def attribute(self, name: str) -> Any:
        if name not in (*_ATTRIBUTES, "__wrapped__"):
            return super().attribute(name)
        return self.membrane.item(
            vars(self.real), self.membrane.read("instance_dict", self.slot, None), name, f".{name}"
        )


class Partial(_Callable):
    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        membrane = self.membrane
        parts = (
            membrane.wrap(part(self.real), membrane.read("call", self.slot, part), lambda: "called")
            for part in PARTIAL_PARTS
        )
        function, first, keywords = parts
        return function(*first, *args, **{**keywords, **kwargs})


class _Known(_Callable):
    is_guarded_by_identity = True
    leads_to_users_code = False

    def attribute(self, name: str) -> Any:
        value = getattr(self.real, name)
        return value if kinds.is_inert(value) else super().attribute(name)

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        return hash(self.real) if name == "hash" else super().special(name, args)


class Shadowed(_Known):
    """A builtin function, such as `len`, that has a shadow."""

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return shadows.FUNCTIONS[self.real](self.trace, *args, **kwargs)


class NumPy(_Known):
    """A function or ufunc that may be compiled or folded, or an object such as `np.mgrid`."""

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return call_numpy(self.trace, self.real, args, kwargs)

    def attribute(self, name: str) -> Any:
        is_method = not name.startswith("_") and callable(getattr(self.real, name))
        return self.bound(name) if is_method else super().attribute(name)

    def call_method(self, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return call_numpy(self.trace, Member(self.real, name), args, kwargs)

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        if name == "getitem":
            return self.trace.apply(Member(self.real, "__getitem__"), args)
        return super().special(name, args)


class Maths(_Known):
    """A function of the `math` or `cmath` module."""

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if not kwargs and Number in map(type, args) and all(map(is_number, args)):
            return calculate(self.trace, self.real, args)
        if (
            not kwargs
            and self.real in DEFINITIONS
            and (is_arithmetic(self.trace, args) or WrapperProxy in map(type, args))
        ):
            return self.trace.apply(self.real, args)
        trace = self.trace
        if Tracer in map(type, args) and (trace.flow or trace.lessons.wants_samples or trace.may_want_flow):
            return trace.effect(f"a call of math.{self.name}", self.real, args, kwargs, keeps=False)
        return self.real(*args, **kwargs)


class ReadOnlyEffect(_Known):
    """An effect, such as `print`, that neither keeps nor changes its arguments."""

    leads_to_users_code = True  # through `__str__`, after which cells must be brought up to date

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return self.trace.effect(f"a call of {self.name}", self.real, args, kwargs, keeps=False)
