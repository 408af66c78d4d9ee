"""A random draw as statements of a nest."""

from __future__ import annotations

from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import F64, I64
from jitfuse.codegen.loops import Invoke, Loop
from jitfuse.ir.node import NativeDraw
from jitfuse.lower.regions.inlining import Home, store
from jitfuse.lower.regions.writer import NestWriter
from jitfuse.plan.memory import Address

_OF_INTEGERS = ("random_bounded_uint64", "random_interval")


def _arguments(writer: NestWriter, function: str, parameters: list[str]) -> list[str]:
    if function == "random_uniform":
        return [parameters[0], writer.compute("subtract", F64, parameters[1], parameters[0])]
    if function not in _OF_INTEGERS:
        return parameters
    width = writer.compute("subtract", I64, parameters[1], parameters[0])
    most, zero = writer.compute("subtract", I64, width, writer.constant(1)), writer.constant(0)
    return [most] if function == "random_interval" else [parameters[0], most, zero, zero]  # with no mask


def add_draw(
    writer: NestWriter, draw: NativeDraw, operands: dict[int, str], result: Home | None, items: ix.Index
) -> None:
    """Add a draw of some items. `operands` has the values of the generator and the computed parameters."""
    dtype = I64 if draw.function in _OF_INTEGERS else F64
    parameters = [
        writer.compute("cast", dtype, operands[given])
        if isinstance(given, int)
        else writer.constant(given.item(), dtype)
        for given in draw.parameters
    ]
    function = writer.load(writer.argument(Address(draw.function), I64))
    state = writer.compute("add", I64, operands[0], writer.constant(draw.state_offset))
    arguments, var = (state, *_arguments(writer, draw.function, parameters)), ix.Var(writer.fresh("k"), items)
    drawn = I64 if draw.function == "random_poisson" else dtype
    with writer.block() as statements:
        writer.add(Invoke(item := writer.fresh(), drawn, function, arguments))
        item = writer.compute("add", I64, item, parameters[0]) if draw.function == "random_interval" else item
        if result:
            fitted = item if result.dtype == drawn else writer.compute("cast", result.dtype, item)  # to a C long
            writer.add(store(result, var.index, fitted))
    writer.add(Loop(var, tuple(statements), ordered=True))
