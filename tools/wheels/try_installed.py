"""Tries an installed jitfuse: the README's first example must compile and print what it prints with no decorator."""

import contextlib
import io
import re
import runpy
import tempfile
from pathlib import Path

import numpy as np

import jitfuse

ROOT = Path(__file__).resolve().parents[2]


def output_of(program: str, path: Path) -> str:
    path.write_text(program, encoding="utf-8")
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(path), run_name="__main__")
    return output.getvalue()


def try_example() -> None:
    example = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)[0]
    assert "@jitfuse.compile\n" in example
    with tempfile.TemporaryDirectory() as folder:
        printed = output_of(example, Path(folder, "example.py"))
        assert jitfuse.stats()["kernels_compiled"], "nothing was compiled"
        assert printed == output_of(example.replace("@jitfuse.compile\n", ""), Path(folder, "plain.py"))


def try_libraries() -> None:
    """A product goes to oneDNN if that loads, and the sort to the runtime's own routines, on the workers."""

    def medians(x: np.ndarray, w: np.ndarray) -> np.ndarray:
        return np.median(np.maximum(x @ w, 0), axis=1)

    x, w = np.random.default_rng(0).integers(-3, 4, (2, 512, 512)).astype(np.float32)
    assert np.array_equal(jitfuse.compile(medians, strict=True)(x, w), medians(x, w))


if __name__ == "__main__":
    assert Path(jitfuse.__file__).resolve().parent != ROOT / "jitfuse", "this is the checkout, and not an installation"
    try_example()
    try_libraries()
    print("jitfuse works in", Path(jitfuse.__file__).parent)
