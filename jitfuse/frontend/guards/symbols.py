"""The integers that one trace keeps symbolic, and what it has assumed of them.

A question about a size is answered from the values that its symbols have now, and leaves a predicate `size >= 0`. One
on a loop's counter limits how many turns the traced turn can stand for. One on the call's parameters alone is a guard.
"""

from __future__ import annotations

from collections.abc import Callable

from jitfuse.codegen import index as ix
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.guards.variation import Variation
from jitfuse.ir.layout import Strides
from jitfuse.ir.node import Shape

LARGEST_PARAMETER = 1 << 40
_SAMPLE_EXTENT = 48  # answers questions about an extent from the data, so that the plan exits for the shorter arrays
_INT64 = 2**63 - 1
_LARGEST_OF_DATA = 1 << 62  # a product of parameters may have a bound that is no int64


class Symbols:
    def __init__(self, guards: Script, variation: Variation) -> None:
        self.guards, self._variation = guards, variation
        self.values: dict[ix.Symbol, int] = {}  # of all, in the call being traced
        self.fixed: dict[ix.Symbol, ix.Index] = {}  # what those that are no longer free have become
        self.predicates: dict[ix.Symbol, list[ix.Index]] = {}  # by the counter of each open turn, outermost first
        self.keeps_changing: list[str] = []  # the parameters that have been pinned to too many values
        self.ranges: dict[ix.Symbol, tuple[int, int]] = {}  # of the parameters, as far as the guards ensure them
        self.layouts: dict[int, tuple[Shape, Strides]] = {}  # of the arrays whose extents hold symbols, by slot
        self.is_guarding = True
        self._extents: dict[int, ix.Symbol] = {}  # by value
        self._of_shapes: set[ix.Symbol] = set()  # and not of int arguments
        self._counters = 0
        # The plan gives these their values. Each has an upper bound in terms of the call's parameters.
        self.of_data: dict[ix.Symbol, ix.Index] = {}
        self.data_extents: set[ix.Symbol] = set()  # those of them that questions take to be at least two
        self.compacts = False  # whether `x[mask]` picks its items out, and so has such an extent
        self.has_one_room = False  # whether all such extents in loops get one bound, as some would grow with each turn
        # With control flow: what makes the plan exit where a size is negative, and what refuses to fix a value.
        self.exit_if_negative: Callable[[ix.Index], None] | None = None
        self.refuse: Callable[[str], None] | None = None

    # Making them

    def parameter(self, slot: int, value: int) -> ix.Index:
        """Return a symbol for the int that the guards hold in a slot, or pin the int if it is out of range."""
        if not 0 <= value <= LARGEST_PARAMETER:
            self._pin_slot(slot, value)
            return value
        return self._added(ix.Symbol(f"int{slot}", LARGEST_PARAMETER + 1, slot=slot), value)

    def parameter_if_changing(self, slot: int, value: object) -> ix.Index | None:
        """Return a symbol for what the guards hold in a slot, if that is an int that keeps changing."""
        if type(value) is not int or not 0 <= value <= LARGEST_PARAMETER:
            return None
        return self.parameter(slot, value) if self._variation.keeps_changing(self.guards.names[slot], value) else None

    def has_varied(self, slot: int, contents: bytes) -> bool:
        """Return whether the array in a slot has held other items in an earlier trace."""
        return self._variation.varies(f"the items of {self.guards.names[slot]}", contents)

    def extent(self, slot: int, axis: int, value: int) -> ix.Index:
        """Return a symbol for an extent of the array in a slot. Extents that are equal now share one symbol."""
        if value not in self._extents:
            place = self.guards.read("extent", [slot], axis, f"{self.guards.names[slot]}.shape[{axis}]")
            self._extents[value] = ix.Symbol(f"n{len(self._extents)}", LARGEST_PARAMETER + 1, 2, place)
        self._of_shapes.add(self._extents[value])
        return self._added(self._extents[value], value)

    def stride(self, slot: int, axis: int, items: int) -> ix.Index:
        """Return a symbol for the distance in items, of two or more, between neighbours in the array in a slot."""
        place = self.guards.read("stride", [slot], axis, f"{self.guards.names[slot]}.strides[{axis}] in items")
        symbol = ix.Symbol(f"s{place}", LARGEST_PARAMETER + 1, 2, place, usual=items)
        self._of_shapes.add(symbol)
        return self._added(symbol, items)

    def _added(self, symbol: ix.Symbol, value: int) -> ix.Index:
        if symbol not in self.values:
            self.values[symbol], self.ranges[symbol] = value, (symbol.low, symbol.high)
            self.guards.test("between", [self.guards.size(symbol.index)], self.ranges[symbol])
        return self.simplified(symbol.index)

    def layout_of(self, slot: int) -> tuple[Shape, Strides] | None:
        if slot not in self.layouts:
            return None
        shape, strides = self.layouts[slot]
        return tuple(map(self.simplified, shape)), tuple(map(self.simplified, strides))

    def counter(self, limit: int) -> ix.Symbol:
        """Return a symbol that counts a loop's turns, from the one that is about to be traced."""
        self._counters += 1
        symbol = ix.Symbol(f"c{self._counters}", limit)
        self.values[symbol], self.predicates[symbol] = 0, []
        return symbol

    def from_data(self, low: int, limit: ix.Index, is_extent: bool = False, sample: ix.Index = 0) -> ix.Symbol:
        """Return a symbol for a node to define, which is at most `limit`. Tracing goes on with a sample value."""
        bound = ix.maximum(self.upper(self.simplified(limit)), 2 if is_extent else low)
        symbol = ix.Symbol(f"d{len(self.of_data)}", min(ix.most(bound), _LARGEST_OF_DATA) + 1, low)
        self.of_data[symbol] = bound
        self.values[symbol] = max(low, min(_SAMPLE_EXTENT, self.value(limit)) if is_extent else self.value(sample))
        if is_extent:
            self.data_extents.add(symbol)
        return symbol

    def like(self, old: ix.Symbol) -> ix.Symbol:
        """Return a symbol for a node to define, in place of one whose region has ended."""
        symbol = self.from_data(old.low, self.of_data.get(old, old.high), old in self.data_extents)
        self.values[symbol] = self.values[old]
        return symbol

    def upper(self, size: ix.Index) -> ix.Index:
        """Return an upper bound in which there are only the call's parameters."""

        def of_atom(atom: ix.Atom) -> ix.Index:
            if all(getattr(symbol, "slot", None) is not None for symbol in atom.variables):
                return atom.index
            if isinstance(atom, ix.Compound) and atom.name != "mod" and min(ix.bounds(atom.left)[0], atom.low) >= 0:
                right = max(ix.bounds(atom.right)[0], 1) if atom.name == "div" else self.upper(atom.right)
                return ix.OPERATIONS[atom.name](self.upper(atom.left), right)
            return self.of_data.get(atom, atom.high)  # type: ignore[call-overload]

        parts = ((of_atom(atom) if weight > 0 else atom.low, weight) for atom, weight in ix.terms_of(size))
        return ix.weighted_sum([(ix.offset_of(size), 1), *parts])

    def is_from_data(self, size: ix.Index) -> bool:
        return not self.of_data.keys().isdisjoint(ix.variables(size))

    def _bounds_if_long(self, size: ix.Index) -> tuple[int, int]:
        long = {s: ix.Symbol(s.text, s.extent, 2).index for s in ix.symbols(size) & self.data_extents}
        return self.bounds(ix.substitute(size, long))

    def discard(self, counter: ix.Symbol) -> None:
        """Forget a counter whose turn has been taken back."""
        self.predicates.pop(counter, None)

    def close(self, counter: ix.Symbol, last: ix.Index | None) -> None:
        """Let a counter mean its last turn, if known. What its first turn assumed passes to the loops around it."""
        if last is not None:
            self.fixed[counter] = last
        for size in self.predicates.pop(counter):
            self._require(self.simplified(ix.substitute(size, {counter: 0})))

    # Questions

    def simplified(self, size: ix.Index) -> ix.Index:
        while not self.fixed.keys().isdisjoint(ix.variables(size)):
            size = ix.substitute(size, self.fixed)
        return size

    @property
    def fixed_parameters(self) -> dict[ix.Symbol, ix.Index]:
        return {symbol: self.simplified(symbol.index) for symbol in self.fixed if symbol.slot is not None}

    def narrowed(self, symbol: ix.Symbol) -> ix.Index:
        """Return a parameter as a symbol whose range is the one that the guards ensure."""
        low, high = self.ranges[symbol]
        return ix.Symbol(symbol.text, high + 1, low, symbol.slot, symbol.usual).index

    def bounds(self, size: ix.Index) -> tuple[int, int]:
        return ix.bounds(ix.substitute(size, {s: self.narrowed(s) for s in ix.symbols(size) if s in self.ranges}))

    def value(self, size: ix.Index) -> int:
        """Return a size's value in this call. Nothing is guarded, so nothing compiled may depend on it."""
        return int(ix.substitute(self.simplified(size), self.values))

    def has_counter(self, size: ix.Index) -> bool:
        """Return whether a size changes while the plan runs."""
        found = ix.variables(self.simplified(size))
        return not (found.isdisjoint(self.predicates) and found.isdisjoint(self.of_data))

    def is_negative(self, size: ix.Index) -> bool:
        if self.is_from_data(size):
            low, high = self._bounds_if_long(self.simplified(size))
            if low >= 0 or high < 0:
                return high < 0
        negative = self.value(size) < 0
        self._require(self.simplified(-size - 1 if negative else size))
        return negative

    def is_zero(self, size: ix.Index) -> bool:
        size = self.simplified(size)
        if self.is_from_data(size):  # sizes that are equal must have one form, so the plan exits if these are
            low, high = self._bounds_if_long(size)
            if low <= 0 <= high:
                self._require(ix.maximum(size, -size) - 1)
            return False
        low, high = self.bounds(size)
        if self.value(size) == 0 and not self.has_counter(size):
            self._solve(size)
        elif self.has_counter(size) or low >= 0 or high <= 0:
            return not (self.is_negative(size) or self.is_negative(-size))
        elif self.is_guarding:
            self.guards.test("is", [self.guards.calculate(bool, self.slot_of(size))], True)
        return self.value(size) == 0

    def pin(self, size: ix.Index) -> int:
        if self.refuse and self.has_counter(size):
            self.refuse("Python needs the value of a loop's counter, or of an index that depends on the data")
        for symbol in ix.symbols(self.simplified(size)):
            self.fixed[symbol] = self.values[symbol]
            if symbol.slot is not None:
                self._pin_slot(symbol.slot, self.values[symbol], is_extent=symbol in self._of_shapes)
        return self.value(size)

    def _solve(self, size: ix.Index) -> None:
        """Express one parameter of a size that is zero by the others. An extent is kept rather than an int."""
        for atom in ix.atoms_in(size):
            divisor = atom.right if isinstance(atom, ix.Compound) and atom.name in ("div", "mod") else None
            symbol, *others = ix.symbols(atom.index)
            if isinstance(divisor, int) and not others and self.values[symbol] >= 2 * divisor:
                self._divide(symbol, divisor)
                self.is_zero(size)
                return
        candidates = [
            symbol for symbol in ix.symbols(size) if isinstance(step := ix.stride(size, symbol), int) and abs(step) == 1
        ]
        if not candidates or len(ix.symbols(size)) == 1:
            self.pin(size)
            return
        symbol = max(candidates, key=lambda symbol: (symbol not in self._of_shapes, symbol.slot))
        if self.is_guarding:
            self.guards.test("equal", [self.slot_of(size)], 0)
        self.fixed[symbol] = symbol.index - size * ix.stride(size, symbol)  # type: ignore[operator]
        self._require(self.fixed[symbol] - self.ranges[symbol][0])

    def _divide(self, symbol: ix.Symbol, divisor: int) -> None:
        """Write a parameter in terms of its quotient, with the remainder that it has now."""
        (quotient, rest), (low, high) = divmod(self.values[symbol], divisor), self.ranges[symbol]
        if self.is_guarding:
            self.guards.test("equal", [self.guards.size(symbol.index % divisor)], rest)
        slot = self.guards.size(symbol.index // divisor)
        part = ix.Symbol(f"{symbol.text}q", (high - rest) // divisor + 1, -((rest - low) // divisor), slot)
        self._added(part, quotient)
        if symbol in self._of_shapes:
            self._of_shapes.add(part)
        self.fixed[symbol] = part.index * divisor + rest

    def _require(self, size: ix.Index) -> None:
        if self.bounds(size)[0] >= 0 or not self.is_guarding:
            return
        if self.exit_if_negative and self.is_from_data(size):
            return self.exit_if_negative(size)
        for counter in reversed(self.predicates):
            if counter in ix.variables(size):
                return self.predicates[counter].append(size)
        (atom, step), *others = ix.terms_of(size)
        if others or not isinstance(atom, ix.Symbol):
            return self.guards.test("between", [self.slot_of(size)], (0, _INT64))
        rest = ix.offset_of(size)
        self.confine(atom, *((-(rest // step), _INT64) if step > 0 else (0, rest // -step)))

    def confine(self, symbol: ix.Symbol, low: int, high: int) -> None:
        self.ranges[symbol] = max(low, self.ranges[symbol][0]), min(high, self.ranges[symbol][1])
        self.guards.test("between", [self.guards.size(symbol.index)], self.ranges[symbol])

    # Guards

    def _pin_slot(self, slot: int, value: int, is_extent: bool = False) -> None:
        if self.is_guarding:
            self.guards.pin(slot, value)
            if not is_extent and not self._variation.may_pin(self.guards.names[slot], repr(value)):
                self.keeps_changing.append(self.guards.names[slot])

    def slot_of(self, size: ix.Index) -> int:
        """Return the slot in which the guards hold a size's value. Any counter in the size is pinned."""
        for counter in ix.symbols(self.simplified(size)).intersection({*self.predicates, *self.of_data}):
            self.pin(counter.index)
        return self.guards.size(self.simplified(size))
