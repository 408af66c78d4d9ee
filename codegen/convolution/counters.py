"""Hides the counters of outer loops from LLVM. Analysing them would take a quarter of a kernel's compile time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from jitfuse.codegen.builder import I64, Function, Vec


class DeepFunction(Function):
    """An entry point with many loops inside one another, of which only the `hot` ones are worth analysing."""

    hides_counters = True

    @contextmanager
    def loop(self, start: Vec | int, stop: Vec | int, step: int = 1) -> Iterator[Vec]:
        with super().loop(start, stop, step) as counter:
            hidden = f'call i64 asm "", "=r,0"({counter}) nounwind memory(none)'
            yield self.value(hidden, I64, 1) if self.hides_counters else counter


@contextmanager
def hot(fn: Function) -> Iterator[None]:
    """Let LLVM see the counters of the loops that are begun inside."""
    assert isinstance(fn, DeepFunction)
    fn.hides_counters = False
    yield
    fn.hides_counters = True
