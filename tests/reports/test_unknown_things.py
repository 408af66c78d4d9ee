"""One thing that does not compile costs only itself, and `explain` says that the loops beside it are compiled."""

import numpy as np
import pytest
from modes import native_loop_runs

import jitfuse
from jitfuse import _runtime
from jitfuse.ops.core.registry import name_of

X, NAMES = np.linspace(0, 1, 3000), [f"item {number}" for number in range(3000)]


def looks_up(x, names):
    for _ in range(200):
        x = np.sin(x) + 0.1
    return names[x.argmax()]


def prints_afterwards(x, names):
    peaks = []
    for _ in range(200):
        x = np.sin(x) + 0.1
        peaks.append(x.max())
    for step in range(200):
        print(f"{names[0]} {step} {peaks[step]:.4f}")


@pytest.mark.parametrize(
    ("function", "names"),
    [(looks_up, np.array(NAMES)), (looks_up, np.array(NAMES, object)), (prints_afterwards, NAMES)],
)
def test_the_loop_is_compiled_and_explain_says_so(function, names):
    compiled = jitfuse.compile(function)
    for _ in range(2):
        assert compiled(X, names) == function(X, names)
    report = jitfuse.explain(compiled, X, names).to_dict()
    assert native_loop_runs(compiled) and report["loops"][0]["translated"] and report["verdict"]["compiled_share"] > 0


def stores_objects(box, x):
    items = [x * 2]
    box.fill(items)
    box[0] = x + 1
    items.append(x - 1)
    box[0] += 1
    return box[1] is items, np.append(box, [None])[0] + x


def test_an_array_of_objects_holds_the_real_ones():
    compiled = jitfuse.compile(stores_objects)
    for _ in range(2):
        is_same, total = compiled(box := np.array(["a", "b"], object), X)
        assert is_same and [type(item) for item in (box[0], *box[1])] == [np.ndarray] * 3
        np.testing.assert_array_equal(total, stores_objects(np.array(["a", "b"], object), X)[1])


def test_a_function_from_pybind11_has_its_own_name():
    assert name_of(_runtime.entries) == "entries"
