"""Products that leave out the zeros of A, as about half of the items are after a relu.

Each row adds up the rows of B that its other items pick. It adds them in the same order as a tile does, so if B is
finite, the bits are the same, and the choice between the two may depend on the data.
"""

from __future__ import annotations

from jitfuse.codegen.builder import I32, I64, Function, Pointer, Vec, fma, intrinsic, where
from jitfuse.codegen.gemm.tile import LINE, Number, Stream, first_lanes

VECTORS = 8  # of sums in a row, which hide the latency of multiply-adds
CHUNK = 64  # steps in depth: one mask has a bit for each, and their rows of B fit the first cache
_FEW_ROWS = 4  # up to which the time goes into reading B, so that any zero saves some and prefetching would not


def _bits(mask: Vec) -> Vec:
    fn = mask.fn
    return fn.value(f"zext i{mask.lanes} {fn.emit(f'bitcast {mask} to i{mask.lanes}')} to i64", I64, 1)


def _lowest_bit(bits: Vec) -> Vec:
    return bits.fn.call("llvm.cttz.i64", [bits, bits.fn.const(True, bits.ne(0).dtype)], I64, 1)


def find_nonzeros(height: Vec, depth: Vec, a: Pointer, across: Vec, masks: Pointer) -> Vec:
    """Store a mask for each chunk of each row, and return whether enough items are zero for skipping them to pay."""
    fn, lanes = a.fn, a.fn.cpu.vector_bytes // a.dtype.itemsize
    count, masks = fn.variable(fn.index(0)), Pointer(fn, masks.ref, I64)
    with fn.loop(0, height) as row, fn.loop(0, depth, CHUNK) as first:
        items, bits = a.at(row * across + first), fn.variable(fn.index(0))
        with fn.when(depth - first >= CHUNK):
            for start in range(0, CHUNK, lanes):
                items.at(2 * across + start).prefetch()
                bits.set(bits.value | _bits(items.at(start).load(lanes).ne(0)) << start)
        with fn.when(depth - first < CHUNK), fn.loop(0, depth - first, lanes) as step:
            found = items.at(step).load_where(first_lanes(depth - first - step, lanes)).ne(0)
            bits.set(bits.value | _bits(found) << step)
        masks.at((first >> CHUNK.bit_length() - 1) * height + row).store(bits.value)
        count.set(count.value + intrinsic("ctpop", bits.value))
    return ((count.value * 3 <= height * depth * 2) | (height <= _FEW_ROWS)).to(I32)


def _is_finite(fn: Function, vectors: list[Vec]) -> Vec:
    differences = [vector - vector for vector in vectors]
    return ~sum(differences[1:], differences[0]).isnan().any()


def skip_zeros(
    columns: int, height: Vec, depth: Vec, adds: Vec, a: Pointer, across: Vec, masks: Pointer,
    b: Pointer, strip: Number, totals_of_b: Pointer, sums: Pointer, pitch: Vec, partial: Pointer, later: Pointer,
) -> Vec:  # fmt: skip
    """Multiply a block by strips of B with this many `columns`, unless B is not finite. Return whether it did.

    `partial` has room for a row of vectors for each row. `later` is the block of B that comes next.
    """
    fn, lanes = a.fn, a.fn.cpu.vector_bytes // a.dtype.itemsize
    starts, masks, line = range(0, VECTORS * lanes, lanes), Pointer(fn, masks.ref, I64), LINE // a.dtype.itemsize

    def vectors(first: Pointer) -> list[Vec]:
        return [first.at(start // columns * strip).at(start % columns).load(lanes) for start in starts]

    fn.return_if(~_is_finite(fn, vectors(totals_of_b)), 0)
    lines = where(height <= _FEW_ROWS, fn.index(0), (height + (CHUNK * columns // line - 1)) / height)
    with fn.loop(0, depth, CHUNK) as first:
        is_last, chunk = depth - first <= CHUNK, b.at(first * columns)
        following = Pointer(
            fn, fn.emit(f"select {is_last}, ptr {later.ref}, ptr {chunk.at(CHUNK * columns).ref}"), b.dtype
        )
        own_masks = masks.at((first >> CHUNK.bit_length() - 1) * height)
        with fn.loop(0, height) as row:
            with fn.loop(row * lines, intrinsic("smin", (row + 1) * lines, CHUNK * columns // line)) as number:
                for start in range(0, VECTORS * lanes, columns):
                    Stream(following.at(start // columns * strip), fn.index(line)).prefetch(number)
            items, kept, result = a.at(row * across + first), partial.at(row * VECTORS * lanes), sums.at(row * pitch)
            items.at(2 * across).prefetch()
            totals = [fn.variable(fn.const(0, a.dtype, lanes)) for _ in starts]
            with fn.when(first > 0):
                for start, total in zip(starts, totals):
                    total.set(kept.at(start).load(lanes))
            bits = fn.variable(own_masks.at(row).load())
            with fn.when(bits.value.ne(0)), fn.do_while() as go_on_if:
                step = _lowest_bit(bits.value)
                item = items.at(step).load().spread(lanes)
                for vector, total in zip(vectors(chunk.at(step * columns)), totals):
                    total.set(fma(item, vector, total.value))
                bits.set(bits.value & bits.value - 1)
                go_on_if(bits.value.ne(0))
            with fn.when(~is_last):
                for start, total in zip(starts, totals):
                    kept.at(start).store(total.value)
            with fn.when(is_last):
                for total in totals:
                    total.set(total.value + 0)
                with fn.when(adds > 0):
                    for start, total in zip(starts, totals):
                        total.set(total.value + result.at(start).load(lanes))
                for start, total in zip(starts, totals):
                    result.at(start).store(total.value)
    return fn.const(1, I32)
