"""Marks each call that may look into its caller's frame with the variables that it could find there.

The mark is a list of names on the call's node. It is not compiled, but `trees.walk` finds it. So those variables are
live at the call, and any code that is made from the statement has them in its frame.
"""

from __future__ import annotations

import ast
import re
from typing import Any

from jitfuse.frontend.syntax import trees


def _name(node: ast.AST) -> str:
    return getattr(node, "id", getattr(node, "attr", ""))


def with_aliases(body: list[ast.stmt], readers: frozenset[str]) -> frozenset[str]:
    """Return these names of functions, and the variables that are assigned one, as by `select = table.query`."""
    assignments = (node for root in body for node in trees.in_scope(root) if isinstance(node, ast.Assign))
    return readers.union(_name(each) for node in assignments if _name(node.value) in readers for each in node.targets)


def marked(node: Any, readers: frozenset[str], variables: frozenset[str]) -> Any:
    """Return a tree in which the calls of functions with these names read the variables."""
    if isinstance(node, trees.FUNCTIONS):
        return node
    if isinstance(node, ast.GeneratorExp):  # whose frame has only what it mentions
        variables = variables & trees.mentioned(node)
    if isinstance(node, trees.COMPREHENSIONS):
        variables = variables | trees.assigned(*(clause.target for clause in node.generators))
    new = trees.mapped(node, lambda child: marked(child, readers, variables))
    if not isinstance(node, ast.Call) or _name(node.func) not in readers:
        return new
    if node.args and isinstance(first := node.args[0], ast.Constant) and isinstance(first.value, str):
        variables = variables.intersection(re.findall(r"\w+", first.value))
    return trees.changed(new, unseen_reads=[trees.expression("V", node, V=name) for name in sorted(variables)])


def of(call: ast.AST) -> list[str]:
    """Return the variables that a call may find in its caller's frame."""
    return [name.id for name in getattr(call, "unseen_reads", ())]
