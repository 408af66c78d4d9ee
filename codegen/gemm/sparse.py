"""Products that leave out the zeros of A, as about half of the items are after a relu.

Each row adds up the rows of B that its other items pick. It adds them in the same order as a tile does, so if B is
finite, the bits are the same, and the choice between the two may depend on the data.
"""

from __future__ import annotations

from jitfuse.codegen.builder import BOOL, I32, I64, Mutable, Pointer, Vec, fma, intrinsic, where
from jitfuse.codegen.gemm.tile import LINE, Stream, first_lanes
from jitfuse.codegen.tasks import divide

VECTORS = 8  # of sums in a row, which hide the latency of multiply-adds
CHUNK = 64  # steps in depth: one mask has a bit for each, and their rows of B fit the first cache
_FEW_ROWS = 4  # up to which the time goes into reading B, so that any zero saves some and prefetching would not


def _bits(mask: Vec) -> Vec:
    fn = mask.fn
    return fn.value(f"zext i{mask.lanes} {fn.emit(f'bitcast {mask} to i{mask.lanes}')} to i64", I64, 1)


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
        masks.at(divide(first, CHUNK)[0] * height + row).store(bits.value)
        count.set(count.value + intrinsic("ctpop", bits.value))
    return ((count.value * 3 <= height * depth * 2) | (height <= _FEW_ROWS)).to(I32)


def _is_finite(vectors: list[Vec]) -> Vec:
    differences = [vector - vector for vector in vectors]
    return ~sum(differences[1:], differences[0]).isnan().any()


def _chosen(condition: Vec, yes: Pointer, no: Pointer) -> Pointer:
    return Pointer(yes.fn, yes.fn.emit(f"select {condition}, ptr {yes.ref}, ptr {no.ref}"), yes.dtype)


def _in_register(pointer: Pointer) -> Pointer:
    """Hide how an address was made. On Intel's cores, a multiply-add from the sum of two registers counts twice."""
    return Pointer(
        pointer.fn, pointer.fn.emit(f'call ptr asm "", "=r,0"(ptr {pointer.ref}) memory(none)'), pointer.dtype
    )


def _add_picked_rows(totals: list[Mutable], mask: Vec, items: Pointer, strips: list[Pointer], columns: int) -> None:
    """Add to a row's sums each item that a mask picks, times its row of B."""
    fn, lanes = mask.fn, totals[0].value.lanes
    bits = fn.variable(mask)
    with fn.when(mask.ne(0)), fn.do_while() as go_on_if:
        step = fn.call("llvm.cttz.i64", [bits.value, fn.const(True, BOOL)], I64, 1)
        item, rows = items.at(step).load().spread(lanes), [_in_register(strip.at(step * columns)) for strip in strips]
        for vector, total in zip(_vectors(rows, columns, lanes), totals):
            total.set(fma(item, vector, total.value))
        bits.set(bits.value & bits.value - 1)
        go_on_if(bits.value.ne(0))


def _vectors(rows: list[Pointer], columns: int, lanes: int) -> list[Vec]:
    return [row.at(start).load(lanes) for row in rows for start in range(0, columns, lanes)]


def skip_zeros(
    columns: int, height: Vec, depth: Vec, adds: Vec, a: Pointer, across: Vec, masks: Pointer,
    b: Pointer, strip: Vec, totals_of_b: Pointer, sums: Pointer, pitch: Vec, partial: Pointer, later: Pointer,
) -> Vec:  # fmt: skip
    """Multiply a block by strips of B with this many `columns`, unless B is not finite. Return whether it did.

    `partial` has room for a row of vectors for each row. `later` is the block of B that comes next.
    """
    fn, lanes = a.fn, a.fn.cpu.vector_bytes // a.dtype.itemsize
    width, masks, line = VECTORS * lanes, Pointer(fn, masks.ref, I64), LINE // a.dtype.itemsize

    def strips(first: Pointer) -> list[Pointer]:
        return [first.at(strip * number) if number else first for number in range(width // columns)]

    fn.return_if(~_is_finite(_vectors(strips(totals_of_b), columns, lanes)), 0)
    lines = CHUNK * columns // line  # in a chunk of one strip
    share = where(height <= _FEW_ROWS, fn.index(0), divide(height + (lines - 1), height)[0])
    with fn.loop(0, depth, CHUNK) as first:
        is_last, chunk = depth - first <= CHUNK, b.at(first * columns)
        following = [Stream(own, fn.index(line)) for own in strips(_chosen(is_last, later, chunk.at(CHUNK * columns)))]
        own_masks, own_strips = masks.at(divide(first, CHUNK)[0] * height), strips(chunk)
        with fn.loop(0, height) as row:
            with fn.loop(row * share, intrinsic("smin", (row + 1) * share, lines)) as number:
                for stream in following:
                    stream.prefetch(number)
            items, kept, result = a.at(row * across + first), partial.at(row * width), sums.at(row * pitch)
            for start in range(0, CHUNK, line):
                items.at(2 * across + start).prefetch()
            totals = [fn.variable(fn.const(0, a.dtype, lanes)) for _ in range(VECTORS)]
            with fn.when(first > 0):
                for total, vector in zip(totals, _vectors([kept], width, lanes)):
                    total.set(vector)
            with fn.when(is_last):
                for start in range(0, width, line):
                    result.at(start).prefetch()
            _add_picked_rows(totals, own_masks.at(row).load(), items, own_strips, columns)
            with fn.when(is_last):
                stored = _chosen(adds > 0, result, fn.table([0] * width, a.dtype))
                for total, vector in zip(totals, _vectors([stored], width, lanes)):
                    total.set(total.value + vector)
            destination = _chosen(is_last, result, kept)
            for start, total in zip(range(0, width, lanes), totals):
                destination.at(start).store(total.value)
    return fn.const(1, I32)
