"""Runs a scenario plain and compiled. A scenario takes the decorator, and returns all that it could observe."""

import numpy as np
from compare import assert_same
from modes import assert_ran, modes_of, reports

import jitfuse


def attempt(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return f"raised {type(error).__name__}"


def data(*shape, seed=0, dtype=np.float64):
    """Multiples of 1/4, whose sums and products are exact in any order."""
    return (np.random.default_rng([seed, *shape]).integers(1, 17, shape) / 4).astype(dtype)


_IN_SEGMENTS = {"disable": {"step_aside", "translation"}}  # which small arrays would otherwise never reach
_WITH_TRANSLATION = {"disable": {"step_aside"}}


def _compared(scenario, want, options):
    """Run the scenario with these options, compare it, and return the functions that it compiled."""
    functions = []

    def jit(function, /, **more):
        compiled = jitfuse.compile(function, **options | more)
        functions.append(compiled.__func__ if isinstance(compiled, staticmethod | classmethod) else compiled)
        return compiled

    assert_same(want, scenario(jit), ulps=4, at=f"{options} result")
    assert modes_of(*functions), f"nothing was traced with {options}"
    return functions


def _test(scenario, options, assert_modes, *others):
    def test():
        want = scenario(lambda function: function)
        for other in ({}, *others):
            _compared(scenario, want, other)
        assert_modes(_compared(scenario, want, options))

    test.__doc__ = scenario.__doc__
    return test


def one_plan(scenario):
    """Compare with the default options, and under `strict=True`, where a plan must have run."""

    def assert_modes(functions):
        assert "plan" in modes_of(*functions), "no call ran as a plan"

    return _test(scenario, {"strict": True}, assert_modes)


def runs_as(*modes, because=None):
    """Compare with the default options, and with no stepping aside, with and without the capture of control flow.

    Without them, the calls must run in exactly these modes, as `modes.assert_ran` takes them.
    """

    def assert_modes(functions):
        assert_ran(functions, *modes, because=because)

    return lambda scenario: _test(scenario, _IN_SEGMENTS, assert_modes, _WITH_TRANSLATION)


def same_behaviour(scenario):
    """As `runs_as`, for a scenario that means no mode in particular. It must still be traced."""
    return _test(scenario, _IN_SEGMENTS, lambda functions: None, _WITH_TRANSLATION)


def thrice(function, *args):
    """Traced, then cached, then cached with other data."""
    rolled = [np.roll(arg, 1) if isinstance(arg, np.ndarray) else arg for arg in args]
    return [function(*args), function(*args), function(*rolled)]


def mode(function, *args):
    """Of the entry that serves this call once the function is warm."""
    for _ in range(3):
        function(*args)
    return reports(function)[0].mode


def steps(function, *args, **options):
    report = jitfuse.explain(jitfuse.compile(function, strict=True, **options), *args).to_dict()
    assert report["mode"] == "plan", report["reasons"]
    return report["steps"]
