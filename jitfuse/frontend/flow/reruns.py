"""Checks that a plan can give up only while nothing has happened, where it would have Python run the whole call."""

from __future__ import annotations

from collections.abc import Iterable

from jitfuse.ir.node import Check, Host, Node
from jitfuse.ir.regions import Region, Repeat, is_poll
from jitfuse.ops.core.program import RERUN


def reruns_are_safe(nodes: Iterable[Node], polls_store: bool) -> bool:
    """Return False if an earlier turn of some loop may have had an effect by the time that a rerun is called for."""
    has_effect = False

    def is_safe(nodes: Iterable[Node]) -> bool:
        nonlocal has_effect
        for node in nodes:
            if isinstance(node, Region):
                if not all(is_safe(node.body) for _ in range(2 if isinstance(node, Repeat) else 1)):
                    return False
            elif isinstance(node, Check) and node.message == RERUN and has_effect:
                return False
            has_effect |= node.visible or (polls_store and is_poll(node))
            has_effect |= isinstance(node, Host) and (node.draws or type(node) is not Host)
        return True

    return is_safe(nodes)
