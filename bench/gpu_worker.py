"""A process that compiles workloads for one system, and later times them, as it is told through a pipe."""

import gc
import importlib
import os
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import gpu_cases
import gpu_system
import numpy as np

SYSTEMS = {
    "cupy": ("gpu_cupy", "CuPy"),
    "jax": ("gpu_jax", "Jax"),
    "torch": ("gpu_torch", "Torch"),
    "jitfuse": ("gpu_jitfuse", "Resident"),
    "transfers": ("gpu_jitfuse", "WithTransfers"),
}
_ENVIRONMENT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TORCHINDUCTOR_COMPILE_THREADS": "1", "CUPY_TF32": "0"}


def _digest(result: Any) -> dict[str, Any]:
    """Return an array's type, 101 of its items from the first to the last, and the mean magnitude of all."""
    import cupy

    array = cupy.asarray(result)
    flat = array.ravel()
    sample = flat[cupy.asarray(np.linspace(0, flat.size - 1, min(flat.size, 101)).astype(int))]
    values = [*sample.tolist(), float(abs(flat).mean(dtype=float))]
    return {"shape": list(array.shape), "dtype": array.dtype.name, "values": values}


class _Jobs:
    """Arguments are drawn again for each job, as those of all workloads together would not fit the device."""

    def __init__(self, system: str, scale: float) -> None:
        self._originals = gpu_cases.originals()  # before the system takes NumPy's place
        module, name = SYSTEMS[system]
        self.system: gpu_system.System = getattr(importlib.import_module(module), name)()
        self._scale = scale
        self._variants: dict[str, list[Callable]] = {}

    def _arguments(self, name: str) -> tuple:
        return self.system.place(gpu_cases.arguments(name, self._scale))

    def compile(self, name: str) -> dict[str, Any]:
        start, digests = time.perf_counter(), []
        self._variants[name] = self.system.variants(name, self._originals[name][0], self._arguments(name))
        for compiled in self._variants[name]:
            args = self._arguments(name)
            call = self.system.bind(name, compiled, args)
            self.system.wait(result := call())
            results = [arg for arg in args if hasattr(arg, "shape")] if result is None else result
            digests.append([_digest(each) for each in (results if isinstance(results, tuple | list) else [results])])
            self.system.wait(call())  # state that the first call left may need another compilation
        return {"compiling": time.perf_counter() - start, "digests": digests, "version": self.system.version}

    def time(self, name: str) -> dict[str, Any]:
        calls = (self.system.bind(name, compiled, self._arguments(name)) for compiled in self._variants.pop(name))
        return {"seconds": min(gpu_system.seconds_a_call(call, self.system.wait) for call in calls)}

    def describe(self, _: str) -> dict[str, Any]:
        return {"name": gpu_system.device_name(), "bandwidth": gpu_system.copy_bandwidth()}


def serve(pipe: Connection, system: str, scale: float) -> None:
    """Answer each request. An error that spoils the device's context ends the process, once it has been reported."""
    os.environ.update(_ENVIRONMENT)
    jobs = _Jobs(system, scale)
    while True:
        action, name = pipe.recv()
        try:
            answer = getattr(jobs, action)(name)
        except Exception as error:
            answer = {"failure": type(error).__name__, "detail": traceback.format_exc()[-3000:]}
        try:
            gc.collect()
            gc.freeze()  # so that the next collection is quick
            jobs.system.release()
            gpu_system.System().wait(None)
        except Exception:
            return pipe.send(answer | {"last": True})
        pipe.send(answer)
