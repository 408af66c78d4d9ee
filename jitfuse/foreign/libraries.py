"""What the runtime needs to know of each library of arrays on the GPU. None is imported here."""

from __future__ import annotations

import abc
import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

_DTYPE_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}  # by DLPack's codes
_NUMBERS = (
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64", "complex64", "complex128",
)  # fmt: skip


@functools.cache
def is_exchangeable(dtype: np.dtype) -> bool:
    return dtype.isnative and dtype.name in (*_NUMBERS, "bfloat16")


def package_of(value: object) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


def _in_items(host: np.ndarray) -> list[int]:
    return [stride // host.itemsize for stride in host.strides]


class Library(abc.ABC):
    """The methods that take a NumPy array use only its dtype, shape and strides."""

    name: str
    array_type: type

    def is_on_gpu(self, array: Any) -> bool:
        return True

    @abc.abstractmethod
    def capsule(self, array: Any) -> object | None:
        """Return an array's DLPack capsule without ordering any streams, or None if it is not on a GPU."""

    @abc.abstractmethod
    def stream(self) -> int:
        """Return the handle of this thread's current stream."""

    @abc.abstractmethod
    def empty_like(self, host: np.ndarray) -> tuple[Any, int]:
        """Return a new array like a dense one, and its address. The array is None if there is no such dtype."""

    @abc.abstractmethod
    def view(self, base: Any, address: int, host: np.ndarray) -> Any:
        """Return an array in the memory of `base` whose first item is at an address, or None if there can be none."""

    def dtype(self, code: int, bits: int, lanes: int) -> np.dtype:
        """Return NumPy's dtype for one of DLPack's, or raise a `TypeError`."""
        kind = _DTYPE_KINDS.get(code)
        name = kind if kind == "bool" else f"{kind}{bits}" if kind else f"{bits}-bit items of DLPack's type {code}"
        if lanes == 1 and name in _NUMBERS:
            return np.dtype(name)
        if lanes == 1 and name == "bfloat16":
            try:
                return np.dtype(importlib.import_module("ml_dtypes").bfloat16)
            except ImportError:
                raise TypeError(f"an array of {self.name} holds bfloat16, for which NumPy needs ml_dtypes") from None
        raise TypeError(f"an array of {self.name} holds {name}, for which NumPy has no dtype")


class CuPy(Library):
    name = "CuPy"

    def __init__(self, cupy: Any) -> None:
        self.array_type, self._cuda = cupy.ndarray, cupy.cuda
        self._new, self._device = cupy.ndarray, cupy.cuda.Device(0)

    def capsule(self, array: Any) -> object:
        return array.__dlpack__(stream=-1)

    def stream(self) -> int:
        return self._cuda.get_current_stream(0).ptr

    def empty_like(self, host: np.ndarray) -> tuple[Any, int]:
        if not is_exchangeable(dtype := host.dtype):
            return None, 0
        made = self._new(host.shape, dtype)
        if made.data.device_id:
            with self._device:
                made = self._new(host.shape, dtype)
        if not host.flags.c_contiguous:
            made = self._new(host.shape, dtype, made.data, host.strides)
        return made, made.data.ptr

    def view(self, base: Any, address: int, host: np.ndarray) -> Any:
        if not (is_exchangeable(host.dtype) and host.flags.aligned):
            return None
        return self._new(host.shape, host.dtype, base.data + (address - base.data.ptr), host.strides)


class PyTorch(Library):
    name = "PyTorch"

    def __init__(self, torch: Any) -> None:
        self.array_type, self._torch, self._device = torch.Tensor, torch, torch.device("cuda", 0)
        self._to_dlpack = torch.utils.dlpack.to_dlpack
        # The public way makes a `Stream`, which takes longer than all the rest of a small call.
        public = lambda index: torch.cuda.current_stream(index).cuda_stream  # noqa: E731
        self._stream = getattr(torch._C, "_cuda_getCurrentRawStream", public)
        self._dtype = functools.cache(lambda d: getattr(torch, d.name, None) if is_exchangeable(d) else None)

    def is_on_gpu(self, array: Any) -> bool:
        return array.is_cuda

    def capsule(self, array: Any) -> object | None:
        if not array.is_cuda:
            return None
        if array.requires_grad and self._torch.is_grad_enabled():
            raise TypeError(
                "a tensor requires grad, and jitfuse records no gradients; use .detach() or torch.no_grad()"
            )
        if array.is_conj() or array.is_neg():
            raise TypeError("a tensor is conjugated or negated lazily; use .resolve_conj().resolve_neg()")
        if array.layout is not self._torch.strided:
            raise TypeError(f"a tensor has the layout {array.layout}; use .to_dense()")
        return self._to_dlpack(array)

    def stream(self) -> int:
        return self._stream(0)

    def empty_like(self, host: np.ndarray) -> tuple[Any, int]:
        if (dtype := self._dtype(host.dtype)) is None:
            return None, 0
        try:
            if host.flags.c_contiguous:
                made = self._torch.empty(host.shape, dtype=dtype, device=self._device)
            else:
                strides = list(map(abs, _in_items(host)))  # that of an axis with one item may be negative
                made = self._torch.empty_strided(host.shape, strides, dtype=dtype, device=self._device)
        except self._torch.cuda.OutOfMemoryError as error:
            raise MemoryError("the GPU is out of memory") from error
        return made, made.data_ptr()

    def view(self, base: Any, address: int, host: np.ndarray) -> Any:
        """Return a view, or a copy if an axis runs backwards, since a tensor has no negative strides."""
        storage, dtype = base.untyped_storage(), self._dtype(host.dtype)
        low, high = (
            bound + address - host.ctypes.data - storage.data_ptr() for bound in np.lib.array_utils.byte_bounds(host)
        )
        if dtype is None or any(n % host.itemsize for n in (low, *host.strides)) or low < 0 or high > storage.nbytes():
            return None
        geometry = host.shape, list(map(abs, _in_items(host)))
        if dtype is base.dtype:
            made = base.as_strided(*geometry, low // host.itemsize)
        else:
            made = base.new_empty(0, dtype=dtype).set_(storage, low // host.itemsize, *geometry)
        backwards = [axis for axis, stride in enumerate(host.strides) if stride < 0 and host.shape[axis] > 1]
        return made.flip(backwards) if backwards else made


BY_MODULE: dict[str, Callable[[Any], Library]] = {"cupy": CuPy, "torch": PyTorch}


@functools.cache
def _described(module: str) -> Library:
    return BY_MODULE[module](sys.modules[module])


def library_of(cls: type) -> Library | None:
    """Return the library whose arrays the instances of a class are."""
    packages = set(map(package_of, cls.__mro__))
    found = (_described(module) for module in BY_MODULE if module in packages and module in sys.modules)
    return next((library for library in found if issubclass(cls, library.array_type)), None)
