"""Scalar expressions over loop variables. Equal terms are one object, and a term knows which loops it depends on.

Every change to a nest (merging loops, unrolling, splitting at an edge) is a substitution of variables in its terms.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.instructions import instructions_of
from jitfuse.codegen.loops import Buffer
from jitfuse.target import costs

I64, BOOL = np.dtype(np.int64), np.dtype(bool)


class Term:
    """A scalar expression. `op` is an elementwise operation, or one of:

    - "constant", whose `data` is the value;
    - "position", the value of `index`;
    - "load", from the buffer `data` at `index`;
    - "choice", the first argument where `index` is negative and else the second;
    - "fold" and "running", whose `data` is (operation, variable): the total over that loop, or the total so far.
    """

    __slots__ = ("args", "data", "dtype", "free", "index", "needs", "number", "op")

    def __init__(
        self, number: int, op: str, dtype: np.dtype, args: tuple[Term, ...], data: Any, index: ix.Index
    ) -> None:
        self.number, self.op, self.dtype, self.args, self.data, self.index = number, op, dtype, args, data, index
        self.needs: tuple[Term, ...] = (*args, *picked(index))
        self.free: frozenset[ix.Var] = ix.loop_variables(index).union(*(arg.free for arg in args))
        if op in ("fold", "running"):
            self.free = (self.free | data[1].variables) - ({data[1]} if op == "fold" else set())

    @property
    def instructions(self) -> int:
        return 0 if self.op == "constant" else instructions_of(self.op, self.dtype)


class Pick(ix.Atom):
    """A term inside an address."""

    __slots__ = ("term",)

    def __init__(self, term: Term, high: int) -> None:
        super().__init__(f"t{term.number}", 0, high, term.free)
        self.term = term


def picked(index: ix.Index) -> list[Term]:
    return [atom.term for atom in ix.atoms_in(index) if isinstance(atom, Pick)]


def time_ns(terms: Iterable[Term]) -> float:
    """Return the time that these terms take for one item, or for one vector."""
    return sum(term.instructions for term in terms) * costs.INSTRUCTION_NS


def reachable(terms: Iterable[Term], descend: Callable[[Term], bool] = lambda term: True) -> Iterator[Term]:
    """Yield these terms and all that they need, once each. What a term needs is skipped unless `descend(term)`."""
    stack = list(dict.fromkeys(terms))
    seen = set(stack)
    while stack:
        term = stack.pop()
        yield term
        if descend(term):
            stack += [need for need in dict.fromkeys(term.needs) if need not in seen]
            seen.update(term.needs)


class Terms:
    """Makes terms. Their numbers rise, so a term comes after all that it needs."""

    def __init__(self) -> None:
        self._known: dict[Any, Term] = {}

    def _make(
        self, op: str, dtype: np.dtype, args: tuple[Term, ...] = (), data: Any = None, index: ix.Index = 0
    ) -> Term:
        key = (op, dtype, args, data.tobytes() if op == "constant" else data, index)
        if key not in self._known:
            self._known[key] = Term(len(self._known), op, dtype, args, data, index)
        return self._known[key]

    def constant(self, value: Any, dtype: np.dtype) -> Term:
        return self._make("constant", dtype, data=np.array(value, dtype)[()])

    def position(self, index: ix.Index) -> Term:
        return self.constant(index, I64) if isinstance(index, int) else self._make("position", I64, index=index)

    def load(self, buffer: Buffer, address: ix.Index) -> Term:
        return self._make("load", buffer.dtype, data=buffer, index=address)

    def compute(self, op: str, dtype: np.dtype, *args: Term) -> Term:
        if op == "where" and args[0].op == "constant":
            return args[1] if args[0].data else args[2]
        if op == "add" and dtype.kind == "f" and (total := self._without_zero(*args)):
            return total
        return self._make(op, dtype, args)

    def _without_zero(self, a: Term, b: Term) -> Term | None:
        """Return `a + b` without an addition of zero, if there is one and no negative zero needs it."""
        if _is_positive_zero(b) and _is_never_negative_zero(a):
            return a
        if a.op == "add" and _is_positive_zero(a.args[1]) and _is_never_negative_zero(b):
            return self.compute("add", a.dtype, a.args[0], b)
        return None

    def choice(self, test: ix.Index, negative: Callable[[], Term], otherwise: Callable[[], Term]) -> Term:
        low, high = ix.tight_bounds(test)
        if high < 0 or low >= 0:
            return negative() if high < 0 else otherwise()
        first, second = negative(), otherwise()
        is_pair = (low, high) == (-1, 0) and first.op == second.op == "load" and first.data == second.data
        if is_pair and isinstance(step := second.index - first.index, int):  # as the two parts of a complex number are
            return self.load(first.data, second.index + step * test)
        return self._make("choice", first.dtype, (first, second), index=test)

    def fold(self, op: str, var: ix.Var, term: Term) -> Term:
        if op == "add" and term.op == "cast" and (term.args[0].dtype, term.dtype) == (BOOL, I64):
            op, term = "count", term.args[0]
        return self._make("fold", I64 if op in ("argmax", "argmin", "count") else term.dtype, (term,), (op, var))

    def running(self, op: str, var: ix.Var, term: Term) -> Term:
        return self._make("running", term.dtype, (term,), (op, var))

    def rebuilt(self, term: Term, new_term: Callable[[Term], Term], new_index: Callable[[ix.Index], ix.Index]) -> Term:
        """Return the same operation on other arguments, at another index."""
        return self._make(term.op, term.dtype, tuple(map(new_term, term.args)), term.data, new_index(term.index))

    def pick(self, term: Term, extent: ix.Extent) -> ix.Index:
        """Return a term as an index into an axis. It is clamped, so whatever the data, no access leaves its array."""
        if term.op in ("constant", "position"):
            return ix.clamp(int(term.data) if term.op == "constant" else term.index, extent)
        last = self.position(ix.maximum(extent - 1, 0))
        if found := _from_the_end(term):  # nothing is known of its range, so LLVM could not do without the clamp
            inside = self.compute("confine", I64, found[0], last, found[1])
        else:
            inside = self.compute("minimum", I64, self.compute("maximum", I64, term, self.constant(0, I64)), last)
        return Pick(inside, ix.bounds(extent)[1] - 1).index


def _is_positive_zero(term: Term) -> bool:
    return term.op == "constant" and not any(term.data.tobytes())


def _is_never_negative_zero(term: Term, depth: int = 4) -> bool:
    """Return whether a float is known not to be -0.0. A sum is that only if all its terms are."""
    match term.op:
        case "constant":
            return bool(term.data != 0 or _is_positive_zero(term))
        case "multiply":
            return term.args[0] is term.args[1]
        case "add":
            return depth > 0 and any(_is_never_negative_zero(arg, depth - 1) for arg in term.args)
    return term.op in ("absolute", "exp")


def _from_the_end(term: Term) -> tuple[Term, ...] | None:
    """Return the index and the length in a term of the form `where(index < 0, index + length, index)`."""
    if term.op != "where":
        return None
    test, moved, index = term.args
    is_test = test.op == "less" and test.args[0] is index and test.args[1].op == "constant" and test.args[1].data == 0
    return moved.args if is_test and moved.op == "add" and moved.args[0] is index else None


class Substitution:
    """Replaces free variables, simplifying on the way."""

    def __init__(self, terms: Terms, values: Mapping[ix.Var, ix.Index]) -> None:
        self.terms, self.values = terms, values
        self._done: dict[Term, Term] = {}

    def index(self, index: ix.Index) -> ix.Index:
        if ix.variables(index).isdisjoint(self.values):
            return index
        return ix.map_leaves(index, self._atom)

    def _atom(self, atom: Any) -> ix.Index:
        return Pick(self(atom.term), atom.high).index if isinstance(atom, Pick) else self.values.get(atom, atom.index)

    def __call__(self, term: Term) -> Term:
        if term.free.isdisjoint(self.values):
            return term
        if term not in self._done:
            self._done[term] = self._replace(term)
        return self._done[term]

    def _replace(self, term: Term) -> Term:
        terms, index = self.terms, self.index(term.index)
        match term.op:
            case "position":
                return terms.position(index)
            case "load":
                return terms.load(term.data, index)
            case "choice":
                return terms.choice(index, lambda: self(term.args[0]), lambda: self(term.args[1]))
            case "fold" if term.data[1] in self.values:
                free = {var: value for var, value in self.values.items() if var != term.data[1]}
                return terms.fold(term.data[0], term.data[1], Substitution(terms, free)(term.args[0]))
            case "fold" | "running":
                return getattr(terms, term.op)(*term.data, self(term.args[0]))
        return terms.compute(term.op, term.dtype, *map(self, term.args))
