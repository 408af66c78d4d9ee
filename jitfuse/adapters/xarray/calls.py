"""Calls of xarray's functions and methods as hashable values, which can be made on any samples."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple


class Operand(NamedTuple):
    """Marks the place of an operand among the arguments of a `Call`, or of one of its attributes."""

    position: int
    attribute: str = ""


class Items(NamedTuple):
    """Takes the place of a dict among the arguments of a `Call`."""

    pairs: tuple[tuple[Hashable, Any], ...]


SLICE, WHOLE = object(), object()  # take the places of slices among the arguments of a `Call`. The second is `:`


def _filled(template: Any, samples: tuple[Any, ...]) -> Any:
    if type(template) is Operand:
        sample = samples[template.position]
        return getattr(sample, template.attribute) if template.attribute else sample
    if type(template) is Items:
        return {key: _filled(value, samples) for key, value in template.pairs}
    if template is SLICE or template is WHOLE:
        return slice(0 if template is SLICE else None, None)
    return tuple(_filled(item, samples) for item in template) if type(template) is tuple else template


@dataclasses.dataclass(frozen=True)
class Call:
    """An operation on samples: a function, or the method of the first argument that has this name."""

    function: Any
    args: tuple[Any, ...]
    kwargs: Items
    text: str  # tells apart arguments that are equal, such as 1 and True

    def __call__(self, *samples: Any) -> Any:
        args, kwargs = _filled(self.args, samples), _filled(self.kwargs, samples)
        if isinstance(self.function, str):
            return getattr(args[0], self.function)(*args[1:], **kwargs)
        return self.function(*args, **kwargs)


def calling(function: Any, count: int, /, *more: Any, **kwargs: Any) -> Call:
    """Return the call of a function with its first `count` operands, and then some constants."""
    return Call(function, (*map(Operand, range(count)), *more), Items(tuple(kwargs.items())), repr((more, kwargs)))
