"""The processor that code is generated for."""

import functools

from jitfuse.codegen.records import record

CACHE_LINE = 64


@record
class Cpu:
    triple: str
    name: str
    features: frozenset[str]

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith("nvptx")

    @property
    def is_windows(self) -> bool:
        return "-windows-" in self.triple

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx2" in self.features else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and "avx512f" not in self.features else 32

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or not self.is_x86


@functools.cache
def host_cpu() -> Cpu:
    import llvmlite.binding as llvm

    features = frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
    return Cpu(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
