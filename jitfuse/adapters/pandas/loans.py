"""The memory that a slice or a like table shares with its lender under copy-on-write.

The adapter gives such a table a copy. That shows only if its array is taken, by `values` or by a loop, and the lender
is then written to. So the table gives the lender's array for as long as neither of them has been written to.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from jitfuse.adapters.pandas import labels, real
from jitfuse.wrappers import Unsupported, Wrapper, is_given, made, notes, stretch

_LOAN, _SHOWN = "loan", "shown"  # the keys of a borrower's note and of a lender's
_LONGEST_CHAIN = 8  # of tables that borrow from one another, as a loop could make any number


@dataclasses.dataclass(eq=False)
class Loan:
    """Some rows of a Series, or of the columns `keys` of a frame. It keeps no made lender in use."""

    given: Any  # the lender, unless that is a made one
    lenders_notes: dict[str, Any]
    keys: Any
    slices: tuple[slice, ...] = ()
    subsets: tuple[Any, ...] = ()  # of the columns, which were taken on the way. pandas copies some of those
    copy: Any = None  # a tuple of what the borrower holds instead, while it shares all of that
    stretch: Any = None  # in another turn of a loop, the borrower may have other slices or another lender
    matters: bool = False  # whether traced code has an array of the lender, which a write must then leave alone

    def is_from(self, table: Any) -> bool:
        return notes(table) is self.lenders_notes

    @property
    def lender(self) -> Any:
        return self.given if self.given is not None else next(filter(self.is_from, made(Wrapper)), None)


def _whole_loan_of(table: Any) -> Loan | None:
    loan = notes(table).get(_LOAN)
    return loan if loan and loan.copy and loan.copy[0] is table._storage() and loan.lender is not None else None


def _current_loan_of(table: Any) -> Loan | None:
    return loan if (loan := _whole_loan_of(table)) and loan.stretch == stretch() else None


def _loans_from(lender: Any, key: Any = None) -> list[tuple[Any, Loan]]:
    loans = [(table, loan) for table in made(Wrapper) if (loan := notes(table).get(_LOAN)) and loan.is_from(lender)]
    return [(table, loan) for table, loan in loans if key is None or key in loan.keys]


def lend(table: Any, result: Any, keys: Any = None, rows: slice = slice(None), is_subset: bool = False) -> Any:
    """Note that pandas would give a new table these columns and rows of another, with no copy. Return the new one."""
    if not labels.copies_on_write():
        return result
    if not (earlier := _current_loan_of(table)):
        owner, all_keys = table._owner()
        if getattr(owner, "memory", None) == "an array":
            raise Unsupported("that shows an array, to which anyone may write later")
        earlier = Loan(owner if is_given(owner) else None, notes(owner), all_keys)
    if len(earlier.slices) < _LONGEST_CHAIN:
        notes(result)[_LOAN] = dataclasses.replace(
            earlier,
            keys=keys or earlier.keys,
            slices=(*earlier.slices, rows),
            subsets=(*earlier.subsets, keys) if is_subset else earlier.subsets,
            copy=(result._storage(),),
            stretch=stretch(),
            matters=_SHOWN in earlier.lenders_notes,
        )
    return result


def on_an_array(table: Any) -> Any:
    """Note that a new table shows an array of the user's, so that a copy cannot stand for a loan. Return the table."""
    if labels.copies_on_write():
        table.memory = "an array"  # a field, as notes are lost when Python takes a step, and no bool, which is data
    return table


def is_borrower(table: Any) -> bool:
    return _current_loan_of(table) is not None


def shown(table: Any) -> Any:
    """Return the array that a table has borrowed, or None if there is no one such array."""
    if not (loan := _current_loan_of(table)):
        # An array that pandas shares never sees a write to the borrower, which copies first.
        own = table._storage() if (loan := _whole_loan_of(table)) and not loan.subsets else None
        return own.copy("K") if isinstance(own, np.ndarray) and own.ndim == table.ndim else None
    *others, values = map((lender := loan.lender)._memory, (*loan.subsets, loan.keys))
    if values is None or any(each is None for each in others):
        return None
    values = values[:, 0] if values.ndim > table.ndim else values[:, None] if values.ndim < table.ndim else values
    for rows in loan.slices:
        values = values[rows]
    note_shown(lender, loan.keys)
    return values


def note_shown(owner: Any, keys: Any) -> None:
    """Note that traced code has an array of a Series, or of some columns, so that it matters who shares them."""
    notes(owner).setdefault(_SHOWN, set()).update(keys or [None])
    for _, loan in _loans_from(owner):
        loan.matters = True


def is_shown(owner: Any, key: Any) -> bool:
    return key in notes(owner).get(_SHOWN, ())


def matters(table: Any) -> bool:
    """Return whether pandas has to know that a table shares with its lender."""
    return bool((loan := notes(table).get(_LOAN)) and loan.matters and loan.lender is not None)


def with_loan(table: Any, recipe: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return a table's recipe, which tells pandas of its loan if that matters."""
    loan = notes(table)[_LOAN] if matters(table) else None
    return (real.borrowing, loan.lender, loan.keys, *recipe) if loan else recipe


def before_writing(lender: Any, key: Any = None) -> None:
    """Refuse a write in place that an array would show, if pandas may copy first for a borrower of any column."""
    if is_shown(lender, key) and _loans_from(lender):
        raise Unsupported("whose memory a slice or a subset shares")


def ended(table: Any, key: Any = None) -> Any:
    """Note that a table, or one of its columns, now shares with no other, and return it."""
    own = [(table, notes(table)[_LOAN])] if _LOAN in notes(table) else []
    for borrower, loan in own + _loans_from(table, key):
        loan.copy, loan.keys = None, () if key is None else tuple(each for each in loan.keys if each != key)
        if not loan.keys:
            del notes(borrower)[_LOAN]
    return table
