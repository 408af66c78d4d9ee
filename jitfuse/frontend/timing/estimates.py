"""Estimates from its graph what NumPy would take for one run of a plan, and which parts of that are compiled."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from jitfuse.base import remedies
from jitfuse.base.errors import Reason, Source
from jitfuse.codegen import index as ix
from jitfuse.frontend.callbacks.sites import Site
from jitfuse.frontend.timing.breakdown import Breakdown
from jitfuse.frontend.timing.frequencies import Enclosing, share_taken
from jitfuse.ir.native import SPARSE, is_memo
from jitfuse.ir.node import Callback, Contract, Exit, Host, Item, Native, Node, Reindex
from jitfuse.ir.regions import Branch, Repeat, all_nodes
from jitfuse.ops.core.program import Program
from jitfuse.target import costs, library_time
from jitfuse.target.numpy_time import numpy_time

_CALLS_A_NODE = 0.7
_UNKNOWN_TURNS = 100  # of a loop whose end the data decide
_USUAL_GAIN = 5  # by which such a loop is taken to be faster than NumPy, once its time is known
_RARELY = 1 / 64  # the share of turns in which the data are taken to call for Python
_REPORT_NS = 5_000  # a callback that prints or logs
_CALLBACK_NS, _CALLBACK_ITEM_NS = 40_000, 3.0  # any other, and each item of the arrays that it gets
_RESULT_ITEM_NS = 1.0  # each item of those that it gives
_DRAW_NS = 6.0
_LARGE_CALL_NS = 50_000  # from which the time of a library's routine is all its own
_FEW_ROWS = 4  # too few to share among threads
_BLAS_FUNCTIONS = ("matmul", "dot", "tensordot", "inner")


def numpy_step(function: str, source: Source | None) -> Reason:
    return Reason(f"{function} is a NumPy step", source)


class Pause(NamedTuple):
    """A callback of a plan."""

    reason: Reason
    site: Site


class PythonParts(NamedTuple):
    """What a plan leaves to Python, by the numbers in its nodes."""

    callbacks: Sequence[Pause] = ()
    exits: Mapping[int, Reason] = {}  # at the arms that do not compile
    called_from: Mapping[Source, Source | None] = {}  # the user's lines, for those of other packages
    looks_at_data: bool = False  # whether the estimate may compute a test, to learn which arm this call takes


class Estimate:
    """One run of a plan. Callbacks that have run by now count with the time that they took."""

    def __init__(self) -> None:
        self.known = Breakdown()
        self.callbacks: list[tuple[Pause, float, float]] = []  # each with its runs, and a guess at one run's time
        self.exits: dict[Reason, float] = {}  # that the call is expected to take, with the time that Python then needs
        self.doubtful_exits: dict[Reason, None] = {}  # that the data may or may not lead to
        self.open_loops: dict[Source | None, None] = {}  # whose ends the data decide

    def without_exits(self) -> Breakdown:
        time = Breakdown().add(self.known)
        for (reason, site), runs, guess_ns in self.callbacks:
            time.in_python[reason] += runs * (guess_ns if site.run_ns is None else site.run_ns)
            if site.run_ns is None and not remedies.only_reports(reason.inside or reason.what):
                time.doubts[f"{reason.without_advice()} has not been timed, and may take far longer"] = None
        return time

    def of_a_run(self, ran_ns: float, in_python_ns: float) -> Breakdown:
        """Return the time of a loop whose plan ran this long, beside the turns that Python ran."""
        whole = self.without_exits()
        least_ns = ran_ns * (_USUAL_GAIN if self.open_loops else 1)
        return Breakdown().add(whole, max(whole.total_ns - in_python_ns, least_ns, 0) / max(whole.total_ns, 1))

    def with_exits(self) -> Breakdown:
        whole = self.without_exits()
        lost_ns = sum(self.exits.values())
        time = Breakdown().add(whole, max(1 - lost_ns / max(whole.total_ns, 1), 0))
        for reason, ns in self.exits.items():
            time.held_back[reason] += ns
        for reason in self.doubtful_exits:
            time.doubts[f"Python takes over if the data lead to {reason.without_advice()}"] = None
        if self.open_loops and time.fused_ns < time.total_ns:
            time.doubts[f"a loop whose end depends on the data is taken to run {_UNKNOWN_TURNS} times"] = None
        return time


class _Walk:
    def __init__(self, program: Program, parts: PythonParts) -> None:
        self.estimate, self._parts, self._symbols = Estimate(), parts, program.sizes
        self._sizes: dict[ix.Symbol, int] = dict(program.sizes.values) if program.sizes else {}
        self._program = program
        self._around: list[Enclosing] = []
        self._taken: dict[Reason, float] = {}  # the exits in the present loop or call, each with how often it is taken
        self._is_certain = True  # whether the share of the present arm is known

    def _value(self, size: ix.Index) -> int:
        return int(ix.typical(ix.substitute(self._symbols.simplified(size) if self._symbols else size, self._sizes)))

    def _shape(self, node: Node) -> list[int]:
        return [max(self._value(extent), 0) for extent in node.shape]

    def _line(self, node: Node) -> Source | None:
        return node.source and self._parts.called_from.get(node.source, node.source)

    def _plain_ns(self, nodes: Iterable[Node]) -> float:
        return numpy_time(nodes, self._value, _CALLS_A_NODE).total_ns

    def visit(self, nodes: Iterable[Node], runs: float) -> None:
        plain, known = [], self.estimate.known
        for node in nodes:
            match node:
                case Repeat():
                    self._loop(node, runs)
                case Branch():
                    self._branch(node, runs)
                case Callback():
                    self._callback(node, runs)
                case Host():
                    self._host(node, runs)
                case Item() if type(node.operands[0]) is Host and node.operands[0].draws:
                    known.fused_ns += runs * math.prod(self._shape(node)) * _DRAW_NS
                case Item() if type(step := node.operands[0]) is Callback and not node.visible:
                    self._result_of_callback(step, node)
                case Item():
                    pass
                case Exit() if reason := self._parts.exits.get(node.number):
                    self._exit(reason, runs)
                case Native() if node.op not in SPARSE and not is_memo(node):
                    self._routine(node, runs)
                case Contract() if _is_for_blas(node) and (ns := self._plain_ns([node])) > _LARGE_CALL_NS:
                    self._at_the_limit("a matrix product", node, 2 * runs * ns)
                case _:
                    plain.append(node)
        known.fused_ns += runs * self._plain_ns(plain)

    def visit_call(self, nodes: Iterable[Node]) -> None:
        """Visit a whole graph. Once an exit is taken, Python runs all that follows but the loops."""
        estimate, stretch = self.estimate, list[Node]()
        for node in nodes:
            stretch.append(node)
            if isinstance(node, Repeat | Branch):
                self._visit_after_exits(stretch[:-1])
                self.visit([node], 1)
                stretch.clear()
        self._visit_after_exits(stretch)
        estimate.exits = {reason: ns for reason, ns in estimate.exits.items() if ns}

    def _visit_after_exits(self, nodes: Sequence[Node]) -> None:
        known, exits = self.estimate.known, self.estimate.exits
        before = known.total_ns if exits else 0
        self.visit(nodes, 1)
        if exits:
            exits[next(iter(exits))] += known.total_ns - before

    def _loop(self, node: Repeat, runs: float) -> None:
        turns, known = max(self._value(node.count), 1), self.estimate.known
        if node.test is not None and turns > _UNKNOWN_TURNS:
            turns, self.estimate.open_loops[node.source] = _UNKNOWN_TURNS, None
        self._sizes[node.counter] = turns // 2  # for the sizes that grow with it
        self._around.append(Enclosing(node, node.counter, turns))
        outer, self._taken, before = self._taken, {}, known.total_ns
        self.visit(node.body, runs * turns)
        for reason, times in self._taken.items():  # Python finishes each such turn
            self.estimate.exits[reason] += (known.total_ns - before) * min(times / (runs * turns), 1)
        self._around.pop()
        self._taken = outer

    def _branch(self, node: Branch, runs: float) -> None:
        inside = list(all_nodes(node.body))
        is_loop = any(isinstance(each, Repeat) for each in node.body)  # the branch asks if there is a first turn
        share, was_certain = 1 if is_loop else 1 / 2, self._is_certain
        if any(_needs_python(each, self._parts) for each in inside):
            found = share_taken(self._program, self._sizes, node.condition, self._around, self._parts.looks_at_data)
            if found is not None:
                share = found
            elif not is_loop:
                share, self._is_certain = _RARELY if any(each.counter for each in self._around) else share, False
        if share:
            self._around.append(Enclosing(node))
            self.visit(node.body, runs * share)
            self._around.pop()
        self._is_certain = was_certain

    def _exit(self, reason: Reason, runs: float) -> None:
        if not self._is_certain:
            self.estimate.doubtful_exits[reason] = None
            return
        self._taken[reason] = self._taken.get(reason, 0) + runs
        self.estimate.exits[reason] = self.estimate.exits.get(reason, 0) + runs * costs.LOOP_EXIT_NS

    def _callback(self, node: Callback, runs: float) -> None:
        pause = self._parts.callbacks[node.number]
        items = sum(math.prod(self._shape(operand)) for operand in node.operands[node.memory_count :])
        is_report = remedies.only_reports(pause.reason.inside or pause.reason.what)
        guess_ns = _REPORT_NS if is_report else _CALLBACK_NS + items * _CALLBACK_ITEM_NS
        self.estimate.callbacks.append((pause, runs, guess_ns))

    def _result_of_callback(self, step: Callback, node: Item) -> None:
        pause, runs, guess_ns = self.estimate.callbacks[-1]
        if pause is self._parts.callbacks[step.number]:
            self.estimate.callbacks[-1] = pause, runs, guess_ns + math.prod(self._shape(node)) * _RESULT_ITEM_NS

    def _host(self, node: Host, runs: float) -> None:
        known = self.estimate.known
        if node.draws:
            known.fused_ns += runs * costs.SMALL_NUMPY_CALL_NS
        else:
            shape = max(map(self._shape, node.operands), key=math.prod, default=[])
            known.in_python[numpy_step(node.op, self._line(node))] += runs * library_time.routine_ns(node.op, shape)

    def _routine(self, node: Native, runs: float) -> None:
        name = node.ufunc.rpartition(".")[2].partition("_")[0] if node.op in ("lapack", "transform") else node.op
        shape = self._shape(node.operands[0])
        ns, rows = library_time.routine_ns(name, shape), math.prod(shape[: node.batch])
        is_whole_sort = library_time.is_sort(name) and ns > _LARGE_CALL_NS and self._is_used_whole(node, shape)
        if node.op == "lapack" and ns > rows * _LARGE_CALL_NS:
            self._at_the_limit(f"LAPACK's {name.rstrip('1')}", node, runs * ns)
        elif (node.op == "transform" or is_whole_sort) and ns > _LARGE_CALL_NS and rows < _FEW_ROWS:
            self._at_the_limit("a sort" if is_whole_sort else "a Fourier transform", node, runs * ns)
        else:
            self.estimate.known.fused_ns += runs * ns

    def _is_used_whole(self, sort: Node, shape: Sequence[int]) -> bool:
        """Return False if only a slice of a sort's result is used, which a plan finds without the rest."""
        graph = self._around[-1].region.body if self._around else self._program.graph
        users = [node for node in graph if not isinstance(node, Reindex)]
        read = [*(operand for user in users for operand in user.operands), *(node for node, _ in graph.outputs)]
        return any(view.viewed is sort and 2 * math.prod(self._shape(view)) > math.prod(shape) for view in read)

    def _at_the_limit(self, what: str, node: Node, ns: float) -> None:
        reason = Reason(f"{what}, which is as fast in NumPy", self._line(node), remedies.NOTHING_TO_GAIN)
        self.estimate.known.in_libraries[reason] += ns


def _needs_python(node: Node, parts: PythonParts) -> bool:
    return (isinstance(node, Host) and not node.draws) or (isinstance(node, Exit) and node.number in parts.exits)


def _is_for_blas(node: Contract) -> bool:
    """Return whether NumPy hands a product to BLAS as it is, with no copy of windows and no loop of its own."""
    has_windows = any(isinstance(operand, Reindex) and operand.may_overlap for operand in node.operands)
    return node.op in _BLAS_FUNCTIONS and node.dtype.kind in "fc" and node.ndim <= 2 and not has_windows


def estimate_of(program: Program, parts: PythonParts) -> Estimate:
    walk = _Walk(program, parts)
    with ix.using_shape_env(None):
        walk.visit_call(program.graph)
    return walk.estimate
