"""`profile`: where a call's time goes, beside NumPy's."""

from collections.abc import Callable
from typing import Any

from jitfuse.reports.profile.results import Profile, Sweep

__all__ = ["Profile", "Sweep", "profile"]


def profile(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Profile:
    """Time `function(*args, **kwargs)` step by step, and by NumPy. `function` may be compiled or plain.

    It runs many times, on copies of the arguments. `Profile.measure` has options, and `Profile.sweep` varies a size.
    """
    return Profile.measure(function, args, kwargs)
