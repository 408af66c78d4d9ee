"""Stencil loops run several iterations on each band of rows, and give what NumPy gives."""

from types import SimpleNamespace

import numpy as np
import pytest
from blocking.blocked import checked, grids, kernels_of
from products import threads
from systems import alarm

import jitfuse
from jitfuse import families


def heat(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


def copies(kernel):
    """Count the loops of each iteration that do no arithmetic, and that cover most of the grid."""
    return sum(" lanes " in str(s) and "add" not in str(s) and 2 * s.rows > kernel.rows for s in kernel.stages)


def test_a_stencil_in_place_copies_nothing_back_for_any_count():
    (kernel,) = checked(heat, *(grids(1, 120, 101, then=[steps]) for steps in (20, 9, 1, 0, 131)))
    assert len(kernel.shadows) == 1 and not copies(kernel) and kernel.slopes == (1, 1)


def test_explain_names_the_tiling_and_shows_its_code():
    report = jitfuse.explain(jitfuse.compile(heat, strict=True), np.ones((120, 101)), 20)
    assert "tiled in time" in str(report) and "stage at row" in report.loop_ir(1) and "phase0" in report.assembly(1)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_a_stencil_outside_any_loop_is_right_at_every_alignment(dtype):
    def differences(a, b):
        b[..., 3:-2] += a[..., 5:] - a[..., 3:-2] * a[..., :-5]
        return a[..., 1:] - a[..., :-1]

    def shifted(by, *shape):
        return lambda: [
            np.arange(np.prod(shape) + 16, dtype=dtype)[k:][: np.prod(shape)].reshape(shape) for k in (by, 3)
        ]

    for shape in ([3, 77], [50_003]):
        checked(differences, *(shifted(by, *shape) for by in range(16)), thread_counts=[5])


def test_sizes_that_keep_changing_are_right():
    checked(heat, *(grids(1, 120 + k, 101 + 3 * k, then=[20]) for k in range(5)), thread_counts=[3])


def test_a_plan_from_the_disk_runs_in_blocks_too():
    checked(heat, make := grids(1, 120, 101, then=[20]), thread_counts=[3])
    families.forget_all()
    compiled = jitfuse.stats()["kernels_compiled"]
    assert checked(heat, make, thread_counts=[3]) and jitfuse.stats()["kernels_compiled"] == compiled


def test_it_can_be_switched_off():
    assert not checked(heat, grids(1, 120, 101, then=[20]), disable={"time_tiles"}, thread_counts=[1])


def test_a_large_grid_has_tiles_for_64_threads_and_blocks_of_several_iterations():
    (kernel,) = checked(heat, grids(1, 2000, 1000, then=[12], dtype=np.float32), thread_counts=[64])
    assert kernel.blocks >= 64 and kernel.signature.most_iterations >= 4


def test_fields_that_update_one_another_are_written_in_place():
    def waves(ex, ey, hz, source):
        for t in range(len(source)):
            ey[0, :] = source[t]
            ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
            ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
            hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])

    (kernel,) = checked(waves, grids(3, 130, 150, then=[np.arange(25.0)]))
    assert len(kernel.signature.buffers) == 4 and not kernel.shadows


def test_boundaries_are_set_in_the_array_and_in_its_shadow():
    def pressure(p, b):
        for _ in range(15):
            old = p.copy()
            p[1:-1, 1:-1] = (old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1]) / 4 - b[1:-1, 1:-1]
            p[:, -1], p[:, 0] = p[:, -2], p[:, 1]
            p[0], p[-1] = p[-2], 0

    (kernel,) = checked(pressure, grids(2, 150, 140))
    assert len(kernel.shadows) == 1 and not copies(kernel)


def test_periodic_boundaries_in_three_dimensions():
    def diffuse(u):
        for _ in range(12):
            u = u + 0.1 * (np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 2) - 3 * u)
        return u

    assert checked(diffuse, grids(1, 50, 12, 40))


def test_three_buffers_that_rotate_and_a_receiver():
    def string(u, steps):
        previous, heard = u.copy(), np.zeros(steps)
        for t in range(steps):
            following = np.zeros_like(u)
            following[1:-1] = 2 * u[1:-1] - previous[1:-1] + 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
            heard[t] = following[700]
            previous, u = u, following
        return previous, u, heard

    (kernel,) = checked(string, grids(1, 20_000, then=[302]))
    assert kernel.signature.period == 3


def test_a_loop_that_reads_far_away_keeps_its_order():
    def mirror(u):
        for _ in range(10):
            u[1:] = 0.5 * (u[:-1] + u[:0:-1])

    assert not checked(mirror, grids(1, 150, 140), thread_counts=[3])


def test_arguments_that_overlap_keep_their_order():
    def smooth(a, b):
        for _ in range(10):
            a[1:-1] = 0.5 * (b[2:] + b[:-2])

    def overlapping():
        whole = np.random.default_rng(0).random((200, 140))
        return whole[:150], whole[50:]

    assert not checked(smooth, overlapping, thread_counts=[3])


def test_an_overflow_is_raised_with_the_writes_that_numpy_has_made():
    def grow(u):
        for _ in range(40):
            u[1:-1] = 1e30 * (u[2:] + u[:-2])

    want, got = np.ones((2, 150, 140))
    for function, u in ((grow, want), (jitfuse.compile(grow), got)):
        with np.errstate(over="raise"), pytest.raises(FloatingPointError):
            function(u)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("count", [1, 3])
def test_ctrl_c_leaves_every_row_at_the_same_iteration(count):
    def advance(plate, u, steps):
        for _ in range(steps):
            u[1:-1] = np.maximum(u[2:], u[:-2]) + 1
            u[0], u[-1] = u[1], u[-2]
            plate.steps += 1

    def interrupt():
        raise KeyboardInterrupt

    compiled, plate, u = jitfuse.compile(advance), SimpleNamespace(steps=0), np.zeros((200, 150))
    for steps in (200, 201):
        compiled(SimpleNamespace(steps=0), u.copy(), steps)
    assert kernels_of(compiled)
    with threads(count), pytest.raises(KeyboardInterrupt), alarm(interrupt):
        compiled(plate, u, 10**12)
    assert plate.steps > 0 and (u == plate.steps).all()
