"""Pictures of a profile and of a sweep."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitfuse.reports.display import colour, digits, duration, figure
from jitfuse.reports.profile.pages import OTHER, hardware, speedup, title, where
from jitfuse.reports.profile.records import CallRecord, File

_MOST_BARS = 20
_OURS, _GREY, _TRANSFER = "#3d7ab8", "#b8b8b8", "#555555"


def _colour(number: int) -> str:
    return colour(number) if number else _TRANSFER


def _whole_call(axes: Any, call: CallRecord) -> None:
    axes.barh(0, call.numpy_seconds, color=_GREY)
    left = 0.0
    for number, step in call.timeline():
        width = call.share(step.seconds) * call.seconds
        axes.barh(1, width, left=left, color=_colour(number))
        left += width
    axes.barh(1, call.seconds - left, left=left, color=_GREY)
    axes.text(call.numpy_seconds, 0, f" {duration(call.numpy_seconds)}", va="center")
    axes.text(call.seconds, 1, f" {duration(call.seconds)}, a speed-up of {speedup(call)}", va="center")
    axes.set(yticks=[0, 1], yticklabels=["NumPy", "jitfuse"], xticks=[], ylim=(1.5, -0.5))
    axes.set_xlim(0, max(1.15 * call.numpy_seconds, 1.7 * call.seconds))
    axes.spines["bottom"].set_visible(False)


def steps(call: CallRecord, path: File | None) -> Any:
    timeline = [(number, step) for number, step in call.timeline() if number or step.seconds]
    slowest = sorted(range(len(timeline)), key=lambda row: -timeline[row][1].seconds)
    shown, left_out = ([timeline[row] for row in sorted(rows)] for rows in (slowest[:_MOST_BARS], slowest[_MOST_BARS:]))
    bars = [
        (f"{number}. {title(step)}\n{where(step)}" if number else title(step), step.seconds, _colour(number))
        for number, step in shown
    ]
    if left_out:
        bars.append((f"{len(left_out)} more steps", sum(step.seconds for _, step in left_out), _GREY))
    labels, times, colours = zip(*bars, (OTHER[call.mode], call.other_seconds, _GREY))
    rows, height = range(len(labels)), 0.45 * len(labels) + 0.3

    with figure((9.5, height + 1.9), path) as canvas:
        canvas.suptitle(f"{call.name}({call.arguments})", fontweight="bold")
        canvas.supxlabel(hardware(call), x=0.99, ha="right", size=8, color="0.4")
        panels = canvas.subplot_mosaic("aa;bc", height_ratios=[0.75, height], width_ratios=[3, 2])
        _whole_call(panels["a"], call)

        drawn = panels["b"].barh(rows, times, color=colours)
        panels["b"].bar_label(drawn, [f" {duration(seconds)}, {call.share(seconds):.0%}" for seconds in times])
        panels["b"].set(yticks=rows, yticklabels=labels, xticks=[], xlim=(0, 1.35 * max(times)), title="time")
        panels["b"].spines["bottom"].set_visible(False)

        rates = {
            "GB/s": [(step.bytes_a_second, step.best_bytes_a_second) for _, step in shown],
            "GFLOP/s": [(step.flops_a_second, step.best_flops_a_second) for _, step in shown],
        }
        for (unit, pairs), shift, shade in zip(rates.items(), (-0.2, 0.2), ("#7f9db9", "#44546a")):
            percents = [min(100, 100 * rate / best) if best else 0 for rate, best in pairs]
            drawn = panels["c"].barh([row + shift for row in range(len(pairs))], percents, 0.36, color=shade)
            panels["c"].bar_label(drawn, [f" {digits(rate / 1e9)} {unit}" if rate else "" for rate, _ in pairs], size=8)
        panels["c"].axvline(100, color=_GREY, linestyle=":")
        panels["c"].set(xticks=[0, 50, 100], xticklabels=["0", "50%", "100%"], yticks=[], xlim=(0, 140))
        panels["c"].set_title("against this machine's best")
        for name in "bc":
            panels[name].set_ylim(len(labels) - 0.4, -0.6)
    return canvas


def sweep(sizes: Sequence[int], calls: Sequence[CallRecord], path: File | None) -> Any:
    with figure((9, 3.6), path) as canvas:
        canvas.suptitle(calls[0].name, fontweight="bold")
        times, ratios = canvas.subplots(1, 2)
        times.loglog(sizes, [call.numpy_seconds for call in calls], "o-", color="0.5", label="NumPy")
        times.loglog(sizes, [call.seconds for call in calls], "o-", color=_OURS, label="jitfuse")
        times.yaxis.set_major_formatter(lambda seconds, _: duration(seconds))
        times.set(xlabel="size", ylabel="time of a call")
        times.legend(frameon=False)
        ratios.semilogx(sizes, [call.speedup for call in calls], "o-", color=_OURS)
        ratios.fill_between(sizes, *zip(*(call.speedup_range for call in calls)), color=_OURS, alpha=0.2, linewidth=0)
        ratios.axhline(1, color=_GREY, linestyle=":")
        ratios.set(xlabel="size", ylabel="speed-up, with its range over the rounds", ylim=(0, None))
        for axes in (times, ratios):
            marked = sizes[:: 1 + len(sizes) // 7]
            axes.set_xticks(marked, [f"{size:,}" for size in marked])
            axes.minorticks_off()
    return canvas
