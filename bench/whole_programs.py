"""Times the examples as whole processes, with their imports and compiling. Each time is the least of three runs."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from summary import figure, publish, table
from timing import environment

EXAMPLES = Path(__file__).parents[1] / "examples"
ROUNDS = 3
TRAINING = """from train_network import *
network = Network(128, 3)
for x, labels in spirals(20_000, 64, 3):
    network.train(x, labels)"""
PROGRAMS = {
    "`kmeans.py`, the README's program": ["kmeans.py"],
    "`cavity_flow.py`, 4,000 steps on 65 x 65 points": ["-c", "from cavity_flow import *; cavity_flow(65, 4000)"],
    "`nbody.py`, 400 steps of 512 stars": ["-c", "from nbody import *; simulate(*cluster(512), 0.005, 400)"],
    "`monte_carlo.py`, 500,000 paths": ["-c", "from monte_carlo import *; asian_call(100., 100., 1., 252, 500_000, 7)"],
    "`train_network.py`, 20,000 steps": ["-c", TRAINING],
    "`gpt2.py`, 40 tokens": ["gpt2.py", "The capital of France is", "--tokens", "40"],
}


def seconds(arguments: list[str], **variables: str) -> float:
    start, command = time.perf_counter(), [sys.executable, *arguments]
    subprocess.run(command, cwd=EXAMPLES, env=environment(**variables), stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def one_round(arguments: list[str]) -> list[float]:
    """Return the seconds with jitfuse switched off, with an empty disk cache, and with a warm one."""
    with tempfile.TemporaryDirectory() as cache:
        plain = seconds(arguments, JITFUSE_DISABLE="1")
        return [plain, *(seconds(arguments, JITFUSE_CACHE_DIR=cache) for _ in range(2))]


def main() -> None:
    rows = []
    for name, arguments in PROGRAMS.items():
        plain, cold, warm = map(min, zip(*(one_round(arguments) for _ in range(ROUNDS))))
        rows.append([name, *map(figure, (plain, cold, warm, plain / cold))])
        print(*rows[-1], sep="  ", flush=True)
    publish(table("Program in `examples/` | Plain, s: | First run, s: | Later runs, s: | Gain of the first run:", rows))


if __name__ == "__main__":
    main()
