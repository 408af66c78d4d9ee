"""Compiles LLVM IR to object code, and loads that into this process. All use of LLVM's API is here."""

import functools
import itertools
import os
import threading

import llvmlite.binding as llvm

from jitfuse.codegen.builder import OPTIMISED
from jitfuse.codegen.cpu import Cpu

# A JIT keeps some kilobytes of every library that it ever held, so each serves this many and dies with the last.
_LIBRARIES_PER_JIT = 256

_lock = threading.RLock()
_forking: list[bool] = []
_library_numbers = itertools.count()


def _before_fork() -> None:
    """Take the locks, so that a child inherits none from a thread that it lacks. llvmlite has no fork handler."""
    _lock.acquire()
    llvm.ffi.lib._lock.__enter__()
    _forking.append(True)


def _after_fork() -> None:
    if _forking and _forking.pop():  # this module may have loaded while the fork was waiting
        llvm.ffi.lib._lock.__exit__(None, None, None)
        _lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


@functools.cache
def _machine(cpu: Cpu) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in sorted(cpu.features))
    # The name only tunes: a virtual machine may hide instructions that its processor's name implies.
    baseline = "x86-64" if cpu.is_x86 else "generic"
    target = llvm.Target.from_triple(cpu.triple)
    return target.create_target_machine(cpu=baseline, features=features, opt=2, reloc="pic", codemodel="small")


def _optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    with llvm.create_pipeline_tuning_options(speed_level=2) as options:
        options.loop_unrolling = options.loop_interleaving = options.slp_vectorization = False
        options.loop_vectorization = False  # that of LLVM 22 reorders the stores of `x[(10 - i) % 6] = y[i]`
        with llvm.create_pass_builder(machine, options) as builder, builder.getModulePassManager() as passes:
            passes.run(module, builder)


def _generate(ir: str, cpu: Cpu, emit: str) -> bytes | str:
    ir = ir.replace("attributes #0 = {", f'attributes #0 = {{ "tune-cpu"="{cpu.name}"')
    with _lock, llvm.create_context() as context:
        machine = _machine(cpu)
        header = f'target triple = "{cpu.triple}"\ntarget datalayout = "{machine.target_data}"\n'
        with llvm.parse_assembly(header + ir, context) as module:
            module.verify()
            if OPTIMISED in ir:
                _optimise(module, machine)
            return getattr(machine, emit)(module)


def object_code(ir: str, cpu: Cpu) -> bytes:
    code = _generate(ir, cpu, "emit_object")
    assert isinstance(code, bytes)
    return code


def assembly(ir: str, cpu: Cpu) -> str:
    return str(_generate(ir, cpu, "emit_assembly"))


@functools.lru_cache(maxsize=1)
def _jit(generation: int) -> llvm.LLJIT:
    llvm.initialize_native_target()  # code from the disk cache comes here before any is generated
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()


class Library:
    """Loaded machine code, which is freed with this object."""

    def __init__(self, code: bytes, phases: int, helpers: "dict[str, Library] | None" = None) -> None:
        names = [f"phase{phase}" for phase in range(phases)]
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        self._helpers = helpers or {}  # which must outlive this code
        for name, helper in self._helpers.items():
            builder.import_symbol(name, helper.addresses[0])
        for name in names:
            builder.export_symbol(name)
        with _lock:
            number = next(_library_numbers)
            jit = _jit(number // _LIBRARIES_PER_JIT)
            self._tracker = builder.link(jit, f"jitfuse{number}")
        self._tracker.jit = jit  # which must outlive the tracker
        self.addresses: list[int] = [self._tracker[name] for name in names]
