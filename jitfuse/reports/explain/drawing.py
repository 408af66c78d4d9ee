"""Pictures of the graph, with a colour for each step."""

from __future__ import annotations

import os
import statistics
from collections.abc import Sequence
from typing import Any

import networkx as nx

from jitfuse.ir.convolve import Convolve
from jitfuse.ir.node import Constant, Input, Node, OneDnn
from jitfuse.ir.regions import Region
from jitfuse.plan.plan import Plan
from jitfuse.reports.display import colour, figure, summary
from jitfuse.reports.steps import describe, is_bookkeeping, label, shown_steps

_MOST_DRAWN = 300  # nodes


def _picture(plans: Sequence[Plan]) -> nx.DiGraph:
    """Return a graph with a node for each value in each step that computes it, and for each input, as step 0."""
    picture = nx.DiGraph()
    made: dict[Node, tuple[Node, int]] = {}

    def add(node: Node, step: int, title: str) -> tuple[Node, int]:
        picture.add_node((node, step), step=step, text=f"{title}\n{node.dtype}{list(node.shape)}")
        return node, step

    def origins(node: Node) -> list[tuple[Node, int]]:
        if node not in made and isinstance(node, Input):
            made[node] = add(node, 0, "prepared weights" if node.derived else "input")
        return [made[node]] if node in made else [origin for operand in node.operands for origin in origins(operand)]

    for number, step in enumerate(shown_steps(plans), 1):
        stored = {root.node for root in step.group.roots}
        for node in step.group.members:
            if node in stored or not (is_bookkeeping(node) or isinstance(node, Input | Constant)):
                sources = [origin for operand in node.operands for origin in origins(operand)]
                made[node] = add(
                    node,
                    number,
                    summary(describe(step)["ops"], 8) if isinstance(node, Convolve | OneDnn | Region) else label(node),
                )
                picture.add_edges_from((source, made[node]) for source in sources)
    return picture


def _titles(plans: Sequence[Plan]) -> dict[int, str]:
    steps = enumerate(map(describe, shown_steps(plans)), 1)
    return {number: f"{number}. {step['kind']}  {', '.join(step['source'][:2])}" for number, step in steps}


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;").replace("\n", "\\n") + '"'


def dot(name: str, plans: Sequence[Plan]) -> str:
    picture, titles = _picture(plans), _titles(plans)
    names = {node: f"n{number}" for number, node in enumerate(picture)}
    members: dict[int, list[str]] = {number: [] for number in (0, *titles)}
    for node, data in picture.nodes.items():
        members[data["step"]].append(f"{names[node]} [label={_quoted(data['text'])}];")
    lines = [
        f"graph [label={_quoted(name)}, labelloc=t, fontname=Helvetica];",
        'node [shape=box, style="rounded,filled", fillcolor=white, fontname=Helvetica];',
        *members[0],
    ]
    for number, title in titles.items():
        style = f'label={_quoted(title)}; labeljust=l; style=filled; color="{colour(number)}";'
        lines += [f"subgraph cluster{number} {{", *(f"  {line}" for line in (style, *members[number])), "}"]
    lines += [f"{names[source]} -> {names[user]};" for source, user in picture.edges]
    return "\n".join(["digraph {", *(f"  {line}" for line in lines), "}"])


def _positions(picture: nx.DiGraph) -> dict[Any, tuple[float, int]]:
    """Place each node in the row above its first user, in the order of its users."""
    positions: dict[Any, tuple[float, int]] = {}
    for row, nodes in enumerate(nx.topological_generations(picture.reverse(copy=False))):
        pulls = {node: statistics.fmean([positions[user][0] for user in picture[node]] or [0]) for node in nodes}
        for column, node in enumerate(sorted(nodes, key=pulls.__getitem__)):
            positions[node] = column - (len(nodes) - 1) / 2, row
    return positions


def draw(name: str, plans: Sequence[Plan], path: str | os.PathLike[str] | None) -> Any:
    picture = _picture(plans)
    if len(picture) > _MOST_DRAWN:
        raise ValueError(f"a graph of {len(picture)} nodes is too large to draw; give to_dot() to Graphviz")
    positions = _positions(picture)
    reach, rows = (max((at[axis] for at in positions.values()), default=0) for axis in (0, 1))
    with figure((4.2 * reach + 6.5, 0.75 * rows + 1.5), path) as canvas:
        axes = canvas.subplots()
        axes.set(xlim=(-reach - 0.9, reach + 0.9), ylim=(-0.5, rows + 0.5), title=name)
        axes.set_axis_off()
        boxes = {}
        for node, data in picture.nodes.items():
            box = {"boxstyle": "round", "fc": colour(data["step"]) if data["step"] else "white", "ec": "0.4"}
            drawn = axes.text(*positions[node], data["text"], ha="center", va="center", size=8, bbox=box)
            boxes[node] = drawn.get_bbox_patch()
        for source, user in picture.edges:
            (start, top), (end, bottom) = positions[source], positions[user]
            bend = 0 if top - bottom == 1 else (1 if start + end <= 0 else -1) * min(1.2, 2.6 / (top - bottom))
            arrow = {"arrowstyle": "-|>", "color": "0.45", "connectionstyle": f"arc3,rad={bend}"}
            arrow |= {"patchA": boxes[source], "patchB": boxes[user]}
            axes.annotate("", positions[user], positions[source], arrowprops=arrow, zorder=3.5)
        for number, title in _titles(plans).items():
            axes.plot([], [], "s", color=colour(number), markersize=10, label=title)
        if plans:
            canvas.legend(loc="outside right upper", frameon=False, fontsize=8)
    return canvas
