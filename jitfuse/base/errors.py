"""The compiler's exception and warning, and the reasons that it gives for not compiling."""

import inspect
import itertools
import linecache
import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jitfuse.base.remedies import advice_for

RAISES = "the code raises"
CANNOT_FOLLOW = "jitfuse cannot follow this line"
LEFT_TO_NUMPY = "its calls keep changing, and do not take long enough to pay for more compiling"
_DECORATOR_LINES = 20  # at most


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
    """Return the line of a function's `def`, below any decorators."""
    if (code := getattr(inspect.unwrap(function), "__code__", None)) is None:
        return None
    lines = enumerate(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :], code.co_firstlineno)
    found = (number for number, text in itertools.islice(lines, _DECORATOR_LINES) if f"def {code.co_name}(" in text)
    return Source(code.co_filename, next(found, code.co_firstlineno))


class InsideBuiltin(Source):
    """The line of an operation on a container, which takes Python one call in C, however many nodes it takes a plan."""

    __slots__ = ()


@dataclass(frozen=True)
class Reason:
    """The reason why a call is not one plan, with the user's line and what to change there."""

    what: str
    source: Source | None = None
    remedy: str = ""  # if that is not the one that `remedies.py` has for such a reason
    inside: str = field(default="", compare=False)  # for a call of another package, what was met in its code

    @property
    def advice(self) -> str:
        return self.remedy or advice_for(self.what)

    def if_nothing_raised(self) -> "Reason":
        """Return the reason for code that ran well, though it raised while every path through it was being followed."""
        return Reason(CANNOT_FOLLOW, self.source) if self.what.startswith(RAISES) else self

    def in_detail(self) -> "Reason":
        return Reason(f"{self.inside}, in {self.what}", self.source) if self.inside else self

    def without_advice(self) -> str:
        return f"{self.what} ({self.source})" if self.source else self.what

    def __str__(self) -> str:
        return f"{self.without_advice()}: {self.advice}" if self.advice else self.without_advice()
