"""What a trial is asked to do, and what it finds."""

from __future__ import annotations

from dataclasses import dataclass, field

from jitfuse.base.errors import Reason
from jitfuse.reports.advise.observation import Function, Observation

REQUEST, RESULT = "request.pickle", "result.pickle"
# How the compiled function's results compare with the plain one's, from best to worst.
AGREEMENTS = SAME, ROUNDED, SENSITIVE, DIFFERENT = "same", "rounded", "sensitive", "different"
_LEAST_GAIN = 1.15  # less may be noise


@dataclass
class Request:
    function: Function
    observation: Observation
    is_rerun: bool  # with the disk cache of an earlier trial, to time compiling alone
    started: float = 0.0  # by `time.time`


@dataclass
class Measurement:
    """The figures of one function. Its times are for all its calls in the run."""

    python_seconds: float = 0.0  # to start Python and import NumPy
    loading_seconds: float = 0.0  # to import jitfuse and start its compiler, which a process does once
    plain_seconds: float = 0.0
    compiled_seconds: float = 0.0
    compile_seconds: float = 0.0
    agreement: str = SAME
    difference: str = ""
    caveats: list[str] = field(default_factory=list)  # each makes the figures an estimate
    obstacle: Reason | None = None
    compiled_share: float = 0.0
    failure: str = ""  # why there are no figures

    @property
    def gain(self) -> float:
        return self.plain_seconds / self.compiled_seconds if self.compiled_seconds else 0

    @property
    def gains(self) -> bool:
        return self.gain >= _LEAST_GAIN and self.compiled_share > 0
