"""What a trace needs of the parts that are built on it: the interpreter, and the membrane's way in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, Protocol

import numpy as np

from jitfuse.base.errors import Reason
from jitfuse.frontend.phase import Need
from jitfuse.frontend.stand_ins.proxy import Handler
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.ops.core.program import Program


class FlowValues(Protocol):
    program: Program

    def traced(self, value: Any) -> Tracer: ...


class FlowLists(Protocol):
    def learn(self, value: Any) -> None: ...

    def from_outside(self, real: Any, slot: int) -> Handler | None: ...


class Flow(Protocol):
    """The interpreter that takes traced code along every path."""

    statements: int  # that it has traced

    @property
    def values(self) -> FlowValues: ...

    @property
    def lists(self) -> FlowLists: ...

    @property
    def is_conditional(self) -> bool: ...

    def call(self, function: FunctionType, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any: ...

    def before_operation(self) -> None: ...

    def has_native_handler(self) -> bool: ...

    def may_be_skipped(self) -> bool: ...

    def abort(self, reason: Reason, is_fatal: bool = False, need: Need | None = None) -> BaseException: ...

    def is_refusal(self, error: BaseException) -> bool: ...

    def discards_result(self) -> bool: ...

    def is_for_effect(self) -> bool: ...

    def settle_dtype(self, value: Tracer) -> np.dtype: ...

    def close(self) -> None: ...


class Wrappers(Protocol):
    """Runs the adapters for containers of arrays."""

    def concerns(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> bool: ...

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Any: ...

    def before_effect(self) -> None: ...

    def after_effect(self) -> None: ...


class WayIn(Protocol):
    """Wraps the objects that traced code reads from outside."""

    @property
    def wrapping(self) -> Wrappers: ...

    compares_identity: bool  # whether traced code uses `is` on something other than a literal
    handed_out: set[type]  # the classes that traced code has been given unwrapped

    def enter(self, code: CodeType) -> None: ...

    def plain(self, value: Any) -> Any: ...

    def as_arrays(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None
    ) -> tuple[Sequence[Any], Mapping[str, Any] | None]: ...

    def stored_at(self, owner: Any, slot: int, key: Any) -> Any: ...
