"""Vector loads and stores at any stride. A store touches only its own items, and a load stays between its ends."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import Pointer, Vec, pack
from jitfuse.codegen.loops import Load, Store

Access = TypeVar("Access", Load, Store)

WIDEST_SHUFFLED_STRIDE = 4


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


def interleaved(accesses: Iterable[Access], var: ix.Var) -> list[list[Access]]:
    """The sets of accesses, such as those of a pixel's channels, that together cover consecutive items, in order."""
    families: dict[tuple[object, ...], dict[int, Access]] = {}
    for access in accesses:
        stride = ix.stride(access.address, var)
        if isinstance(stride, int) and 1 < stride <= WIDEST_SHUFFLED_STRIDE and not access.buffer.scratch:
            key = (stride, access.buffer, ix.terms_of(access.address))
            families.setdefault(key, {})[ix.offset_of(access.address)] = access
    sets = []
    for family in families.values():
        for offset in sorted(family):
            if offset in family:
                run = range(offset, offset + ix.offset_of(ix.stride(family[offset].address, var) or 0))
                if all(at in family for at in run):
                    sets.append([family.pop(at) for at in run])
    return sets


def load_channels(first: Pointer, channels: int, lanes: int) -> list[Vec]:
    block = first.load(channels * lanes)
    return [block.shuffle(range(channel, block.lanes, channels)) for channel in range(channels)]


def store_channels(first: Pointer, channels: Sequence[Vec]) -> None:
    lanes, pieces = channels[0].lanes, list(channels)
    while len(pieces) > 2:
        pairs = zip(pieces[::2], [*pieces[1::2], pieces[-1]])
        pieces = [a.shuffle(range(2 * a.lanes), b) for a, b in pairs]
    first.store(pieces[0].shuffle([c * lanes + lane for lane in range(lanes) for c in range(len(channels))], pieces[1]))
