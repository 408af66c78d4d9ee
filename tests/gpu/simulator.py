"""Runs plans for a GPU with none: the driver is simulator.cpp, and each kernel's LLVM IR is compiled for the CPU.

So all is tested but LLVM's back end for PTX, NVIDIA's libraries, and what only threads that truly run at once can show.
"""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from jitfuse.base.nn import correlate, working_dtype
from jitfuse.codegen import cache
from jitfuse.codegen.cpu import host_cpu
from jitfuse.codegen.gpu import emit
from jitfuse.lower.gpu import draws, launches
from jitfuse.plan.nvidia import steps as library_steps
from jitfuse.plan.nvidia.calls import Api, CallList, Late
from jitfuse.target import nvidia

_INTRINSICS = {
    "llvm.nvvm.read.ptx.sreg.tid.x": "simulated_thread",
    "llvm.nvvm.read.ptx.sreg.ctaid.x": "simulated_block",
    "llvm.nvvm.barrier.cta.sync.aligned.all": "simulated_barrier",
    "llvm.nvvm.shfl.sync.bfly.i32": "simulated_exchange",
}
_code = {}


@functools.cache
def driver():
    """Build the stand-in, and load it under the driver's name."""
    source = Path(__file__).with_suffix(".cpp")
    built = source.parents[2] / "build" / f"simulator-{hashlib.sha256(source.read_bytes()).hexdigest()[:12]}.so"
    if not built.exists():
        built.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=built.parent) as folder:
            flags = [
                "-std=c++17",
                "-O1",
                "-Wall",
                "-Wextra",
                "-shared",
                "-fPIC",
                "-fcf-protection=none",
                "-Wl,-soname,libcuda.so.1",
            ]
            subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", f"{folder}/new"], check=True)
            os.replace(f"{folder}/new", built)
    library = ctypes.CDLL(str(built), ctypes.RTLD_GLOBAL)
    library.simulated_used_bytes.restype = ctypes.c_size_t
    library.simulated_set_limit.argtypes = [ctypes.c_size_t]
    return library


def _for_the_cpu(kernel):
    """Return what the simulated driver takes for PTX. An access that is less aligned than it claims traps."""
    if (text := str(kernel)) not in _code:
        ir = emit.to_llvm(kernel)
        for theirs, ours in _INTRINSICS.items():
            ir = ir.replace(theirs, ours)
        ir = re.sub(
            r"(?m)^  (.*(?:load|store) .*ptr (%\w+), align ([248]|16))$",
            r"  call void @check(ptr \2, i64 \3)\n  \1",
            ir,
        )
        kinds = re.findall(r"(ptr|i64)[^%]*%p\d+", re.search(r"@phase0\((.*)\) #0", ir)[1])
        ir = ir.replace("ptx_kernel void @phase0", "internal void @kernel")
        loads = [
            f"  %s{k} = getelementptr i64, ptr %words, i64 {k}\n  %w{k} = load {t}, ptr %s{k}"
            for k, t in enumerate(kinds)
        ]
        call = f"  call void @kernel({', '.join(f'{kind} %w{k}' for k, kind in enumerate(kinds))})"
        ir += "\n".join(["\ndefine void @phase0(ptr %words) #0 {", *loads, call, "  ret void", "}", _CHECK])
        name = hashlib.sha256(ir.encode()).hexdigest()
        library = cache.add({name: (ir, 1)}, host_cpu())[name]
        _code[text] = library, f"{library.addresses[0]:#x} {len(kinds)} {int(kernel.team > 1)}"
    return _code[text][1]


_CHECK = """define internal void @check(ptr %address, i64 %alignment) noinline {
  %number = ptrtoint ptr %address to i64
  %rest = urem i64 %number, %alignment
  %is_bad = icmp ne i64 %rest, 0
  br i1 %is_bad, label %bad, label %good
bad:
  call void @llvm.trap()
  unreachable
good:
  ret void
}
declare void @llvm.trap()"""


def _array(address, described, dtype):
    shape, strides, alignment = described
    assert address % alignment == 0, f"{described} is at {address:#x}"
    items = 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides))
    memory = (ctypes.c_char * (items * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memory, strides=[stride * dtype.itemsize for stride in strides])


@np.errstate(all="ignore")
def _multiply(call, addresses):
    result, *operands = (_array(addresses[k], array, call.dtype) for k, array in enumerate(call.arrays))
    a, b, *addend = (operand.astype(working_dtype(call.dtype)) for operand in operands)
    assert not any(np.may_share_memory(result, operand) for operand in operands)
    if call.slides:
        strides, dilations, before, after = zip(*call.slides)
        assert before == after
        biases = (bias.reshape(-1, *[1] * len(strides)) for bias in addend)
        result[...] = sum(biases, correlate(a, b, strides, tuple(zip(before, after)), dilations))
    else:
        assert result.strides[2] == result.itemsize
        result[...] = sum(addend, a @ b)


def _by_numpy(call):
    """Stand in for cuBLASLt or cuDNN, on the arrays just as the call describes them."""
    multiply = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_uint64))(functools.partial(_multiply, call))
    calls = CallList(Api(driver(), "simulated_", ()), len(call.arrays), 0)
    calls.add("enqueue", multiply, Late("words_from", 0), len(call.arrays))
    return calls


def install():
    """Let `device="cuda"` mean the simulator from now on."""
    driver()
    library_steps.prepare, nvidia.require_libraries = _by_numpy, lambda: None
    launches.ptx_of = draws.ptx_of = _for_the_cpu
