from collections.abc import Sequence
from typing import TypeAlias

_Ints: TypeAlias = Sequence[int]
_PostOps: TypeAlias = Sequence[tuple[str, float, float, Desc | None]]  # name, alpha, beta, second operand
_Slice: TypeAlias = tuple[int, int, Sequence[tuple[int, int]], bool]  # see `onednn_tasks.Slice`

VERSION: tuple[int, int, int]
KERNEL: int
SEES_NAN: bool

class Desc:
    nbytes: int
    @staticmethod
    def any(dims: _Ints, dtype: str, /) -> Desc: ...
    @staticmethod
    def strided(dims: _Ints, dtype: str, strides: _Ints, /) -> Desc: ...
    @staticmethod
    def with_channel_blocks(dims: _Ints, dtype: str, block: int, /) -> Desc: ...
    def blocking(self) -> tuple[list[int], list[int], list[int], list[int]] | None: ...

class Primitive:
    implementation: str
    weights: Desc
    scratchpad_bytes: int
    @staticmethod
    def convolution(
        result: Desc,
        source: Desc,
        weights: Desc,
        bias: Desc | None,
        post_ops: _PostOps,
        strides: _Ints,
        gaps: _Ints,
        before: _Ints,
        after: _Ints,
        /,
    ) -> Primitive | None: ...
    @staticmethod
    def matmul(
        result: Desc, source: Desc, weights: Desc, bias: Desc | None, post_ops: _PostOps, /
    ) -> Primitive | None: ...
    @staticmethod
    def reorder(result: Desc, source: Desc, /) -> Primitive | None: ...
    def create(self) -> bool: ...

class Epilogue:
    def __init__(self, shape: _Ints, post_ops: Sequence[tuple[str, float, float, _Ints, bool]], /) -> None: ...

class Border:
    def __init__(self, shape: _Ints, channel_steps: _Ints, channels: int, axes: Sequence[_Ints], /) -> None: ...

class Routine:
    def __init__(
        self, fast: Primitive, bare: Primitive | None, epilogue: Epilogue | None, border: Border | None, /
    ) -> None: ...

class Step:
    address: int
    scratch_bytes: int
    def __init__(self, tasks: Sequence[tuple[Routine, Sequence[_Slice]]], threads: int, /) -> None: ...

def has_avx512() -> bool: ...
def reruns() -> int: ...
