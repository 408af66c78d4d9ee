"""Turns the measurements of `peers.py` into gains, tables and a chart."""

import statistics
from pathlib import Path
from typing import Any

import numpy as np
from summary import duration, figure, table

Row = dict[str, dict[str, Any]]  # the figures of each engine on one case

TITLES = {
    "numpy": "NumPy",
    "numba": "Numba",
    "jax": "JAX",
    "torch": "torch.compile",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "jitfuse": "jitfuse",
}
_MOST_ROWS, _FEW_ROWS = 32, 8


def _other_seconds(row: Row) -> dict[str, float]:
    seconds = {engine: run["seconds"] for engine, run in row.items() if "seconds" in run and engine != "jitfuse"}
    return seconds | ({"numpy": row["jitfuse"]["plain"]} if "plain" in row["jitfuse"] else {})


def gains(row: Row) -> tuple[float, float]:
    """Return the gain over NumPy, and that over the best of the others, NumPy among them."""
    others, ours = _other_seconds(row), row["jitfuse"].get("seconds", np.inf)
    return others.get("numpy", np.nan) / ours, min(others.values(), default=np.nan) / ours


def _cases(rows: dict[str, Row], with_peers: bool) -> str:
    def cells(name: str, row: Row) -> list[str]:
        ours, others, (plain, best) = row["jitfuse"], _other_seconds(row), gains(row)
        found = [f"`{name}`", duration(ours["seconds"]), figure(plain)]
        if not with_peers:
            return [*found, figure(ours["first"])]
        limit = f"{ours['limit'][0] / ours['seconds']:.0%} ({ours['limit'][1]})" if ours["limit"] else ""
        return [*found, TITLES[min(others, key=others.__getitem__)], figure(best), limit]

    more = "Best other | Gain over that: | Share of the limit:" if with_peers else "First call, s:"
    return table(f"Case | A call: | Gain over NumPy: | {more}", (cells(*item) for item in rows.items()))


def _engines(rows: list[Row]) -> str:
    lines = []
    for engine in list(rows[0])[1:]:
        if ran := [row for row in rows if "seconds" in row[engine]]:
            gain = statistics.geometric_mean(row[engine]["seconds"] / row["jitfuse"]["seconds"] for row in ran)
            first, peak = (statistics.median(row[engine][key] for row in ran) for key in ("first", "peak"))
            shown = "" if engine == "jitfuse" else figure(gain)
            lines.append([TITLES[engine], len(ran), shown, duration(first), f"{peak / 1e6:.0f} MB"])
    columns = "Engine | Cases that it ran: | jitfuse's gain on those: | Median first call: | Median peak memory:"
    return table(columns, lines)


def blocks(rows: dict[str, Row]) -> list[str]:
    """Return the summary of one suite. Of a long one, only the cases with the least gain are listed."""
    plain, best = zip(*map(gains, rows.values()))
    plans = sum(row["jitfuse"]["mode"] == "plan" for row in rows.values())
    text = f"Of {len(rows)} cases, {plans} compile to one plan. The geometric mean of the gains is "
    text += f"**{figure(statistics.geometric_mean(plain))} over NumPy**"
    if len(next(iter(rows.values()))) == 2:
        return [f"{text}.", _cases(rows, with_peers=False)]
    text += f", and **{figure(statistics.geometric_mean(best))} over the best of the others**, with NumPy counted among"
    text += f" them. The least gain over the best other is {figure(min(best))}."
    engines = _engines(list(rows.values()))
    if len(rows) > _MOST_ROWS:
        rows = dict(sorted(rows.items(), key=lambda item: gains(item[1])[1])[:_FEW_ROWS])
        return [text, engines, f"These {_FEW_ROWS} gain least:", _cases(rows, with_peers=True)]
    return [text, engines, _cases(rows, with_peers=True)]


def draw(rows: dict[str, Row], path: Path) -> None:
    from matplotlib.figure import Figure

    chart = Figure((9, 0.2 * len(rows) + 1.5), layout="constrained")
    axes, names = chart.subplots(), sorted(rows, key=lambda name: gains(rows[name])[1])
    for engine, marker in zip(list(TITLES)[1:], "s^v<>o"):
        timed = [(y, rows[name]) for y, name in enumerate(names) if "seconds" in rows[name].get(engine, ())]
        speeds = [row["numpy"]["seconds"] / row[engine]["seconds"] for _, row in timed]
        style = {"color": "black", "zorder": 3} if engine == "jitfuse" else {"alpha": 0.7}
        axes.plot(speeds, [y for y, _ in timed], marker, label=TITLES[engine], markersize=5, **style)
    axes.axvline(1, color="0.5", linewidth=1)
    axes.set(xscale="log", xlabel="times as fast as NumPy", xlim=(0.1, None), ylim=(-1, len(names)))
    axes.set_yticks(range(len(names)), names, fontsize=7)
    axes.grid(axis="y", color="0.92")
    chart.legend(loc="outside upper center", ncols=6, frameon=False)
    chart.savefig(path, dpi=110)
