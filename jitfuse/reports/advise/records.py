"""The advice, as it is shown and saved."""

from __future__ import annotations

from dataclasses import dataclass

MEASURED, ESTIMATED, UNTRIED = "measured", "estimated", "untried"


@dataclass
class Candidate:
    """A function that took a good part of the run."""

    name: str
    file: str
    line: int  # of `def`
    calls: int
    share: float  # of the run, with what it calls
    basis: str  # of the next three figures: one of the constants above
    gain: float
    compile_seconds: float
    job_seconds: float  # with the decorator on this function alone
    results: str  # "same", "rounded", "sensitive" or "different", or empty if it was not tried
    note: str
    is_chosen: bool


@dataclass
class Finding:
    """Something that takes time, and that no decorator helps as the program stands."""

    subject: str
    share: float
    what: str
    file: str
    line: int  # or 0
    code: str  # of that line
    remedy: str


@dataclass
class Advice:
    program: str
    ending: str  # how it ended, unless that was normally
    observed_seconds: float  # that the run took, from the start of its process to the end
    plain_seconds: float  # that it takes unobserved, with the start of Python
    job_seconds: float  # with the decorator on the chosen functions, and nothing in the disk cache
    later_job_seconds: float  # in later runs
    functions: list[Candidate]
    findings: list[Finding]
    notes: list[str]
