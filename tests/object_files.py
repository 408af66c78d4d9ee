"""Code for other systems: the modules of a call, the symbols of an object, and macOS's kernels run on Linux."""

import ctypes
import itertools
import struct

import llvmlite.binding as llvm
import pytest

import jitfuse
from jitfuse.codegen import cache, linker
from jitfuse.codegen.cpu import Cpu, host_cpu
from jitfuse.codegen.gemm import helpers
from jitfuse.target import machine

ELF, MACH_O = b"\x7fELF", b"\xcf\xfa\xed\xfe"


def _text(code, at):
    return code[at : code.index(0, at)].decode()


def _elf_symbols(code):
    (start,), (count,) = struct.unpack_from("<Q", code, 40), struct.unpack_from("<H", code, 60)
    sections = [struct.unpack_from("<4xI16xQQI", code, start + 64 * number) for number in range(count)]
    ((_, at, size, names),) = (section for section in sections if section[0] == 2)
    for name, binding, section in struct.iter_unpack("<IBxH16x", code[at : at + size]):
        if binding >> 4:
            yield _text(code, sections[names][1] + name), section != 0


def _mach_o_symbols(code):
    command = 32
    while (head := struct.unpack_from("<5I", code, command))[0] != 2:
        command += head[1]
    _, _, at, count, names = head
    for name, kind in struct.iter_unpack("<IB11x", code[at : at + 16 * count]):
        if kind & 1:
            yield _text(code, names + name), kind & 0xE != 0


def symbols(code):
    """The global symbols that an object defines, and those that it leaves to the linker."""
    found = dict({ELF: _elf_symbols, MACH_O: _mach_o_symbols}[code[:4]](code))
    return {name for name in found if found[name]}, {name for name in found if not found[name]}


def modules_for(cpu, function, *args):
    """The LLVM modules of a call's plan on another machine. The call ends before any of them is loaded."""
    found = []

    def keep(modules, *_):
        found.extend(ir for ir, _ in modules.values())
        raise jitfuse.Unsupported("for another machine")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(jitfuse.Unsupported):
        patch.setattr(machine, "host", lambda: machine.Target(cpu, onednn=lambda: None))
        patch.setattr(cache, "add", keep)
        jitfuse.compile(function, strict=True)(*args)
    assert found
    return found + [helper for ir in found for helper in helpers.called_in(ir, cpu)]


class MachOLibrary:
    """Links a Mach-O object with JITLink, as on a Mac. A JIT for a Mac's triple would not start on Linux."""

    numbers = itertools.count()

    def __init__(self, code, cpu, phases, helpers):
        builder, self.helpers = llvm.JITLibraryBuilder().add_object_img(code), helpers
        for symbol in symbols(code)[1]:
            name = symbol.removeprefix("_")
            function = helpers[name].addresses[0] if name in helpers else getattr(ctypes.CDLL(None), name)
            builder.import_symbol(symbol, ctypes.cast(function, ctypes.c_void_p).value)
        for name in (names := [f"_phase{number}" for number in range(phases)]):
            builder.export_symbol(name)
        self.tracker = builder.link(jit := linker._jit(0, host_cpu()), f"mach_o{next(self.numbers)}")
        self.tracker.jit, self.addresses = jit, [self.tracker[name] for name in names]


def _library(code, *args):
    """A test may still name a processor of its own."""
    return (MachOLibrary if code.startswith(MACH_O) else linker.Library)(code, *args)


def run_as_on_a_mac(patch):
    """Have plans run the kernels of a Mac with this processor, which calls functions as Linux does."""
    cpu = machine.host().cpu
    triple = "x86_64-apple-macosx11.0" if cpu.is_x86 else "arm64-apple-macosx11.0"
    target = machine.Target(Cpu(triple, cpu.name, cpu.features), onednn=lambda: None)
    patch.setattr(machine, "host", lambda: target)
    patch.setattr(cache, "Library", _library)
