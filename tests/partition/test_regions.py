"""What the partitioner makes of loops with control flow: how often an array is passed over in a turn."""

import numpy as np
import pytest

import jitfuse
from jitfuse import _runtime
from jitfuse.ir.node import Reduce, Write

PLATE = np.random.default_rng(0).random((128, 128))


def compiled(function, *args):
    f = jitfuse.compile(function, strict=True)
    np.testing.assert_allclose(f(*(np.copy(arg) for arg in args)), function(*(np.copy(arg) for arg in args)))
    (entry,) = _runtime.entries(f)
    (plan,) = entry.report.plans
    return plan


def stored_in_bodies(plan):
    """Return, for each step inside a region, the arrays of over a thousand items that it stores whole."""
    groups = (step.group for body in list(plan.with_bodies())[1:] for step in body.steps)
    whole = ((g, [r.node for r in g.roots if r.site.executions > 1000 and not r.accumulates]) for g in groups)
    return [(group, nodes) for group, nodes in whole if nodes]


def relax(u):
    while True:
        old = u.copy()
        u[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
        if np.abs(u - old).max() < 0.01:
            return u


def test_a_sweep_and_its_convergence_test_are_one_pass_from_buffer_to_buffer():
    ((group, stored),) = stored_in_bodies(compiled(lambda u: relax(u.copy()), PLATE))
    assert len(stored) == 1 and any(isinstance(node, Reduce) for node in group.nodes)


def test_a_sweep_of_the_callers_array_is_computed_once_and_written_back():
    (sweep, _), (write, (stored,)) = stored_in_bodies(compiled(relax, PLATE))
    assert any(isinstance(node, Reduce) for node in sweep.nodes)
    assert isinstance(stored, Write) and {node.op for node in write.nodes} <= {"copy", "reindex"}


def swap_or_count(a, places):
    a = a.copy()
    for i in range(len(places)):
        j = places[i]
        if a[i] > a[j]:
            a[i], a[j] = a[j], a[i]
        else:
            a[j] += np.exp(a[:50]).sum()
    return a


def write_or_read(a, places):
    total = 0.0
    for j in places:
        if a[j] > 0.5:
            a[j] = np.tanh(a[:50]).sum()
        else:
            total += np.exp(a[:50]).sum()
    return total


@pytest.mark.parametrize("function", [swap_or_count, write_or_read])
def test_no_turn_or_arm_copies_an_array_of_which_it_writes_a_few_items(function):
    assert stored_in_bodies(compiled(function, PLATE.ravel(), np.arange(900, 100, -3))) == []


def test_an_array_that_either_arm_makes_is_not_passed_over_again():
    def halve_or_raise(y):
        for _ in range(100):
            y = y / 2 if y.sum() > 9000 else y + 0.25
        return y

    stored = [node.op for _, nodes in stored_in_bodies(compiled(halve_or_raise, PLATE)) for node in nodes]
    assert stored == ["multiply", "add"]


def test_a_branch_on_each_item_is_one_kernel():
    def respond(x):
        out = np.empty_like(x)
        for i in range(len(x)):
            if x[i] > 0.5:
                out[i] = np.exp(-x[i])
            else:
                out[i] = x[i] * x[i]
        return out

    assert [step.kind for step in compiled(respond, PLATE.ravel()).steps] == ["loop"]
