"""Runs a function on `Array`s and evaluates the graph with NumPy: definitions alone, with no capture or code."""

import numpy as np

from jitfuse.graph import evaluate
from jitfuse.graph.graph import Output
from jitfuse.graph.verify import verify
from jitfuse.ops.array import Array, Weak, from_caller
from jitfuse.ops.program import CallersStorage, Program


def evaluated(function, *args):
    """`function(*args)`, with its views rebuilt from their strides. Python floats are parameters."""
    program = Program(pin=lambda slot: None, is_guarded=lambda: False)
    with program.active():
        traced = [
            from_caller(slot, arg)
            if isinstance(arg, np.ndarray | np.generic)
            else Weak(arg, program.number(slot, arg), lambda low, high: None)
            if type(arg) is float
            else arg
            for slot, arg in enumerate(args)
        ]
        result = function(*traced)
        program.commit()
    arrays = []

    def collect(value):
        if isinstance(value, list | tuple):
            for item in value:
                collect(item)
        elif type(value) is Array:
            arrays.append(value)

    collect(result)
    fresh = list({a.storage: None for a in arrays if not isinstance(a.storage, CallersStorage)})
    program.graph.outputs = [Output(storage.value, storage.order) for storage in fresh]
    verify(program.graph)
    values = evaluate.run(program.graph, [np.asarray(a) if isinstance(a, np.generic | float) else a for a in args])
    bases = {s: v.transpose(s.order).copy().transpose(np.argsort(s.order).astype(int)) for s, v in zip(fresh, values)}

    def real(value):
        if isinstance(value, list | tuple):
            items = [real(item) for item in value]
            return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
        if type(value) is not Array:
            return value
        base = bases[value.storage] if value.storage in bases else args[value.storage.slot]
        if not value.is_view:
            return base[()] if value.is_scalar else np.asarray(base)
        base = np.asarray(base)

        class View:
            keep = base
            __array_interface__ = {
                "data": (base.ctypes.data + value.offset, not value.writeable),
                "shape": value.shape,
                "strides": value.strides,
                "typestr": value.dtype.str,
                "version": 3,
            }

        return np.asarray(View())[()] if value.is_scalar else np.asarray(View())

    return real(result)
