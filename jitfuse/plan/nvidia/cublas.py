"""Describes a product of matrices to cuBLASLt, and has its heuristics choose an algorithm."""

from __future__ import annotations

import ctypes
import functools
from ctypes import c_int32, c_int64, c_uint32, c_uint64, c_void_p
from typing import Any

import numpy as np

from jitfuse.plan.data import LibraryArray, LibraryCall
from jitfuse.plan.nvidia.calls import STREAM, Api, CallList, Descriptor, Late, LibraryError
from jitfuse.target import nvidia

_DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5, "bfloat16": 14}
_STATUS_ALLOC_FAILED = 3
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_LAYOUT_BATCH_COUNT, _LAYOUT_STRIDED_BATCH_OFFSET = 5, 6
_DESC_TRANSA, _DESC_TRANSB, _DESC_EPILOGUE, _DESC_BIAS_POINTER = 3, 4, 7, 8
_EPILOGUE_BIAS = 4
_PREF_MAX_WORKSPACE_BYTES, _PREF_REDUCTION_SCHEME_MASK, _PREF_MIN_ALIGNMENT_A_BYTES, _PREF_IMPL_MASK = 1, 3, 5, 12
_REDUCTION_SCHEME_COMPUTE_TYPE = 2  # the parts of a split sum are stored unrounded, and a second kernel adds them
_IMPL_INPUT_TF32, _IMPL_GAUSSIAN = 1 << 18, 1 << 32

_RESULT, _A, _B, _ADDEND = range(4)  # among the arrays of a call
_MOST_WORKSPACE_BYTES = 32 << 20


class _HeuristicResult(ctypes.Structure):
    _fields_ = (("algo", c_uint64 * 8), ("workspace_bytes", c_uint64), ("others", c_int32 * 6))


@functools.cache
def _api() -> Api:
    return Api(nvidia.load(nvidia.CUBLAS), "cublasLt", [_STATUS_ALLOC_FAILED])


@functools.cache
def _handle() -> int:
    _api()("Create", handle := c_void_p())
    return handle.value or 0


def _descriptor(kind: str, arguments: tuple[int, ...], attributes: dict[int, Any]) -> Descriptor:
    _api()(f"{kind}Create", pointer := c_void_p(), *arguments)
    made = Descriptor(_api(), pointer, f"{kind}Destroy")
    for attribute, value in attributes.items():
        _api()(f"{kind}SetAttribute", made, attribute, value, ctypes.sizeof(value))
    return made


def _transposed(array: LibraryArray) -> LibraryArray:
    (batch, rows, columns), (between, down, across) = array.shape, array.strides
    return array._replace(shape=(batch, columns, rows), strides=(between, across, down))


def _is_column_major(array: LibraryArray) -> bool:
    return array.strides[1] == 1


def _layout(array: LibraryArray, batch: int, dtype: np.dtype) -> Descriptor:
    """Describe a batch of matrices, or of their transposes if those are the column-major ones."""
    (_, rows, columns), (between, _, across), _ = array if _is_column_major(array) else _transposed(array)
    batching = {_LAYOUT_BATCH_COUNT: c_int32(batch), _LAYOUT_STRIDED_BATCH_OFFSET: c_int64(between)}
    arguments = _DATA_TYPES[dtype.name], rows, columns, across
    return _descriptor("MatrixLayout", arguments, batching if batch > 1 else {})


def _preference(call: LibraryCall, arrays: list[LibraryArray]) -> Descriptor:
    inexact = _IMPL_GAUSSIAN if call.allows_tf32 else _IMPL_GAUSSIAN | _IMPL_INPUT_TF32
    attributes: dict[int, Any] = {
        _PREF_MAX_WORKSPACE_BYTES: c_uint64(_MOST_WORKSPACE_BYTES),
        _PREF_REDUCTION_SCHEME_MASK: c_uint32(_REDUCTION_SCHEME_COMPUTE_TYPE),
        _PREF_IMPL_MASK: c_uint64(~inexact),
    }
    for attribute, array in enumerate(arrays, _PREF_MIN_ALIGNMENT_A_BYTES):
        attributes[attribute] = c_uint32(array.alignment)
    return _descriptor("MatmulPreference", (), attributes)


def _number(value: int, dtype: np.dtype) -> Any:
    return (ctypes.c_char * dtype.itemsize).from_buffer_copy(np.array(value, dtype).tobytes())


def prepare(call: LibraryCall) -> CallList:
    """Return the calls of a product. cuBLASLt's result is column-major, so it computes the transpose, `b.T @ a.T`."""
    has_bias, has_residual = call.epilogue == "bias", call.epilogue == "residual"
    numbers = _B, _A, _ADDEND if has_residual else _RESULT, _RESULT  # cuBLASLt's A, B, C and D
    arrays = [_transposed(call.arrays[number]) for number in numbers]
    layouts = [_layout(array, call.arrays[_RESULT].shape[0], call.dtype) for array in arrays]

    scale = call.dtype if call.dtype.itemsize > 2 else np.dtype(np.float32)
    single = _COMPUTE_32F_FAST_TF32 if call.allows_tf32 else _COMPUTE_32F
    compute = _COMPUTE_64F if call.dtype in (np.float64, np.complex128) else single
    attributes: dict[int, Any] = {
        _DESC_TRANSA: c_int32(not _is_column_major(arrays[0])),
        _DESC_TRANSB: c_int32(not _is_column_major(arrays[1])),
    }
    if has_bias:  # of the pointer, the heuristics look only at how it is aligned
        attributes[_DESC_EPILOGUE] = c_uint32(_EPILOGUE_BIAS)
        attributes[_DESC_BIAS_POINTER] = c_void_p(call.arrays[_ADDEND].alignment)
    product = _descriptor("MatmulDesc", (compute, _DATA_TYPES[scale.name]), attributes)

    best, count = _HeuristicResult(), c_int32()
    _api()("MatmulAlgoGetHeuristic", _handle(), product, *layouts, _preference(call, arrays), 1, best, count)
    if not count.value:
        raise LibraryError(f"cuBLASLt has no algorithm for {call}")

    calls = CallList(_api(), len(call.arrays), best.workspace_bytes)
    if has_bias:
        calls.add("MatmulDescSetAttribute", product, _DESC_BIAS_POINTER, Late("words_from", _ADDEND), 8)
    a, b, c, d = ((Late("word", number), layout) for number, layout in zip(numbers, layouts))
    alpha, beta = _number(1, scale), _number(has_residual, scale)
    workspace = Late("word", len(call.arrays)) if best.workspace_bytes else 0
    calls.add("Matmul", _handle(), product, alpha, *a, *b, beta, *c, *d, best, workspace, best.workspace_bytes, STREAM)
    return calls
