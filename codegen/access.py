"""Vector loads and stores at any stride. A store touches only its own items, and a load stays between its ends."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import U32, Pointer, Vec, pack
from jitfuse.codegen.loops import Body, Compute, Load, Store, walk

Access = TypeVar("Access", Load, Store)

WIDEST_SHUFFLED_STRIDE = 4
_SHUFFLE_BYTES = 16


def load(first: Pointer, stride: int, lanes: int) -> Vec:
    if stride < 0:
        return load(first.at(stride * (lanes - 1)), -stride, lanes).shuffle(range(lanes - 1, -1, -1))
    if stride == 1:
        return first.load(lanes)
    if stride > WIDEST_SHUFFLED_STRIDE:
        return pack([first.at(stride * lane).load() for lane in range(lanes)])
    # Two whole vectors that overlap, so that the second ends at the last item.
    span, half = stride * (lanes - 1) + 1, (stride * lanes + 1) // 2
    picks = [at if at < half else at + 2 * half - span for at in range(0, span, stride)]
    return first.load(half).shuffle(picks, first.at(span - half).load(half))


def store(first: Pointer, stride: int, value: Vec, streaming: bool) -> None:
    if stride == 1:
        first.store(value, streaming)
    elif stride == -1:
        first.at(1 - value.lanes).store(value.shuffle(range(value.lanes - 1, -1, -1)))
    else:
        for lane in range(value.lanes):
            first.at(stride * lane).store(value.lane(lane))


def _run_length(stride: int, itemsize: int, lanes: int) -> int:
    """Return how many neighbouring accesses at this stride are done together, or 0."""
    if 1 < stride <= WIDEST_SHUFFLED_STRIDE:
        return stride
    side = _SHUFFLE_BYTES // itemsize
    return side if abs(stride) >= side and lanes % side == 0 else 0


def neighbours(accesses: Iterable[Access], var: ix.Var, lanes: int) -> list[list[Access]]:
    """Return the ordered sets of accesses to consecutive items: a pixel's channels, or columns of a transposed tile."""
    families: dict[tuple[int, object, object], dict[int, Access]] = {}
    for access in accesses:
        stride = ix.stride(access.address, var)
        if isinstance(stride, int) and abs(stride) > 1 and not access.buffer.scratch:
            key = (_run_length(stride, access.buffer.dtype.itemsize, lanes), access.buffer, ix.terms_of(access.address))
            families.setdefault(key, {})[ix.offset_of(access.address)] = access
    sets = []
    for (length, _, _), family in families.items():
        for offset in sorted(family) if length else ():
            if all(at in family for at in range(offset, offset + length)):
                sets.append([family.pop(at) for at in range(offset, offset + length)])
    return sets


def _joined(pieces: Sequence[Vec]) -> Vec:
    """End to end, and padded if their number is no power of two."""
    while len(pieces) > 1:
        pieces = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(pieces[::2], [*pieces[1::2], pieces[-1]])]
    return pieces[0]


def _transposed(rows: list[Vec]) -> list[Vec]:
    """Transpose each square of n rows by n lanes. These shuffles stay inside 16 bytes, which is cheap everywhere."""
    side, half = len(rows), len(rows) // 2
    lanes = rows[0].lanes
    low = [start + k // 2 + lanes * (k % 2) for start in range(0, lanes, side) for k in range(side)]
    for _ in range(side.bit_length() - 1):
        rows = [a.shuffle([pick + shift for pick in low], b) for a, b in zip(rows, rows[half:]) for shift in (0, half)]
    return rows


def are_widened_bytes(loads: Sequence[Load], body: Body) -> bool:
    """Return whether these bytes are only cast to four bytes or more, as an image's are before arithmetic."""
    names = {load.name for load in loads}
    uses = [s for s in walk(body) if isinstance(s, Compute) and not names.isdisjoint(s.args)]
    return loads[0].dtype == "uint8" and bool(uses) and all(s.op == "cast" and s.dtype.itemsize >= 4 for s in uses)


def _load_channels_as_words(first: Pointer, count: int, lanes: int) -> list[Vec]:
    """Load channels with a word for each pixel, so that one shuffle picks and widens. LLVM drops the narrowing."""
    span = 64 if "avx512vbmi" in first.fn.cpu.features and lanes % 32 == 0 else _SHUFFLE_BYTES  # of a byte shuffle
    words = span // 4
    starts = [min(pixel * count, count * lanes - span) for pixel in range(0, lanes, words)]
    block = _joined([first.at(start).load(span) for start in starts])
    pixels = [lane // words * span + lane * count - starts[lane // words] for lane in range(lanes)]
    zeros, padding = block.like(0).spread(block.lanes), [block.lanes] * 3
    channels = (block.shuffle([pick for at in pixels for pick in (at + k, *padding)], zeros) for k in range(count))
    return [block.fn.value(f"bitcast {words} to <{lanes} x i32>", U32, lanes).to(block.dtype) for words in channels]


def load_neighbours(first: Pointer, stride: int, count: int, lanes: int, widened_bytes: bool) -> list[Vec]:
    if stride == count and count <= WIDEST_SHUFFLED_STRIDE:
        if widened_bytes and lanes % 8 == 0:
            return _load_channels_as_words(first, count, lanes)
        block = first.load(count * lanes)
        return [block.shuffle(range(channel, block.lanes, count)) for channel in range(count)]
    rows = [_joined([first.at(stride * lane).load(count) for lane in range(k, lanes, count)]) for k in range(count)]
    return _transposed([row if row.lanes == lanes else row.shuffle(range(lanes)) for row in rows])


def store_neighbours(first: Pointer, stride: int, values: list[Vec]) -> None:
    count, lanes = len(values), values[0].lanes
    if stride == count and count <= WIDEST_SHUFFLED_STRIDE:
        half = (count + 1) // 2
        a, b = _joined(values[:half]), _joined([*values[half:], values[-1]][:half])
        first.store(a.shuffle([channel * lanes + lane for lane in range(lanes) for channel in range(count)], b))
        return
    rows = _transposed(values)
    for lane in range(lanes):
        first.at(stride * lane).store(
            rows[lane % count].shuffle(range(lane - lane % count, lane - lane % count + count))
        )
