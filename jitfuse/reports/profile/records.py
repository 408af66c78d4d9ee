"""What is measured, and its form on disk."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import statistics
import typing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from jitfuse.reports.transfers import direction

FORMAT = 1
_OPTIONAL = ("device", "transfers")  # the fields that only a profile for the GPU has on disk
File: TypeAlias = str | os.PathLike[str]


@dataclass
class StepRecord:
    """A step's figures for one call, in which a segment's step may run several times."""

    kind: str
    ops: list[str]
    source: list[str]
    seconds: float
    bytes: float  # the least that it must read and write
    flops: float
    best_bytes_a_second: float  # this machine's, over as much memory
    best_flops_a_second: float  # both are 0 for a step on the GPU
    device: str = ""  # in a plan for the GPU

    @property
    def bytes_a_second(self) -> float:
        return self.bytes / self.seconds if self.seconds else 0.0

    @property
    def flops_a_second(self) -> float:
        return self.flops / self.seconds if self.seconds else 0.0


@dataclass
class TransferRecord:
    """The copies in one direction that a step needs in one call."""

    step: int  # from 1
    when: str  # "before", "during" or "after" that step
    to_gpu: bool
    copies: float
    bytes: float
    seconds: float  # 0 during a step, whose own time includes it

    def as_step(self) -> StepRecord:
        what = direction(self.to_gpu) + (f", during step {self.step}" if self.when == "during" else "")
        what += f", {self.copies:,.0f} copies" if self.copies >= 2 else ""
        return StepRecord("transfer", [what], [], self.seconds, self.bytes, 0, 0, 0)


@dataclass(repr=False)
class CallRecord:
    name: str
    arguments: str
    mode: str
    reasons: list[str]
    advice: list[str]
    steps: list[StepRecord]
    rounds: list[float]  # the seconds of a call with no timing of its steps, in each round
    numpy_rounds: list[float]
    difference: float  # the largest, over the results and the arguments after the call
    magnitude: float  # of NumPy's largest item in the array that differs most
    mismatches: int  # items that are NaN or infinite on one side only, and values of another shape or type
    peak_bytes: int
    numpy_peak_bytes: int
    compile_stages: dict[str, float]
    machine: dict[str, str]
    transfers: list[TransferRecord] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.rounds or len(self.rounds) != len(self.numpy_rounds) or 0 in (*self.rounds, *self.numpy_rounds):
            raise ValueError("rounds and numpy_rounds must be as many, and hold times")
        if self.mode not in ("plan", "segments", "numpy"):
            raise ValueError(f"there is no mode {self.mode!r}")
        if not all(1 <= transfer.step <= len(self.steps) for transfer in self.transfers):
            raise ValueError("a transfer belongs to no step")

    def timeline(self) -> list[tuple[int, StepRecord]]:
        """Return the steps with their numbers, and between them the transfers, as steps with the number 0."""
        rows = [((number, 0), number, step) for number, step in enumerate(self.steps, 1)]
        rows += [((each.step, -1 if each.when == "before" else 1), 0, each.as_step()) for each in self.transfers]
        return [(number, step) for _, number, step in sorted(rows, key=lambda row: row[0])]

    @property
    def _timed_seconds(self) -> float:
        return sum(step.seconds for step in self.steps) + sum(transfer.seconds for transfer in self.transfers)

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds)

    @property
    def numpy_seconds(self) -> float:
        return statistics.median(self.numpy_rounds)

    @property
    def speedup(self) -> float:
        return self.numpy_seconds / self.seconds

    @property
    def speedup_range(self) -> tuple[float, float]:
        """The lowest and the highest speed-up of any round."""
        ratios = [plain / fast for plain, fast in zip(self.numpy_rounds, self.rounds)]
        return min(ratios), max(ratios)

    @property
    def compile_seconds(self) -> float:
        return sum(self.compile_stages.values())

    @property
    def break_even_calls(self) -> int | None:
        """The number of calls that save as much time as compiling took, or None if they save none."""
        saved = self.numpy_seconds - self.seconds
        is_compiled = self.mode != "numpy" or self.compile_stages.get("LLVM", 0) > 0
        return math.ceil(self.compile_seconds / saved) if saved > 0 and is_compiled else None

    @property
    def other_seconds(self) -> float:
        """The time outside the steps: guards, allocation, and all of Python's and NumPy's work."""
        return max(0.0, self.seconds - self._timed_seconds)

    def share(self, seconds: float) -> float:
        return seconds / (self.other_seconds + self._timed_seconds)


def as_dict(record: Any) -> dict[str, Any]:
    content = dataclasses.asdict(record, dict_factory=lambda items: {k: v for k, v in items if v or k not in _OPTIONAL})
    return {"format": f"jitfuse {type(record).__name__.lower()}", "version": FORMAT, **content}


def write(content: Any, path: File) -> None:
    Path(path).write_text(json.dumps(content, indent=1, allow_nan=False) + "\n")


def _parsed(value: Any, kind: Any, name: str) -> Any:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind) and type(value) is dict:
        fields = [(k, hint) for k, hint in typing.get_type_hints(kind).items() if k in value or k not in _OPTIONAL]
        return kind(**{field: _parsed(value.get(field), hint, field) for field, hint in fields})  # type: ignore
    if origin is list and type(value) is list:
        return [_parsed(item, parts[0], name) for item in value]
    if origin is dict and type(value) is dict:
        return {key: _parsed(item, parts[1], name) for key, item in value.items()}
    if kind in (str, bool) and type(value) is kind:
        return value
    if kind in (int, float) and type(value) in (int, kind) and 0 <= value <= 1.7e308:
        return value
    raise ValueError(f"{name} is missing or wrong")


def read(path: File, *kinds: type) -> Any:
    by_format = {f"jitfuse {kind.__name__.lower()}": kind for kind in kinds}
    try:
        content = json.loads(Path(path).read_bytes())
        if type(content) is not dict or str(content.get("format")) not in by_format:
            raise ValueError("it does not say that it is one")
        if content.get("version") != FORMAT:
            raise ValueError(f"its version is {content.get('version')!r}, and this jitfuse reads {FORMAT}")
        return _parsed(content, by_format[content["format"]], "the whole")
    except (ValueError, RecursionError) as error:
        wanted = "jitfuse report" if len(kinds) > 1 else next(iter(by_format))
        raise ValueError(f"{path} cannot be read as a {wanted}: {error}") from None
