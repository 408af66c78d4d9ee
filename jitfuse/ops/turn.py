"""One turn of a loop, traced on trial. Its nodes either become the body of a repeat, or stay where they are."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitfuse.codegen import index as ix
from jitfuse.ir import evaluate
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import After, Input, Item, Node, Parameter
from jitfuse.ir.regions import Repeat
from jitfuse.ops.array import Array
from jitfuse.ops.program import CallersStorage, Program, Storage


class Turn:
    """What the turn finds in an older storage is a parameter, whose operand is the value that it has in this turn."""

    def __init__(self, program: Program, outer: Turn | None, changes: Callable[[Storage], bool]) -> None:
        """`changes` says which storages are expected to. The others may pass for constants."""
        program.commit()
        self.program, self._outer, self._changes = program, outer, changes
        self.start, self._first_storage = len(program.graph), program.storage_count
        self.parameters: dict[Storage, Node] = {}
        self._before_first: set[Node] = set()  # made in the turn, but not part of its body

    def made(self, storage: Storage) -> bool:
        return storage.number >= self._first_storage and not isinstance(storage, CallersStorage)

    def enter(self, storage: Storage) -> None:
        """Call this before the turn uses a storage."""
        if storage not in self.parameters and not self.made(storage):
            if self._outer:
                self._outer.enter(storage)
            old = storage.value
            node = self.program.graph.add(Parameter([old], old.shape, old.dtype, changes=self._changes(storage)))
            self.parameters[storage] = node
            storage.restart(node)

    def collect(self, table: Storage, counter: ix.Symbol, items: Sequence[Array]) -> None:
        """Writes the items to this turn's rows of a new table, which all turns share. The turn must then be rolled."""
        blank, graph = table.value, self.program.graph
        self._before_first.update(evaluate.pending([blank], ()))
        self.parameters[table] = graph.add(Parameter([blank], blank.shape, blank.dtype, changes=True))
        table.restart(self.parameters[table])
        with self.program.active():
            for place, item in enumerate(items):
                self.enter(item.storage)
                table.write(item.shape, (len(items) * counter.index + place, *ix.axes(item.shape)), item.node)

    @property
    def written(self) -> list[Storage]:
        return [storage for storage, parameter in self.parameters.items() if storage.value is not parameter]

    @property
    def has_effects(self) -> bool:
        return any(node.is_effect for node in self.program.graph.since(self.start))

    def can_roll(self, carried: Sequence[tuple[Storage, Storage]]) -> bool:
        looked_at = any(self.parameters.get(old) in self.program.looked_at for old, _ in carried)
        return not looked_at and all(not isinstance(node, After) for node in self.program.graph.since(self.start))

    def keep(self, counter: ix.Symbol) -> None:
        """As the one turn that it was."""
        now, turn = self.program.rebind(self.start, {counter: 0}, set(self.parameters.values())), self._outer
        while turn:
            turn.parameters = {storage: now.get(node, node) for storage, node in turn.parameters.items()}
            turn = turn._outer

    def roll(self, counter: ix.Symbol, count: ix.Index, limit: int, carried: Sequence[tuple[Storage, Storage]]) -> None:
        """Each pair is a storage as the turn found it, and the one that the next turn finds in its place.

        `limit` bounds the count, and stays on the node until `capture.settling` narrows the counter to it.
        """
        graph, body = self.program.graph, Graph()
        for pair in carried:
            for storage in pair:
                self.enter(storage)
        own = set(self.parameters.values())
        operands = [self.parameters[old].operands[0] for old, _ in carried]
        inside: dict[Node, Node] = {
            self.parameters[old]: body.add(Parameter((), node.shape, node.dtype, position=position))
            for position, ((old, _), node) in enumerate(zip(carried, operands))
        }

        def within(node: Node) -> Node:
            if node not in inside and node in own:
                return within(node.operands[0])
            if node not in inside:
                inside[node] = body.add(Parameter((), node.shape, node.dtype, position=len(operands)))
                operands.append(node)
            return inside[node]

        for node in graph.cut(self.start):
            body.source = node.source
            if not isinstance(node, Input | Parameter) and node not in self._before_first:
                inside[node] = body.copy_of(node, [within(operand) for operand in node.operands])
            elif node not in own:  # of the call, or of a turn around this one
                graph.insert(node)
        body.outputs = [Output(within(new.value), new.order) for _, new in carried]
        memories = tuple(position for position, (_, new) in enumerate(carried) if isinstance(new, CallersStorage))
        repeat = graph.add(
            Repeat(operands, (), bool, body=body, count=count, counter=counter, memories=memories, limit=limit)
        )
        self.program.guesses_draws |= any(operand.dtype == object for operand in operands)
        for storage, parameter in self.parameters.items():
            storage.restart(parameter.operands[0])
        for position, (_, new) in enumerate(carried):
            visible = position in memories
            new.restart(graph.add(Item([repeat], new.value.shape, new.value.dtype, position=position, visible=visible)))
            if isinstance(new, CallersStorage):
                new.last_write = new.value
