"""Turns the observation of a run into advice."""

from __future__ import annotations

import sys
import time
from pathlib import Path

from jitfuse.reports.advise import source, trials
from jitfuse.reports.advise.findings import findings
from jitfuse.reports.advise.measurement import DIFFERENT, SENSITIVE, Measurement, Request
from jitfuse.reports.advise.observation import Function, Observation
from jitfuse.reports.advise.pages import listed
from jitfuse.reports.advise.placement import Predictor
from jitfuse.reports.advise.records import ESTIMATED, MEASURED, UNTRIED, Advice, Candidate
from jitfuse.reports.display import duration
from jitfuse.reports.progress import ProgressLine

LEAST_SECONDS = 0.02  # that a function takes in the whole run, to be tried
_LEAST_SHARE, _LARGE_SHARE = 0.03, 0.25
_MOST_CANDIDATES = 10
_TRIAL_SECONDS, _TRIAL_RUNS = 60.0, 2  # all trials may take that, and this many times the run
_LEAST_RERUN_SHARE = 0.15  # of the job, that compiling takes, for its time with a full disk cache to be measured


def _hot(seen: Observation) -> list[int]:
    times = {number: seen.seconds_in(number) for number in range(len(seen.functions))}
    hot = [number for number, seconds in times.items() if seconds >= max(LEAST_SECONDS, _LEAST_SHARE * seen.seconds)]
    return sorted(hot, key=lambda number: -times[number])[:_MOST_CANDIDATES]


def _why_untried(function: Function) -> str:
    is_cut_short = any(not sample.has_ended for sample in function.samples)
    return "its call did not finish" if is_cut_short else function.trouble or "none of its calls was saved"


class _Trials:
    def __init__(self, seen: Observation, folder: Path, seconds: float, progress: ProgressLine) -> None:
        self._seen, self._folder, self._progress = seen, folder, progress
        self._deadline = time.monotonic() + seconds

    def run(self, numbers: list[int], is_rerun: bool = False) -> dict[int, Measurement]:
        """Try these functions, the cheapest first. After Ctrl-C, return what there is."""
        functions = {number: self._seen.functions[number] for number in numbers}
        found = {number: Measurement(failure="the trials were interrupted") for number in numbers}
        order = sorted(numbers, key=lambda n: sum(sample.seconds for sample, _ in functions[n].usable_samples()))
        try:
            for done, number in enumerate(order):
                found[number] = self._one(number, done, len(order), is_rerun)
        except KeyboardInterrupt:
            self._deadline = 0
        return found

    def _one(self, number: int, done: int, count: int, is_rerun: bool) -> Measurement:
        function, start = self._seen.functions[number], time.monotonic()
        if not function.usable_samples():
            return Measurement(failure=_why_untried(function))
        if start >= self._deadline:
            return Measurement(failure="the time for trials was used up; --seconds allows more")
        doing = f"{'timing a later run of' if is_rerun else 'trying'} {function.name} ({done + 1} of {count})"
        if not self._progress.shown:
            print(f"jitfuse: {doing}", file=sys.stderr, flush=True)
        return trials.run(
            Request(function, self._seen, is_rerun),
            self._folder / f"trial-{number}",
            (self._deadline - start) * min(2 / (count - done + 0.5), 1),
            lambda: self._progress(done / count, f"{doing}, {time.monotonic() - start:.0f} s"),
        )


def _note(found: Measurement) -> str:
    notes = [f"Estimated, since {listed(found.caveats[:3])}."] if found.caveats else []
    if found.agreement == SENSITIVE:
        notes.append(f"Compiled, {found.difference}, as it does in NumPy if the inputs change in their last digit.")
    if found.agreement == DIFFERENT:
        notes.append(f"Not chosen: compiled, {found.difference}, which is more than rounding was seen to explain.")
    return " ".join(notes)


def _candidate(
    seen: Observation, number: int, found: Measurement, predictor: Predictor, chosen: tuple[int, ...]
) -> Candidate:
    function, seconds = seen.functions[number], seen.seconds_in(number)
    node = source.definition(source.tree_of(function.file), function.name, function.line)
    row = Candidate(
        function.name, function.file, node.lineno if node else function.line, function.calls,
        min(seconds / seen.seconds, 1), UNTRIED, 0, 0, 0, "", f"Not tried: {found.failure}.", number in chosen,
    )  # fmt: skip
    inner = [number] if found.gain else [*predictor.covered_seconds(chosen, within=number)]
    if inner:
        row.gain = seconds / max(seconds - predictor.saved_seconds(inner, within=number), 1e-9)
        row.compile_seconds = sum(predictor.measured[each].compile_seconds for each in inner)
        row.job_seconds = predictor.job_seconds(inner)
        row.basis = MEASURED if found.gain and not found.caveats else ESTIMATED
        row.note = _note(found) if found.gain else f"Estimated from the functions that it calls, since {found.failure}."
        row.results = found.agreement if found.gain else ""
    return row


def _notes(seen: Observation, rows: list[Candidate]) -> list[str]:
    notes = []
    if any(row.basis == UNTRIED and row.share > _LARGE_SHARE for row in rows):
        notes.append(
            "A function that was not tried may still gain. Give it the decorator and time the program, or move its "
            "array work into a function that takes only arrays and numbers, and ask for advice again."
        )
    if seen.decorated:
        notes.append(f"Already decorated: {', '.join(seen.decorated)}. `jitfuse profile` reports on those.")
    if seen.child_seconds > 0.25 * seen.seconds:
        notes.append(
            f"Other processes worked for {duration(seen.child_seconds)}, and were not watched. "
            "For advice on their functions, run the program without them."
        )
    return notes


def advise(seen: Observation, folder: Path, program: str, ending: str, seconds: float | None, is_cell: bool) -> Advice:
    """Try the hot functions of a run, within this many seconds, with `folder` for the trials' files."""
    hot = _hot(seen)
    seconds = _TRIAL_SECONDS + _TRIAL_RUNS * seen.seconds if seconds is None else seconds
    with ProgressLine(None, "jitfuse") as progress:
        runner = _Trials(seen, folder, seconds, progress)
        measured = runner.run(hot)
        predictor = Predictor(seen, measured, starts_python=not is_cell)
        chosen = predictor.best()
        job_seconds = later_seconds = predictor.job_seconds(chosen)
        if (
            sum(measured[number].compile_seconds for number in chosen) > _LEAST_RERUN_SHARE * job_seconds
            and not is_cell
        ):
            later_seconds = predictor.later_job_seconds(runner.run([*chosen], is_rerun=True))
    rows = [_candidate(seen, number, measured[number], predictor, chosen) for number in hot]
    rows.sort(key=lambda row: (not row.is_chosen, row.job_seconds or float("inf"), -row.share))
    return Advice(
        program, ending, seen.seconds + seen.observing_seconds, predictor.plain_seconds, job_seconds, later_seconds,
        rows, findings(seen, predictor, chosen), _notes(seen, rows),
    )  # fmt: skip
