"""The PTX that a real GPU would be given, as NVIDIA's assembler sees it."""

import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from gpu.plans import on_gpu, plan_of
from gpu.test_kernels import escape_times, softmax
from gpu.test_shapes import scattered

from jitfuse.codegen.gpu.ptx import ptx_of

FLOATS = np.linspace(1, 2, 300 * 1024, dtype=np.float32).reshape(300, 1024)
SHORTS = np.arange(-50, 50, dtype=np.int16)
PROGRAMS = {
    "softmax": (softmax, FLOATS),
    "maths": (lambda x: (np.sin(x) ** x, np.tan(x.astype(np.float64)), x.astype(np.float16)), FLOATS[0]),
    "reductions": (lambda x: (x.sum(), x.max(0), x.argmin(), (x > 1.5).any(), x.cumsum()), FLOATS),
    "scatters": (scattered, FLOATS[:2], FLOATS[:2], 0),
    "shorts": (lambda x: np.clip(x, -3, 9) ** 3 // x, SHORTS),
    "turns": (escape_times, np.linspace(-2, 1, 70), np.linspace(-1, 1, 50), 20),
    "draws": (lambda generator: generator.standard_normal(20_000) * 2, np.random.default_rng(0)),
}


def modules(function, *args):
    compiled = on_gpu(function)
    compiled(*args)
    steps = [step for step in plan_of(compiled).all_steps if step.on_gpu]
    found = [ptx_of(kernel) for step in steps for kernel in step.details["kernel"]]
    assert found
    return found


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_assembler_takes_it_and_spills_nothing(name, tmp_path):
    from_wheel = Path(sysconfig.get_path("purelib"), "nvidia", "cuda_nvcc", "bin")
    if not (assembler := shutil.which("ptxas", path=from_wheel) or shutil.which("ptxas")):
        pytest.skip("NVIDIA's assembler has no wheel for this platform")
    for ptx in modules(*PROGRAMS[name]):
        (tmp_path / "kernel.ptx").write_text(ptx)
        for architecture in ("sm_75", "sm_90"):
            command = [assembler, f"-arch={architecture}", "-v", "kernel.ptx"]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            assert not re.search(r"\b[1-9]\d* bytes spill", done.stderr)


def test_arithmetic_is_rounded_at_each_step():
    (ptx,) = modules(lambda x: np.sqrt(x * x + x) / x - x, FLOATS)
    floating = set(re.findall(r"\b\w+(?:\.\w+)*\.f32\b", ptx))
    assert floating == {"mul.rn.f32", "add.rn.f32", "sqrt.rn.f32", "div.rn.f32", "sub.rn.f32"}


def test_a_row_is_loaded_once_and_in_vectors():
    (ptx,) = modules(softmax, FLOATS)
    loads = re.findall(r"ld\.global\S*", ptx)
    threads = int(re.search(r"maxntid (\d+)", ptx)[1])
    assert set(loads) == {"ld.global.nc.v4.b32"} and len(loads) * 4 * threads == FLOATS.shape[1]


def test_nothing_is_left_that_the_assembler_gets_wrong():
    ptx = "".join(modules(*PROGRAMS["shorts"]) + modules(np.add, np.ones((3, 16, 3999)), np.ones((16, 1))))
    assert "max.s32" in ptx and "mad.hi" in ptx
    assert not re.search(r"(min|max)\.[su]16|mul\.hi\.[su]32", ptx)
