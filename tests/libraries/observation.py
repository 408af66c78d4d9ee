"""Runs one call, records all that a caller could see of it, and compares two such records."""

import gc
import sys
import types
import warnings
from collections import Counter

import numpy as np

import jitfuse

_DEEPEST = 6  # levels of a result that are compared
_MOST_ARRAYS = 6  # of the results and of the arguments, whose aliasing is compared
_MOST_OBJECTS = 2_000  # that are searched for a stand-in
_SCALARS = (type(None), bool, int, str, bytes, slice, range, type, np.dtype)


def leaves(value, depth=0):
    if type(value) in (list, tuple, dict) and depth < _DEEPEST:
        for item in value.values() if type(value) is dict else value:
            yield from leaves(item, depth + 1)
    else:
        yield value


def mapped(change, value, depth=0):
    if type(value) in (list, tuple) and depth < _DEEPEST:
        return type(value)(mapped(change, item, depth + 1) for item in value)
    if type(value) is dict and depth < _DEEPEST:
        return {key: mapped(change, item, depth + 1) for key, item in value.items()}
    return change(value)


def _parts(value):
    """Return what an object holds, by name."""
    pandas = sys.modules.get("pandas")
    if isinstance(value, np.ma.MaskedArray):
        return {"mask": np.ma.getmaskarray(value), "data": np.asarray(value.compressed())}
    if isinstance(value, np.ndarray):
        return {"items": value.tolist()} if value.dtype == object else {"data": np.asarray(value)}
    if pandas and isinstance(value, pandas.DataFrame):
        return dict(enumerate(column for _, column in value.items()))
    if pandas and isinstance(value, pandas.Series):
        return {"name": value.name, "index": value.index, "dtype": str(value.dtype), "data": np.asarray(value)}
    if pandas and isinstance(value, pandas.Index):
        return {"dtype": str(value.dtype), "data": np.asarray(value.values)}
    if isinstance(value, dict):
        return {key if isinstance(key, _SCALARS) else position: value[key] for position, key in enumerate(value)}
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return {} if callable(value) or isinstance(value, types.ModuleType) else getattr(value, "__dict__", {})


def contents(value, depth=0):
    """Return a copy of a value as its type and either its data or the contents of its parts."""
    kind = type(value)
    if (kind is np.ndarray and value.dtype != object) or isinstance(value, np.generic | float | complex):
        return kind, np.array(value)
    if isinstance(value, _SCALARS):
        return kind, value
    return kind, {name: contents(part, depth + 1) for name, part in _parts(value).items() if depth < _DEEPEST}


def _wrong_items(want, got):
    """Floats may differ by rounding, which cancellation can magnify: a third of the largest item's digits may go."""
    if want.dtype.kind not in "fc":
        return np.asarray((want != got) & ((want == want) | (got == got)))
    with np.errstate(all="ignore"):
        tolerance = np.abs(want[np.isfinite(want)]).max(initial=0) * np.finfo(want.dtype).eps ** 0.65
        return ~((want == got) | ((want != want) & (got != got)) | (np.abs(want - got) <= tolerance))


def _array_difference(want, got):
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return "dtype or shape", f"{want.dtype}{want.shape} became {got.dtype}{got.shape}"
    if want.dtype.kind == "V":
        return None
    kind, wrong = "value", _wrong_items(want, got)
    if want.dtype.kind == "f" and not wrong.any():
        kind, wrong = "sign of zero", (want == 0) & (got == 0) & (np.signbit(want) != np.signbit(got))
    if not wrong.any():
        return None
    return (
        kind,
        f"{wrong.sum()} of {want.size} {want.dtype}: {want[wrong][:3].tolist()} became {got[wrong][:3].tolist()}",
    )


def _difference(want, got):
    """Return the kind and the text of the first difference between two `contents`, or None."""
    (want_type, want), (got_type, got) = want, got
    if want_type is not got_type:
        return "type", f"{want_type.__name__} became {got_type.__name__}"
    if type(want) is np.ndarray:
        return _array_difference(want, got)
    if type(want) is not dict:
        return None if want == got else ("value", f"{want!r:.100} became {got!r:.100}")
    if list(want) != list(got):
        return "value", f"the parts {list(want)!r:.100} became {list(got)!r:.100}"
    return next(filter(None, map(_difference, want.values(), got.values())), None)


def _stand_in_within(root):
    """Return the type of one of jitfuse's own objects that this object holds, or None."""
    seen, waiting = set(), [root]
    while waiting and len(seen) < _MOST_OBJECTS:
        value = waiting.pop()
        kind = type(value)
        if str(kind.__module__).startswith(f"{jitfuse.__name__}.frontend"):
            return kind
        if id(value) in seen or issubclass(kind, type | types.ModuleType | types.FrameType | types.TracebackType):
            continue
        seen.add(id(value))
        if kind is types.FunctionType:
            waiting += [value.__closure__, value.__defaults__]
        elif kind is not types.GeneratorType:
            waiting += (
                value.ravel().tolist() if kind is np.ndarray and value.dtype == object else gc.get_referents(value)
            )
    return None


def _is_writeable(array):
    """Read the flag itself, since `flags.writeable` warns for the results of `np.broadcast_arrays`."""
    return bool(array.flags.num & 0x400)


class Observation:
    """One call, under a warnings filter with this action."""

    def __init__(self, function, args, kwargs, action):
        self.value = self.error = None
        self.action = action
        with warnings.catch_warnings(record=True) as self.warnings:
            warnings.simplefilter(action)
            try:
                self.value = function(*args, **kwargs)
            except Exception as error:
                self.error = error
        given = [leaf for leaf in leaves((args, kwargs)) if type(leaf) is np.ndarray][:_MOST_ARRAYS]
        results = [leaf for leaf in leaves(self.value) if type(leaf) is np.ndarray][:_MOST_ARRAYS]
        self.aliasing = [[(r is a, np.may_share_memory(r, a)) for a in given] + [_is_writeable(r)] for r in results]
        self.layout = [(r.flags.c_contiguous, r.flags.f_contiguous) for r in results]
        self.stand_in = _stand_in_within([self.value, self.error, args, kwargs])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.result, self.arguments = contents(self.value), contents((args, kwargs))

    def _warnings(self):
        return Counter(f"{w.category.__name__}: {w.message!s:.90} at {w.filename}:{w.lineno}" for w in self.warnings)

    def differences(self, got):
        """Yield the kind and the text of each way in which `got` differs from this call, which ran under "always"."""
        if got.stand_in:
            yield "stand-in", f"a {got.stand_in.__qualname__} got out"
        if type(self.error) is not type(got.error):
            yield "exception", f"{self.error!r:.200} became {got.error!r:.200}"
            return
        if str(self.error) != str(got.error):
            yield "message", f"{self.error!r:.200} became {got.error!r:.200}"
        if found := _difference(self.result, got.result):
            yield found
        elif self.aliasing != got.aliasing:
            yield "aliasing", f"{self.aliasing} became {got.aliasing}"
        elif self.layout != got.layout:
            yield "layout", f"{self.layout} became {got.layout}"
        if found := _difference(self.arguments, got.arguments):
            yield found[0], f"in an argument, {found[1]}"
        want, have = self._warnings(), got._warnings()
        if got.action != "always":
            want, have = Counter(set(want)), Counter(set(have))
        yield from ((f"warning lost under {got.action}", text) for text in want - have)
        yield from (("new warning", text) for text in have - want)
