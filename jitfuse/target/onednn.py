"""Loads oneDNN, asks it what it can do, and keeps its primitives."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import logging
import math
import os
import re
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from jitfuse import _runtime
from jitfuse.base import counters
from jitfuse.base.loading import LOADING
from jitfuse.base.stages import stage
from jitfuse.ir import layout
from jitfuse.ir.onednn import Call, Tensor
from jitfuse.target import onednn_tasks

PRIMITIVES = 1024  # past this the least recently used is dropped; plans keep their own alive
# A task may not suit the kernel that oneDNN picks for the whole call. Its second choice takes so many times as long.
_OTHER_KERNEL_SLOWNESS = {"convolution": 1.1, "matmul": 1.3, "reorder": 1.5}


def _library_files(extension: Path) -> list[str]:
    """Return oneDNN's files, which the dynamic loader would not find: the wheel puts them outside site-packages."""
    if (recorded := extension.with_name("_onednn.path")).exists():
        return [recorded.read_text()]
    folder = extension.parents[1]
    for record in folder.glob("onednn_cpu_gomp-*.dist-info/RECORD"):  # importing the general reader takes 20 ms
        return [str(folder / name) for name in re.findall(r"^.*libdnnl\.so\.3(?=,)", record.read_text(), re.MULTILINE)]
    from importlib import metadata

    files = metadata.files("onednn-cpu-gomp") or ()
    return [str(file.locate()) for file in files if file.name == "libdnnl.so.3"]


@functools.cache
def _extension() -> ModuleType | str:
    """Return the extension module, or the reason why there is none."""
    if not (spec := importlib.util.find_spec("jitfuse._onednn")):
        return "this build of jitfuse does not use it"
    try:
        with LOADING:
            for file in _library_files(Path(spec.origin or "")):
                ctypes.CDLL(file)
            return importlib.import_module(spec.name)
    except (ImportError, OSError) as error:  # as without libgomp, or after `pip install --target`
        logging.getLogger("jitfuse").info("oneDNN did not load, so generated code will run every product: %s", error)
        return f"it did not load: {error}"


def library() -> Any:
    """Return the extension module, or None if oneDNN is missing."""
    return None if isinstance(found := _extension(), str) else found


def describe() -> str:
    """Return oneDNN's version, or say why there is none."""
    return f"none: {found}" if isinstance(found := _extension(), str) else ".".join(map(str, found.VERSION))


class Features(NamedTuple):
    """What oneDNN can do on a machine."""

    lanes: int  # the float32 items in one of its vectors
    sees_nan: bool  # whether a step can tell that a post-op has dropped a NaN


def features() -> Features | None:
    """Load oneDNN and return what it can do here, or None if it is absent."""
    found = library()
    return found and Features(16 if found.has_avx512() else 8, found.SEES_NAN)


def settings() -> tuple[object, ...]:
    """Return what decides, beside the processor, which primitives and tasks a call gets."""
    variables = [(name, value) for name, value in sorted(os.environ.items()) if re.match("(ONE)?DNNL?_.*ISA", name)]
    return library().VERSION, _runtime.team_size(), variables


def _descriptor(tensor: Tensor | None) -> Any:
    if tensor is None:
        return None
    if not tensor.blocks:
        return library().Desc.any(tensor.dims, tensor.dtype)
    if tensor.is_blocked:
        return library().Desc.with_channel_blocks(tensor.dims, tensor.dtype, tensor.shape[-1])
    strides = layout.dense_strides(tensor.padded_dims, tuple(dim for dim, _ in tensor.blocks))
    return library().Desc.strided(tensor.dims, tensor.dtype, strides)


def _tensor(request: Tensor, descriptor: Any) -> Tensor | None:
    """Return the format that oneDNN chose, unless it holds anything but the items and zeros."""
    if (blocking := descriptor.blocking()) is None:
        return None
    padded, strides, *inner = blocking
    inner_blocks = list(zip(*inner))
    outer = [n // math.prod(extent for dim, extent in inner_blocks if dim == own) for own, n in enumerate(padded)]
    order = layout.order_of(strides)
    tensor = request._replace(blocks=(*((dim, outer[dim]) for dim in order), *inner_blocks))
    dense = layout.is_dense(tuple(outer), strides, order, math.prod(inner[1]))
    return tensor if dense and descriptor.nbytes == math.prod(padded) * np.dtype(tensor.dtype).itemsize else None


@stage("oneDNN")
def _describe(call: Call, weights: Any) -> Any:
    make, result, source = library().Primitive, _descriptor(call.result), _descriptor(call.source)
    if call.kind == "reorder":
        return make.reorder(result, source)
    post_ops = [(name, alpha, beta, _descriptor(operand)) for name, alpha, beta, operand in call.post_ops]
    common = result, source, weights, _descriptor(call.bias), post_ops
    if call.kind == "matmul":
        return make.matmul(*common)
    strides, dilations, before, after = zip(*call.slides)
    return make.convolution(*common, strides, [dilation - 1 for dilation in dilations], before, after)


@functools.lru_cache(maxsize=PRIMITIVES)
def _described(call: Call) -> Any:
    return _describe(call, _descriptor(call.weights))


def primitive(call: Call) -> Any:
    """Return the process's one primitive for a call on one thread, or None. Its code may not be made yet."""
    if call.kind == "convolution" and call.weights:  # it is asked for the format that it likes
        call = call._replace(weights=call.weights._replace(blocks=()))
    return _described(call._replace(threads=1, cuts=()))


@stage("oneDNN")
def created(call: Call) -> Any:
    found = primitive(call)
    if found.create():
        counters.count("primitives_created")
    return found


@functools.lru_cache(maxsize=PRIMITIVES)
def without_post_ops(call: Call) -> Any:
    """Return the primitive of the exact route, which reads the same weights. Its code is made when a NaN needs it."""
    return _describe(call._replace(post_ops=()), primitive(call).weights) if call.post_ops else primitive(call)


def accepted(call: Call) -> Call | None:
    """Return the call with the weights' format filled in, if oneDNN has a fast implementation of it."""
    found = primitive(call)
    if found is None or "ref" in found.implementation or "simple" in found.implementation:
        return None
    if call.kind != "convolution" or not call.weights:
        return call
    if "gemm" in found.implementation.split(":"):  # im2col, several times slower than the generated GEMM
        return None
    weights = _tensor(call.weights, found.weights)
    return call._replace(weights=weights) if weights else None


def _joined_weights(whole: Tensor, first: Tensor) -> Tensor:
    """Return the format of a convolution's weights that is made of pieces like the first task's, one after another."""
    if whole.dims == first.dims:
        return first
    blocks = list(first.blocks)
    del blocks[[dim for dim, _ in blocks].index(0)]
    return whole._replace(blocks=((0, -(-whole.dims[0] // onednn_tasks.block_of(first, 0))), *blocks))


def _is_accepted_as_it_is(call: Call) -> bool:
    found = accepted(call)
    if found and call.kind == "matmul" and any(tensor.padded_dims != tensor.dims for tensor in call.operands):
        # The kernel in the manner of BLAS takes any pitch. Others are reported to give wrong values on one.
        return primitive(call).implementation.startswith("gemm") and bool(without_post_ops(call))
    if found and found.weights and call.weights:
        same_format = onednn_tasks.long_blocks(found.weights.blocks) == onednn_tasks.long_blocks(call.weights.blocks)
        return same_format and bool(without_post_ops(call))
    return found is not None


def _with_accepted_tasks(call: Call) -> Call | None:
    """Return the call with its weights in the format that all its tasks want, if each has a fast implementation."""
    parts = onednn_tasks.distinct_calls(call)
    if not (all(math.prod(part.source.dims) for part in parts) and (first := accepted(parts[0]))):
        return None  # also if a task would read nothing but padding
    if call.slides and call.weights and first.weights and first.weights.dims[1:] == call.weights.dims[1:]:
        call = call._replace(weights=_joined_weights(call.weights, first.weights))
    is_accepted = onednn_tasks.keeps_blocks_whole(call) and all(
        map(_is_accepted_as_it_is, onednn_tasks.distinct_calls(call))
    )
    return call if is_accepted else None


@functools.lru_cache(maxsize=PRIMITIVES)
def cut_into_tasks(call: Call) -> Call:
    """Return an accepted call with the best cuts that oneDNN can run. Its weights may then have another format."""
    if call.threads == 1 or not (found := features()):
        return call
    *ranked, (best_ns, _) = onednn_tasks.ranked_cuts(call, found.lanes)
    best = call
    for time_ns, cuts in ranked:
        if time_ns < best_ns and (cut := _with_accepted_tasks(call._replace(cuts=cuts))):
            kernels = {primitive(part).implementation for part in (call, *onednn_tasks.distinct_calls(cut))}
            time_ns *= _OTHER_KERNEL_SLOWNESS[call.kind] if len(kernels) > 1 else 1
            if time_ns < best_ns:
                best_ns, best = time_ns, cut
    return best
