"""What the traces of one call have found out for those that follow them."""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType

from jitfuse.frontend.callbacks import results
from jitfuse.frontend.callbacks.sites import Place


class Relearned(BaseException):
    """Unwinds a trace of every path that has assumed otherwise than the lessons now say."""


class Lessons:
    def __init__(self) -> None:
        self.opaque: set[CodeType | type] = (
            set()
        )  # the functions and classes that are not followed, since that has failed
        self.wants_samples = False  # whether a plan waits for a run that shows what unknown calls give
        self.has_sampled = False
        self.late_inputs = 0  # passes that have met an array only after a callback
        self.allows_callbacks = self.allows_reruns = True
        self.samples: dict[Place, results.Form] = {}
        self.returns: dict[Place, results.Form] = {}  # which are less sure, as an operator may end at the same place
        self.watch_returns: Callable[[bool], None] = lambda is_on: None  # pauses or resumes the noting of those

    def note_return(self, place: Place, form: results.Form) -> None:
        self.returns[place] = results.joined(self.returns.get(place, form), form)

    def sample_at(self, place: Place) -> results.Form | None:
        return self.samples.get(place) or self.returns.get(place)

    def note_sample(self, place: Place, form: results.Form) -> None:
        self.samples[place] = results.joined(self.samples.get(place, form), form)
