"""What the kernels that run a block of a loop's iterations share: their arguments, and the buffers that swap places.

The runtime calls such a kernel for one block after another, until the kernel says that no iteration is left. So the
length of a block may depend on the number of threads, and a poll can come between two blocks.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import BOOL, I64, Function, Pointer, Vec, intrinsic, where
from jitfuse.codegen.emit import Emitter, load_sizes
from jitfuse.codegen.loops import Buffer, describe_sizes
from jitfuse.codegen.records import record
from jitfuse.codegen.tasks import divide

STATE_BYTES = 32  # the first iteration of even blocks and of odd ones, and two numbers for the kernel's own use


@record
class Signature:
    """The arguments are the buffers, the sizes, and then the count, block, phase, state, counter and test."""

    buffers: tuple[Buffer, ...]
    sizes: tuple[ix.Symbol, ...]
    counter: ix.Symbol
    cycles: tuple[tuple[Buffer, ...], ...]  # after an iteration each takes the place of the next, as in the runtime
    most_iterations: int  # of a block
    fastmath: bool

    @property
    def period(self) -> int:
        """The number of iterations after which every buffer is back in its place."""
        return math.lcm(*map(len, self.cycles))

    def __str__(self) -> str:
        parameters = [*(f"{b.name}: {b.dtype}" for b in self.buffers), *describe_sizes([*self.sizes, self.counter])]
        lines = [f"({', '.join(parameters)}){' fastmath' if self.fastmath else ''}"]
        lines += [f"blocks of up to {self.most_iterations} iterations of {self.counter}"]
        return "\n".join(lines + [f"rotate {', '.join(buffer.name for buffer in cycle)}" for cycle in self.cycles])


def address_of(pointer: Pointer) -> Vec:
    return pointer.fn.value(f"ptrtoint ptr {pointer.ref} to i64", I64, 1)


def pointer_to(address: Vec, buffer: Buffer) -> Pointer:
    return Pointer(address.fn, address.fn.emit(f"inttoptr {address} to ptr"), buffer.dtype)


def least(a: Vec, b: Vec | int) -> Vec:
    return intrinsic("smin", a, b)


def greatest(a: Vec, b: Vec | int) -> Vec:
    return intrinsic("smax", a, b)


class Frame:
    """The arguments of a running kernel."""

    def __init__(self, fn: Function, signature: Signature) -> None:
        self.fn, self._signature = fn, signature
        self.pointers = {buffer: fn.argument(at, buffer.dtype) for at, buffer in enumerate(signature.buffers)}
        self.values = load_sizes(fn, signature.sizes, len(self.pointers))
        at = len(self.pointers) + len(self.values)
        count, block, phase, self._state, self._counter = (fn.argument(at + k, I64) for k in range(5))
        self._test = fn.argument(at + 5, BOOL)
        self.phase, self._block = phase.load(), block.load()
        self.notes = self._state.at(2)
        self.first = where(self._block > 0, self._state.at(self._block & 1).load(), 0)
        self._left = count.load() - self.first

    def iterations(self, most: Vec, prefers_even: bool = False) -> Vec:
        """Return the length of this block, which is about that of the blocks that follow.

        The runtime moves the buffers of a cycle on by one place after each block, so the block must do the same.
        """
        blocks = divide(self._left - 1, most)[0] + 1
        length, period = divide(self._left - 1, blocks)[0] + 1, self._signature.period
        if period > 1:
            return length - divide(length - 1, period)[1]
        return where(blocks > 1, greatest(length & -2, 1), length) if prefers_even else length

    def advance(self, iterations: Vec) -> None:
        """Tell the runtime and the next block how far this one goes. One thread must do this."""
        self._state.at(~self._block & 1).store(self.first + iterations)
        self._counter.store(self.first + iterations - 1)
        self._test.store(iterations < self._left)

    def scope(self) -> Emitter:
        return Emitter(self.fn, dict(self.pointers), dict(self.values))

    @contextmanager
    def each_iteration(
        self, scope: Emitter, start: Vec, count: Vec, cycles: tuple[tuple[Buffer, ...], ...]
    ) -> Iterator[tuple[Emitter, Vec]]:
        """Emit a loop over some iterations of the block, at least one, and leave the scope's pointers moved on."""
        fn = self.fn
        places = {buffer: fn.variable(address_of(scope.pointers[buffer])) for cycle in cycles for buffer in cycle}
        number = fn.variable(fn.index(0))
        with fn.do_while() as go_on_if:
            moved = {buffer: pointer_to(place.value, buffer) for buffer, place in places.items()}
            inside = scope.inner(pointers=scope.pointers | moved)
            inside.values[self._signature.counter.text] = start + number.value
            yield inside, number.value
            for cycle in cycles:
                for buffer, address in zip((*cycle[1:], cycle[0]), [places[buffer].value for buffer in cycle]):
                    places[buffer].set(address)
            number.set(number.value + 1)
            go_on_if(number.value < count)
        scope.pointers |= {buffer: pointer_to(place.value, buffer) for buffer, place in places.items()}
