"""A compiled function on a Dask cluster: here two processes on loopback. For a real one, give `Client` its address."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import jitfuse


@jitfuse.compile(strict=True)
def softmax(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def main() -> None:
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
    with cluster, Client(cluster) as client:
        client.run(jitfuse.set_num_threads, 1)  # Dask keeps the cores busy already
        x = da.random.default_rng(0).standard_normal((4000, 500), chunks=(500, 500))
        got, given = da.compute(x.map_blocks(softmax, meta=np.empty((0, 0))), x)
        print("matches NumPy:", np.allclose(got, softmax.__wrapped__(given), rtol=1e-12, atol=0))
        for worker, counts in client.run(jitfuse.stats).items():
            print(f"{worker}: {counts['kernels_compiled']} kernels compiled, {counts['kernels_loaded']} loaded")


if __name__ == "__main__":
    main()
