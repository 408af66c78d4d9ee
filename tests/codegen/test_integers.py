"""Divisions and tests for overflow are exact for single numbers and vectors, with a variable or a constant operand."""

import ctypes

import numpy as np
import pytest

from jitfuse.codegen import builder, cache, cpu, jit
from jitfuse.codegen.arithmetic import compute
from jitfuse.ir.evaluate import elementwise
from jitfuse.ir.node import OVERFLOWS, Elementwise

HOST = cpu.host_cpu()
EDGES = [0, 1, 2, 3, 7, 65521, 2**31, 3037000499, 3037000500, 2**50, 2**62, 2**63 // 3, 2**63 // 3 + 1, 2**63 - 1]
VALUES = np.array([*EDGES, *(-edge for edge in EDGES[1:]), -(2**63)])
CONSTANTS = [0, 3, -3, 65521, 2**63 - 1, -(2**63)]
CASES = [(op, np.int64) for op in OVERFLOWS]
CASES += [(op, dtype) for op in ("floor_divide", "remainder") for dtype in (np.int64, np.uint64, np.int32, np.uint8)]


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize(("op", "dtype"), CASES)
def test_an_operation_on_integers_is_exact(op, dtype, lanes):
    a, b = (np.ascontiguousarray(grid).ravel() for grid in np.meshgrid(*[VALUES.astype(dtype)] * 2))
    constants, result = np.array(CONSTANTS).astype(dtype), np.dtype(bool if op in OVERFLOWS else dtype)
    out, module = np.empty((1 + 2 * len(constants), len(a)), result), builder.Module(HOST)
    fn = module.function()
    into, *inputs = (fn.argument(position, array.dtype) for position, array in enumerate((out, a, b)))

    def pairs(x, y, fixed):
        return [(x, y), *((x, each) for each in fixed), *((each, y) for each in fixed)]

    with fn.loop(0, len(a), lanes) as i:
        loaded = (pointer.at(i).load(lanes) for pointer in inputs)
        for row, args in enumerate(pairs(*loaded, [fn.const(each, a.dtype) for each in constants])):
            into.at(i + row * len(a)).store(compute(op, result, *args).spread(lanes))
    library = cache.linked(jit.object_code(str(module), HOST), HOST, 1)
    entry = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)(library.addresses[0])
    entry((ctypes.c_void_p * 3)(*(array.ctypes.data for array in (out, a, b))), 0, 1)
    node = Elementwise((), a.shape, result, op=op)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(out, [elementwise(node, *args) for args in pairs(a, b, constants)])
