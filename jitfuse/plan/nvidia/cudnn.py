"""Describes a convolution to cuDNN, and takes the first engine of its heuristics that computes the plain sum."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
from collections.abc import Iterator, Sequence
from ctypes import c_bool, c_double, c_float, c_int32, c_int64, c_void_p
from typing import Any, NamedTuple

from jitfuse.plan.data import LibraryArray, LibraryCall
from jitfuse.plan.nvidia.calls import STREAM, Api, CallList, Descriptor, Late, LibraryError
from jitfuse.target import nvidia

_DATA_TYPES = {"float32": 0, "float64": 1}
_STATUS_ALLOCATION_FAILED = 4003, 4004
_CROSS_CORRELATION, _POINTWISE_ADD = 1, 0
_HEUR_MODE_FALLBACK, _HEUR_MODE_A = 2, 3
_NOTE_TENSOR_CORE, _NOTE_STRICT_NAN_PROP = 0, 9
_NOTE_RUNTIME_COMPILATION = 0

# The kinds of descriptor.
_POINTWISE, _CONVOLUTION, _ENGINE, _ENGINECFG, _ENGINEHEUR, _EXECUTION_PLAN = range(6)
_CONVOLUTION_FORWARD, _OPERATION_POINTWISE, _OPERATIONGRAPH, _VARIANT_PACK, _TENSOR = 10, 13, 15, 16, 17


class _Type(NamedTuple):
    number: int
    item: Any


_HANDLE, _DATA_TYPE, _BOOLEAN, _INT64 = _Type(0, c_void_p), _Type(1, c_int32), _Type(2, c_bool), _Type(3, c_int64)
_FLOAT, _DOUBLE, _VOID_PTR = _Type(4, c_float), _Type(5, c_double), _Type(6, c_void_p)
_CONVOLUTION_MODE, _HEUR_MODE, _NUMERICAL_NOTE = _Type(7, c_int32), _Type(8, c_int32), _Type(11, c_int32)
_POINTWISE_MODE, _DESCRIPTOR, _BEHAVIOR_NOTE = _Type(14, c_int32), _Type(15, c_void_p), _Type(19, c_int32)

# The attributes of each kind.
_MODE, _MATH_PREC = 0, 1
_COMP_TYPE, _CONV_MODE, _DILATIONS, _FILTER_STRIDES, _POST_PADDINGS, _PRE_PADDINGS, _SPATIAL_DIMS = range(100, 107)
_ENGINEHEUR_MODE, _ENGINEHEUR_OPERATION_GRAPH, _ENGINEHEUR_RESULTS = range(200, 203)
_ENGINECFG_ENGINE = 300
_PLAN_HANDLE, _PLAN_ENGINE_CONFIG, _PLAN_WORKSPACE_SIZE = range(400, 403)
_ALPHA, _BETA, _CONV_DESC, _W, _X, _Y = range(700, 706)
_PW_DESCRIPTOR, _XDESC, _BDESC, _YDESC = range(750, 754)
_GRAPH_HANDLE, _GRAPH_OPS = 800, 801
_BYTE_ALIGNMENT, _TENSOR_DATA_TYPE, _DIMENSIONS, _STRIDES, _UNIQUE_ID, _IS_VIRTUAL = 900, 901, 902, 903, 906, 907
_PACK_UNIQUE_IDS, _PACK_DATA_POINTERS, _PACK_WORKSPACE = 1000, 1001, 1003
_ENGINE_NUMERICAL_NOTE, _ENGINE_BEHAVIOR_NOTE = 1303, 1305

_MOST_ENGINES, _MOST_NOTES = 64, 32
_SPARE_WORKSPACE_BYTES = 64 << 20


@functools.cache
def _api() -> Api:
    return Api(nvidia.load(nvidia.CUDNN), "cudnn", _STATUS_ALLOCATION_FAILED)


@functools.cache
def _handle(purpose: str) -> int:
    """Return a handle, which serves one thread at a time. One thread may be planning while another is running."""
    _api()("Create", handle := c_void_p())
    return handle.value or 0


def _empty(kind: int) -> Descriptor:
    _api()("BackendCreateDescriptor", kind, pointer := c_void_p())
    return Descriptor(_api(), pointer, "BackendDestroyDescriptor")


def _array(item_type: _Type, values: Sequence[Any]) -> Any:
    return (item_type.item * len(values))(*(each.address if isinstance(each, Descriptor) else each for each in values))


def _descriptor(kind: int, *attributes: tuple[Any, ...]) -> Descriptor:
    """Return a finished descriptor. An attribute is its number, its type, and then its values."""
    made = _empty(kind)
    for attribute, item_type, *values in attributes:
        _api()("BackendSetAttribute", made, attribute, item_type.number, len(values), _array(item_type, values))
        made.held += values
    _api()("BackendFinalize", made)
    return made


def _numbers(descriptor: Descriptor, attribute: int, item_type: _Type, most: int = 1) -> list[int]:
    values, count = (item_type.item * most)(), c_int64()
    _api()("BackendGetAttribute", descriptor, attribute, item_type.number, most, count, values)
    return values[: count.value]


def _parts(descriptor: Descriptor, attribute: int, kind: int, most: int = 1) -> list[Descriptor]:
    parts, count = [_empty(kind) for _ in range(most)], c_int64()
    _api()("BackendGetAttribute", descriptor, attribute, _DESCRIPTOR.number, most, count, _array(_DESCRIPTOR, parts))
    for part in parts:
        part.held.append(descriptor)
    return parts[: count.value]


def _tensor(number: int, array: LibraryArray, data_type: int, is_virtual: bool = False) -> Descriptor:
    return _descriptor(
        _TENSOR,
        (_UNIQUE_ID, _INT64, number),
        (_TENSOR_DATA_TYPE, _DATA_TYPE, data_type),
        (_DIMENSIONS, _INT64, *array.shape),
        (_STRIDES, _INT64, *array.strides),
        (_BYTE_ALIGNMENT, _INT64, array.alignment),
        (_IS_VIRTUAL, _BOOLEAN, is_virtual),
    )


def _along_channels(bias: LibraryArray, spatial: int) -> LibraryArray:
    return bias._replace(shape=(1, *bias.shape, *[1] * spatial), strides=(*bias.shape, 1, *[1] * spatial))


def _addition(x: Descriptor, b: Descriptor, y: Descriptor, data_type: int) -> Descriptor:
    add = _descriptor(_POINTWISE, (_MODE, _POINTWISE_MODE, _POINTWISE_ADD), (_MATH_PREC, _DATA_TYPE, data_type))
    parts = {_PW_DESCRIPTOR: add, _XDESC: x, _BDESC: b, _YDESC: y}
    return _descriptor(_OPERATION_POINTWISE, *((attribute, _DESCRIPTOR, part) for attribute, part in parts.items()))


def _operation_graph(call: LibraryCall) -> Descriptor:
    data_type, scale = _DATA_TYPES[call.dtype.name], _DOUBLE if call.dtype.itemsize == 8 else _FLOAT
    strides, dilations, before, after = zip(*call.slides)
    convolution = _descriptor(
        _CONVOLUTION,
        (_COMP_TYPE, _DATA_TYPE, data_type),
        (_CONV_MODE, _CONVOLUTION_MODE, _CROSS_CORRELATION),
        (_SPATIAL_DIMS, _INT64, len(call.slides)),
        (_FILTER_STRIDES, _INT64, *strides),
        (_DILATIONS, _INT64, *dilations),
        (_PRE_PADDINGS, _INT64, *before),
        (_POST_PADDINGS, _INT64, *after),
    )
    arrays = [*call.arrays[:3], *(_along_channels(bias, len(call.slides)) for bias in call.arrays[3:])]
    y, x, w, *bias = (_tensor(number, array, data_type) for number, array in enumerate(arrays, 1))
    sums = _tensor(len(call.arrays) + 1, call.arrays[0], data_type, is_virtual=True) if bias else y
    operation = _descriptor(
        _CONVOLUTION_FORWARD,
        (_CONV_DESC, _DESCRIPTOR, convolution),
        (_X, _DESCRIPTOR, x),
        (_W, _DESCRIPTOR, w),
        (_Y, _DESCRIPTOR, sums),
        (_ALPHA, scale, 1),
        (_BETA, scale, 0),
    )
    operations = [operation, *(_addition(sums, b, y, data_type) for b in bias)]
    return _descriptor(
        _OPERATIONGRAPH, (_GRAPH_OPS, _DESCRIPTOR, *operations), (_GRAPH_HANDLE, _HANDLE, _handle("planning"))
    )


def _configurations(graph: Descriptor) -> Iterator[Descriptor]:
    """Yield the engines with their settings, the likeliest to be fast first."""
    for mode in (_HEUR_MODE_A, _HEUR_MODE_FALLBACK):
        with contextlib.suppress(LibraryError):
            heuristics = _descriptor(
                _ENGINEHEUR, (_ENGINEHEUR_OPERATION_GRAPH, _DESCRIPTOR, graph), (_ENGINEHEUR_MODE, _HEUR_MODE, mode)
            )
            yield from _parts(heuristics, _ENGINEHEUR_RESULTS, _ENGINECFG, _MOST_ENGINES)


def _is_acceptable(engine: Descriptor, call: LibraryCall) -> bool:
    """Return whether an engine has only harmless notes. Others warn of atomics, FFTs, Winograd or narrower sums."""
    harmless = set()
    if not any(slide.before for slide in call.slides):  # these skip padding, where an infinite weight makes NumPy's NaN
        harmless.add(_NOTE_STRICT_NAN_PROP)
    if call.allows_tf32 or call.dtype.itemsize == 8:  # tensor cores multiply float64 in full
        harmless.add(_NOTE_TENSOR_CORE)
    if _NOTE_RUNTIME_COMPILATION in _numbers(engine, _ENGINE_BEHAVIOR_NOTE, _BEHAVIOR_NOTE, _MOST_NOTES):
        return False
    return harmless.issuperset(_numbers(engine, _ENGINE_NUMERICAL_NOTE, _NUMERICAL_NOTE, _MOST_NOTES))


def _calls(plan: Descriptor, arrays: int, workspace_bytes: int) -> CallList:
    """Return the calls that run a plan. cuDNN takes addresses in a descriptor that serves only once."""
    calls, made = CallList(_api(), arrays, workspace_bytes), c_void_p()
    pack, numbers = Late("stored", ctypes.addressof(made)), _array(_INT64, range(1, arrays + 1))
    workspace = Late("words_from", arrays) if workspace_bytes else c_void_p()
    calls.add("SetStream", _handle("running"), STREAM)
    calls.add("BackendCreateDescriptor", _VARIANT_PACK, made)
    calls.add("BackendSetAttribute", pack, _PACK_UNIQUE_IDS, _INT64.number, arrays, numbers)
    calls.add("BackendSetAttribute", pack, _PACK_DATA_POINTERS, _VOID_PTR.number, arrays, Late("words_from", 0))
    calls.add("BackendSetAttribute", pack, _PACK_WORKSPACE, _VOID_PTR.number, 1, workspace)
    calls.add("BackendFinalize", pack)
    calls.add("BackendExecute", _handle("running"), plan, pack)
    calls.add("BackendDestroyDescriptor", pack)
    return calls


def prepare(call: LibraryCall) -> CallList:
    room = _SPARE_WORKSPACE_BYTES + 2 * call.dtype.itemsize * sum(math.prod(array.shape) for array in call.arrays)
    for configuration in _configurations(_operation_graph(call)):
        with contextlib.suppress(LibraryError):  # an engine may yet turn the shapes down
            (engine,) = _parts(configuration, _ENGINECFG_ENGINE, _ENGINE)
            if not _is_acceptable(engine, call):
                continue
            plan = _descriptor(
                _EXECUTION_PLAN,
                (_PLAN_HANDLE, _HANDLE, _handle("planning")),
                (_PLAN_ENGINE_CONFIG, _DESCRIPTOR, configuration),
            )
            (workspace_bytes,) = _numbers(plan, _PLAN_WORKSPACE_SIZE, _INT64)
            if workspace_bytes <= room:
                return _calls(plan, len(call.arrays), workspace_bytes)
    raise LibraryError(f"cuDNN has no exact engine for {call}")
