"""Estimates whether tracing beats plain NumPy. It goes by counts, so the same calls get the same verdict."""

from jitfuse.target import costs

_TINY_RESULTS = 2048  # bytes: such a call is over in microseconds either way
_MANY_OPERATIONS = 100


def pays_for_numpy_steps(gain: float, operations: int, steps: int, copied_bytes: int) -> bool:
    """Return whether fusion makes up for calling a plan's NumPy steps, and for copying their results."""
    cost = steps * costs.NUMPY_STEP_NS + copied_bytes * costs.COPIED_BYTE_NS
    return copied_bytes <= _TINY_RESULTS or gain + operations * costs.SMALL_NUMPY_CALL_NS > cost


def pays_for_lists(items: int, plan_ns: float) -> bool:
    """Return whether a plan that takes this long at most may make up for packing so many items of lists."""
    python_ns = costs.as_instructions(plan_ns) * costs.PYTHON_STATEMENT_NS
    return items * costs.LIST_ITEM_NS < costs.LIST_NS + python_ns


class CostEstimate:
    """What one traced call has gained by fusion, and the counts from which its overhead is estimated."""

    def __init__(self, has_looped: bool = False) -> None:
        self.gain = 0.0  # from the temporaries that were fused away
        self.operations = self.nodes = self.crossings = self.flushes = 0
        self.new_operations = self.replays = 0  # which should stop once the function is warm
        self.paid_guards = self.paid_reads = 0
        self.adapter_ns = self.library_ns = 0.0  # what adapters spend on containers, and what their libraries would
        self.writes_out_a_range = False  # whether it has come to a long range, or rows, that one path cannot roll
        self.has_looped = has_looped  # for more turns than the operations show

    def note_adapted(self, adapter_ns: float, library_ns: float) -> None:
        self.adapter_ns += adapter_ns
        self.library_ns += library_ns
        self.gain += library_ns

    @property
    def is_busy(self) -> bool:
        """Whether the call does enough for its loops to be tried by themselves."""
        return self.has_looped or self.operations > _MANY_OPERATIONS

    @property
    def overhead(self) -> float:
        tracing = self.operations * costs.TRACED_OPERATION_NS + self.crossings * costs.MEMBRANE_CROSSING_NS
        return costs.TRACED_CALL_NS + tracing + self.adapter_ns + self.flushes * costs.FLUSH_NS

    @property
    def wasted_ns(self) -> float:
        """What the call has spent in segments beyond their gain."""
        return max(self.overhead + self.new_operations * costs.NEW_OPERATION_NS - self.gain, 0) if self.flushes else 0

    def pays(self) -> bool:
        return self.gain > self.overhead

    def pays_as_it_ran(self) -> bool:
        """Return whether the call paid even with the work on tapes that had never been seen."""
        recording = self.new_operations * costs.NEW_OPERATION_NS
        return self.gain > self.overhead + recording and self.replays * 2 <= self.flushes

    def is_hopeless(self) -> bool:
        # Gains are only counted at a flush, so a long stretch of new operations may yet pay.
        has_traced_long = self.flushes >= 16 and self.new_operations * costs.NEW_OPERATION_NS > costs.LONG_RECORDING_NS
        return (self.overhead > costs.LONG_OVERHEAD_NS or has_traced_long) and not self.pays()
