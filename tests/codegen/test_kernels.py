"""Loop IR straight to machine code."""

import ctypes
import mmap

import llvmlite.binding as llvm
import numpy as np
import pytest
from compare import assert_same
from processors import X86_LEVELS
from systems import protect

import jitfuse
from jitfuse.codegen import cpu, emit, jit, linker
from jitfuse.codegen.builder import Module
from jitfuse.codegen.index import Var
from jitfuse.codegen.loops import PART, PARTS, Buffer, Compute, Fold, Kernel, Load, Loop, Store
from jitfuse.target import machine

F32 = np.dtype("f4")
Entry = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def test_one_kernel_runs_at_several_values_of_its_symbolic_extents():
    rows, columns = Var("rows"), Var("columns")
    i, j = Var("i", rows.index), Var("j", columns.index)
    x, squares, sums = (Buffer(name, F32) for name in ("x", "squares", "sums"))
    address = i.index * columns.index + j.index
    row = (
        Load("v", x, address),
        Compute("w", F32, "multiply", ("v", "v")),
        Store(squares, address, "w"),
        Fold("s", F32, "add", "w"),
    )
    nest = Loop(i, (Loop(j, row, lanes=8), Store(sums, i.index, "s")), share=(PART.index, PARTS.index))
    kernel = Kernel((x, squares, sums), ((nest,),), sizes=(rows, columns))
    library = linker.Library(jit.object_code(emit.to_llvm(kernel, cpu.host_cpu()), cpu.host_cpu()), cpu.host_cpu(), 1)
    for shape in [(3, 5), (7, 67), (2, 20_000)]:
        data = np.random.default_rng(0).integers(0, 9, shape).astype(F32)
        arrays = [data, np.zeros(shape, F32), np.zeros(shape[0], F32), *map(np.array, shape)]
        for part in range(2):
            Entry(library.addresses[0])((ctypes.c_void_p * 5)(*(a.ctypes.data for a in arrays)), part, 2)
        assert_same([data * data, (data * data).sum(axis=1)], arrays[1:3])


@pytest.mark.parametrize(
    ("target", "fence"),
    [
        (cpu.Cpu("x86_64-unknown-linux-gnu", "x86-64", frozenset({"sse2"})), "sfence"),
        (cpu.Cpu("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"})), "dmb"),
    ],
)
@pytest.mark.parametrize("streaming", [False, True])
def test_streaming_stores_are_followed_by_a_fence(target, fence, streaming):
    x, y, i = Buffer("x", F32), Buffer("y", F32), Var("i", 4096)
    copy = Loop(i, (Load("v", x, i.index), Store(y, i.index, "v", streaming)), lanes=8)
    assert (fence in jit.assembly(emit.to_llvm(Kernel((x, y), ((copy,),)), target), target)) == streaming


def test_a_constant_call_of_the_c_library_is_hoisted_from_a_branch_in_a_loop():
    module = Module(cpu.host_cpu())
    fn = module.function()
    items = fn.argument(0, F32)
    with fn.loop(0, 4096) as i, fn.when(items.at(i).load() > 0):
        items.at(i).store(fn.call_libm("pow", fn.const(2, F32), fn.const(0.5, F32)))
    with llvm.parse_assembly(str(module)) as parsed:
        jit._optimise(parsed, jit._machine(cpu.host_cpu()))
        entry, *rest = map(str, parsed.get_function(fn.name).blocks)
    assert "@powf" in entry
    assert "@powf" not in "".join(rest)


@pytest.fixture
def fenced():
    """A page of bytes between two pages that cannot be touched."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 3 * page), np.uint8)
    for start in (0, 2 * page):
        protect(memory.ctypes.data + start, page)
    return memory[page : 2 * page]


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
@pytest.mark.parametrize("step", [1, -1, 2, 3, -4])
def test_tails_touch_nothing_beyond_the_array(fenced, dtype, step):
    def double(x):
        x += x
        return x.max()

    f, items = jitfuse.compile(double, strict=True), fenced.view(dtype)
    for count in (3, 37):
        span = (count - 1) * abs(step) + 1
        for window in (slice(span), slice(-span, None)):
            items[:] = 1
            want = items.copy()
            assert_same([double(want[window][::step]), want], [f(items[window][::step]), items])


def x86_levels():
    host = cpu.host_cpu()
    return [
        cpu.Cpu(host.triple, name, frozenset(needs)) for name, needs in X86_LEVELS.items() if needs <= host.features
    ]


@pytest.mark.parametrize("target", [cpu.host_cpu(), *x86_levels()], ids=lambda target: target.name)
def test_each_instruction_set_that_this_processor_runs(monkeypatch, target):
    def mixed(x, pixels):
        e = np.exp(x - x.max(axis=1, keepdims=True))
        grey = (pixels[..., 0] // 3 + pixels[..., 1] * 0.5 + pixels[..., 2]).astype(np.float16)
        return e / 3, np.floor(x * 7).sum(axis=0), x.argmin(axis=1), grey, np.tanh(x)[:, ::-2]

    monkeypatch.setattr(machine, "host", lambda: machine.Target(target))
    rng = np.random.default_rng(0)
    args = rng.standard_normal((67, 45), np.float32), rng.integers(0, 256, (9, 35, 3), np.uint8)
    assert_same(mixed(*args), jitfuse.compile(mixed, strict=True)(*args), ulps=8)


@pytest.mark.parametrize("target", [cpu.host_cpu(), *x86_levels()], ids=lambda target: target.name)
@pytest.mark.parametrize("channels", [2, 3, 4])
@pytest.mark.parametrize("dtype", ["i4", "f4", "f8"])
def test_channels_of_bytes_that_are_widened(monkeypatch, target, channels, dtype):
    def weighted(pixels):
        return sum((3**k * pixels[:, k].astype(dtype) for k in range(channels)), start=1)

    monkeypatch.setattr(machine, "host", lambda: machine.Target(target))
    for count in (8, 24, 333):
        pixels = np.random.default_rng(count).integers(0, 256, (count, channels), np.uint8)
        assert_same(weighted(pixels), jitfuse.compile(weighted, strict=True)(pixels))


@pytest.mark.parametrize("target", [cpu.host_cpu(), *x86_levels()], ids=lambda target: target.name)
def test_the_optimiser_leaves_the_power_in_a_light_repeat_exact(monkeypatch, target):
    def powers(x):
        out, y = np.zeros(len(x)), np.float64(0)
        for i in range(len(x)):
            y = 0.5 * y + x[i]
            out[i] = 8.0**y
        return out

    monkeypatch.setattr(machine, "host", lambda: machine.Target(target))
    x = np.random.default_rng(0).uniform(-150, 150, 500)
    assert_same(powers(x), jitfuse.compile(powers, strict=True)(x), ulps=4)
