"""The step that lists the true items of a mask. Its kernel serves every length, and reads 64 items at a time."""

from __future__ import annotations

import functools

from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import BOOL, I64, U64
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.loops import (
    Assign,
    Body,
    Buffer,
    Compute,
    Fold,
    If,
    Immediate,
    Kernel,
    Load,
    Loop,
    Position,
    Read,
    Store,
    Variable,
    While,
    sizes_in,
)
from jitfuse.ir.node import Compact
from jitfuse.ir.strides import Layouts
from jitfuse.lower.loop_step import add_kernel
from jitfuse.lower.windows import window_of
from jitfuse.partition.group import Group
from jitfuse.plan.memory import Size, Window
from jitfuse.plan.steps import Step
from jitfuse.target import costs

_WORD = 64
_TABLE, _FLAGS = Buffer("a0", I64), Buffer("a1", BOOL)
_LENGTH = ix.Symbol("length", 1 << 56)
_COUNT, _LEFT = Variable("count", I64), Variable("left", U64)


def _appending(position: str, amount: str) -> Body:
    """Return the statements that store a position after those found so far, and add `amount` to the count."""
    return (
        Read("found", _COUNT),
        Store(_TABLE, ix.Var("found", _LENGTH.extent).index + 1, position),
        Compute("more", I64, "add", ("found", amount)),
        Assign(_COUNT, "more"),
    )


def _whole_words(stride: ix.Index) -> Loop:
    word, bit = ix.Var("word", _LENGTH.index // _WORD), ix.Var("bit", _WORD)
    packing = Load("flag", _FLAGS, (word.index * _WORD + bit.index) * stride), Fold("bits", BOOL, "bits", "flag")
    lowest_bit = (
        Read("rest", _LEFT),
        Compute("less", U64, "subtract", ("rest", "bit_0")),
        Compute("clear", U64, "invert", ("rest",)),
        Compute("below", U64, "bitwise_and", ("less", "clear")),
        Compute("offset", I64, "bitwise_count", ("below",)),
        Compute("position", I64, "add", ("first", "offset")),
        *_appending("position", "one"),
        Compute("others", U64, "bitwise_and", ("rest", "less")),
        Assign(_LEFT, "others"),
        Compute("has_more", BOOL, "not_equal", ("others", "no_bits")),
    )
    each_bit = While(ix.Symbol("turn", _WORD), lowest_bit, "has_more")
    body = (
        Loop(bit, packing, lanes=_WORD if ix.same_form(stride, 1) else 8),
        Compute("has_any", BOOL, "not_equal", ("bits", "no_bits")),
        If("has_any", (Position("first", word.index * _WORD), _LEFT, Assign(_LEFT, "bits"), each_bit)),
    )
    return Loop(word, body, ordered=True)


def _last_items(stride: ix.Index) -> Loop:
    item = ix.Var("item", _LENGTH.index % _WORD)
    position = _LENGTH.index // _WORD * _WORD + item.index
    body = (
        Load("flag", _FLAGS, position * stride),
        Compute("amount", I64, "cast", ("flag",)),
        Position("position", position),
        *_appending("position", "amount"),
    )
    return Loop(item, body, ordered=True)


def lower_compact(group: Group, layouts: Layouts, cpu: Cpu) -> Step:
    node = group.only(Compact)
    (flags,) = node.operands
    windows = [window_of(node, layouts), window_of(flags, layouts)]
    (stride,) = windows[1].layout[2]
    constants = Immediate("one", I64, I64.type(1)), Immediate("bit_0", U64, U64.type(1))
    body = (
        *constants,
        Immediate("no_bits", U64, U64.type(0)),
        _COUNT,
        _whole_words(stride),
        _last_items(stride),
        Read("total", _COUNT),
        Store(_TABLE, 0, "total"),
    )
    kernel = Kernel((_TABLE, _FLAGS), (body,), sizes_in(body))
    windows += [Window(Size(flags.size if size == _LENGTH else size.index)) for size in kernel.sizes]
    time_ns = costs.sweep_ns(flags.shape)
    return Step("compact", group, windows, functools.partial(add_kernel, kernel, cpu), time_ns, {"kernel": kernel})
