"""A user's rewrite, and what became of it."""

import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from jitfuse.base.errors import Source


class RuleError(ValueError):
    """A fault in a rule. Unlike the compiler's own, it reaches the caller."""


def arity(function: Callable[..., Any]) -> int:
    """Return the number of arrays that a function must be given."""
    if isinstance(count := getattr(function, "nin", None), int):  # a ufunc
        return count
    parameters = inspect.signature(function).parameters.values()
    return sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) and p.default is p.empty for p in parameters)


def _takes(function: Callable[..., Any], count: int) -> bool:
    if hasattr(function, "nin"):
        return arity(function) == count
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # it has no signature
        pass
    return True


@dataclass(frozen=True)
class Rule:
    """Wherever a compiled function computes `pattern(*arrays)`, it computes `replacement(*arrays)` instead.

    when: takes the `shape`, `dtype`, `ndim` and `size` of each array, as an object, and says whether to rewrite.
    name: for `explain` and `disable`. By default, that of the pattern.
    """

    __module__ = "jitfuse"

    pattern: Callable[..., Any]
    replacement: Callable[..., Any]
    _: KW_ONLY
    when: Callable[..., Any] | None = None
    name: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"a rule's name must be a string, not {self.name!r}")
        object.__setattr__(self, "name", self.name or getattr(self.pattern, "__name__", "rule"))
        for role, function in self.functions.items():
            if not callable(function):
                raise TypeError(f"rule {self.name!r}: `{role}` must be a function, not {function!r}")
        if not (count := arity(self.pattern)):
            raise TypeError(f"rule {self.name!r}: the pattern must take one or more arrays, each by its own parameter")
        for role, function in self.functions.items():
            if not _takes(function, count):
                raise TypeError(f"rule {self.name!r}: `{role}` must take the pattern's {count} arguments")

    @property
    def functions(self) -> dict[str, Callable[..., Any]]:
        both = {"pattern": self.pattern, "replacement": self.replacement}
        return both if self.when is None else both | {"when": self.when}


class RuleOutcome(NamedTuple):
    """A place at which a rule's pattern matched."""

    rule: str
    source: Source | None
    refusal: str = ""  # why it did not fire
