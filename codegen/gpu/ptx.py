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


@functools.lru_cache(maxsize=64)
def _kept(kernel: GpuKernel, text: str) -> str:
    if found := disk.load(name := disk.name_of(text, NVPTX), "kernel"):
        return found.decode()
    made = jit.ptx(modules_of(kernel), NVPTX)
    disk.store({name: made.encode()}, "kernel")
    return made


def ptx_of(kernel: GpuKernel) -> str:
    return jit.ptx(modules_of(kernel), NVPTX) if cache.is_cold() else _kept(kernel, str(kernel))
