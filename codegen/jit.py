"""Compiles LLVM IR to object code, and loads that into this process. All use of LLVM's API is here."""

import contextlib
import ctypes
import functools
import itertools
import os
import threading
from collections.abc import Callable, Sequence

import llvmlite.binding as llvm

from jitfuse.codegen.cpu import Cpu

OPTIMISED = "; optimise"  # a module with this comment in it goes through LLVM's optimiser

_MOST_THREADS = 8
# A JIT keeps some kilobytes of every library that it ever held, so each serves this many and dies with the last.
_LIBRARIES_PER_JIT = 256

Work = Callable[[], None]

_lock = threading.RLock()
_idle_machines: dict[Cpu, list[llvm.TargetMachine]] = {}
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


def _machine(cpu: Cpu) -> llvm.TargetMachine:
    if cpu.triple == llvm.get_process_triple():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in sorted(cpu.features))
    # The name only tunes: a virtual machine may hide instructions that its processor's name implies.
    baseline = "x86-64" if cpu.is_x86 else "generic"
    target = llvm.Target.from_triple(cpu.triple)
    if cpu.is_gpu:
        return target.create_target_machine(cpu=cpu.name, features=features, opt=2)
    return target.create_target_machine(cpu=baseline, features=features, opt=2, reloc="pic", codemodel="small")


def _optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine, unrolls: bool = False) -> None:
    with llvm.create_pipeline_tuning_options(speed_level=2) as options:
        options.loop_unrolling = unrolls
        options.loop_interleaving = options.slp_vectorization = False
        options.loop_vectorization = False  # that of LLVM 22 reorders the stores of `x[(10 - i) % 6] = y[i]`
        with llvm.create_pass_builder(machine, options) as builder, builder.getModulePassManager() as passes:
            passes.run(module, builder)


def _emit(module: llvm.ModuleRef, machine: llvm.TargetMachine, as_object: bool) -> bytes:
    """Generate code outside llvmlite's lock. LLVM allows that to a thread with its own context and machine."""
    lib = llvm.ffi.lib
    with llvm.ffi.OutputString() as error:
        if not (buffer := lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, as_object, error)):
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(lib.LLVMPY_GetBufferStart(buffer), lib.LLVMPY_GetBufferSize(buffer))
    finally:
        lib.LLVMPY_DisposeMemoryBuffer(buffer)


def _generate(ir: str, cpu: Cpu, as_object: bool, helpers: Sequence[str] = ()) -> bytes:
    idle = _idle_machines.setdefault(cpu, [])
    try:
        machine = idle.pop()
    except IndexError:
        machine = _machine(cpu)
    ir = ir.replace("attributes #0 = {", f'attributes #0 = {{ "tune-cpu"="{cpu.name}"')
    header = f'target triple = "{cpu.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    with llvm.create_context() as context, llvm.parse_assembly(header + ir, context) as module:
        for helper in helpers:
            module.link_in(llvm.parse_assembly(header + helper, context))
        module.verify()
        if OPTIMISED in ir or cpu.is_gpu:
            _optimise(module, machine, unrolls=cpu.is_gpu)
        code = _emit(module, machine, as_object)
    idle.append(machine)
    return code


def object_code(ir: str, cpu: Cpu) -> bytes:
    return _generate(ir, cpu, as_object=True)


def assembly(ir: str, cpu: Cpu) -> str:
    with _lock:
        return _generate(ir, cpu, as_object=False).decode()


def ptx(modules: Sequence[str], gpu: Cpu) -> str:
    """Return the PTX of a kernel's module, joined with those of its helpers."""
    with _lock:
        return _generate(modules[0], gpu, False, modules[1:]).decode()


def object_codes(modules: Sequence[str], cpu: Cpu, threads: int, with_stack: Callable[[Work], Work]) -> list[bytes]:
    """Compile modules on up to this many threads. `with_stack` makes a function run where it has room to recurse."""
    waiting = sorted(range(len(modules)), key=lambda number: len(modules[number]))
    codes, errors = [b""] * len(modules), list[Exception]()

    @with_stack
    def work() -> None:
        with contextlib.suppress(IndexError):  # none is left
            while True:
                number = waiting.pop()
                try:
                    codes[number] = object_code(modules[number], cpu)
                except Exception as error:
                    errors.append(error)

    helpers = [threading.Thread(target=work) for _ in range(min(threads, len(modules), _MOST_THREADS) - 1)]
    with _lock:  # so that no fork comes in between
        try:
            with contextlib.suppress(RuntimeError):  # no more threads can start, as at exit
                for helper in helpers:
                    helper.start()
            work()
        finally:
            waiting.clear()
            for helper in filter(threading.Thread.is_alive, helpers):
                helper.join()
    if errors:
        raise errors.pop()
    return codes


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
