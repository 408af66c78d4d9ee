"""Blocks of independent rows go through a whole recurrence, in vectors across the rows."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
from blocking.blocked import checked, grids, kernels_of
from systems import alarm

import jitfuse
from jitfuse.target import costs


def solve(a, b, c, d):
    cp, x = np.zeros(d.shape, d.dtype), np.zeros(d.shape, d.dtype)
    cp[..., 0], x[..., 0] = c[..., 0] / b[..., 0], d[..., 0] / b[..., 0]
    for k in range(1, d.shape[-1]):
        pivot = 1 / (b[..., k] - a[..., k] * cp[..., k - 1])
        cp[..., k], x[..., k] = c[..., k] * pivot, (d[..., k] - a[..., k] * x[..., k - 1]) * pivot
    for k in range(d.shape[-1] - 2, -1, -1):
        x[..., k] -= cp[..., k] * x[..., k + 1]
    return x


def test_a_tridiagonal_solver_works_on_tiles_and_has_tasks_for_64_threads():
    forward, backward = checked(solve, grids(4, 23, 47, 45))
    assert [len(forward.tiles), len(backward.tiles)] == [6, 2] and forward.blocks >= 64
    assert sum(tile.is_loaded for tile in forward.tiles) == 4  # what it only fills is not read


def test_it_can_be_switched_off():
    assert not checked(solve, grids(4, 23, 47, 45), disable={"sweeps", "time_tiles"}, thread_counts=[1])


def smooth(x):
    y, state = np.zeros_like(x), np.zeros(len(x), x.dtype)
    for n in range(x.shape[1]):
        state = state + (x[:, n] - state) // 2 if x.dtype.kind == "i" else 0.9 * state + 0.1 * x[:, n]
        y[:, n] = state
    return y, state


@pytest.mark.parametrize(("dtype", "channels"), [("f4", 67), ("i2", 40), ("f8", 33)])
def test_a_filter_carries_its_state_for_each_channel(dtype, channels):
    (kernel,) = checked(smooth, lambda: [(np.random.default_rng(0).random((channels, 3001)) * 999).astype(dtype)])
    assert len(kernel.tiles) == 2


def test_a_few_channels_stay_in_registers():
    assert not checked(smooth, grids(1, 8, 20_000), thread_counts=[1])


def test_a_result_that_the_loop_overwrites_is_not_filled_first():
    (plan,) = jitfuse.explain(jitfuse.compile(smooth, strict=True), np.ones((64, 2000))).plans
    assert all(root.node.size == 64 for step in plan.steps if step.kind == "loop" for root in step.group.roots)


def test_a_long_loop_runs_in_several_blocks(monkeypatch):
    monkeypatch.setattr(costs, "LONGEST_BLOCK_NS", 5_000)
    (kernel,) = checked(smooth, grids(1, 50, 1000))
    assert kernel.signature.most_iterations < 500


def test_a_poll_between_blocks_sees_whole_iterations(monkeypatch):
    def integrate(state, x, steps):
        for n in range(1, steps):
            x[:, n] = x[:, n - 1] + (np.exp(np.sin(x[:, n])) > -1)
            state.done = n

    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(costs, "LONGEST_BLOCK_NS", 50_000)
    monkeypatch.setattr(costs, "UNPOLLED_LOOP_NS", 0)
    compiled, state, x = jitfuse.compile(integrate), SimpleNamespace(done=0), np.zeros((64, 100_000))
    for steps in (500, 501):
        compiled(SimpleNamespace(done=0), x, steps)
    assert kernels_of(compiled)
    with contextlib.suppress(KeyboardInterrupt), alarm(interrupt, after=0.002):
        compiled(state, x, x.shape[1])
    assert (x[:, state.done] == state.done).all() and not x[:, max(state.done, 500) + 1 :].any()


def test_rows_that_read_their_neighbours_are_not_independent():
    def spread(u):
        for k in range(1, u.shape[1]):
            u[1:, k] = 0.5 * (u[1:, k - 1] + u[:-1, k - 1])

    assert not checked(spread, grids(1, 300, 200), disable={"time_tiles"}, thread_counts=[3])
