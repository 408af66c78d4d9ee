"""Decides what single bools imply about one another, with binary decision diagrams."""

from __future__ import annotations

from jitfuse.ir.node import Elementwise, Item, Node, Write
from jitfuse.ir.regions import Branch

Formula = int  # equal functions of the same atoms are the same number
FALSE, TRUE = 0, 1

# Past these limits a node is an atom of its own, which only loses facts.
_MOST_ATOMS, _MOST_CHOICES, _DEEPEST = 150, 20_000, 40


def guard_of(version: Node) -> Node | None:
    """Return the single bool without which this version of a buffer equals the one that it replaces."""
    if isinstance(version, Item) and isinstance(branch := version.operands[0], Branch):
        return branch.condition
    return version.mask if isinstance(version, Write) and version.mask and not version.mask.shape else None


def is_choice(node: Node) -> bool:
    """Return whether the node is a `where` on a single bool."""
    return node.op == "where" and not node.operands[0].shape


class Logic:
    """Gives each 0-d bool a formula. Its atoms are the nodes that are not logical operations, such as comparisons."""

    def __init__(self) -> None:
        self._decisions: list[tuple[int, Formula, Formula]] = [(-1, FALSE, FALSE), (-1, TRUE, TRUE)]  # atom, then, else
        self._numbers: dict[tuple[int, Formula, Formula], Formula] = {}
        self._choices: dict[tuple[Formula, Formula, Formula], Formula] = {}
        self._formulas: dict[Node, Formula] = {}
        self.atoms: list[Node] = []

    @property
    def is_full(self) -> bool:
        """True once formulas should no longer be combined into larger ones."""
        return len(self.atoms) > _MOST_ATOMS or len(self._choices) > _MOST_CHOICES

    def _decision(self, atom: int, then: Formula, otherwise: Formula) -> Formula:
        if then == otherwise:
            return then
        if (key := (atom, then, otherwise)) not in self._numbers:
            self._numbers[key] = len(self._decisions)
            self._decisions.append(key)
        return self._numbers[key]

    def choice(self, test: Formula, then: Formula, otherwise: Formula) -> Formula:
        if test in (FALSE, TRUE) or then == otherwise:
            return then if test == TRUE else otherwise
        if (then, otherwise) == (TRUE, FALSE):
            return test
        if (key := (test, then, otherwise)) not in self._choices:
            atom = max(self._decisions[formula][0] for formula in key)
            sides = [self._decisions[f][1:] if self._decisions[f][0] == atom else (f, f) for f in key]
            self._choices[key] = self._decision(atom, *(self.choice(*side) for side in zip(*sides)))
        return self._choices[key]

    def negation(self, formula: Formula) -> Formula:
        return self.choice(formula, FALSE, TRUE)

    def excludes(self, a: Formula, b: Formula) -> bool:
        return self.choice(a, b, FALSE) == FALSE

    def implies(self, a: Formula, b: Formula) -> bool:
        return self.choice(a, b, TRUE) == TRUE

    def of(self, node: Node, depth: int = 0) -> Formula:
        if node not in self._formulas:
            formula = self._combined(node, depth)
            if formula is None:
                formula = self._decision(len(self.atoms), TRUE, FALSE)
                self.atoms.append(node)
            self._formulas[node] = formula
        return self._formulas[node]

    def _combined(self, node: Node, depth: int) -> Formula | None:
        if node.literal is not None:
            return TRUE if node.literal else FALSE
        if not isinstance(node, Elementwise) or any(operand.dtype != bool for operand in node.operands):
            return None
        if depth > _DEEPEST or self.is_full:
            return None
        match node.op, [self.of(operand, depth + 1) for operand in node.operands]:
            case "copy" | "cast", [a]:
                return a
            case "invert", [a]:
                return self.negation(a)
            case "bitwise_and" | "minimum", [a, b]:
                return self.choice(a, b, FALSE)
            case "bitwise_or" | "maximum", [a, b]:
                return self.choice(a, TRUE, b)
            case "bitwise_xor" | "not_equal", [a, b]:
                return self.choice(a, self.negation(b), b)
            case "equal", [a, b]:
                return self.choice(a, b, self.negation(b))
            case "where", [test, a, b]:
                return self.choice(test, a, b)
        return None

    def assuming(self, node: Node, fact: Formula, earlier_versions: bool = False) -> Node:
        """Return a simpler node that has the same value wherever the fact holds.

        With `earlier_versions` it may be an older version of a buffer, whose use could make it necessary to copy that.
        """
        while True:
            found = None
            if is_choice(node):
                test, then, otherwise = node.operands
                formula = self.of(test)
                found = then if self.implies(fact, formula) else otherwise if self.excludes(fact, formula) else None
            elif (earlier_versions or not node.shape) and (guard := guard_of(node)):
                found = node.replaced if self.excludes(fact, self.of(guard)) else None
            if found is None or found.shape != node.shape:
                return node
            node = found
