"""What the tests of chains, shared passes and triangles have in common."""

import os

import numpy as np

import jitfuse

SEEDS = range(int(os.environ.get("JITFUSE_PROGRAMS", "80")) // 20)


def whole_numbers(*shape, dtype=np.float64, seed=0):
    """Values whose sums and products are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def scattered(rng, array):
    """The same values, in one of several layouts."""
    match rng.integers(4):
        case 0:
            return np.asfortranarray(array)
        case 1:
            return np.repeat(array, 2, axis=-1)[..., ::2]
    return array


def assert_close(want, got, tolerance):
    for theirs, ours in zip(want, got, strict=True) if isinstance(want, tuple) else [(want, got)]:
        size = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * size, strict=True)
        assert ours.strides == theirs.strides


def checked_steps(function, *args, tolerance=0, **options):
    """Compare a call with NumPy's, also in what it leaves in its arguments, and return all the steps of its plan."""
    compiled = jitfuse.compile(function, strict=True, **options)
    with np.errstate(all="ignore"):
        theirs, ours = (
            [arg.copy("K") if arg.flags.forc and arg.flags.writeable else arg for arg in args] for _ in "ab"
        )
        assert_close(function(*theirs), compiled(*ours), tolerance)
        assert_close(tuple(theirs), tuple(ours), tolerance)
        return jitfuse.explain(compiled, *ours).plans[0].all_steps


def kinds(steps):
    return [step.kind for step in steps]
