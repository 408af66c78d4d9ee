"""A kernel that does nothing but arithmetic, by which the profiler measures the machine."""

from jitfuse.codegen.cpu import Cpu

_CHAINS = 12  # enough to hide the latency of every unit, and few enough for 16 registers
_TURNS = 100_000


def multiply_adds(cpu: Cpu, double: bool) -> tuple[str, int]:
    """Return the kernel's LLVM IR, and the operations that each thread does."""
    item, bits = ("double", 64) if double else ("float", 32)
    lanes = 8 * cpu.vector_bytes // bits
    vector, fma = f"<{lanes} x {item}>", f"@llvm.fmuladd.v{lanes}f{bits}"
    chains, width = range(_CHAINS), 8 * cpu.vector_bytes

    def splat(value: float) -> str:
        return f"<{', '.join([f'{item} {value}'] * lanes)}>"

    half = f"{vector} {splat(0.5)}"
    lines = [
        "define i32 @phase0(ptr %args, i64 %part, i64 %parts) #0 {",
        f"entry:\n  %kept = alloca {vector}\n  br label %loop",
        "loop:\n  %turn = phi i64 [0, %entry], [%next, %loop]",
        *(f"  %old{k} = phi {vector} [{splat(k + 2.0)}, %entry], [%new{k}, %loop]" for k in chains),
        *(f"  %new{k} = call {vector} {fma}({vector} %old{k}, {half}, {half})" for k in chains),
        f"  %next = add i64 %turn, 1\n  %more = icmp ult i64 %next, {_TURNS}\n  br i1 %more, label %loop, label %done",
        "done:",
        *(f"  store volatile {vector} %new{k}, ptr %kept" for k in chains),
        "  ret i32 0\n}",
        f"declare {vector} {fma}({vector}, {vector}, {vector})",
        f'attributes #0 = {{ nounwind "prefer-vector-width"="{width}" "min-legal-vector-width"="{width}" }}',
    ]
    return "\n".join(lines), 2 * lanes * _CHAINS * _TURNS
