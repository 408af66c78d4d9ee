"""Turns the times of the runtime's steps into the figures of a call's steps and transfers."""

from __future__ import annotations

from jitfuse.plan.steps import Step
from jitfuse.reports.profile import ceilings, work
from jitfuse.reports.profile.records import StepRecord, TransferRecord
from jitfuse.reports.profile.timing import StepClock
from jitfuse.reports.steps import describe, shown_steps
from jitfuse.reports.transfers import transfers


def _record(step: Step, is_for_gpu: bool, seconds: float, runs: float) -> StepRecord:
    words, nbytes, flops = describe(step, is_for_gpu), work.bytes_moved(step), work.flops(step)
    device, best = words.get("device", ""), (0.0, 0.0)
    if "GPU" not in device:
        best = ceilings.bytes_a_second(nbytes), ceilings.flops_a_second(work.is_float64(step))
    return StepRecord(step.kind, words["ops"], words["source"], seconds, nbytes * runs, flops * runs, *best, device)


def of(clock: StepClock) -> tuple[list[StepRecord], list[TransferRecord]]:
    """Return the figures of the plans that ran. Copies in both directions at one step share its time by their bytes."""
    steps: list[StepRecord] = []
    copied: list[TransferRecord] = []
    for number, plan in enumerate(clock.plans):
        if not (runs := clock.runs[number] / clock.calls):
            continue
        found = transfers(plan)
        timed = [each for each in found if each.when != "during"]
        for each in found:
            together = [other for other in timed if other[:2] == each[:2]]
            seconds = clock.seconds(number, sorted({native for other in together for native in other.native}))
            seconds *= each.bytes / max(1, sum(other.bytes for other in together))
            amounts = each.copies * runs, each.bytes * runs, seconds
            copied.append(TransferRecord(len(steps) + each.step + 1, each.when, each.to_gpu, *amounts))
        copying = {native for each in timed for native in each.native}
        for step in shown_steps([plan]):
            seconds = clock.seconds(number, [native for native in step.native if native not in copying])
            steps.append(_record(step, plan.on_gpu is not None, seconds, runs))
    return steps, copied
