"""The PTX of a kernel, which the driver compiles for its GPU and keeps in a cache of its own."""

import functools
import re

from jitfuse.codegen import cache, disk, jit
from jitfuse.codegen.gpu.emit import NVPTX, to_llvm
from jitfuse.codegen.gpu.kernel import GpuKernel
from jitfuse.codegen.maths import far_angles


def modules_of(kernel: GpuKernel) -> list[str]:
    """Return the LLVM IR of a kernel, and then that of each helper that it calls."""
    ir = to_llvm(kernel)
    names = sorted(set(re.findall(r"jitfuse_reduce_\w+", ir)))
    return [ir, *(far_angles.to_llvm(name, NVPTX).replace("@phase0", f"@{name}") for name in names)]


def _generated(kernel: GpuKernel) -> str:
    """Return LLVM's PTX, with a way round a fault of NVIDIA's assembler, seen in CUDA 13.0 to 13.5.

    It joins a `mul.hi` to the 64-bit subtraction that follows it in a remainder, and loses the borrow if 0 is taken
    away. It leaves `mad.hi` alone, which is the same instruction on the GPU.
    """
    return re.sub(r"\bmul(\.hi\.[us]32\s[^;]*);", r"mad\1, 0;", jit.ptx(modules_of(kernel), NVPTX))


@functools.lru_cache(maxsize=64)
def _kept(kernel: GpuKernel, text: str) -> str:
    if found := disk.load(name := disk.name_of(text, NVPTX), "kernel"):
        return found.decode()
    made = _generated(kernel)
    disk.store({name: made.encode()}, "kernel")
    return made


def ptx_of(kernel: GpuKernel) -> str:
    return _generated(kernel) if cache.is_cold() else _kept(kernel, str(kernel))
