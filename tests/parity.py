"""Runs a scenario plain and compiled. A scenario takes the decorator, and returns all that it could observe."""

import functools

import numpy as np
from compare import assert_same

import jitfuse


def attempt(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return f"raised {type(error).__name__}"


def data(*shape, seed=0, dtype=np.float64):
    """Multiples of 1/4, whose sums and products are exact in any order."""
    return (np.random.default_rng([seed, *shape]).integers(1, 17, shape) / 4).astype(dtype)


def _test(scenario, *variants):
    def test():
        want = scenario(lambda function: function)
        for options in ({}, *variants):
            assert_same(want, scenario(functools.partial(jitfuse.compile, **options)), ulps=4, at=f"{options} result")

    test.__doc__ = scenario.__doc__
    return test


def one_plan(scenario):
    return _test(scenario, {"strict": True})


def same_behaviour(scenario):
    """Also in segments, which small arrays would otherwise never reach."""
    return _test(scenario, {"disable": {"step_aside"}})


def thrice(function, *args):
    """Traced, then cached, then cached with other data."""
    rolled = [np.roll(arg, 1) if isinstance(arg, np.ndarray) else arg for arg in args]
    return [function(*args), function(*args), function(*rolled)]


def mode(function, *args):
    """Of the entry that serves this call once the function is warm."""
    for _ in range(3):
        function(*args)
    return jitfuse._runtime.entries(function)[0].report.mode


def steps(function, *args, **options):
    return jitfuse.explain(jitfuse.compile(function, strict=True, **options), *args).to_dict()["steps"]
