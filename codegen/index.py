"""Integer expressions for extents, offsets and addresses.

An expression is a sum of atoms with integer coefficients, in one canonical form, and a constant is a plain `int`.
Every atom knows its range, so simplifying needs no context.

An expression of `Symbol`s alone is a size. Under a `ShapeEnv`, sizes compare as the ints that they stand for,
so code written for ints is right for them too. Without one, `==` compares forms, and `<` only what ranges decide.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

Index: TypeAlias = "int | Expr"
Extent: TypeAlias = Any  # an `Index` that is nearly always an int, and that code may treat as one

_UNBOUNDED = 1 << 62
_NO_VARIABLES: frozenset[Any] = frozenset()


class Unknown(TypeError):
    """A question that only the values of some symbols would answer."""


class ShapeEnv(Protocol):
    """Answers questions about sizes from the values that they have now, and notes what it has answered."""

    def is_negative(self, size: Index) -> bool: ...

    def is_zero(self, size: Index) -> bool: ...

    def pin(self, size: Index) -> int: ...


_Result = TypeVar("_Result")
_shape_env: ContextVar[ShapeEnv | None] = ContextVar("shape_env", default=None)


class Binding:
    """A `with` block in which context variables have some values.

    A generator would do, but one that an interrupt had left open would reset them when it is collected, at any time.
    """

    def __init__(self, values: Mapping[ContextVar[Any], object]) -> None:
        self.values = values

    def __enter__(self) -> None:
        self._tokens = [variable.set(value) for variable, value in self.values.items()]

    def __exit__(self, *exception: object) -> None:
        for token in self._tokens:
            token.var.reset(token)


def using_shape_env(env: ShapeEnv | None) -> Binding:
    return Binding({_shape_env: env})


class Atom:
    """A term of a sum, without its coefficient. Its text is its identity."""

    __slots__ = ("_index", "high", "low", "text", "variables")

    def __init__(self, text: str, low: int, high: int, variables: frozenset[Var]) -> None:
        self.text, self.low, self.high, self.variables = text, low, high, variables
        self._index: Index | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text and self.high == other.high

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text

    @property
    def index(self) -> Index:
        if (index := self._index) is None:
            index = self._index = self.low if self.low == self.high else Expr(((self, 1),), 0)
        return index


class Var(Atom):
    """A counter in `range(extent)`. With no extent it is a size that is known only when the kernel runs."""

    __slots__ = ("extent",)

    def __init__(self, name: str, extent: Extent = _UNBOUNDED) -> None:
        self.extent = extent
        super().__init__(name, 0, max(bounds(extent)[1] - 1, 0), frozenset())
        self.variables = frozenset([self])

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Var) and self.text == other.text and same_form(self.extent, other.extent)
        )

    __hash__ = Atom.__hash__


class Symbol(Var):
    """An integer in `range(low, limit)` that is fixed while a kernel runs: a repeat's counter, or a size of the call.

    One with a `slot` is the Python int that the guards hold there. Estimates take it to be `usual`, if that is
    given, and otherwise the middle of its range.
    """

    __slots__ = ("_hash", "slot", "usual")

    def __init__(self, name: str, limit: int, low: int = 0, slot: int | None = None, usual: int | None = None) -> None:
        self.usual, self._index, self._hash = usual, None, hash((name, low, limit, slot, usual))
        self.text, self.low, self.high, self.extent, self.slot = name, low, max(limit - 1, 0), limit, slot
        self.variables = frozenset([self])

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Symbol) and self._key() == other._key())

    def _key(self) -> tuple[object, ...]:
        return self.text, self.low, self.extent, self.slot, self.usual

    def __hash__(self) -> int:
        return self._hash


class Compound(Atom):
    """An application of one of `OPERATIONS` that does not simplify to a sum."""

    __slots__ = ("left", "name", "right")

    def __init__(self, name: str, left: Index, right: Index, low: int, high: int) -> None:
        self.name, self.left, self.right = name, left, right
        super().__init__(f"{name}({left}, {right})", low, high, variables(left) | variables(right))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Compound) and super().__eq__(other) and self.variables == other.variables

    __hash__ = Atom.__hash__


class Expr:
    __slots__ = ("_hash", "_symbols", "constant", "high", "is_linear", "low", "terms", "variables")
    __array_priority__ = 1.0  # so that a NumPy integer leaves arithmetic to this class

    def __init__(self, terms: tuple[tuple[Atom, int], ...], constant: int) -> None:
        self.terms, self.constant = terms, constant
        low = high = constant
        found, is_linear = _NO_VARIABLES, True
        for atom, c in terms:
            low += c * (atom.low if c > 0 else atom.high)
            high += c * (atom.high if c > 0 else atom.low)
            found = found | atom.variables if found else atom.variables
            is_linear = is_linear and type(atom) is not Compound
        self.low, self.high, self.is_linear = low, high, is_linear
        self.variables: frozenset[Var] = found
        self._hash = 0  # until it is asked for
        self._symbols: frozenset[Symbol] | None = None  # likewise

    def __eq__(self, other: object) -> bool:
        if self is other or same_form(self, other):
            return True
        env = _shape_env.get()
        return bool(env and is_size(self) and is_size(other) and env.is_zero(self - other))  # type: ignore[operator]

    def __lt__(self, other: Index) -> bool:
        return _is_negative(self - other)

    def __gt__(self, other: Index) -> bool:
        return _is_negative(other - self)

    def __le__(self, other: Index) -> bool:
        return not self > other

    def __ge__(self, other: Index) -> bool:
        return not self < other

    def __bool__(self) -> bool:
        return self != 0

    def __abs__(self) -> Index:
        return -self if self < 0 else self

    def __index__(self) -> int:
        if not ((env := _shape_env.get()) and is_size(self)):
            raise Unknown(f"{self} is not known until the plan runs")
        return env.pin(self)

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash((self.terms, self.constant, self.variables))
        return self._hash

    def __repr__(self) -> str:
        parts = [atom.text if c == 1 else f"{c}*{atom.text}" for atom, c in self.terms]
        return " + ".join([*parts, str(self.constant)] if self.constant else parts).replace("+ -", "- ")

    def __add__(self, other: Index) -> Index:
        if type(other) is int and self.is_linear:
            return Expr(self.terms, self.constant + other) if other else self
        return weighted_sum([(self, 1), (other, 1)])

    def __sub__(self, other: Index) -> Index:
        return self + -other if type(other) is int else weighted_sum([(self, 1), (other, -1)])

    def __rsub__(self, other: int) -> Index:
        return weighted_sum([(other, 1), (self, -1)])

    def __neg__(self) -> Index:
        return self * -1

    def __mul__(self, other: Index) -> Index:
        if not isinstance(other, Expr):
            return weighted_sum([(self, operator.index(other))]) if hasattr(other, "__index__") else NotImplemented
        products = [(_monomial(_factors(a) + _factors(b)), c * d) for a, c in self.terms for b, d in other.terms]
        return weighted_sum([*products, (self, other.constant), (other - other.constant, self.constant)])

    __radd__, __rmul__ = __add__, __mul__

    def __floordiv__(self, other: Index) -> Index:
        return floordiv(self, other)

    def __rfloordiv__(self, other: int) -> Index:
        return floordiv(other, self)

    def __mod__(self, other: Index) -> Index:
        return mod(self, other)

    def __rmod__(self, other: int) -> Index:
        return mod(other, self)


def same_form(a: Any, b: Any) -> bool:
    """Return whether indices, or tuples of them, have one form. It asks no `ShapeEnv`, so equal ones may differ."""
    if a is b:
        return type(a) is not float or a == a
    if type(a) is Expr or type(b) is Expr:
        return type(a) is type(b) and a.constant == b.constant and a.terms == b.terms
    if type(a) is tuple and type(b) is tuple:
        return len(a) == len(b) and all(map(same_form, a, b))
    return bool(a == b)


def is_size(index: Any) -> bool:
    if isinstance(index, Expr):
        return all(isinstance(var, Symbol) for var in index.variables)
    return isinstance(index, int | np.integer)


def symbols(index: Index) -> frozenset[Symbol]:
    """Return the symbols in an index, and in the extents of its variables."""
    if type(index) is not Expr:
        return _NO_VARIABLES
    if (found := index._symbols) is None:
        parts = [{var} if isinstance(var, Symbol) else symbols(var.extent) for var in index.variables]
        found = index._symbols = _NO_VARIABLES.union(*parts)
    return found


def _is_negative(index: Index) -> bool:
    low, high = bounds(index)
    if high < 0 or low >= 0:
        return high < 0
    if not ((env := _shape_env.get()) and is_size(index)):
        raise Unknown(f"the sign of {index} is not known until the plan runs")
    return env.is_negative(index)


def bounds(index: Index) -> tuple[int, int]:
    return (index.low, index.high) if isinstance(index, Expr) else (index, index)


def span(index: Index) -> tuple[Index, Index]:
    """Return an index's least and greatest value, with each loop variable that moves it steadily at one end."""
    least = greatest = index
    for var in sorted(loop_variables(index), key=str):
        least, greatest = _at_end(least, var, -1), _at_end(greatest, var, 1)
    return least, greatest


def _at_end(index: Index, var: Var, direction: int) -> Index:
    step = stride(index, var)
    low, high = (-1, 1) if step is None else bounds(step * direction)
    return index if low < 0 < high else substitute(index, {var: var.extent - 1 if low >= 0 else 0})


def tight_bounds(index: Index) -> tuple[int, int]:
    """Return the bounds of an index as `bounds` does, but knowing that `i < n` in a loop of n turns."""
    low, high = bounds(index)
    if not any(isinstance(var.extent, Expr) for var in variables(index)):
        return low, high
    least, greatest = span(index)
    return max(low, bounds(least)[0]), min(high, bounds(greatest)[1])


def most(index: Index) -> int:
    return index.high if isinstance(index, Expr) else index


def variables(index: Index) -> frozenset[Var]:
    return index.variables if isinstance(index, Expr) else _NO_VARIABLES


def offset_of(index: Index) -> int:
    return index.constant if isinstance(index, Expr) else index


def terms_of(index: Index) -> tuple[tuple[Atom, int], ...]:
    return index.terms if isinstance(index, Expr) else ()


def lone_atom(index: Index) -> Atom | None:
    if type(index) is not Expr or index.constant or len(terms := index.terms) != 1:
        return None
    return terms[0][0] if terms[0][1] == 1 else None


def _text_of(term: tuple[Atom, int]) -> str:
    return term[0].text


def _from_terms(terms: Iterable[tuple[Atom, int]], constant: int) -> Index:
    kept = [term for term in terms if term[1]]
    if len(kept) > 1:
        kept.sort(key=_text_of)
    return Expr(tuple(kept), constant) if kept else constant


def weighted_sum(parts: Iterable[tuple[Index, int]]) -> Index:
    coefficients: dict[Atom, int] = {}
    constant, is_linear = 0, True
    for index, weight in parts:
        if type(index) is Expr:
            constant, is_linear = constant + weight * index.constant, is_linear and index.is_linear
            for atom, c in index.terms:
                coefficients[atom] = coefficients.get(atom, 0) + c * weight
        else:
            constant += weight * operator.index(index)
    for atom, c in () if is_linear else coefficients.items():  # (x // d) * d + x % d is x
        if c and isinstance(atom, Compound) and atom.name == "mod" and isinstance(atom.right, int):
            quotient = floordiv(atom.left, atom.right)
            if all(coefficients.get(part) == c * k * atom.right for part, k in terms_of(quotient)):
                whole = [(_from_terms(coefficients.items(), constant), 1), (atom.left, c), (quotient, -c * atom.right)]
                return weighted_sum([*whole, (atom.index, -c)])
        elif c and isinstance(atom, Compound) and len(coefficients) > 1 and (more := _rejoin(atom, c, coefficients)):
            return weighted_sum([(_from_terms(coefficients.items(), constant), 1), *more])
    return _from_terms(coefficients.items(), constant)


def _rejoin(atom: Compound, c: int, coefficients: dict[Atom, int]) -> list[tuple[Index, int]]:
    """Return what to add to join a quotient with its remainder, where the divisor or a common factor is a symbol."""
    factors = _factors(atom)
    for position, factor in enumerate(factors):
        if isinstance(factor, Compound) and factor.name == "mod":
            scale = _monomial(factors[:position] + factors[position + 1 :]) * c
            multiple = floordiv(factor.left, factor.right) * factor.right * scale
            if terms_of(multiple) and all(coefficients.get(part) == k for part, k in terms_of(multiple)):
                return [(factor.left * scale, 1), (multiple, -1), (atom.index, -c)]
    return []


def dot(indices: Iterable[Index], strides: Iterable[Index]) -> Index:
    return weighted_sum([(i, s) if isinstance(s, int) else (s * i, 1) for i, s in zip(indices, strides, strict=True)])


def _factors(atom: Atom) -> list[Atom]:
    if not isinstance(atom, Compound) or atom.name != "mul":
        return [atom]
    return [factor for side in (atom.left, atom.right) for factor in _factors(terms_of(side)[0][0])]


def _monomial(factors: Iterable[Atom]) -> Index:
    """Multiply factors, with the symbols first, so that their product is worked out outside the loops."""
    product: Index = 1
    for atom in sorted(factors, key=lambda atom: (not is_size(atom.index), atom.text)):
        corners = [x * y for x in bounds(product) for y in (atom.low, atom.high)]
        product = (
            atom.index
            if same_form(product, 1)
            else Compound("mul", product, atom.index, min(corners), max(corners)).index
        )
    return product


def _divided(index: Index, divisor: Expr) -> tuple[Index, Index]:
    """Return (q, r) with index == q * divisor + r, by long division, or (0, index) if r may be negative."""
    lead, weight = max(divisor.terms, key=lambda term: len(_factors(term[0])))
    wanted, quotient, rest = Counter(_factors(lead)), 0, index
    while True:
        found = [(a, c) for a, c in terms_of(rest) if c % weight == 0 and wanted <= Counter(_factors(a))]
        if not found:
            return (quotient, rest) if tight_bounds(rest)[0] >= 0 else (0, index)
        atom, c = max(found, key=lambda term: len(_factors(term[0])))
        part = _monomial((Counter(_factors(atom)) - wanted).elements()) * (c // weight)
        quotient, rest = quotient + part, rest - divisor * part  # type: ignore[assignment]


def _is_below(index: Index, limit: Index) -> bool:
    atom = lone_atom(index)
    is_remainder = isinstance(atom, Compound) and atom.name == "mod" and same_form(atom.right, limit)
    return is_remainder or same_form(index, 0) or tight_bounds(index - limit)[1] < 0


def _split(index: Index, divisor: int) -> tuple[Index, Index]:
    """Return (q, r) with index == q * divisor + r, and as little in r as its terms allow."""
    terms = terms_of(index)
    rest = _from_terms([term for term in terms if term[1] % divisor], offset_of(index))
    carry = bounds(rest)[0] // divisor
    return _from_terms([(a, c // divisor) for a, c in terms if c % divisor == 0], carry), rest - carry * divisor


def _common_factor(index: Index, divisor: int) -> tuple[int, Index, Index] | None:
    """Return (g, q, r) with index == q * g + r and 0 <= r < g, for a g that divides `divisor`."""
    for factor in sorted({math.gcd(c, divisor) for _, c in terms_of(index)} - {1}, reverse=True):
        quotient, rest = _split(index, factor)
        if bounds(rest)[1] < factor:
            return factor, quotient, rest
    return None


def floordiv(index: Index, divisor: Index) -> Index:
    """Divide by a positive divisor, rounding down. What is left to divide at run time is never negative."""
    if isinstance(divisor, Expr):
        quotient, rest = _divided(index, divisor)
        if _is_below(rest, divisor):
            return quotient
        if isinstance(inner := lone_atom(rest), Compound) and inner.name == "div":
            return quotient + floordiv(inner.left, divisor * inner.right)
        return quotient + Compound("div", rest, divisor, 0, most(rest) // max(divisor.low, 1)).index
    quotient, rest = _split(index, divisor)
    if bounds(rest)[1] < divisor:
        return quotient
    if found := _common_factor(rest, divisor):
        return quotient + floordiv(found[1], divisor // found[0])
    inner = lone_atom(rest)
    if isinstance(inner, Compound):
        if inner.name == "div":
            return quotient + floordiv(inner.left, inner.right * divisor)
        if inner.name == "mod" and isinstance(inner.right, int) and inner.right % divisor == 0:
            return quotient + mod(floordiv(inner.left, divisor), inner.right // divisor)
    return quotient + Compound("div", rest, divisor, 0, bounds(rest)[1] // divisor).index


def mod(index: Index, divisor: Index) -> Index:
    if isinstance(divisor, Expr):
        rest = _divided(index, divisor)[1]
        return rest if _is_below(rest, divisor) else Compound("mod", rest, divisor, 0, divisor.high - 1).index
    rest = _split(index, divisor)[1]
    if bounds(rest)[1] < divisor:
        return rest
    if found := _common_factor(rest, divisor):
        return mod(found[1], divisor // found[0]) * found[0] + found[2]
    atom = lone_atom(rest)
    if isinstance(atom, Compound) and atom.name == "mod" and isinstance(atom.right, int) and atom.right % divisor == 0:
        return mod(atom.left, divisor)
    return Compound("mod", rest, divisor, 0, divisor - 1).index


def minimum(a: Index, b: Index) -> Index:
    low, high = tight_bounds(a - b)
    if high <= 0 or low >= 0:
        return a if high <= 0 else b
    return Compound("min", a, b, *map(min, bounds(a), bounds(b))).index


def maximum(a: Index, b: Index) -> Index:
    low, high = tight_bounds(a - b)
    if high <= 0 or low >= 0:
        return b if high <= 0 else a
    return Compound("max", a, b, *map(max, bounds(a), bounds(b))).index


def clamp(index: Index, extent: Index) -> Index:
    return minimum(maximum(index, 0), maximum(extent - 1, 0))


OPERATIONS: dict[str, Callable[[Any, Any], Index]] = {
    "div": floordiv, "mod": mod, "min": minimum, "max": maximum, "mul": lambda a, b: a * b,
}  # fmt: skip
_ON_ARRAYS = {"div": np.floor_divide, "mod": np.mod, "min": np.minimum, "max": np.maximum, "mul": np.multiply}


def map_leaves(index: Index, replace: Callable[[Atom], Index]) -> Index:
    """Replace each atom of `index` that is not a `Compound`, and simplify again."""
    if not isinstance(index, Expr):
        return index
    parts = [
        (OPERATIONS[atom.name](map_leaves(atom.left, replace), map_leaves(atom.right, replace)), c)
        if isinstance(atom, Compound)
        else (replace(atom), c)
        for atom, c in index.terms
    ]
    return parts[0][0] if lone_atom(index) else weighted_sum([(index.constant, 1), *parts])


def substitute(index: Index, values: Mapping[Any, Index]) -> Index:
    if type(index) is not Expr or values.keys().isdisjoint(index.variables):  # this way, it goes over the smaller
        return index
    if atom := index.is_linear and lone_atom(index):
        return values.get(atom, index)
    return map_leaves(index, lambda atom: values.get(atom, atom.index))


def typical(index: Index) -> Index:
    """Return the index with each symbol at its usual value, for estimates."""
    if not (found := symbols(index)):
        return index
    return substitute(index, {s: (s.low + s.high + 1) // 2 if s.usual is None else s.usual for s in found})


def estimate(size: Index) -> int:
    return most(typical(size))


def loop_variables(index: Index) -> frozenset[Var]:
    return variables(index) - found if (found := symbols(index)) else variables(index)


def gap(a: Index, b: Index) -> tuple[int, int]:
    """Return the bounds of `a - b`, when each has loop variables of its own and they share only the symbols."""
    return tight_bounds(a - substitute(b, {var: Var(f"{var}'", var.extent).index for var in loop_variables(b)}))


def atoms_in(index: Index) -> list[Atom]:
    """Return every atom, at any depth."""
    found = []
    for atom, _ in terms_of(index):
        found += [atom, *atoms_in(atom.left), *atoms_in(atom.right)] if isinstance(atom, Compound) else [atom]
    return found


def stride(index: Index, var: Var) -> Index | None:
    """Return how much `index` grows with each step of `var`, or None if that is not steady."""
    total: Index = 0
    for atom, c in terms_of(index):
        if atom == var:
            total += c
        elif var in atom.variables:
            if not isinstance(atom, Compound) or atom.name != "mul":
                return None
            inner, factor = (atom.left, atom.right) if var in variables(atom.left) else (atom.right, atom.left)
            step = None if var in variables(factor) else stride(inner, var)
            if step is None:
                return None
            total += step * factor * c
    return total


def evaluate(index: Index, values: Mapping[Any, Any]) -> Any:
    """Return the value of `index`, given integers or integer arrays for its variables."""
    total: Any = offset_of(index)
    for atom, c in terms_of(index):
        if isinstance(atom, Compound):
            total = total + c * _ON_ARRAYS[atom.name](evaluate(atom.left, values), evaluate(atom.right, values))
        else:
            total = total + c * values[atom]
    return total


def _cached_by_shape(function: Callable[[tuple[Extent, ...]], _Result]) -> Callable[[tuple[Extent, ...]], _Result]:
    """Cache a function of a shape. Sizes go in by their parts: comparing them would ask one trace about another's."""
    by_ints = functools.lru_cache(maxsize=1024)(function)

    @functools.lru_cache(maxsize=1024)
    def by_parts(parts: tuple[Any, ...]) -> _Result:
        return function(tuple(Expr(*n[:2]) if type(n) is tuple else n for n in parts))

    @functools.wraps(function)
    def cached(shape: tuple[Extent, ...]) -> _Result:
        if Expr not in map(type, shape):
            return by_ints(shape)
        return by_parts(tuple([(n.terms, n.constant, n.low) if type(n) is Expr else n for n in shape]))

    return cached


@_cached_by_shape
def axis_vars(shape: tuple[Extent, ...]) -> tuple[Var, ...]:
    """Return the variables in which maps over an array of this shape are written."""
    return tuple(Var(f"i{axis}", extent) for axis, extent in enumerate(shape))


@_cached_by_shape
def axes(shape: tuple[Extent, ...]) -> tuple[Index, ...]:
    """Return the identity map over a shape."""
    return tuple(var.index for var in axis_vars(shape))


def compose(mapping: Iterable[Index], shape: tuple[Extent, ...], at: Iterable[Index]) -> tuple[Index, ...]:
    """Apply a map over `shape` to the index `at`."""
    if mapping is axes(shape):
        return tuple([0 if type(axis) is int else index for axis, index in zip(mapping, at, strict=True)])
    values = dict(zip(axis_vars(shape), at, strict=True))
    return tuple([substitute(index, values) for index in mapping])
