"""Runs a function on `Array`s and evaluates the graph with NumPy: definitions alone, with no capture or code."""

import types

import numpy as np

from jitfuse.ir import evaluate
from jitfuse.ir.graph import Output
from jitfuse.ir.verify import verify
from jitfuse.ops.core.array import Array, Weak, from_caller
from jitfuse.ops.core.program import CallersStorage, Program
from jitfuse.ops.core.registry import DEFINITIONS, Member, call


class Routed:
    """Stands for `np`, or something in it, so that calls which NumPy would not hand to an `Array` reach ours too."""

    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        if name == "dtype" and isinstance(self.target, type):  # so that it still names a dtype
            return np.dtype(self.target)
        value = getattr(self.target, name)
        if isinstance(self.target, np.ufunc) and callable(value):
            return Routed(Member(self.target, name)) if Member(self.target, name) in DEFINITIONS else value
        if type(value).__hash__ is None:
            return value
        is_ours = value in DEFINITIONS or Member(value, "__getitem__") in DEFINITIONS
        return Routed(value) if is_ours or isinstance(value, types.ModuleType) else value

    def __eq__(self, other):
        return self.target == other

    def __hash__(self):
        return hash(self.target)

    def __instancecheck__(self, value):
        return isinstance(value, self.target)

    def __call__(self, *args, **kwargs):
        return call(self.target, *args, **kwargs)

    def __getitem__(self, key):
        return call(Member(self.target, "__getitem__"), key)


def _routed(function):
    if not isinstance(function, types.FunctionType) or function.__module__.startswith(("numpy", "scipy")):
        return Routed(function) if function in DEFINITIONS else function
    names = function.__globals__ | {"np": Routed(np)}
    clone = types.FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
    clone.__kwdefaults__ = function.__kwdefaults__
    return clone


def _mapped(convert, value):
    if not isinstance(value, list | tuple):
        return convert(value)
    items = [_mapped(convert, item) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def _view(base, array):
    interface = {
        "data": (base.ctypes.data + array.offset, not array.writeable),
        "shape": array.shape,
        "strides": array.strides,
        "typestr": f"|V{array.itemsize}",
        "version": 3,
    }
    return np.asarray(types.SimpleNamespace(keep=base, __array_interface__=interface)).view(array.dtype)


def traced(function, *args):
    """The program that `function(*args)` records, and what it returns. Python floats are parameters."""
    program, inputs = Program(pin=lambda slot: None, is_guarded=lambda: False, allows_reruns=lambda: True), {}
    with program.active():
        for slot, arg in enumerate(args):
            if isinstance(arg, np.ndarray | np.generic) and id(arg) not in inputs:
                inputs[id(arg)] = from_caller(slot, arg)
            elif type(arg) is float:
                inputs[id(arg)] = Weak(float, program.number(slot, arg), lambda arg=arg: arg, lambda low, high: None)
        result = _routed(function)(*(inputs.get(id(arg), arg) for arg in args))
        program.commit()
    return program, result


def evaluated(function, *args, then=None):
    """`function(*args)`, with its views rebuilt from their strides. With `then`, its graph runs on those arguments."""
    program, result = traced(function, *args)
    args, arrays = args if then is None else then, {}
    _mapped(lambda value: type(value) is Array and arrays.setdefault(id(value), value), result)
    fresh = list({a.storage: None for a in arrays.values() if not isinstance(a.storage, CallersStorage)})
    program.graph.outputs = [Output(storage.value, storage.order) for storage in fresh]
    verify(program.graph)
    values = evaluate.run(program.graph, [np.asarray(a) if isinstance(a, np.generic | float) else a for a in args])
    bases = {s: v.transpose(s.order).copy().transpose(np.argsort(s.order).astype(int)) for s, v in zip(fresh, values)}

    def real(array):
        base = np.asarray(bases[array.storage] if array.storage in bases else args[array.storage.slot])
        value = _view(base, array) if array.is_view else base
        return value.item() if array.is_python else value[()] if array.is_scalar else value

    made = {key: real(array) for key, array in arrays.items()}
    return _mapped(lambda value: made.get(id(value), value), result)
