"""Compiles LLVM IR to object code. All use of LLVM's API is here and in the linker."""

import contextlib
import ctypes
import threading
from collections.abc import Callable, Iterator, Sequence

import llvmlite.binding as llvm

from jitfuse import system
from jitfuse.codegen.cpu import Cpu

OPTIMISED = "; optimise"  # a module with this comment in it goes through LLVM's optimiser

_MOST_THREADS = 8

Work = Callable[[], None]

LOCK = threading.RLock()
_idle_machines: dict[Cpu, list[llvm.TargetMachine]] = {}
_forking: list[bool] = []


def _before_fork() -> None:
    """Take the locks, so that a child inherits none from a thread that it lacks. llvmlite has no fork handler."""
    LOCK.acquire()
    llvm.ffi.lib._lock.__enter__()
    _forking.append(True)


def _after_fork() -> None:
    if _forking and _forking.pop():  # this module may have loaded while the fork was waiting
        llvm.ffi.lib._lock.__exit__(None, None, None)
        LOCK.release()


system.at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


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
    # LLVM's linker for a JIT on Windows mishandles COFF, and may map code and constants any distance apart.
    target = llvm.Target.from_triple(f"{cpu.triple}-elf" if cpu.is_windows else cpu.triple)
    if cpu.is_gpu:
        return target.create_target_machine(cpu=cpu.name, features=features, opt=2)
    reloc, model = ("static", "large") if cpu.is_windows else ("pic", "small")
    return target.create_target_machine(cpu=baseline, features=features, opt=2, reloc=reloc, codemodel=model)


@contextlib.contextmanager
def borrowed_machine(cpu: Cpu) -> Iterator[llvm.TargetMachine]:
    """Yield a target machine that no other thread is using."""
    idle = _idle_machines.setdefault(cpu, [])
    try:
        machine = idle.pop()
    except IndexError:
        machine = _machine(cpu)
    yield machine
    idle.append(machine)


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
    ir = ir.replace("attributes #0 = {", f'attributes #0 = {{ "tune-cpu"="{cpu.name}"')
    with borrowed_machine(cpu) as machine, llvm.create_context() as context:
        header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
        with llvm.parse_assembly(header + ir, context) as module:
            for helper in helpers:
                module.link_in(llvm.parse_assembly(header + helper, context))
            module.verify()
            if OPTIMISED in ir or cpu.is_gpu:
                _optimise(module, machine, unrolls=cpu.is_gpu)
            return _emit(module, machine, as_object)


def object_code(ir: str, cpu: Cpu) -> bytes:
    return _generate(ir, cpu, as_object=True)


def assembly(ir: str, cpu: Cpu) -> str:
    with LOCK:
        return _generate(ir, cpu, as_object=False).decode()


def ptx(modules: Sequence[str], gpu: Cpu) -> str:
    """Return the PTX of a kernel's module, joined with those of its helpers."""
    with LOCK:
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
    with LOCK:  # so that no fork comes in between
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
