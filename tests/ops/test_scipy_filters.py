"""SciPy's filters and distances are generated loops, which fuse, serve many sizes and leave rare data to SciPy."""

import warnings

import numpy as np
import pytest
from compare import assert_same
from harness import traced
from modes import assert_ran
from ops.cases import data
from ops.table import filters
from parity import steps
from scipy import ndimage, signal
from scipy.spatial import distance

import jitfuse
from jitfuse.ir.node import Host
from jitfuse.ops.core.program import Program


def test_no_case_of_the_table_is_a_step_that_scipy_runs(monkeypatch):
    monkeypatch.setattr(Program, "can_rerun", True)
    for case in filters.CASES:
        assert case.outcome != "same" or not traced(case.function, *case.args)[0].graph.has(Host), case


def test_edges_and_the_work_around_them_are_one_kernel():
    def edges(image):
        return np.hypot(ndimage.sobel(image, 0), ndimage.sobel(image, 1)) > 2

    def blurred(image):
        return ndimage.gaussian_filter(image, 2.0) * 2 + image

    image = data(200, 300)
    assert len(steps(edges, image)) == 1
    assert len(steps(blurred, image)) == 2


def test_one_plan_serves_many_sizes():
    def smoothed(x):
        return signal.lfilter([0.5], [1, -0.5], ndimage.uniform_filter1d(x, 3, 0)), distance.pdist(x, "chebyshev")

    compiled, misses = jitfuse.compile(smoothed, strict=True), []
    for rows in range(40, 50):
        assert_same(smoothed(x := data(rows, 3)), compiled(x))
        misses.append(compiled.cache_info().misses)
    assert misses[4] == misses[-1]


@pytest.mark.parametrize(
    ("function", "rare"),
    [
        (lambda x: ndimage.maximum_filter(x, 3), np.nan),
        (lambda x: signal.lfilter(x[0], 1, x[1]), np.inf),
        (lambda x: distance.pdist(x, "correlation"), 0.1),
    ],
)
def test_rare_data_get_scipys_own_result(function, rare):
    compiled, x = jitfuse.compile(function, disable={"step_aside"}), data(4, 7) + 9
    np.testing.assert_allclose(compiled(x), function(x))
    assert_ran(compiled, "plan")
    x[0] = rare
    assert_same(function(x), compiled(x))


def test_a_plan_that_is_given_up_keeps_its_tests_for_rare_data():
    def function(x):
        found = distance.pdist(x, "correlation"), ndimage.maximum_filter(x, 3, output=np.empty_like(x))
        return *found, sorted(x[0].tolist()) if x.sum() > 0 else None

    compiled, x = jitfuse.compile(function, disable={"step_aside", "callbacks", "translation"}), data(4, 8) + 9
    for row in (x[0].copy(), 0.1, np.nan):
        x[0] = row
        assert_same(function(x)[:2], compiled(x)[:2], ulps=4)
    assert_ran(compiled, "segments")


def test_only_the_steps_that_numpy_takes_warn():
    x = np.zeros((4, 4))
    smooth = jitfuse.compile(lambda x: ndimage.uniform_filter(ndimage.sobel(x)), strict=True)
    curvature = jitfuse.compile(lambda x: ndimage.laplace(x), disable={"step_aside"})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        curvature(x)
        x[1, 1] = 8e307
        assert_same(ndimage.uniform_filter(ndimage.sobel(x * 2)), smooth(x * 2))
        with pytest.raises(RuntimeWarning, match="overflow"):
            curvature(x)
