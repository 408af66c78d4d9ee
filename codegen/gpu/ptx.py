"""The PTX of a kernel, which the driver compiles for its GPU and keeps in a cache of its own."""

import functools
import re

from jitfuse.codegen import cache, disk, jit
from jitfuse.codegen.gpu.emit import to_llvm
from jitfuse.codegen.gpu.entry import NVPTX
from jitfuse.codegen.gpu.kernel import GpuKernel, WrittenKernel
from jitfuse.codegen.maths import far_angles


def modules_of(kernel: GpuKernel | WrittenKernel) -> list[str]:
    """Return the LLVM IR of a kernel, and then that of each helper that it calls."""
    ir = to_llvm(kernel)
    names = sorted(set(re.findall(r"jitfuse_reduce_\w+", ir)))
    return [ir, *(far_angles.to_llvm(name, NVPTX).replace("@phase0", f"@{name}") for name in names)]


# Ways round two faults of NVIDIA's assembler for Hopper, as patterns in PTX with their replacements.
_REPAIRS = {
    # CUDA 13.0 to 13.5 join a `mul.hi` to a 64-bit subtraction after it, and lose the borrow if 0 is taken away.
    r"\bmul(\.hi\.[us]32\s[^;]*);": r"mad\1, 0;",
    # CUDA 13.0 joins a 16-bit minimum or maximum to a later comparison, which then tests the register's other half.
    r"\b(min|max)\.([su])16\s+(\S+), (\S+), (\S+);": (
        r"{ .reg .b32 a, b; cvt.\g<2>32.\g<2>16 a, \4; cvt.\g<2>32.\g<2>16 b, \5; "
        r"\1.\g<2>32 a, a, b; cvt.u16.u32 \3, a; }"
    ),
}


def _generated(kernel: GpuKernel | WrittenKernel) -> str:
    ptx = jit.ptx(modules_of(kernel), NVPTX)
    for pattern, replacement in _REPAIRS.items():
        ptx = re.sub(pattern, replacement, ptx)
    return ptx


@functools.lru_cache(maxsize=64)
def _kept(kernel: GpuKernel | WrittenKernel, text: str) -> str:
    if found := disk.load(name := disk.name_of(text, NVPTX), "kernel"):
        return found.decode()
    made = _generated(kernel)
    disk.store({name: made.encode()}, "kernel")
    return made


def ptx_of(kernel: GpuKernel | WrittenKernel) -> str:
    return _generated(kernel) if cache.is_cold() else _kept(kernel, str(kernel))
