"""Names the machine and the libraries that the benchmarks run on, and measures the machine's limits."""

from importlib.metadata import version
from importlib.util import find_spec

import threadpoolctl
from summary import figure, publish, table

from jitfuse.reports import environment
from jitfuse.reports.profile import ceilings

PEERS = {"numba": "Numba", "jax": "JAX", "torch": "PyTorch", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
MEGABYTES = (1, 16, 256)


def main() -> None:
    found = environment.describe()
    (blas, *_) = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    peers = [f"{name} {version(key)}" for key, name in PEERS.items() if find_spec(key)]
    single, double = (figure(ceilings.flops_a_second(is_double) / 1e9) for is_double in (False, True))
    speeds = [f"{figure(ceilings.bytes_a_second(size << 20) / 1e9)} GB/s over {size} MiB" for size in MEGABYTES]
    rows = [
        ("Processor", f"{found['cpu']}, {found['threads']} threads"),
        ("Peak arithmetic", f"{single} GFLOP/s in float32, {double} in float64"),
        ("Bandwidth of `x + y`", ", ".join(speeds)),
        ("NumPy", f"{found['numpy']} on Python {found['python']}"),
        ("NumPy's BLAS", f"{blas['internal_api']} {blas['version']}, with its {blas.get('architecture')} kernels"),
        ("jitfuse's back ends", f"LLVM {found['llvm']}, oneDNN {found['onednn']}"),
        ("Other engines", ", ".join(peers)),
    ]
    publish(table("What | Found", rows))


if __name__ == "__main__":
    main()
