"""JAX runs the workloads in NumPy's place, with its own loops, convolution and random numbers.

Weights and Python numbers are constants, and arrays that a workload updates are donated.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import workloads
from engines import jax_convolution
from gpu_cases import map_arrays
from gpu_system import Call, System
from jax import lax


def adam(w, g, m, v, lr):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return w - lr * m / (jnp.sqrt(v) + 1e-8), g, m, v


def heat(u, steps, unroll):
    def step(_, u):
        return u.at[1:-1, 1:-1].set(0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]))

    return (lax.fori_loop(0, steps, step, u, unroll=unroll),)


def wave(u, steps, unroll):
    def step(_, pair):
        previous, u = pair
        return u, jnp.pad(2 * u[1:-1] - previous[1:-1] + 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2]), 1)

    return lax.fori_loop(0, steps, step, (u, u), unroll=unroll)[1]


def tridiagonal(a, b, c, d, unroll):
    def eliminate(above, row):
        (cp, x), (a, b, c, d) = above, row
        pivot = b - a * cp
        return ((c / pivot, (d - a * x) / pivot),) * 2

    def substitute(below, row):
        return (row[1] - row[0] * below,) * 2

    zero = jnp.zeros_like(d[0])
    rows = lax.scan(eliminate, (zero, zero), (a, b, c, d), unroll=unroll)[1]
    return lax.scan(substitute, zero, rows, reverse=True, unroll=unroll)[1]


def moving_average(x, alpha, unroll):
    return lax.scan(lambda last, item: (alpha * item + (1 - alpha) * last,) * 2, x[0], x, unroll=unroll)[1]


def newton(mean, e):
    def step(state):
        count, angle, _ = state
        change = (angle - e * jnp.sin(angle) - mean) / (1 - e * jnp.cos(angle))
        return count + 1, angle - change, jnp.abs(change).max()

    return lax.while_loop(lambda state: (state[0] < 50) & (state[2] >= 1e-10), step, (0, mean, jnp.inf))[1]


def langevin(x, key, dt, steps, unroll):
    def step(count, x):
        noise = jax.random.normal(jax.random.fold_in(key, count), x.shape, x.dtype)
        return x + (x - x**3 + 0.3 * jnp.cos(2 * x + count * dt)) * dt + (2 * dt) ** 0.5 * noise

    return lax.fori_loop(0, steps, step, x, unroll=unroll)


def train(states, x, target):
    """Return the new states of the dense layers, the loss, and whether the input holds a NaN."""
    dense = [object.__new__(workloads.Dense) for _ in states]
    for layer, state in zip(dense, states):
        vars(layer).update(state)
    layers, invalid = [dense[0], workloads.LeakyRelu(), dense[1], workloads.LeakyRelu(), dense[2]], jnp.isnan(x).any()
    for layer in layers:
        x = layer.forward(x)
    grad = 2 * (x - target) / x.size
    for layer in reversed(layers):
        grad = layer.backward(grad, 1e-5)
    return [{key: getattr(layer, key) for key in states[0]} for layer in dense], jnp.mean((x - target) ** 2), invalid


_PORTS = {"adam_in_place_f32": adam, "newton_until_converged_f64": newton, "training_step_f32": train}
_LOOPS = {
    "heat_plate_f64": heat,
    "wave_string_f64": wave,
    "tridiagonal_columns_f64": tridiagonal,
    "moving_average_scalar_f64": moving_average,
    "langevin_walkers_f64": langevin,
}
_DONATED = {"adam_in_place_f32": (0, 1, 2, 3), "heat_plate_f64": (0,), "training_step_f32": (0,)}


def _updating(compiled: Callable, args: tuple) -> Call:
    """Return a call whose results replace its first arguments."""
    state = list(args)

    def call() -> Any:
        results = compiled(*state)
        state[: len(results)] = results
        return results

    return call


def _training(compiled: Callable, layers: list, *data: Any) -> Call:
    states = [vars(layer) for layer in layers if isinstance(layer, workloads.Dense)]

    def call() -> Any:
        states[:], loss, invalid = compiled(states, *data)
        if invalid:
            raise ValueError("x holds NaN")
        return loss

    return call


class Jax(System):
    version = jax.__version__

    def __init__(self) -> None:
        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_default_matmul_precision", "highest")
        vars(workloads).update(np=jnp, conv=jax_convolution)

    def place(self, args: tuple) -> tuple:
        placed = map_arrays(lambda array: jnp.from_dlpack(array).copy().block_until_ready(), args)
        return tuple(jax.random.key(0) if isinstance(arg, np.random.Generator) else arg for arg in placed)

    def variants(self, name: str, function: Callable, args: tuple) -> list[Callable]:
        if type(args[0]) is dict:
            return [jax.jit(functools.partial(function, args[0]))]
        forms = [_PORTS.get(name, function)]
        if name in _LOOPS:
            forms = [functools.partial(_LOOPS[name], unroll=unroll) for unroll in (1, 5)]
        static = [position for position, arg in enumerate(args) if type(arg) in (int, float)]
        return [jax.jit(form, static_argnums=static, donate_argnums=_DONATED.get(name, ())) for form in forms]

    def bind(self, name: str, compiled: Callable, args: tuple) -> Call:
        if name == "training_step_f32":
            return _training(compiled, *args)
        if name in _DONATED:
            return _updating(compiled, args)
        return super().bind(name, compiled, args[1:] if type(args[0]) is dict else args)

    def wait(self, result: Any) -> None:
        jax.block_until_ready(result)
