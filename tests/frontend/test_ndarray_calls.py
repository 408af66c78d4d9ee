"""Calling the class `np.ndarray` makes an empty array, or with a buffer a view."""

import numpy as np
from parity import data, one_plan, same_behaviour, thrice


@one_plan
def test_an_array_from_its_class_is_an_empty_one(jit):
    def fill(x):
        out = np.ndarray(x.shape, dtype=np.float32)
        out[:] = x + 1
        return out, isinstance(out, np.ndarray), type(out) is np.ndarray

    return thrice(jit(fill), data(3, 4))


@one_plan
def test_the_type_of_an_array_is_still_the_class_itself(jit):
    def distinct(*args):
        return all(type(x) is np.ndarray for x in args), any(type(x) in (int, str) for x in args), np.unique(*args)

    return thrice(jit(distinct), data(40))


@same_behaviour
def test_one_with_a_buffer_is_a_view(jit):
    def through_view(x, raw):
        view, other = np.ndarray((2, 2), x.dtype, x), np.ndarray(2, np.uint8, buffer=raw)
        view[1] += 1
        other[0] += 1
        return x * 2, view

    compiled, x, raw = jit(through_view), data(6), bytearray(2)
    return [compiled(x, raw) for _ in range(3)], x, bytes(raw)
