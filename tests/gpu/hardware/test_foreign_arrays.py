"""What only the real CuPy and PyTorch can show: the order of streams, their allocators, and their kinds of array."""

import contextlib
import threading

import numpy as np
import pytest
from gpu.residence import in_place

import jitfuse

on_gpu = jitfuse.compile(device="cuda", disable={"step_aside"})
X = np.arange(1 << 20, dtype=np.float32)
_SPIN = 'extern "C" __global__ void spin(long long n) { for (long long t = clock64(); clock64() - t < n;); }'


@contextlib.contextmanager
def side_stream(side):
    """Make a stream current that does not wait for the default one by itself."""
    cuda = side.module.cuda
    with cuda.stream(cuda.Stream()) if side.name == "torch" else cuda.Stream(non_blocking=True):
        yield


def hold_up(side):
    """Keep the current stream busy for a tenth of a second or so, and return what says whether it still is."""
    cuda, cycles = side.module.cuda, 200_000_000
    if side.name == "torch":
        cuda._sleep(cycles)
        stream = cuda.current_stream()
        return lambda: not stream.query()
    side.module.RawKernel(_SPIN, "spin")((1,), (1,), (np.int64(cycles),))
    stream = cuda.get_current_stream()
    return lambda: not stream.done


def used_bytes(side):
    module = side.module
    return module.cuda.memory_allocated() if side.name == "torch" else module.get_default_memory_pool().used_bytes()


def bump(x):
    x += 1
    return x * 2


@pytest.fixture
def warm(side):
    """Load every kernel, since the first launch of one may wait for the device."""
    f, x = on_gpu(bump), side.put(X)
    x += 1
    side.get(f(x) + f(x))
    return f


def test_a_call_waits_for_the_current_stream_and_python_does_not(side, warm):
    x = side.put(X)
    with side_stream(side):
        is_busy = hold_up(side)
        x += 1
        y = in_place(warm, x)
        assert is_busy()
        side.check(y, 2 * (X + 2))


def test_the_current_stream_waits_for_a_call(side, warm):
    x = side.put(X)
    hold_up(side)
    with side_stream(side):
        y = in_place(warm, x)
        side.check(x + y, 3 * (X + 1))


def test_memory_that_is_freed_is_not_used_again_too_soon(side, warm):
    x, cuda = side.put(X), side.module.cuda
    hold_up(side)
    with side_stream(side):
        y = warm(x + x)
        others = [x + x for _ in range(4)]  # in the argument's memory
        hold_up(side)
        total = y + x
        del y
    others += [warm(side.put(X)) for _ in range(4)]  # perhaps in the result's
    cuda.synchronize() if side.name == "torch" else cuda.Device().synchronize()
    side.check(total, 2 * (2 * X + 1) + X)
    side.check(others[0], 2 * X)


def test_calls_leave_no_memory_behind(side):
    f, p = on_gpu(lambda p: (p["x"] + 1)[::2]), {"x": side.put(X)}
    f(p)
    before = used_bytes(side)
    for _ in range(100):
        in_place(f, p)
    assert used_bytes(side) == before


def test_threads_share_a_function(side, warm):
    results = {}

    def work(number):
        with side_stream(side):
            x = side.put(X + number)
            for _ in range(200):
                y = warm(x)
            results[number] = side.get(y)

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    for number in range(4):
        np.testing.assert_array_equal(results[number], 2 * (X + number + 200))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint32", "int64", "float16", "complex64", "complex128"])
def test_dtypes(side, dtype):
    f, x = on_gpu(lambda x: np.where(x != 0, x, x[1])), (X[:50_000] % 7).astype(dtype)
    for _ in range(2):
        side.check(f(side.put(x)), f.__wrapped__(x))


def test_cupy_arrays_that_run_backwards():
    cupy = pytest.importorskip("cupy")
    f = on_gpu(bump)
    for _ in range(2):
        x = cupy.asarray(X)
        np.testing.assert_array_equal(f(x[::-2]).get(), 2 * (X[::-2] + 1))
        np.testing.assert_array_equal(x.get(), X + X % 2)


def test_tensors_that_cannot_be_used_are_refused():
    cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
    f, x = on_gpu(lambda x, y: x + y), torch.ones(50_000, device="cuda")
    parameter = torch.nn.Parameter(x)
    refused = {
        "requires grad": parameter,
        "conjugated": x.to(torch.complex64).conj(),
        "layout": x.to_sparse(),
        "NumPy has no dtype": x.to(torch.float8_e4m3fn),
        "cannot mix": cupy.ones(50_000),
    }
    for message, y in refused.items():
        with pytest.raises(TypeError, match=message):
            f(x, y)
    with torch.no_grad():
        assert torch.equal(f(x, parameter), x + x)


def test_bfloat16():
    torch = pytest.importorskip("torch")
    pytest.importorskip("ml_dtypes")
    f, x = on_gpu(lambda x: x + x), torch.rand(50_000, device="cuda", dtype=torch.bfloat16)
    assert torch.equal(f(x), x + x) and torch.equal(f(x), x + x)


def test_a_result_that_does_not_fit_is_a_memory_error(side):
    f = on_gpu(lambda a, b: a[:, None] + b)
    for n in (1000, 2000, 3000):
        f(side.put(X[:n]), side.put(X[:n]))
    with pytest.raises(MemoryError):
        f(side.put(X), side.put(X))
    side.check(f(side.put(X[:1000]), side.put(X[:1000])), X[:1000, None] + X[:1000])
