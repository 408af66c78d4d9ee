"""Random draws, by NumPy's own C functions on the generator's own state, so that the stream is NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from jitfuse.base.errors import Unsupported
from jitfuse.codegen.builder import F64, I32, I64, Vec, intrinsic
from jitfuse.translate import arrays, generators, numbers, worth
from jitfuse.translate.flow import Flow
from jitfuse.translate.library.creation import shape_of
from jitfuse.translate.library.registry import Method, translates
from jitfuse.translate.values import NONE, Known, Number, Value

_A_DRAW = 300  # nanoseconds


def _of(*names: str, owners: tuple[type, ...] = (Generator, RandomState)) -> Any:
    return translates(*(Method(owner, name) for owner in owners for name in names))


def _by_numpy(flow: Flow, generator: Known, name: str, *args: Vec, dtype: np.dtype = F64) -> Vec:
    if not (function := generators.Function(f"random_{name}")).address:
        raise Unsupported("a draw, as this NumPy does not export its distributions")
    state = flow.address(generators.Bits(generator.number))
    return flow.call_at(flow.pointer(flow.address(function)), [state, *args], dtype)


def _drawn(flow: Flow, size: Value, cls: type, draw: Callable[[], Vec]) -> Value:
    flow.data_reads += 1
    worth.save(flow, _A_DRAW)
    if size == NONE:
        return Number(cls, (draw(),))
    result = arrays.new(flow, np.dtype(cls), shape_of(flow, size))
    worth.spend(flow, arrays.size(flow, result.shape), result.roots)
    with arrays.each_index(flow, result.shape) as index:
        arrays.store(result, index, (draw(),))
    return result


def _parameter(flow: Flow, value: Value, default: float = 0.0, least: float | None = None) -> Vec:
    """NumPy's limits differ at the edges, so those are left to it."""
    real = flow.const(default, F64) if value is None else numbers.real(flow, value)
    if least is not None:
        flow.back_out_if(~((real >= least) & (real < 1e18)) | (real.bits(I64) < 0))
    return real


def _is_legacy(flow: Flow, generator: Known) -> bool:
    return type(flow.sample(generator)) is RandomState


def _legacy_normal(flow: Flow, generator: Known) -> Vec:
    """Marsaglia's polar method, which gives two at a time."""
    spare = flow.pointer(flow.address(generators.Spare(generator.number)), F64)
    has_spare, result = spare.load().ne(0), flow.variable(spare.at(1).load())
    spare.store((~has_spare).to(F64))
    spare.at(1).store(flow.const(0, F64))
    with flow.when(~has_spare):
        with flow.until() as stop_if:
            x, y = (2.0 * _by_numpy(flow, generator, "standard_uniform") - 1.0 for _ in range(2))
            square = x * x + y * y
            stop_if((square < 1.0) & square.ne(0))
        factor = intrinsic("sqrt", -2.0 * flow.call_libm("log", square) / square)
        spare.at(1).store(factor * x)
        result.set(factor * y)
    return result.value


def _standard_normal(flow: Flow, generator: Known) -> Vec:
    is_legacy = _is_legacy(flow, generator)
    return _legacy_normal(flow, generator) if is_legacy else _by_numpy(flow, generator, "standard_normal")


@_of("random")
@_of("random_sample", owners=(RandomState,))
def _random(flow: Flow, generator: Known, /, size: Value = NONE) -> Value:
    return _drawn(flow, size, float, partial(_by_numpy, flow, generator, "standard_uniform"))


@_of("standard_normal")
def _unit_normal(flow: Flow, generator: Known, /, size: Value = NONE) -> Value:
    return _drawn(flow, size, float, partial(_standard_normal, flow, generator))


def _with_extents(draw: Callable[..., Value], flow: Flow, generator: Known, /, *extents: Value) -> Value:
    return draw(flow, generator, extents or NONE)


_of("rand", owners=(RandomState,))(partial(_with_extents, _random))
_of("randn", owners=(RandomState,))(partial(_with_extents, _unit_normal))


@_of("normal")
def _normal(flow: Flow, generator: Known, /, loc: Value = None, scale: Value = None, size: Value = NONE) -> Value:
    mean, spread = _parameter(flow, loc), _parameter(flow, scale, 1.0, least=0)
    if _is_legacy(flow, generator):
        return _drawn(flow, size, float, lambda: mean + spread * _legacy_normal(flow, generator))
    return _drawn(flow, size, float, partial(_by_numpy, flow, generator, "normal", mean, spread))


@_of("uniform")
def _uniform(flow: Flow, generator: Known, /, low: Value = None, high: Value = None, size: Value = NONE) -> Value:
    start = _parameter(flow, low)
    width = _parameter(flow, Number(float, (_parameter(flow, high, 1.0) - start,)), least=0)
    return _drawn(flow, size, float, partial(_by_numpy, flow, generator, "uniform", start, width))


@_of("exponential")
def _exponential(flow: Flow, generator: Known, /, scale: Value = None, size: Value = NONE) -> Value:
    mean = _parameter(flow, scale, 1.0, least=0)

    def by_inversion() -> Vec:
        return mean * -flow.call_libm("log", 1.0 - _by_numpy(flow, generator, "standard_uniform"))

    draw = by_inversion if _is_legacy(flow, generator) else partial(_by_numpy, flow, generator, "exponential", mean)
    return _drawn(flow, size, float, draw)


@_of("poisson")
def _poisson(flow: Flow, generator: Known, /, lam: Value = None, size: Value = NONE) -> Value:
    rate = _parameter(flow, lam, 1.0, least=0)
    return _drawn(flow, size, int, partial(_by_numpy, flow, generator, "poisson", rate, dtype=I64))


@_of("gamma", owners=(Generator,))
def _gamma(flow: Flow, generator: Known, /, shape: Value, scale: Value = None, size: Value = NONE) -> Value:
    parameters = _parameter(flow, shape, least=0), _parameter(flow, scale, 1.0, least=0)
    return _drawn(flow, size, float, partial(_by_numpy, flow, generator, "gamma", *parameters))


@_of("beta", owners=(Generator,))
def _beta(flow: Flow, generator: Known, /, a: Value, b: Value, size: Value = NONE) -> Value:
    parameters = (_parameter(flow, x, least=1e-300) for x in (a, b))
    return _drawn(flow, size, float, partial(_by_numpy, flow, generator, "beta", *parameters))


@_of("integers", owners=(Generator,))
@_of("randint", owners=(RandomState,))
def _integers(flow: Flow, generator: Known, /, low: Value, high: Value = NONE, size: Value = NONE) -> Value:
    first, end = (
        (flow.index(0), numbers.integer(flow, low)) if high == NONE else (numbers.integer(flow, x) for x in (low, high))
    )
    flow.back_out_if(first >= end)
    is_legacy, result = _is_legacy(flow, generator), flow.allocate(I64, 1)

    def draw() -> Vec:
        by_mask, one = flow.const(is_legacy, I32), flow.index(1)
        _by_numpy(flow, generator, "bounded_uint64_fill", first, end - 1 - first, one, by_mask, flow.address_of(result))
        return result.load()

    return _drawn(flow, size, int if is_legacy else np.int64, draw)
