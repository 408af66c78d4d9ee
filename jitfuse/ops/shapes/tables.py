"""Lists as one array: the rows that a rolled loop has appended, and the numbers of a long list that is a constant."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir.node import Shape
from jitfuse.ops.core import primitives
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


def from_bytes(data: bytes, dtype: np.dtype, shape: Shape) -> np.ndarray:
    return np.frombuffer(data, dtype).reshape(shape)


@implements(from_bytes)
def _from_bytes(data: bytes, dtype: np.dtype, shape: Shape, /) -> Array:
    return primitives.constant(from_bytes(data, dtype, shape))
