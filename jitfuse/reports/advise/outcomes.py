"""What a call leaves behind, and how two such outcomes compare."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from jitfuse import _runtime
from jitfuse.reports.advise.libraries import package_of
from jitfuse.reports.advise.placeholders import Placeholder

Outcome = dict[str, np.ndarray]  # each number, text and array, by the path that leads to it

_NO_STATE = (type, FunctionType, ModuleType, Placeholder, _runtime.Dispatcher)
_NUMBERS = (bool, int, float, complex, np.number, np.bool_)
_CHUNK = 1 << 20  # items


def _parts(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return ((key if isinstance(key, str | int) else at, item) for at, (key, item) in enumerate(value.items()))
    if isinstance(value, list | tuple | deque):
        is_numbers = len(value) > 16 and all(isinstance(item, _NUMBERS) for item in value)
        return [(":", np.array(value))] if is_numbers else enumerate(value)
    if isinstance(value, np.ma.MaskedArray):
        return [("data", value.filled(0)), ("mask", np.ma.getmaskarray(value))]
    if isinstance(value, np.ndarray):
        return enumerate(value.flat) if value.dtype == object else [(name, value[name]) for name in value.dtype.names]
    if package_of(type(value).__module__) in ("pandas", "xarray"):
        return (
            value.items()
            if hasattr(value, "columns") or hasattr(value, "data_vars")
            else [("values", np.asarray(value))][: hasattr(value, "shape")]
        )
    if package_of(type(value).__module__) == "scipy" and hasattr(value, "tocoo"):
        return [("data", value.tocoo().data), ("shape", value.shape)]
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    return [*getattr(value, "__dict__", {}).items(), *((name, getattr(value, name, None)) for name in slots)]


def outcome_of(roots: dict[str, Any]) -> Outcome:
    """Return a copy of every value that these lead to."""
    found: Outcome = {}
    seen, queue = {}, deque(roots.items())
    while queue:
        path, value = queue.popleft()
        is_array = isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray)
        if isinstance(value, (*_NUMBERS, str, bytes)) or (is_array and value.dtype.kind not in "OV"):
            found[path] = np.array(value)
        elif id(value) not in seen and not isinstance(value, _NO_STATE) and value is not None:
            seen[id(value)] = value
            queue += ((f"{path}[{key}]", part) for key, part in _parts(value) if key != "__weakref__")
    return found


def _gap(want: np.ndarray, got: np.ndarray | None) -> float:
    """Return the largest difference of two arrays, which is infinite if rounding cannot account for it."""
    if got is None or (want.shape, want.dtype) != (got.shape, got.dtype):
        return np.inf
    if want.dtype.kind not in "fc":
        return 0 if want.tobytes() == got.tobytes() or np.array_equal(want, got) else np.inf
    largest = 0.0
    for start in range(0, want.size, _CHUNK):
        a, b = want.flat[start : start + _CHUNK], got.flat[start : start + _CHUNK]
        gaps = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))
        largest = max(largest, float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max()))
    return largest


def _magnitude(array: np.ndarray) -> float:
    return float(np.abs(array).max(initial=0, where=np.isfinite(array))) if array.dtype.kind in "fc" else 0


def gaps(want: Outcome, got: Outcome) -> dict[str, float]:
    """Return the largest difference at each path where the outcomes differ."""
    with np.errstate(all="ignore"):
        found = {path: _gap(array, got.get(path)) for path, array in want.items()}
    return {path: gap for path, gap in found.items() if gap} | dict.fromkeys(got.keys() - want.keys(), np.inf)


def beyond_rounding(want: Outcome, found: dict[str, float]) -> dict[str, float]:
    """Return the gaps that take more than half of a value's digits. A residual is held to the size of the arrays."""
    floats = [array for array in want.values() if array.dtype.kind in "fc"]
    scale = max((_magnitude(array) for array in floats if array.ndim), default=0)
    arrays_epsilon = max((float(np.finfo(array.dtype).eps) for array in floats), default=0)

    def allowed(array: np.ndarray | None) -> float:
        if array is None or array.dtype.kind not in "fc":
            return 0
        epsilon = float(np.finfo(array.dtype).eps) if array.ndim else arrays_epsilon
        return epsilon**0.5 * _magnitude(array) + 16 * epsilon * scale

    return {path: gap for path, gap in found.items() if gap > allowed(want.get(path))}
