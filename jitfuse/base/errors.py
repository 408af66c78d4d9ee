"""The compiler's exception and warning, and the reasons that it gives for not compiling."""

import inspect
import os
from dataclasses import dataclass
from typing import Any, NamedTuple


class Unsupported(Exception):
    """Something cannot be compiled. Users meet it only under `strict=True`."""

    __module__ = "jitfuse"


class NeedsFlow(Unsupported):
    """An operation compiles only where every path is traced, since it needs an exit or a size that the data decide."""


class CompilerWarning(RuntimeWarning):
    """The compiler itself failed, and NumPy ran the call."""

    __module__ = "jitfuse"


class Source(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"


def defined_at(function: Any) -> Source | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Source(code.co_filename, code.co_firstlineno) if code else None


class InsideBuiltin(Source):
    """The line of an operation on a container, which takes Python one call in C, however many nodes it takes a plan."""

    __slots__ = ()


@dataclass(frozen=True)
class Reason:
    """The reason why a call is not one plan."""

    what: str
    source: Source | None = None
    advice: str = ""

    def without_advice(self) -> str:
        return f"{self.what} ({self.source})" if self.source else self.what

    def __str__(self) -> str:
        return f"{self.without_advice()}: {self.advice}" if self.advice else self.without_advice()
