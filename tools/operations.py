"""Writes docs/operations.md from the registry: `python tools/operations.py`."""

import builtins
import copy
import math
import operator
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from jitfuse import nn
from jitfuse.ops import hosted
from jitfuse.ops.core.registry import DEFINITIONS, FOREIGN, Attribute, Member, Method
from jitfuse.ops.elementwise import special
from jitfuse.ops.elementwise.pointwise import Truth
from jitfuse.ops.probes import is_internal
from jitfuse.ops.scalars import python_numbers
from jitfuse.ops.shapes.memory import view_of
from jitfuse.ops.shapes.tables import from_bytes, rows

PAGE = Path(__file__).parent.parent / "docs" / "operations.md"

# Listed whichever NumPy is installed, so that the page does not depend on it.
NEWER = {"cumulative_prod": "2.1", "cumulative_sum": "2.1", "unstack": "2.1", "matvec": "2.2", "vecmat": "2.2"}

_MODULES = {
    "numpy": np, "numpy.linalg": np.linalg, "numpy.fft": np.fft, "numpy.lib.stride_tricks": np.lib.stride_tricks,
    "jitfuse.nn": nn, "operator": operator, "builtins": builtins, "copy": copy, "math": math,
}  # fmt: skip
_GRIDS = ("c_", "mgrid", "ogrid", "r_", "s_", "index_exp")
_UNCOUNTED = ("operator", "ufunc.at", "ufunc.reduceat")

_TEXT = """\
# Operations

{count} functions, methods and attributes compile, besides Python's operators and the methods of ufuncs. Another
{steps} run as NumPy steps. `python tools/operations.py` writes this page.

- A call that **compiles** becomes part of a generated kernel, a matrix product or a view, and fuses with its
  neighbours. Sorts, FFTs and some others become [precompiled routines](analysis.md).
- A **NumPy step** is a call that NumPy or SciPy runs inside the plan. The code around it still compiles, but
  `strict=True` refuses it.
- Any other pure function is evaluated once, while tracing, if its arguments are constants. Otherwise NumPy runs it
  between two [segments](guide.md#the-three-modes).

The dtypes that compile are bool, all integers, float16, bfloat16, float32, float64, complex64 and complex128. A listed
function goes to NumPy if it gets an option that jitfuse does not handle, as in `np.pad(x, 1, "mean")`.
`jitfuse.explain` gives the reason.

## What compiles

| Where | Names |
|---|---|
{compiled}

The methods `outer`, `reduce` and `accumulate` of a two-argument ufunc also compile. A few uses of the functions above
are NumPy steps: a ufunc on a dtype for which jitfuse has no formula, a reduction whose order matters such as
`subtract.reduce`, the spectral norm, and [some cases of quantiles and filters](analysis.md).

## Masks

jitfuse avoids making the array `a[m]` for a boolean mask `m`. Where it can, it does the work on all of `a`, and lets
the mask choose what is stored or reduced. Items outside the mask never raise an error, and never reach a result.

| What is done with `a[m]`, `p[m, 0]` or `image[m]`, if that has one or two axes | How it runs |
|---|---|
| ufuncs, operators, `where`, `clip`, `round`, `astype`, `copy`, `isclose`, `zeros_like` and similar | on all items |
| `x[:, 0]`, `x[:, None]`, `x.real`, and the reductions below with `axis=1` | on all items |
| `a[m] = ...`, `a[m] += ...` | as a `where` |
| `sum`, `prod`, `mean`, `var`, `std`, `max`, `min`, `ptp`, `any`, `all` | as a reduction that skips the other items |
| `count_nonzero`, `nansum`, `linalg.norm` | as a reduction with zeros outside the mask |
| returning it | on all items, with the selection made after the plan |
| anything else, such as `len`, `.shape`, `x[0]`, `np.sort` or `p[:, m]` | on [the selected items](analysis.md) |

The other operands may be scalars, a single row, or selections by the same mask. Two masks count as the same if they
are the same expression of the same values, as in `a[a > 0] = np.log(a[a > 0])`.

Working on all items would be wasteful if the mask selects few. So the plan also gets a version that computes only the
selected rows, if the work takes at least about 15 µs and twice as long as finding those rows. On each call, a fixed
sample of 256 items of the mask decides which version runs. The same holds for a ufunc's `where=`. There is no second
version if arguments that are written overlap, nor after the 16th mask of a plan.

If a `while` loop, or a loop of more than 32 iterations, keeps updating a selection, the items are picked out once,
before the loop. That needs the function's source.

## NumPy steps

| Where | Names |
|---|---|
{hosted}

Any ufunc of another package, such as the rest of `scipy.special`, is a NumPy step too. jitfuse never imports SciPy
itself.
"""


def _place(function: Any) -> tuple[str, str] | None:
    is_for_adapters = is_internal(function)
    if is_for_adapters or function in (python_numbers.carried, from_bytes, rows, view_of):
        return None
    if isinstance(function, Truth):
        return _place(function.function)
    if isinstance(function, Method | Attribute):
        return "ndarray", function.name
    if isinstance(function, Member) and isinstance(function.owner, np.ufunc):
        return (f"ufunc.{function.name}", function.owner.__name__) if function.name in ("at", "reduceat") else None
    if isinstance(function, Member):
        return "numpy", next(name for name in _GRIDS if getattr(np, name) is function.owner)
    name = function.__name__
    return next(where for where, module in _MODULES.items() if getattr(module, name, None) is function), name


def tables() -> tuple[dict[str, set[str]], dict[str, set[str]]]:
    """The names that compile, and those that are NumPy steps, by where they are."""
    compiled: dict[str, set[str]] = {where: set() for where in ("numpy", "ndarray", *_MODULES)}
    steps: dict[str, set[str]] = defaultdict(set)
    for function, definition in DEFINITIONS.items():
        if place := _place(function):
            table = steps if getattr(definition, "__module__", "") == hosted.__name__ else compiled
            table.setdefault(place[0], set()).add(place[1])
    assert all(name in compiled["numpy"] for name in NEWER if hasattr(np, name))
    compiled["numpy"].update(NEWER)
    compiled["scipy.special"] = set(special.COMPILED)
    for name, modules in FOREIGN.items():
        for module in modules:
            compiled.setdefault(module, set()).add(name)
    for where, names in hosted.HOSTED.items():
        steps[where].update(set(names) - compiled.get(where, set()))
    return compiled, steps


def _rows(table: dict[str, set[str]]) -> str:
    def shown(where: str, name: str) -> str:
        return f"`{name}`" + (f" (NumPy {NEWER[name]})" if where == "numpy" and name in NEWER else "")

    cells = {where: ", ".join(shown(where, name) for name in sorted(names)) for where, names in table.items() if names}
    return "\n".join(f"| `{where}` | {names} |" for where, names in cells.items())


def page() -> str:
    compiled, steps = tables()
    return _TEXT.format(
        count=sum(len(names) for where, names in compiled.items() if where not in _UNCOUNTED),
        steps=sum(map(len, steps.values())),
        compiled=_rows(compiled),
        hosted=_rows(steps),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
