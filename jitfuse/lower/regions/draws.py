"""A random draw as statements of a nest."""

from __future__ import annotations

from jitfuse.base import distributions
from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import F64, I64
from jitfuse.codegen.loops import Buffer, Invoke, Loop
from jitfuse.ir.node import NativeDraw
from jitfuse.lower.regions.inlining import Home, store
from jitfuse.lower.regions.writer import NestWriter
from jitfuse.plan.memory import Address

_OF_INTEGERS = ("random_bounded_uint64", "random_interval")
_FEWEST_FILLED = 8  # items, for one call to draw them all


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
    state = writer.compute("add", I64, operands[0], writer.constant(draw.state_offset))
    parameters_in_c = _arguments(writer, draw.function, parameters)
    is_long = ix.estimate(items) >= _FEWEST_FILLED
    if is_long and isinstance(result, Buffer) and (fill := distributions.fill_name(draw.function)):
        given = distributions.shift_and_scale(distributions.FILLED[draw.function], tuple(parameters_in_c))
        numbers = [each if isinstance(each, str) else writer.constant(each, F64) for each in given]
        function = writer.load(writer.argument(Address(fill), I64))
        return writer.add(Invoke(writer.fresh(), I64, function, (state, *numbers, writer.position(items)), result))
    function = writer.load(writer.argument(Address(draw.function), I64))
    arguments, var = (state, *parameters_in_c), ix.Var(writer.fresh("k"), items)
    drawn = I64 if draw.function == "random_poisson" else dtype
    with writer.block() as statements:
        writer.add(Invoke(item := writer.fresh(), drawn, function, arguments))
        item = writer.compute("add", I64, item, parameters[0]) if draw.function == "random_interval" else item
        if result:
            fitted = item if result.dtype == drawn else writer.compute("cast", result.dtype, item)  # to a C long
            writer.add(store(result, var.index, fitted))
    writer.add(Loop(var, tuple(statements), ordered=True))
