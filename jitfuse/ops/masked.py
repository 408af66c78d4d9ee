"""`a[mask]` for a mask that depends on the data."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jitfuse.base.errors import Unsupported
from jitfuse.ops.array import Array


@dataclasses.dataclass(eq=False)
class Masked:
    """Stands for `dense[mask]`."""

    dense: Array
    mask: Array

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.dense, self.mask

    @property
    def ndim(self) -> int:
        return self.dense.ndim - self.mask.ndim + 1

    def recipe(self) -> tuple[Callable[..., Any], tuple[Array, ...]]:
        return operator.getitem, self.arrays


def concerns(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    return False


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    raise Unsupported("a length that depends on the data")
