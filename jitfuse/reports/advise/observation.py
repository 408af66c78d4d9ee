"""What one run of a program has shown."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

FILE = "observation.pickle"
_LONG_SECONDS = 2.0


class Snapshot(NamedTuple):
    path: Path
    is_whole: bool  # or else it repeats the start of a large array


@dataclass
class Sample:
    """One call of a function."""

    number: int  # from 1
    before: Snapshot | None = None
    after: Snapshot | None = None
    seconds: float = 0.0
    has_ended: bool = False
    error: str = ""  # the name of the exception that it raised

    @property
    def best_snapshot(self) -> Snapshot | None:
        """A whole one if there is any, since the data as the call has left them are closer than repeats of a part."""
        return min(filter(None, (self.before, self.after)), key=lambda snapshot: not snapshot.is_whole, default=None)


@dataclass
class Function:
    name: str
    file: str
    line: int  # of its first decorator, or else of `def`
    calls: int = 0
    samples: list[Sample] = field(default_factory=list)
    trouble: str = ""  # why a call could not be saved

    def usable_samples(self) -> list[tuple[Sample, Snapshot]]:
        """Return the samples to try, which are only two if the calls are long."""
        usable = [(sample, best) for sample in self.samples if sample.has_ended and (best := sample.best_snapshot)]
        return usable if sum(sample.seconds for sample, _ in usable) < _LONG_SECONDS else usable[:2]


@dataclass
class TopLevel:
    """The time that a module's own statements take, without imports, input, output and the user's functions."""

    seconds_by_line: dict[int, float]
    array_names: set[str]
    compiled_names: set[str]


class Code(NamedTuple):
    """A generator, a coroutine or a lambda."""

    name: str
    file: str
    line: int


@dataclass
class Observation:
    seconds: float
    observing_seconds: float  # which are not part of `seconds`
    functions: list[Function]  # those that could take the decorator
    stacks: dict[tuple[int, ...], float]  # the time that a trial would see, by the functions running, outermost first
    outside: dict[tuple[int, ...], float]  # the rest of the time
    top_levels: dict[str, TopLevel]
    decorated: list[str]
    child_seconds: float  # of other processes' CPU time
    cells: dict[str, list[str]]  # the lines of code that has no file
    search_path: list[str]
    working_folder: str
    environment: dict[str, str]  # what the program has set
    command_line: list[str]
    undecoratable: dict[Code, float]  # the time in the own lines of each

    def seconds_in(self, function: int) -> float:
        return sum(time for part in (self.stacks, self.outside) for stack, time in part.items() if function in stack)
