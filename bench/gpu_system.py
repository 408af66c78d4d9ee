"""What the GPU benchmark asks of a system, and how it times one."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

Call = Callable[[], Any]


class System:
    """A way to run the workloads. It may change the globals of `workloads`, so a process has only one."""

    version = ""

    def place(self, args: tuple) -> tuple:
        """Return the arguments, which hold CuPy arrays, as this system wants them."""
        return args

    def variants(self, name: str, function: Callable, args: tuple) -> list[Callable]:
        """Return the compiled forms of a workload, of which the fastest counts."""
        raise NotImplementedError

    def bind(self, name: str, compiled: Callable, args: tuple) -> Call:
        return functools.partial(compiled, *args)

    def wait(self, result: Any) -> None:
        import cupy

        cupy.cuda.Device().synchronize()

    def release(self) -> None:
        """Give unused device memory back, for the other processes."""
        import cupy

        cupy.get_default_memory_pool().free_all_blocks()


def seconds_a_call(call: Call, wait: Callable[[Any], None], budget: float = 0.1) -> float:
    """Return the median over batches of calls. A batch lasts about 10 ms, and ends when the device is idle."""

    def batch(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count - 1):
            call()
        wait(call())
        return (time.perf_counter() - start) / count

    first = batch(1)
    if first > 5 * budget:
        return min(first, batch(1))
    count = max(1, min(200, int(0.01 / batch(1))))
    deadline, samples = time.perf_counter() + budget, [batch(count) for _ in range(3)]
    while time.perf_counter() < deadline:
        samples.append(batch(count))
    return statistics.median(samples)


def copy_bandwidth() -> float:
    """Return the bytes a second, read and written, of the driver's copy within the device."""
    import cupy

    source, target = cupy.ones(1 << 30, "u1"), cupy.empty(1 << 30, "u1")
    copy = functools.partial(target.data.copy_from_device_async, source.data, source.nbytes)
    return 2 * source.nbytes / seconds_a_call(copy, System().wait)


def device_name() -> str:
    import cupy

    return cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
