"""The elementwise steps on Dask arrays that wait while a call is traced, and how they are cut into layers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitfuse.adapters.dask.tasks import Instruction, Program, layer
from jitfuse.wrappers import Wrapper, is_given

_DEEPEST = 128  # steps in a row in one layer, so that the turns of a long loop make no huge kernel
_CHEAP = 8  # steps, that each of their users had better repeat than read from memory
_MOST_REPEATS = 3  # of any other step


class Operation:
    """What a step does, and which layers do it. The layers are noted as they are made, and change no result."""

    def __init__(
        self,
        function: Callable[..., Any],
        options: dict[str, Any],
        dtype: np.dtype,
        casts: bool,
        earlier: Sequence[Operation],
    ) -> None:
        self.function, self.options, self.dtype, self.casts = function, tuple(options.items()), dtype, casts
        self.depth: int = 1 + max((each.depth for each in earlier), default=-1)
        self.size: int = min(1 + sum(each.size for each in earlier), _CHEAP + 1)
        self.layers: set[object] = set()
        self.layer = object()  # that ends with it
        self.is_read = False  # whether one of Dask's own steps reads its result
        self.noted: list[set[object]] = []  # the `layers` of the steps that its own layer does
        self.is_shared = False  # whether that layer was made for several users

    def forget_layer(self) -> None:
        """Take back the notes of its layer. As the step still waits, that layer was described only for an exit."""
        while self.noted:
            self.noted.pop().discard(self.layer)

    def joins(self, last: Operation) -> bool:
        """Return whether the layer that ends with `last` should do this step, and not read its result."""
        has_layer = self.is_read or self.is_shared or self.layer in self.layers
        if has_layer or self.depth // _DEEPEST != last.depth // _DEEPEST:
            return False
        repeats = len(self.layers - {last.layer})
        self.is_shared = self.size > _CHEAP and repeats >= (_MOST_REPEATS if last.is_shared else 1)
        return not self.is_shared


class Step(Wrapper):
    """The result of one step. The user's code never holds it, so it stays as it is when a Dask array is assigned to."""

    def __init__(self, operation: Operation, operands: tuple[Any, ...]) -> None:
        """Each operand is a `Step`, another wrapper that gives a Dask array, a NumPy array or a scalar."""
        self.operation, self.operands = operation, operands

    def _rewrap_(self) -> tuple[Any, ...]:
        last = self.operation
        steps, arrays, scalars = {_identity(self): self}, dict[object, Any](), dict[object, Any]()
        waiting = [self]
        while waiting:
            for key, operand in _keyed_operands(waiting.pop()):
                if key in steps or key in arrays:
                    continue
                if (operation := operation_of(operand)) and operation.joins(last):
                    waiting.append(steps.setdefault(key, operand))
                else:
                    (arrays if isinstance(operand, Wrapper | np.ndarray) else scalars)[key] = operand
        order = sorted(steps, key=lambda key: steps[key].operation.depth)
        numbers = {key: number for number, key in enumerate(itertools.chain(arrays, scalars, order))}
        instructions = []
        for step in map(steps.__getitem__, order):
            (each := step.operation).layers.add(last.layer)
            last.noted.append(each.layers)
            operands = tuple(numbers[key] for key, _ in _keyed_operands(step))
            instructions.append(Instruction(each.function, operands, each.options, each.dtype if each.casts else None))
        program = Program(len(arrays), len(scalars), tuple(instructions))
        return layer, program, last.dtype, *arrays.values(), *scalars.values()


def operation_of(operand: Any) -> Operation | None:
    """Return the operation of a step that still waits."""
    return operand.operation if type(operand) is Step and not is_given(operand) else None


def _identity(wrapper: Wrapper) -> object:
    return id(wrapper._fields_)


def _keyed_operands(step: Step) -> list[tuple[object, Any]]:
    """Return each operand after a key. Equal scalars have different keys, so their values do not shape the program."""
    return [
        (_identity(operand) if isinstance(operand, Wrapper) else (_identity(step), position), operand)
        for position, operand in enumerate(step.operands)
    ]
