"""Variables, branches and loops on int64 scalars, with which the algorithms of containers add themselves to a graph."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir.node import Empty, Node, Shape
from jitfuse.ir.regions import UNBOUNDED
from jitfuse.ops.core import primitives
from jitfuse.ops.core.array import Array, new
from jitfuse.ops.core.program import current
from jitfuse.ops.core.regions import Arm, Turn

Int = Node | int  # an int64 scalar

_LONGEST = 1 << 50  # turns


def as_node(value: Int) -> Node:
    return current().graph.constant(value, np.int64) if isinstance(value, int) else value


def op(name: str, *operands: Int) -> Node:
    return current().graph.elementwise(name, *map(as_node, operands))


def cast(node: Node, dtype: np.dtype | type) -> Node:
    return node if node.dtype.num == np.dtype(dtype).num else current().graph.elementwise("cast", node, dtype=dtype)


def variable(value: Int) -> Array:
    return new(as_node(value))


def read(scalar: Array) -> Node:
    current().enter(scalar.storage)
    return op("copy", scalar.node)


def assign(scalar: Array, value: Int) -> None:
    scalar.storage.write((), (), as_node(value))


def column(length: int, dtype: np.dtype | type = np.int64, shape: Shape = ()) -> Array:
    """Return an array of this many items or rows, which hold anything."""
    return new(current().graph.add(Empty((), (length, *shape), dtype, stays_on_host=True)))


def _row(array: Array, position: Int) -> tuple[Shape, tuple[ix.Index, ...], dict[ix.Var, Array]]:
    current().enter(array.storage)
    pick, shape = primitives.pick(0, array.shape[0]), array.shape[1:]
    return shape, (pick.index, *ix.axes(shape)), {pick: variable(position)}


def load(array: Array, position: Int) -> Node:
    """Return an item or a row. A position that is out of range is clamped."""
    return primitives.gather(array, *_row(array, position)).node


def store(array: Array, position: Int, value: Int) -> None:
    array.scatter(*_row(array, position), new(cast(as_node(value), array.dtype)), distinct=array.ndim > 1)


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    """Leave writes out of the count of effects, since Python could do the statement again in spite of them."""
    program = current()
    writes = program.writes
    yield
    program.writes = writes


@contextlib.contextmanager
def when(condition: Node) -> Iterator[None]:
    """Have what is added inside run only where a condition holds. No node from inside may be used afterwards."""
    if condition.literal:
        yield
        return
    with Arm(current()) as arm:
        yield
        arm.close(condition, ())


def repeat(body: Callable[..., tuple[Node, Sequence[Int]]], *initial: Int) -> list[Node]:
    """Add a loop that runs at least once, and return its last values.

    The body takes the values, and gives whether another turn follows and the new values.
    """
    program, scalars = current(), list(map(variable, initial))
    assert program.sizes
    with Turn(program, lambda storage: True) as turn:
        goes_on, following = body(*map(read, scalars))
        program.commit()
        slots = {scalar.storage: as_node(value) for scalar, value in zip(scalars, following, strict=True)}
        results = list(map(variable, slots.values()))
        turn.close(program.sizes.from_data(0, _LONGEST), UNBOUNDED, _LONGEST, slots, goes_on, results)
    return list(map(read, results))


def for_each(count: Int, body: Callable[[Node], None]) -> None:
    """Add a loop that runs a body for each position from 0 up to a count."""

    def turn(position: Node) -> tuple[Node, list[Int]]:
        body(position)
        return op("less", following := op("add", position, 1), count), [following]

    if not isinstance(count, int):
        with when(op("greater", count, 0)):
            repeat(turn, 0)
    elif count:
        repeat(turn, 0)
