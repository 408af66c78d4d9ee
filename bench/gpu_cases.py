"""The arguments of each workload at a size that fills a GPU, drawn on the device from a fixed seed.

A model keeps its layers and gets a larger batch. A loop over time gets a larger state, and fewer steps where a call
would otherwise take long.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import workloads
from workloads import F32

F64 = np.float64


class Draw:
    """Random CuPy arrays, which are the same in every process."""

    def __init__(self) -> None:
        import cupy

        self.cupy, self._rng = cupy, cupy.random.default_rng(0)

    def normal(self, *shape: int, dtype: type = F32) -> Any:
        return self._rng.standard_normal(shape, dtype)

    def uniform(self, *shape: int, low: float = 0, high: float = 1, dtype: type = F64) -> Any:
        return self._rng.random(shape, dtype) * (high - low) + low

    def below(self, limit: int, *shape: int, dtype: type = np.int64) -> Any:
        return self.uniform(*shape, high=limit - 0.01, dtype=F32).astype(dtype)

    def original(self, name: str) -> Any:
        """Return the workload's own first argument, which holds its weights, on the device."""
        return map_arrays(self.cupy.asarray, originals()[name][1])


@dataclass(frozen=True)
class Case:
    size: int
    arguments: Callable[[Draw, int], tuple]
    least_bytes: int = 0  # that a memory-bound call must read and write, for each unit of the size
    fills: bool = True  # false where the point of the workload is to be tiny or serial


@functools.cache
def originals() -> dict[str, tuple[Callable, Any]]:
    """Return each workload's function, and its first argument if that holds weights."""
    found = {}
    for name, (_, build) in workloads.WORKLOADS.items():
        function, args = build(np.random.default_rng(0))
        found[name] = function, args[0] if isinstance(args[0], dict | list) else None
    return found


def map_arrays(convert: Callable[[Any], Any], value: Any) -> Any:
    """Return a copy of an argument in which each array has been converted."""
    if isinstance(value, tuple | list):
        return type(value)(map_arrays(convert, item) for item in value)
    if isinstance(value, dict):
        return {key: map_arrays(convert, item) for key, item in value.items()}
    if isinstance(value, workloads.Dense | workloads.LeakyRelu):
        layer = object.__new__(type(value))
        vars(layer).update(map_arrays(convert, vars(value)))
        return layer
    return convert(value) if hasattr(value, "shape") else value


def _options(draw: Draw, n: int) -> tuple:
    return *(draw.uniform(n, low=low, high=high) for low, high in ((5, 30), (1, 100), (0.25, 10))), 0.02, 0.3


def _model(name: str, *shape: int, dtype: type = F32) -> Callable[[Draw, int], tuple]:
    return lambda draw, n: (draw.original(name), draw.normal(n, *shape, dtype=dtype))


def _logistic(draw: Draw, n: int) -> tuple:
    return draw.normal(n, 64, dtype=F64), draw.below(2, n).astype(F64), draw.uniform(64, high=1 / 8)


def _ranker(draw: Draw, n: int) -> tuple:
    rates = draw.normal(n, 30)
    rates[:, ::7] = np.nan
    categories = draw.below(4, n, 8).astype(F32)
    return draw.original("ranker_batch1_f32"), draw.normal(n, 50), rates, categories, draw.below(10_000, n, 8)


def _tridiagonal(draw: Draw, n: int) -> tuple:
    a, c, d = (draw.uniform(500, n) for _ in range(3))
    return a, a + c + 1, c, d


def _training(draw: Draw, n: int) -> tuple:
    return draw.original("training_step_f32"), draw.normal(n, 128), draw.normal(n, 10)


def _each(count: int, *row: int, **options: Any) -> Callable[[Draw, int], tuple]:
    return lambda draw, n: tuple(draw.uniform(n, *row, **options) for _ in range(count))


CASES = {
    "gelu_f32": Case(40_960, lambda draw, n: (draw.normal(n, 3072),), least_bytes=3072 * 8),
    "black_scholes_f64": Case(25_000_000, _options),
    "haversine_f64": Case(25_000_000, _each(4, low=-80, high=80)),
    "blend_memory_bound_f32": Case(1 << 26, _each(3, dtype=F32), least_bytes=16),
    "grey_image_u8": Case(12_960, lambda draw, n: (draw.below(256, n, 15_360, 3, dtype=np.uint8),), 15_360 * 4),
    "tiny_call_f64": Case(16, lambda draw, n: (draw.uniform(n), draw.uniform(n), 0.01), fills=False),
    "softmax_f32": Case(131_072, lambda draw, n: (draw.normal(n, 1024),), least_bytes=1024 * 8),
    "layer_norm_f32": Case(
        163_840, lambda draw, n: (draw.normal(n, 768), *_each(2, dtype=F32)(draw, 768)), least_bytes=768 * 8
    ),
    # The table must be read once for its statistics, and again to be scaled.
    "standardise_columns_f64": Case(2_000_000, _each(1, 30, low=45, high=55), least_bytes=30 * 24),
    "kmeans_assign_f64": Case(3_000_000, lambda draw, n: (draw.uniform(n, 8), draw.uniform(32, 8))),
    "nbody_f64": Case(8192, lambda draw, n: (draw.normal(n, 3, dtype=F64), draw.uniform(n))),
    "cross_entropy_f32": Case(200_000, lambda draw, n: (draw.normal(n, 1000), draw.below(1000, n)), 1000 * 4),
    "adam_in_place_f32": Case(40_000_000, lambda draw, n: (*_each(4, dtype=F32)(draw, n), 1e-3), least_bytes=28),
    "heat_plate_f64": Case(4096, lambda draw, n: (draw.uniform(n, 4096), 20), least_bytes=4096 * 16 * 20),
    "reaction_diffusion_f64": Case(6144, _each(2, 6144), least_bytes=6144 * 32),
    "mlp_batch1_f32": Case(1, _model("mlp_batch1_f32", 256), fills=False),
    "mlp_batch256_f32": Case(65_536, _model("mlp_batch256_f32", 256)),
    "mlp_batch256_f64": Case(65_536, _model("mlp_batch256_f64", 256, dtype=F64)),
    "logistic_gradient_f64": Case(2_000_000, _logistic, least_bytes=65 * 8),
    "transformer_block_f32": Case(4096, _model("transformer_block_f32", 384)),
    "residual_block_f32": Case(64, _model("residual_block_f32", 64, 56, 56)),
    "depthwise_block_f32": Case(128, _model("depthwise_block_f32", 24, 56, 56)),
    "dilated_group_conv_f32": Case(256, _model("dilated_group_conv_f32", 128, 28, 28)),
    "ranker_batch1_f32": Case(1, _ranker, fills=False),
    "ranker_batch20_f32": Case(262_144, _ranker),
    "wave_string_f64": Case(1 << 23, lambda draw, n: (draw.uniform(n), 50), least_bytes=24 * 50),
    "tridiagonal_columns_f64": Case(65_536, _tridiagonal),
    "moving_average_scalar_f64": Case(20_000, lambda draw, n: (draw.uniform(n), 0.1), fills=False),
    "newton_until_converged_f64": Case(1 << 24, lambda draw, n: (draw.uniform(n, high=6), draw.uniform(n, high=0.7))),
    "training_step_f32": Case(65_536, _training),
    "langevin_walkers_f64": Case(
        1 << 23, lambda draw, n: (draw.normal(n, dtype=F64), np.random.default_rng(1), 0.001, 5)
    ),
    "ode_right_hand_side_f64": Case(4, lambda draw, n: (0.5, draw.uniform(4)), fills=False),
}


def arguments(name: str, scale: float = 1) -> tuple:
    case = CASES[name]
    return case.arguments(Draw(), max(2, round(case.size * scale)) if case.fills else case.size)
