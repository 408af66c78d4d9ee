"""Kernels for Windows and macOS, checked on any system, and the loading of code on this one."""

import ctypes
import math
import mmap
import re

import numpy as np
import pytest
from compare import assert_same
from object_files import ELF, MACH_O, MachOLibrary, modules_for, run_as_on_a_mac, symbols
from processors import X86_LEVELS

import jitfuse
from jitfuse import families
from jitfuse.codegen import cache, jit, linker
from jitfuse.codegen.arithmetic import compute
from jitfuse.codegen.builder import F32, F64, I64, Module
from jitfuse.codegen.cpu import Cpu, host_cpu
from jitfuse.ir.node import LIBM
from jitfuse.ops.indexing import searching
from jitfuse.target import machine

HOST = host_cpu()
WINDOWS = Cpu("x86_64-pc-windows-msvc", "x86-64-v3", frozenset(X86_LEVELS["x86-64-v3"]))
OLD_WINDOWS = Cpu(WINDOWS.triple, "x86-64", frozenset(X86_LEVELS["x86-64"]))
INTEL_MAC = Cpu("x86_64-apple-macosx11.0", "x86-64-v3", WINDOWS.features)
APPLE_SILICON = Cpu("arm64-apple-macosx11.0", "apple-m1", frozenset())  # LLVM may find no features there
TARGETS = {"windows": WINDOWS, "old_windows": OLD_WINDOWS, "intel_mac": INTEL_MAC, "apple_silicon": APPLE_SILICON}

STACK_PROBE = "__chkstk"  # which every process on Windows has from ntdll
IN_LIBSYSTEM = {"bzero", "__bzero", "memset_pattern16"}

Entry = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def maths(x, half, counts):
    waves = np.sin(x) * np.cos(x) + np.floor(x) ** x + 10.0**x % 3
    return waves.sum(axis=1), x.argmax(axis=0), (half * half).astype(x.dtype), x.astype(half.dtype), counts // counts[0]


def product(a, b):
    return np.maximum(a @ b, 0)


def nest(x, rng):
    total, out = 0.0, np.empty(len(x))
    for i in range(len(x)):
        row = np.empty(200)
        for j in range(200):
            row[j] = 1.5 if i else 0.0
        if x[i] > total:
            total += math.sin(x[i]) * math.cos(x[i]) + rng.normal()
        out[i] = total + row[i]
    return out


def samples():
    x = np.random.default_rng(0).random((40, 100)) + 1
    return {
        maths: (x, x.astype("f2"), np.arange(5, 105) << 50),
        product: (x.astype("f4"), x.T.astype("f4")),
        nest: (x[0], np.random.default_rng(0)),
    }


def calling_the_c_library(cpu):
    """A module with every function that a kernel may call, and each instruction that may turn into a call."""
    module = Module(cpu)
    fn = module.function()
    for dtype in (F32, F64):
        items = fn.argument(0, dtype)
        for op in [*(f"libm_{name}" for name in sorted(LIBM)), "fmod", "floor", "ceil", "trunc", "rint", "sqrt"]:
            count = 2 if op in ("libm_arctan2", "libm_power", "fmod") else 1
            items.store(compute(op, dtype, *(items.at(k).reload() for k in range(count))))
    items.copy_from(items.at(1), fn.parts)
    return str(module)


def assert_loads_there(ir, cpu):
    code = jit.object_code(ir, cpu)
    prefix, extras = ("", {STACK_PROBE}) if cpu.is_windows else ("_", IN_LIBSYSTEM)
    defined, wanted = symbols(code)
    assert code.startswith(ELF if cpu.is_windows else MACH_O)
    assert defined == {f"{prefix}phase{number}" for number in range(len(defined))} != set()
    assert wanted <= {prefix + name for name in (*linker.C_FUNCTIONS, *extras, *cache._helpers_named(code))}
    return wanted


@pytest.mark.parametrize("function", samples(), ids=lambda function: function.__name__)
@pytest.mark.parametrize("target", TARGETS)
def test_kernels_need_only_what_their_system_has(target, function):
    for ir in modules_for(cpu := TARGETS[target], function, *samples()[function]):
        assert_loads_there(ir, cpu)
        if cpu is APPLE_SILICON:
            assert not re.search(r"\b[wx]18\b", jit.assembly(ir, cpu))  # the system may overwrite it at any time


@pytest.mark.parametrize("target", TARGETS)
def test_the_linker_knows_every_function_of_the_c_library(target):
    assert len(assert_loads_there(calling_the_c_library(TARGETS[target]), TARGETS[target])) > 2 * len(LIBM)


def test_this_system_has_every_function_of_the_c_library():
    assert cache.linked(jit.object_code(calling_the_c_library(HOST), HOST), HOST, 1).addresses[0]


@pytest.mark.parametrize(
    ("cpu", "instructions"),
    [
        (WINDOWS, ["movq %rdx, (%rcx)", "movq %r8, 8(%rcx)"]),
        (INTEL_MAC, ["movq %rsi, (%rdi)", "movq %rdx, 8(%rdi)"]),
        (APPLE_SILICON, ["stp x1, x2, [x0]"]),
    ],
)
def test_arguments_come_in_the_systems_registers(cpu, instructions):
    module = Module(cpu)
    fn = module.function()
    fn.do("store i64 %part, ptr %args")
    fn.do(f"store i64 %parts, ptr {fn.emit('getelementptr i64, ptr %args, i64 1')}")
    text = " ".join(jit.assembly(str(module), cpu).split())
    assert [instruction for instruction in instructions if instruction not in text] == []


def test_a_kernel_keeps_the_vector_registers_that_windows_expects():
    texts = [jit.assembly(ir, WINDOWS) for ir in modules_for(WINDOWS, product, *samples()[product])]
    text = max(texts, key=lambda text: text.count("vfmadd"))
    used = {int(number) for number in re.findall(r"%ymm(\d+)", text)} - set(range(6))
    saved = {int(number) for number in re.findall(r"vmov[au]p[sd]\s+%xmm(\d+), -?\d*\(%r[sb]p\)", text)}
    restored = {int(number) for number in re.findall(r"vmov[au]p[sd]\s+-?\d*\(%r[sb]p\), %xmm(\d+)", text)}
    assert used and used <= saved & restored


def with_a_frame_of(nbytes, cpu):
    module = Module(cpu)
    fn = module.function()
    slot = fn.allocate(I64, nbytes // 8).at(fn.part)
    slot.store(fn.parts)
    fn.argument(0, I64).store(slot.reload())
    return jit.object_code(str(module), cpu)


@pytest.mark.parametrize(("nbytes", "wanted"), [(1024, set()), (8192, {STACK_PROBE})])
def test_a_frame_of_more_than_a_page_probes_the_stack_on_windows(nbytes, wanted):
    assert symbols(with_a_frame_of(nbytes, WINDOWS))[1] == wanted


def test_a_large_frame_runs_here():
    library, result = cache.linked(with_a_frame_of(256 << 10, HOST), HOST, 1), ctypes.c_int64()
    Entry(library.addresses[0])(ctypes.byref(ctypes.pointer(result)), 0, 7)
    assert result.value == 7


@pytest.mark.needs("linux")
@pytest.mark.parametrize("function", [maths, product], ids=lambda function: function.__name__)
def test_a_macs_kernels_give_the_bits_that_this_systems_do(function, monkeypatch):
    args = samples()[function]
    monkeypatch.setattr(machine, "host", lambda: machine.Target(HOST, onednn=lambda: None))
    expected = jitfuse.compile(function, strict=True)(*args)
    families.forget_all()
    run_as_on_a_mac(monkeypatch)
    linked = next(MachOLibrary.numbers)
    assert_same(expected, jitfuse.compile(function, strict=True)(*args))
    assert next(MachOLibrary.numbers) > linked + 1


@pytest.mark.needs("linux")
def test_no_array_comes_between_code_and_its_constants():
    """One of 2 GB would put them out of its reach."""
    ir = "@table = private constant i64 7\ndefine ptr @phase0() { ret ptr @table }"
    code, kept = jit.object_code(ir, HOST), []
    for number in range(600):
        if number % 20 == 0:  # as a large array does, and then one page, so that the holes have odd and even sizes
            kept += [mmap.mmap(-1, size, mmap.MAP_PRIVATE, prot=0) for size in (64 << 20, mmap.PAGESIZE)]
        kept.append(library := cache.linked(code, HOST, 1))
        table = ctypes.CFUNCTYPE(ctypes.c_void_p)(library.addresses[0])()
        assert abs(table - library.addresses[0]) < 1 << 20 and ctypes.c_int64.from_address(table).value == 7


@pytest.mark.parametrize("fuses", [False, True])
def test_interp_rounds_once_where_numpy_does(fuses, monkeypatch):
    monkeypatch.setattr(searching, "_FUSES_INTERP", fuses)
    x, knots, heights = np.full(9, 1 - 2.0**-30), np.array([0.0, 1.0]), np.array([-1, 2.0**-30])
    found = jitfuse.compile(lambda *args: np.interp(*args), strict=True)(x, knots, heights)
    assert found.tolist() == [-(2.0**-60) if fuses and machine.host().cpu.has_fma else 0.0] * 9
