"""What the kernels that walk through tasks of their own share: counting, short loops and private memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from jitfuse.codegen.builder import I64, U8, U64, Function, Pointer, Vec
from jitfuse.codegen.cpu import CACHE_LINE

_MOST_STACK_BYTES = 64 << 10
_OUT_OF_MEMORY = 1  # as the runtime knows it


def divide(number: Vec, divisor: Vec | int) -> tuple[Vec, Vec]:
    """Return the quotient and the remainder of a number that is not negative."""
    fn = number.fn
    if isinstance(divisor, Vec) and divisor.constant is None:
        quotient = (number.bits(U64) / divisor.bits(U64)).bits(I64)
        return quotient, number - quotient * divisor
    known: int = divisor.constant if isinstance(divisor, Vec) else divisor
    if number.constant is not None:
        return fn.index(number.constant // known), fn.index(number.constant % known)
    if known == 1:
        return number, fn.index(0)
    quotient = (number.bits(U64) / known).bits(I64)
    return quotient, number - quotient * known


def times(fn: Function, count: Vec | int, first: Vec | None = None) -> AbstractContextManager[Vec]:
    """Emit a loop, unless it has just one iteration: each costs LLVM milliseconds."""
    if fn.index(count).constant == 1 and first is None:
        return nullcontext(fn.index(0))
    return fn.loop(0 if first is None else first, count)


def only_if(condition: Vec | None) -> AbstractContextManager[None]:
    return nullcontext() if condition is None else condition.fn.when(condition)


@contextmanager
def private_memory(fn: Function, nbytes: int) -> Iterator[Pointer]:
    """Yield memory for one thread. It is not in the arena, as a plan does not know how many threads will run it."""
    if nbytes <= _MOST_STACK_BYTES:
        yield fn.allocate(U8, nbytes)
        return
    fn.module.declarations |= {"declare ptr @malloc(i64)", "declare void @free(ptr)"}
    block = fn.emit(f"call ptr @malloc(i64 {nbytes + CACHE_LINE})")
    address = fn.value(f"ptrtoint ptr {block} to i64", I64, 1)
    fn.return_if(address.eq(0), _OUT_OF_MEMORY)
    yield Pointer(fn, block, U8).at(-address & (CACHE_LINE - 1))
    fn.do(f"call void @free(ptr {block})")
