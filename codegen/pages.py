"""Sets memory to zero. Whole pages of a large block go back to the system, which makes them anew when they are used."""

from jitfuse.codegen.builder import I32, I64, Pointer, Vec, where

LEAST_RELEASED_BYTES = 32 << 20  # from here on, the C library always gives NumPy new pages too
_LARGEST_PAGE = 64 << 10
_MADV_DONTNEED = 4


def fill(start: Pointer, nbytes: Vec) -> None:
    start.fn.module.declarations.add("declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)")
    start.fn.do(f"call void @llvm.memset.p0.i64(ptr {start.ref}, i8 0, {nbytes}, i1 false)")


def clear(start: Pointer, nbytes: Vec) -> None:
    """Set bytes to zero. They must be private to the process and backed by no file, as what `malloc` gives is."""
    fn = start.fn
    head, released = fn.variable(fn.index(0)), fn.variable(fn.index(0))
    if "linux" in fn.cpu.triple:
        with fn.when(nbytes >= LEAST_RELEASED_BYTES):
            head.set(-fn.value(f"ptrtoint ptr {start.ref} to i64", I64, 1) & (_LARGEST_PAGE - 1))
            first, whole = start.at(head.value), (nbytes - head.value) & -_LARGEST_PAGE
            first.store(fn.const(1, first.dtype))  # an emulator may report success and do nothing
            fn.module.declarations.add("declare i32 @madvise(ptr, i64, i32)")
            status = fn.value(f"call i32 @madvise(ptr {first.ref}, {whole}, i32 {_MADV_DONTNEED})", I32, 1)
            released.set(where(status.eq(0) & first.load().eq(0), whole, 0))
    done = head.value + released.value
    fill(start, head.value)
    fill(start.at(done), nbytes - done)
