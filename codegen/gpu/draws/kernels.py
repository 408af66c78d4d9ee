"""The kernels of a draw. A uniform item takes one word, so one kernel makes them all.

A ziggurat takes three. The first marks the words that begin an accepted attempt. For that a thread must know where its
chunk is entered, which it guesses by starting a few words early. The second counts each block's items, and the third
writes them. A chunk is in doubt if a test in it was too close to call, or if it is not left where the next was guessed
to be entered. It then counts as more items than any draw has, so all that follows it is dropped.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from jitfuse.codegen.builder import BOOL, F64, I32, I64, U64, Module, Mutable, Pointer, Vec, intrinsic, where
from jitfuse.codegen.gpu.draws.layout import BLOCK_WORDS, CHUNK, MOST_BLOCKS, RECORD, REPORT, THREADS
from jitfuse.codegen.gpu.draws.stream import Stream, joined
from jitfuse.codegen.gpu.draws.ziggurat import LAYERS, Ziggurat, point, tail, wedge
from jitfuse.codegen.gpu.entry import NVPTX, Entry, load_aligned, store_aligned
from jitfuse.codegen.gpu.kernel import WARP, WrittenKernel

_LOOK_BACK = 8  # words, after which about one guess in a hundred million is wrong
_IN_DOUBT = 2 * MOST_BLOCKS * BLOCK_WORDS
_MASK, _ENTRY, _EXIT = range(RECORD)


def _load(pointer: Pointer, index: Vec | int) -> Vec:
    return load_aligned(pointer.at(index), pointer.dtype.itemsize)


def _store(pointer: Pointer, index: Vec | int, value: Vec) -> None:
    store_aligned(pointer.at(index), value, pointer.dtype.itemsize)


class _Thread:
    """A kernel that is being written, with its parameters."""

    def __init__(self, dtype: np.dtype) -> None:
        fn = Module(NVPTX).function(kind=Entry)
        assert isinstance(fn, Entry)
        self.fn, self._dtype, fn.threads = fn, dtype, THREADS
        words = [Vec(fn, fn.parameter("i64"), U64, 1) for _ in range(8)]
        self._state, self._increment = joined(*words[:2]), joined(*words[2:4])
        self.blocks, self.items = (word.to(I64) for word in words[4:6])
        self._offset, self._scale = (word.bits(F64) for word in words[6:])
        self._result = Pointer(fn, fn.parameter("ptr noalias"), dtype)
        self.report = Pointer(fn, fn.parameter("ptr noalias"), I64)
        self.block, self.number = fn.register("ctaid", MOST_BLOCKS), fn.register("tid", THREADS)
        self.lane, self.chunk = self.number & (WARP - 1), self.block * THREADS + self.number
        self.totals = self.report.at(REPORT)
        self.record = self.totals.at(self.chunk * RECORD + MOST_BLOCKS)

    def finish(self, team: int) -> WrittenKernel:
        return WrittenKernel(str(self.fn.module), THREADS, team)

    def stream_at(self, position: Vec) -> Stream:
        return Stream.at(position, self._state, self._increment, self._dtype)

    def first_in_warp(self) -> Vec:
        """Return this thread's first word, when the lanes of a warp go through all their chunks side by side."""
        return (self.chunk - self.lane) * CHUNK + self.lane

    def put(self, index: Vec, item: Vec) -> None:
        _store(self._result, index, self._offset + self._scale * item if self._dtype == F64 else item)

    def shared(self, value: Vec) -> Pointer:
        """Return memory that has each thread's value, after the next barrier."""
        _store(memory := self.fn.shared(value.dtype, THREADS), self.number, value)
        return memory

    def shared_table(self, values: Sequence[float], dtype: np.dtype) -> Pointer:
        assert len(values) == LAYERS == THREADS
        return self.shared(_load(self.fn.table(values, dtype), self.number))

    def scan(self, value: Vec) -> tuple[Vec, Vec]:
        """Return the sum of the values of the block's earlier threads, and that of all. This is a barrier."""
        before, total = value.like(0), value
        for distance in (1 << k for k in range(WARP.bit_length() - 1)):
            other = self.fn.exchanged(total, distance)
            before, total = before + where((self.lane & distance).ne(0), other, 0), total + other
        of_warps, total = self.shared(total), value.like(0)
        self.fn.barrier()
        for first in range(0, THREADS, WARP):
            other = _load(of_warps, first)
            before, total = before + where(self.number >= first + WARP, other, 0), total + other
        return before, total

    def count(self) -> Vec:
        """Return the number of items in this thread's chunk. The last of all chunks is in doubt."""
        is_last = self.chunk.eq(self.blocks * THREADS - 1)
        next_entry = _load(self.record, where(is_last, self.chunk.like(0), RECORD) + _ENTRY)
        is_in_doubt = is_last | next_entry.ne(_load(self.record, _EXIT))
        return where(is_in_doubt, _IN_DOUBT, intrinsic("ctpop", _load(self.record, _MASK)))


@functools.cache
def uniform_kernels(dtype: np.dtype) -> list[WrittenKernel]:
    thread = _Thread(dtype)
    stream = thread.stream_at(first := thread.first_in_warp())
    with thread.fn.loop(first, intrinsic("smin", first + WARP * CHUNK, thread.items), WARP) as index:
        thread.put(index, stream.uniform())
        stream.skip(WARP)
    return [thread.finish(team=1)]


def _attempt(ziggurat: Ziggurat, stream: Stream, tables: list[Pointer], position: Mutable, doubt: Mutable) -> Vec:
    """Move on by one attempt, and return whether it gives an item."""
    fn, (units, limits, heights) = position.value.fn, tables
    layer, magnitude = ziggurat.parts(stream.word())
    is_accepted = fn.variable(fn.const(True, BOOL))
    with fn.when(magnitude >= _load(limits, layer)):
        with fn.when(layer.ne(0)):
            x = point(magnitude, _load(units, layer))
            outcome = wedge(ziggurat, stream, x, _load(heights, layer), _load(heights, layer - 1))
            is_accepted.set(outcome.is_accepted)
            doubt.set(doubt.value | outcome.is_in_doubt)
            position.set(position.value + 1)
        with fn.when(layer.eq(0), rare=True):
            _, words, is_in_doubt = tail(ziggurat, stream, magnitude)
            doubt.set(doubt.value | is_in_doubt)
            position.set(position.value + words)
    stream.skip(1)
    position.set(position.value + 1)
    return is_accepted.value


def _marking(ziggurat: Ziggurat, look_back: int) -> WrittenKernel:
    fn = (thread := _Thread(ziggurat.dtype)).fn
    columns = (ziggurat.units, ziggurat.dtype), (ziggurat.limits, U64), (ziggurat.heights, F64)
    tables = [thread.shared_table(*column) for column in columns]
    start = where(thread.chunk.eq(0), thread.chunk.like(0), -look_back)
    stream = thread.stream_at(thread.chunk * CHUNK + start)
    position, doubt, mask = map(fn.variable, (start.to(I32), fn.const(False, BOOL), fn.const(0, I64)))
    fn.barrier()
    with fn.when(position.value < 0), fn.do_while() as go_on_if:
        _attempt(ziggurat, stream, tables, position, doubt)
        go_on_if(position.value < 0)
    _store(thread.record, _ENTRY, position.value.to(I64))
    doubt.set(fn.const(False, BOOL))
    with fn.when(position.value < CHUNK), fn.do_while() as go_on_if:
        bit = position.value.to(I64)
        is_accepted = _attempt(ziggurat, stream, tables, position, doubt)
        mask.set(mask.value | (is_accepted.to(I64) << bit))
        go_on_if(position.value < CHUNK)
    _store(thread.record, _MASK, mask.value)
    _store(thread.record, _EXIT, where(doubt.value, -1, position.value - CHUNK).to(I64))
    return thread.finish(team=THREADS)


def _counting() -> WrittenKernel:
    thread = _Thread(F64)
    _, total = thread.scan(thread.count())
    with thread.fn.when(thread.number.eq(0)):
        _store(thread.totals, thread.block, total)
    return thread.finish(team=THREADS)


def _items_before(thread: _Thread) -> Vec:
    """Return the number of items before this thread's chunk, and report on that if it is the last to be needed."""
    fn, count = thread.fn, thread.count()
    earlier = fn.variable(fn.const(0, I64))
    with fn.loop(thread.number, thread.block, THREADS) as block:
        earlier.set(earlier.value + _load(thread.totals, block))
    before = thread.scan(earlier.value)[1] + thread.scan(count)[0]
    with fn.when((before < thread.items) & (thread.items <= before + count)):
        entry = thread.chunk * CHUNK + _load(thread.record, _ENTRY)
        for slot, value in enumerate((entry, before, count.eq(_IN_DOUBT).to(I64))):
            _store(thread.report, slot, value)
    return before


def _accepted_item(ziggurat: Ziggurat, stream: Stream, units: Pointer) -> Vec:
    layer, magnitude = ziggurat.parts(word := stream.word())
    item = units.fn.variable(ziggurat.signed(point(magnitude, _load(units, layer)), word))
    with units.fn.when(layer.eq(0) & (magnitude >= ziggurat.limits[0]), rare=True):
        item.set(tail(ziggurat, stream.copy(), magnitude)[0])
    return item.value


def _writing(ziggurat: Ziggurat) -> WrittenKernel:
    fn = (thread := _Thread(ziggurat.dtype)).fn
    units, masks = thread.shared_table(ziggurat.units, ziggurat.dtype), thread.shared(_load(thread.record, _MASK))
    befores = thread.shared(_items_before(thread))
    stream, first = thread.stream_at(thread.first_in_warp()), thread.number - thread.lane
    fn.barrier()
    with fn.loop(first, first + WARP) as chunk:
        mask, before = _load(masks, chunk), _load(befores, chunk)
        for bit in (thread.lane.like(1) << (thread.lane + start) for start in range(0, CHUNK, WARP)):
            index = before + intrinsic("ctpop", mask & (bit - 1))
            with fn.when((mask & bit).ne(0) & (index < thread.items)):
                thread.put(index, _accepted_item(ziggurat, stream, units))
            stream.skip(WARP)
    return thread.finish(team=THREADS)


@functools.cache
def ziggurat_kernels(ziggurat: Ziggurat, look_back: int = _LOOK_BACK) -> list[WrittenKernel]:
    return [_marking(ziggurat, look_back), _counting(), _writing(ziggurat)]
