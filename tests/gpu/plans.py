"""Compiles for the GPU, and says what ran there."""

import numpy as np
from compare import assert_same, cloned
from modes import reports

import jitfuse


def on_gpu(function, **options):
    return jitfuse.compile(function, device="cuda", **{"strict": True} | options)


def plan_of(compiled):
    (plan,) = reports(compiled)[0].plans
    return plan


def kinds(compiled):
    """Return the kinds of the steps that do work, with those inside regions."""
    return [step.kind for step in plan_of(compiled).all_steps if step.kind not in ("size", "check", "mark", "exit")]


def launches(compiled):
    return sum(step.details.get("launches", 0) for step in plan_of(compiled).all_steps)


def transfers(compiled):
    """Return the number of copies to the device in the latest call, and of those back."""
    found = plan_of(compiled).on_gpu.last_transfers()
    return tuple(sum(count for _, way, count, _ in found if way == to_device) for to_device in (True, False))


def exact(rng, *shape, dtype=np.float64):
    """Small whole numbers, whose sums are exact in any order."""
    return rng.integers(0 if np.dtype(dtype).kind in "ub" else -4, 2 if dtype is bool else 5, shape).astype(dtype)


def checked(function, *args, ulps=0, **options):
    """Compare the results and the arguments of two calls with NumPy's, and return the compiled function."""
    compiled = on_gpu(function, **options)
    for _ in range(2):
        theirs, ours = cloned(args), cloned(args)
        with np.errstate(all="ignore"):
            assert_same([function(*theirs), theirs], [compiled(*ours), ours], ulps=ulps)
    assert any(step.on_gpu for step in plan_of(compiled).all_steps), kinds(compiled)
    return compiled
