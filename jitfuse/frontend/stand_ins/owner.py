"""What every stand-in needs from the trace that owns it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from jitfuse.frontend.inspection.frames import Releaser


class WayOut(Protocol):
    """Gives real objects to code that is not traced."""

    escaped: dict[int, Any]  # containers made by traced code that the outside may have kept

    def unwrap(self, value: Any) -> Any: ...

    def copy_out(self, value: Any) -> Any: ...

    def note_likely_result(self, result: Any) -> None: ...

    def call_outside(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], keeps: bool, fresh: bool = False
    ) -> Any: ...


class Owner(Releaser, Protocol):
    finished: bool  # whether the call is over

    @property
    def outbound(self) -> WayOut: ...

    @property
    def flow(self) -> object: ...  # true while every path is traced

    @property
    def is_suspended(self) -> bool: ...  # whether an eager call is in a loop that runs without the membrane

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> Any: ...
