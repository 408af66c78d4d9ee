"""Latency of the model in examples/ranking_model.py on one thread, and its throughput from two Python threads."""

import argparse
import functools
import importlib.util
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from summary import figure, publish, table

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # read when NumPy loads
sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))

import numpy as np
import ranking_model as model
from timing import seconds_a_call

import jitfuse

LEAST_GAIN = {1: 0.14, 20: 0.08}  # what PyTorch's static runtime gained by fusing these three chains
REQUESTS, ROUNDS = 64, 5

Call = Callable[[], Any]


def onnx_graph(weights: dict[str, np.ndarray], batch: int) -> bytes:
    """The same model, with its shapes fixed, as they are in a plan."""
    from onnx import TensorProto, helper, numpy_helper

    nodes = []
    constants = weights | {
        "zero": np.float32(0), "low": np.float32(-10), "high": np.float32(10), "second": np.array([1]),
        "values": model.VALUES, "pairs": model.PAIRS,
        "columns": np.repeat(np.arange(len(model.LENGTHS)), model.LENGTHS),
    }  # fmt: skip

    def op(kind: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [name := f"v{len(nodes)}"], **attributes))
        return name

    scaled = op("Mul", op("Add", op("Concat", "counts", "rates", axis=1), "shift"), "scale")
    dense = op("Clip", op("Where", op("IsNaN", scaled), "zero", scaled), "low", "high")  # which clips infinities too
    repeated = op("Gather", op("Cast", "categories", to=TensorProto.INT64), "columns", axis=1)
    one_hot = op("Cast", op("Equal", repeated, "values"), to=TensorProto.FLOAT)
    bottom = op("Relu", op("Gemm", op("Concat", dense, one_hot, axis=1), "w1", "b1"))
    vectors = op("Concat", op("Unsqueeze", bottom, "second"), op("Gather", "table", "ids"), axis=1)
    products = op("MatMul", vectors, op("Transpose", vectors, perm=[0, 2, 1]))
    pairs = op("Gather", op("Flatten", products), "pairs", axis=1)
    top = op("Relu", op("Gemm", op("Concat", bottom, pairs, axis=1), "w2", "b2"))
    result = op("Sigmoid", op("Gemm", top, "w3", "b3"))

    request = model.random_request(np.random.default_rng(0), batch)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in zip(("counts", "rates", "categories", "ids"), request)
    ]
    outputs = [helper.make_tensor_value_info(result, TensorProto.FLOAT, (batch, 1))]
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "ranking", inputs, outputs, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def systems(weights: dict[str, np.ndarray], batch: int) -> dict[str, Callable[..., np.ndarray]]:
    found = {
        "jitfuse": functools.partial(jitfuse.compile(model.score, strict=True), weights),
        "fusion off": functools.partial(jitfuse.compile(model.score, strict=True, disable={"fusion"}), weights),
        "NumPy": functools.partial(model.score, weights),
    }
    if all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        session = onnxruntime.InferenceSession(onnx_graph(weights, batch), options, ["CPUExecutionProvider"])
        names = [value.name for value in session.get_inputs()]
        found["ONNX Runtime"] = lambda *request: session.run(None, dict(zip(names, request)))[0]
    return found


def latencies(calls: list[Call], seconds: float) -> list[int]:
    """Of single calls, in nanoseconds. A mean over several would hide the tail."""
    samples, clock = list[int](), time.perf_counter_ns
    deadline = clock() + seconds * 1e9
    while clock() < deadline:
        for call in calls:
            start = clock()
            call()
            samples.append(clock() - start)
    return samples


def throughput(calls: list[Call], threads: int, seconds: float) -> float:
    """Calls a second, from all threads together."""
    counts, start = [0] * threads, time.perf_counter()

    def serve(number: int) -> None:
        while time.perf_counter() < start + seconds:
            for call in calls:
                call()
            counts[number] += len(calls)

    workers = [threading.Thread(target=serve, args=(number,)) for number in range(threads)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return sum(counts) / (time.perf_counter() - start)


def measure(weights: dict[str, np.ndarray], batch: int, seconds: float) -> dict[str, np.ndarray]:
    """Print the rows of one batch size, and return each system's median and 99th percentile in microseconds."""
    rng = np.random.default_rng(batch)
    requests = [model.random_request(rng, batch) for _ in range(REQUESTS)]
    calls = {name: [functools.partial(f, *r) for r in requests] for name, f in systems(weights, batch).items()}
    for own in calls.values():
        np.testing.assert_allclose([call() for call in own], [call() for call in calls["NumPy"]], rtol=1e-4)
    samples: dict[str, list[int]] = {name: [] for name in calls}
    for _ in range(ROUNDS):  # they take turns, so that a noisy spell hits all of them
        for name, own in calls.items():
            samples[name] += latencies(own, seconds / ROUNDS)
    times = {name: np.percentile(samples[name], [50, 99]) / 1e3 for name in calls}
    for name, own in calls.items():
        median, tail = times[name]
        one, two = (throughput(own, threads, seconds / 2) for threads in (1, 2))
        print(f"{batch:>5}  {name:<13}{median:>10.1f}{tail:>10.1f}{one:>15,.0f}{two:>15,.0f}")
    return times


def nanoseconds_a_weight(count: int = 200) -> float:
    """What a hit pays for each entry of a dict that the function reads. These it reads and does not use."""

    def function(weights: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
        return x * sum(weights[name].ndim for name in names)

    names, x = tuple(f"w{number}" for number in range(count)), np.ones(4)
    weights = jitfuse.freeze({name: x + number for number, name in enumerate(names)})
    many, none = jitfuse.compile(function, strict=True), jitfuse.compile(lambda weights, x: x * 2, strict=True)
    calls = [functools.partial(f, weights, x) for f in (many, none)]
    for call in calls:
        call()
    slow, fast = seconds_a_call(calls)
    return (slow - fast) / count * 1e9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="for the latency of one system at one batch size")
    seconds = parser.parse_args().seconds
    jitfuse.set_num_threads(1)
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        print("ONNX Runtime is left out: it needs `pip install onnx onnxruntime`")
    weights = model.random_weights(np.random.default_rng(0))
    print(f"batch  {'':13}{'median us':>10}{'p99 us':>10}{'calls/s, 1 thr':>15}{'2 threads':>15}")
    found = {batch: measure(weights, batch, seconds) for batch in (1, 20, 256)}
    print(f"guards: {nanoseconds_a_weight():.0f} ns for each weight in a dict")
    rows = [[batch, *(f"{figure(a)} ({figure(b)})" for a, b in times.values())] for batch, times in found.items()]
    publish(table(" | ".join(f"{title}:" for title in ("Batch", *found[1])), rows))
    saved = {batch: 1 - times["jitfuse"][0] / times["fusion off"][0] for batch, times in found.items()}
    return int(any(saved[batch] <= least for batch, least in LEAST_GAIN.items()))


if __name__ == "__main__":
    sys.exit(main())
