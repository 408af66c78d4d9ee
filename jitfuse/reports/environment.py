"""The machine and the libraries, for `jitfuse info` and for saved profiles."""

import importlib.metadata
import platform

import numpy as np

from jitfuse import _runtime
from jitfuse.target import gpu, machine, onednn


def _own_version() -> str:
    try:
        return importlib.metadata.version("jitfuse")
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def describe_gpu() -> str:
    """Name the GPU, or say why there is none. This starts the driver, which takes a while."""
    try:
        found = gpu.present()
    except (RuntimeError, MemoryError) as error:
        return f"none: {error}"
    return f"{found.name}, compute capability {found.capability / 10}, {found.multiprocessors} multiprocessors"


def describe() -> dict[str, str]:
    import llvmlite
    import llvmlite.binding as llvm

    cpu = machine.host().cpu
    return {
        "cpu": f"{cpu.name}, {8 * cpu.vector_bytes}-bit vectors" + (", FMA" if cpu.has_fma else ""),
        "threads": str(_runtime.num_threads()),
        "system": cpu.triple,
        "jitfuse": _own_version(),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "llvm": f"{'.'.join(map(str, llvm.llvm_version_info))} (llvmlite {llvmlite.__version__})",
        "onednn": onednn.describe(),
    }
