"""The items of a list that a rolled loop has built, as the rows of one array."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.registry import implements


def rows(table: np.ndarray, as_python: bool) -> list[Any]:
    return table.tolist() if as_python else list(table)


@implements(rows)
def _rows(table: Array, as_python: bool, /) -> list[Array]:
    """Return the rows, even scalars, as views, which cost no node. Nothing else holds the table to change it."""
    shape = table.shape[1:]
    views = (table.viewed(shape, (row, *ix.axes(shape))) for row in range(len(table)))
    return [dataclasses.replace(view, is_scalar=not shape, is_python=as_python) for view in views]
