"""The compiler's exception and warning, and the reasons that it gives for not compiling."""

import os
from dataclasses import dataclass
from typing import NamedTuple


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


class InsideBuiltin(Source):
    """The line of an operation on a container, which takes Python one call in C, however many nodes it takes a plan."""

    __slots__ = ()


@dataclass(frozen=True)
class Reason:
    """The reason why a call is not one plan."""

    what: str
    source: Source | None = None
    advice: str = ""

    def __str__(self) -> str:
        return self.what + (f" ({self.source})" if self.source else "") + (f": {self.advice}" if self.advice else "")
