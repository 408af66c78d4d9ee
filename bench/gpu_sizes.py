"""Shows from what size jitfuse is faster on the GPU than on the CPU, with data resident and with transfers."""

import argparse
import functools
import itertools

import cupy
import gpu_cases
from gpu_system import System, device_name, seconds_a_call

import jitfuse
from jitfuse.reports import environment
from jitfuse.reports.display import size

_STEP, _MOST_SIZES = 4, 8


def _seconds(name: str, n: int) -> tuple[int, float, float, float]:
    """Return the bytes of the arguments, and the seconds on the CPU, on the GPU, and on the GPU with transfers."""
    function, resident = gpu_cases.originals()[name][0], gpu_cases.CASES[name].arguments(gpu_cases.Draw(), n)
    on_host = [
        jitfuse.freeze(arg) if type(arg) is dict else arg for arg in gpu_cases.map_arrays(cupy.asnumpy, resident)
    ]

    def timed(device: str, args: tuple | list) -> float:
        call = functools.partial(jitfuse.compile(function, device=device), *args)
        call()
        return seconds_a_call(call, System().wait if device == "cuda" else lambda _: None, budget=0.04)

    nbytes = sum(getattr(arg, "nbytes", 0) for arg in resident)
    return nbytes, timed("cpu", on_host), timed("cuda", resident), timed("cuda", on_host)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = ["blend_memory_bound_f32", "black_scholes_f64", "heat_plate_f64"]
    parser.add_argument("only", nargs="*", metavar="workload", default=default, help=f"default: {' '.join(default)}")
    parser.add_argument("--scale", type=float, default=0.25, help="of the largest size, against that in gpu.py")
    options = parser.parse_args()
    if unknown := {name for name in options.only if name not in gpu_cases.CASES or not gpu_cases.CASES[name].fills}:
        parser.error(f"there is no workload {unknown.pop()} with a size to vary")
    machine = environment.describe()
    print(f"{device_name()} against {machine['cpu']}, {machine['threads']} threads")
    for name in options.only:
        print(f"\n{name:24}{'CPU, us':>12}{'resident':>12}{'transfers':>12}")
        largest, rows = gpu_cases.CASES[name].size * options.scale, []
        for n in sorted({max(4, round(largest / _STEP**power)) for power in range(_MOST_SIZES)}):
            nbytes, *seconds = _seconds(name, n)
            rows.insert(0, (nbytes, *seconds))
            print(f"{size(nbytes):>24}" + "".join(f"{each * 1e6:12,.1f}" for each in seconds), flush=True)
        for column, how in ((2, "With data resident"), (3, "With transfers")):
            won = list(itertools.takewhile(lambda row, column=column: row[column] < row[1], rows))
            print(
                f"{how}, the GPU is ahead",
                f"from {size(won[-1][0])} of arguments" if won else "at none of the large sizes",
            )


if __name__ == "__main__":
    main()
