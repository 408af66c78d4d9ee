"""The kernel that lists the true items of a mask, which it reads 64 at a time."""

from __future__ import annotations

from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import BOOL, I64, U64
from jitfuse.codegen.loops import (
    Assign,
    Body,
    Buffer,
    Compute,
    Fold,
    If,
    Immediate,
    Load,
    Loop,
    Position,
    Read,
    Store,
    Variable,
    While,
)

_WORD = 64
_COUNT, _LEFT = Variable("count", I64), Variable("left", U64)


def _appending(table: Buffer, position: str, amount: str) -> Body:
    """Return the statements that store a position after those found so far, and add `amount` to the count."""
    return (
        Read("found", _COUNT),
        Store(table, ix.Var("found", 1 << 56).index + 1, position),
        Compute("more", I64, "add", ("found", amount)),
        Assign(_COUNT, "more"),
    )


def _whole_words(table: Buffer, flags: Buffer, length: ix.Index, stride: ix.Index) -> Loop:
    word, bit = ix.Var("word", length // _WORD), ix.Var("bit", _WORD)
    packing = Load("flag", flags, (word.index * _WORD + bit.index) * stride), Fold("bits", BOOL, "bits", "flag")
    lowest_bit = (
        Read("rest", _LEFT),
        Compute("less", U64, "subtract", ("rest", "bit_0")),
        Compute("clear", U64, "invert", ("rest",)),
        Compute("below", U64, "bitwise_and", ("less", "clear")),
        Compute("offset", I64, "bitwise_count", ("below",)),
        Compute("position", I64, "add", ("first", "offset")),
        *_appending(table, "position", "one"),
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


def _last_items(table: Buffer, flags: Buffer, length: ix.Index, stride: ix.Index) -> Loop:
    item = ix.Var("item", length % _WORD)
    position = length // _WORD * _WORD + item.index
    body = (
        Load("flag", flags, position * stride),
        Compute("amount", I64, "cast", ("flag",)),
        Position("position", position),
        *_appending(table, "position", "amount"),
    )
    return Loop(item, body, ordered=True)


def body(table: Buffer, flags: Buffer, length: ix.Symbol, stride: ix.Index) -> Body:
    return (
        Immediate("one", I64, I64.type(1)),
        Immediate("bit_0", U64, U64.type(1)),
        Immediate("no_bits", U64, U64.type(0)),
        _COUNT,
        _whole_words(table, flags, length.index, stride),
        _last_items(table, flags, length.index, stride),
        Read("total", _COUNT),
        Store(table, 0, "total"),
    )
