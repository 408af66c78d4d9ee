"""Finds the kernels that run a function's loops in blocks, and compares the function with NumPy on several threads."""

import numpy as np
from modes import reports
from products import threads

import jitfuse


def kernels_of(compiled):
    """Return the kernels of the loops that run in blocks, in the plans of the latest kind of call."""
    bodies = [step.body for plan in reports(compiled)[0].plans for step in plan.all_steps if step.body]
    return [body.in_blocks.turn.steps[0].details["kernel"] for body in bodies if body.in_blocks]


def _outcome(function, make):
    args = make()
    with np.errstate(all="ignore"):
        result = function(*args)
    owners = [arg if getattr(arg, "base", None) is None else arg.base for arg in args]  # the gaps of a view count too
    return [*(result if isinstance(result, tuple) else [result]), *owners]


def checked(function, *makers, thread_counts=(1, 3, 16), **options):
    """Assert that all results and arguments are NumPy's to the bit, and return the kernels that ran in blocks.

    Each of `makers` gives the arguments of a call.
    """
    compiled = jitfuse.compile(function, strict=True, **options)
    for make in makers:
        want = _outcome(function, make)
        for count in thread_counts:
            with threads(count):
                for expected, got in zip(want, _outcome(compiled, make), strict=True):
                    np.testing.assert_array_equal(got, expected, err_msg=f"on {count} threads", strict=True)
    return kernels_of(compiled)


def grids(count, *shape, then=(), dtype=np.float64):
    """Return a maker of random arrays, which are followed by some other arguments."""
    return lambda: [*(np.random.default_rng(k).random(shape).astype(dtype) for k in range(count)), *then]
