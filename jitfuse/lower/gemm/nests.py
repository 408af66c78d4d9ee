"""The loop nests around the tiles: packing an operand, and the epilogue. Both may hold any fused expression."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.formats import PLAIN
from jitfuse.codegen.gemm import packing
from jitfuse.codegen.gemm.kernel import Destination, Nests, Operand, View
from jitfuse.codegen.gemm.tile import LINE
from jitfuse.codegen.loops import Body, Buffer, Load, Loop, Prefetch
from jitfuse.codegen.vectorise import vectorise
from jitfuse.ir.contraction import size, typical_size
from jitfuse.lower import sinks as nests
from jitfuse.lower.gemm.blocks import Blocks, Box
from jitfuse.lower.gemm.problem import Problem
from jitfuse.lower.schedule import schedule
from jitfuse.lower.sinks import Sink
from jitfuse.lower.terms import Substitution, Term, Terms, picked, reachable

ITEM = ix.Var("item")  # where the epilogue finds its sum
_ROWS_AHEAD = 4
_WORTH_A_CALL = 1024  # items
_FAR = 1 << 40


def _distance(address: ix.Index, loop: ix.Var) -> int:
    """Return about how far a turn of the loop moves the address. The clamps of padding are looked through."""
    total = 0
    for atom, coefficient in ix.terms_of(address):
        if isinstance(atom, ix.Compound) and atom.name in ("min", "max", "mod"):
            total += abs(coefficient) * _distance(atom.left, loop)
        elif loop in atom.variables:
            total += abs(coefficient) if atom == loop else _FAR
    return total


def distance(term: Term, loop: ix.Var) -> int:
    """Return the longest step that a turn of the loop takes in any array behind the term."""
    return max((_distance(t.index, loop) for t in reachable([term]) if t.op == "load"), default=0)


def padded(items: int, itemsize: int) -> int:
    """Return a length for rows, such that those of a block do not all fall into the same sets of a cache."""
    line = LINE // itemsize
    return items if items <= line else (-(-items // line) | 1) * line


def _even_step(address: ix.Index, loops: Sequence[ix.Var]) -> ix.Index | None:
    """Return the step from each item of a box to the next, if it is always the same."""
    step = ix.stride(address, loops[-1]) if loops else 0
    if step is None or not ix.is_size(step):
        return None
    is_even = all(ix.same_form(ix.stride(address, loop), step * size(loops[n + 1 :])) for n, loop in enumerate(loops))
    return step if is_even else None


def _prefetching(body: Body, ahead: int) -> Body:
    """Add prefetches to a body, since the processor does not foresee the jump from one short row to the next."""
    loads = {s.buffer: s.address + ahead for s in body if isinstance(s, Load) and not s.buffer.scratch}
    inner = (replace(s, body=_prefetching(s.body, ahead)) if isinstance(s, Loop) else s for s in body)
    return (*inner, *itertools.starmap(Prefetch, loads.items()))


class GemmSide(NamedTuple):
    """One of a product's two factors, with the blocks and strips that it is cut into."""

    parts: tuple[Term, ...]  # over the product's loops
    blocks: Blocks
    width: int  # of a tile
    layout: Literal["strips", "rows", "any"]  # whether the tiles need neighbours across, along the depth, or neither


class NestMaker:
    def __init__(self, terms: Terms, depth: Blocks, cpu: Cpu) -> None:
        self.terms, self.depth, self.cpu = terms, depth, cpu

    def _at(self, term: Term, *boxes: Box) -> Term:
        return Substitution(self.terms, {loop: at for box in boxes for loop, at in box.values.items()})(term)

    def _body(self, sinks: list[Sink]) -> Body:
        used = {var for sink in sinks for var in sink.term.free | ix.variables(sink.address)}
        outside = used.difference(*(sink.loops for sink in sinks))
        sinks = nests.EdgeSplitter(self.terms, sinks).split(sinks)
        return vectorise(schedule(sinks, frozenset(outside)), self.cpu)[0]

    def source(self, side: GemmSide) -> View | None:
        """Return where the operand lies, if it is a plain matrix."""
        layer, simple = self.depth.box(), not side.blocks.inner
        box = next(side.blocks.strips(side.width)) if simple else side.blocks.box()
        load, *others = loads = [self._at(part, box, layer) for part in side.parts]
        if any(part.op != "load" or part.data != load.data or picked(part.index) for part in loads):
            return None
        if load.data.format != PLAIN or any(other.index - load.index != 1 for other in others):
            return None
        along, across = _even_step(load.index, layer.loops), _even_step(load.index, box.loops[simple:])
        if along is None or across is None:
            return None
        strip = _even_step(load.index, box.loops[:1]) if simple else across * side.width
        start = ix.substitute(load.index, dict.fromkeys((*box.loops, *layer.loops), 0))
        return None if strip is None else View(load.data, start, strip, across, along)

    def copied(self, side: GemmSide, source: View, buffer: Buffer) -> tuple[Operand, int] | None:
        """Return a plain operand as a copy that a helper makes in `buffer`, and the items that this needs."""
        parts, itemsize, deep = len(side.parts), buffer.dtype.itemsize, self.depth.cut.full
        width, lanes = side.width * parts, self.cpu.vector_bytes // itemsize
        strips = -(-side.blocks.cut.full // side.width)
        is_even = ix.same_form(source.strip, source.across * side.width) or strips == 1
        if itemsize < 4 or not is_even or typical_size(side.blocks.loops) * deep < _WORTH_A_CALL:
            return None
        if ix.same_form(source.across, parts) and side.layout != "rows":
            strip = padded(deep * width + packing.copied_items(width, lanes), itemsize)
            view = View(buffer, 0, strip, parts, width)
        elif not ix.same_form(source.along, parts):
            return None
        elif side.layout != "strips":
            pitch = padded(max(deep * parts, LINE), itemsize)
            view = View(buffer, 0, pitch * side.width, pitch, parts)
        else:
            together = packing.rows_together(itemsize * parts)
            along = padded(-(-side.width // together) * together * parts, itemsize)
            view = View(buffer, 0, padded(-(-deep // lanes) * lanes * along, itemsize), parts, along)
        return Operand(view, source, {}), strips * ix.most(view.strip)

    def _runs_along_depth(self, side: GemmSide) -> bool:
        """Return whether the operand's nearest items are neighbours in depth."""
        loops = self.depth.loops[-1], side.blocks.loops[-1]
        deep, wide = ((distance(side.parts[0], loop) or _FAR, -loop.high) for loop in loops)
        return deep < wide

    def packed(self, side: GemmSide, buffer: Buffer) -> tuple[Operand, int]:
        """Return the operand as a copy in `buffer`, and the items that this needs."""
        blocks, parts, itemsize = side.blocks, len(side.parts), buffer.dtype.itemsize
        width, full, deep = side.width * parts, blocks.room(side.width) * parts, self.depth.cut.full
        lengthwise = self._runs_along_depth(side)
        by_rows = side.layout == "rows" or (lengthwise and side.layout == "any")
        in_strips = not by_rows and not blocks.inner
        if in_strips:
            strip, across, along = padded(deep * width, itemsize), 1, width
        else:
            across, along = (padded(deep, itemsize), 1) if by_rows else (1, padded(full, itemsize))
            strip = across * width

        def sink(box: Box, layer: Box, part: int) -> Sink:
            position = box.position * parts + part
            address = position // width * strip + position % width if in_strips else position * across
            outer = len(box.loops) if by_rows else len(box.loops) - 1 if lengthwise else 0
            loops = (*box.loops[:outer], *layer.loops, *box.loops[outer:])
            term = self._at(side.parts[part], box, layer)
            return Sink(buffer, address + layer.position * along, term, tuple(v for v in loops if v.extent != 1))

        bodies: Nests = {}
        for items, depth in itertools.product(blocks.cut.sizes, self.depth.cut.sizes):
            boxes = blocks.strips(side.width, items) if in_strips else [blocks.box(items)]
            sinks = [sink(box, self.depth.box(depth), part) for box in boxes for part in range(parts)]
            bodies[items, depth] = self._body(sinks if in_strips else nests.merge_loops(self.terms, sinks))
        needed = -(-full // width) * strip if in_strips else max(full * across, deep * along)
        gathers = any(picked(term.index) for term in reachable(side.parts))
        jump = distance(side.parts[0], self.depth.loops[-1])
        if in_strips and not lengthwise and not gathers and jump < _FAR:
            bodies = {sizes: _prefetching(body, _ROWS_AHEAD * jump) for sizes, body in bodies.items()}
        return Operand(View(buffer, 0, strip, across * parts, along, across), None, bodies), needed

    def result_in_place(self, problem: Problem, rows: Blocks, columns: Blocks, width: int) -> Destination | None:
        """Return the first result itself, if it can hold the sums until the epilogue replaces them."""
        parts, down, along = len(problem.a), rows.box(), columns.box()
        sink, own, others = problem.sinks[0], problem.sinks[:parts], problem.sinks[parts:]
        needs = [*problem.a, *problem.b, *(need for each in problem.sinks for need in each.needs)]
        used = {term.data for term in reachable(needs) if term.op == "load"} | {other.buffer for other in others}
        if sink.buffer in used or sink.buffer.dtype != problem.a[0].dtype or sink.buffer.format != PLAIN:
            return None
        places = [(each.buffer, each.address - sink.address) for each in own if not (each.op or each.mask)]
        overhangs = columns.is_open and not ix.same_form(size(columns.loops) % width, 0)
        if overhangs or places != [(sink.buffer, part) for part in range(parts)]:
            return None
        address = ix.substitute(sink.address, down.values | along.values)
        pitch = _even_step(address, down.loops)
        if picked(address) or pitch is None or _even_step(address, along.loops) != parts:
            return None
        if down.loops and isinstance(pitch, int) and abs(pitch) < columns.cut.full * parts:
            return None
        return Destination(sink.buffer, ix.substitute(address, dict.fromkeys((*down.loops, *along.loops), 0)), pitch)

    def epilogue(self, sinks: list[Sink], rows: Blocks, columns: Blocks, pitch: ix.Index, parts: int) -> Nests:
        bodies: Nests = {}
        for height, width in itertools.product(rows.cut.sizes, columns.cut.sizes):
            down, along = rows.box(height), columns.box(width)
            values = {ITEM: down.position * pitch + along.position * parts}
            here = nests.changed(self.terms, sinks, down.values | along.values | values, {})
            distances = {loop: -_distance(here[0].address, loop) for loop in (*down.loops, *along.loops)}
            here = [replace(sink, loops=tuple(sorted(distances, key=distances.__getitem__))) for sink in here]
            bodies[height, width] = self._body(nests.merge_loops(self.terms, nests.divide_loops(self.terms, here)))
        return bodies
