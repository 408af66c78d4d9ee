"""Whether compiled code beats plain NumPy. It is judged by counts, so the same calls get the same verdict."""

# Nanoseconds, on the high side.
_A_CALL, _AN_OPERATION, _A_CROSSING, _A_FLUSH, _A_NEW_STEP = 120_000, 3_000, 2_000, 10_000, 250_000
_A_NUMPY_STEP, _A_COPIED_BYTE, _A_SMALL_NUMPY_CALL = 20_000, 0.1, 1_000
_TINY_RESULTS = 2048  # bytes: such a call is over in microseconds either way
_MOST_UNROLLED_SCALARS, _OPERATIONS_A_LINE = 400, 12


def pays_for_numpy_steps(gain: float, operations: int, steps: int, copied_bytes: int) -> bool:
    """Whether fusion makes up for calling a plan's NumPy steps, and copying their results into the plan's memory."""
    cost = steps * _A_NUMPY_STEP + copied_bytes * _A_COPIED_BYTE
    return copied_bytes <= _TINY_RESULTS or gain + operations * _A_SMALL_NUMPY_CALL > cost


class Unrolled:
    """The operations that have been planned since a loop was last rolled."""

    __slots__ = ("arrays", "lines", "scalars")

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.lines: set[object] = set()
        self.arrays = self.scalars = 0

    def is_too_long_with(self, line: object, is_scalar: bool) -> bool:
        """Whether they look like a loop over scalars, which would take seconds to compile turn by turn."""
        self.lines.add(line)
        self.scalars, self.arrays = self.scalars + is_scalar, self.arrays + (not is_scalar)
        return self.scalars > _MOST_UNROLLED_SCALARS + _OPERATIONS_A_LINE * len(self.lines) + 4 * self.arrays


class CostEstimate:
    __slots__ = ("crossings", "flushes", "gain", "has_rolled", "new_operations", "operations", "replays", "unrolled")

    def __init__(self) -> None:
        self.gain = 0.0  # from the temporaries that were fused away
        self.operations = self.crossings = self.flushes = 0
        self.new_operations = self.replays = 0  # which should stop once the function is warm
        self.unrolled, self.has_rolled = Unrolled(), False

    def rolled(self) -> None:
        self.unrolled.clear()
        self.has_rolled = True

    @property
    def overhead(self) -> int:
        return _A_CALL + self.operations * _AN_OPERATION + self.crossings * _A_CROSSING + self.flushes * _A_FLUSH

    def pays(self) -> bool:
        return self.gain > self.overhead

    def pays_as_it_ran(self) -> bool:
        """Counting the work on tapes that had never been seen."""
        return self.gain > self.overhead + self.new_operations * _A_NEW_STEP and self.replays * 2 <= self.flushes

    def is_hopeless(self) -> bool:
        # Gains are only counted at a flush, so a long stretch of new steps may yet pay.
        has_traced_long = self.flushes >= 16 and self.new_operations * _A_NEW_STEP > 150_000_000
        return (self.overhead > 20_000_000 or has_traced_long) and not self.pays()
