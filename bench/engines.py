"""How each engine runs a NumPy function at its best. Each gives the function to time and its arguments."""

import functools
import io
import sys


class NoPort(Exception):
    """The engine cannot read NumPy, and the function has no version in PyTorch."""


def _numpy(name, function, args):
    return function, args


def _jitfuse(name, function, args):
    import jitfuse

    return jitfuse.compile(function), [jitfuse.freeze(arg) if type(arg) is dict else arg for arg in args]


def _numba(name, function, args, parallel):
    import numba

    compile_ = numba.njit(parallel=parallel, error_model="numpy")
    helpers = function.__globals__
    helpers.update({key: compile_(f) for key, f in helpers.items() if getattr(f, "__globals__", None) is helpers})
    return compile_(function), args


def jax_convolution(x, w, b, dilation=1, groups=1):
    import jax

    options = {"rhs_dilation": (dilation, dilation), "feature_group_count": groups}
    return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", **options) + b[:, None, None]


def _jax(name, function, args):
    import jax

    jax.config.update("jax_enable_x64", True)
    function.__globals__.update(np=jax.numpy, conv=jax_convolution)
    if type(args[0]) is dict:
        function, args = functools.partial(function, jax.device_put(args[0])), args[1:]
    fixed = [position for position, arg in enumerate(args) if type(arg) is int]
    compiled = jax.jit(function, static_argnums=fixed)
    placed = [arg if type(arg) in (int, float) else jax.device_put(arg) for arg in args]
    return lambda *args: jax.block_until_ready(compiled(*args)), placed


def _port(name, args):
    import torch
    import torch_workloads

    torch.set_grad_enabled(False)
    if name not in torch_workloads.PORTS:
        raise NoPort
    return torch_workloads.Model(name, args[0]).eval(), tuple(map(torch.from_numpy, args[1:]))


def _torch(name, function, args):
    import torch

    try:
        model, tensors = _port(name, args)
    except NoPort:
        return torch.compile(function, dynamic=False), args
    return torch.compile(model, dynamic=False, options={"freezing": True}), tensors


def _onnx(name, args):
    import torch

    (model, tensors), file = _port(name, args), io.BytesIO()
    torch.onnx.export(model, tensors, file, dynamo=False)
    return file.getvalue()


def _onnxruntime(name, function, args):
    import onnxruntime

    session = onnxruntime.InferenceSession(_onnx(name, args))
    names = [each.name for each in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays)))[0], args[1:]


def _openvino(name, function, args):
    sys.modules["openvino_telemetry"] = None  # so that it reports no usage
    import openvino

    core, hints = openvino.Core(), {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(core.read_model(_onnx(name, args)), "CPU", hints).create_infer_request()
    return lambda *arrays: request.infer(arrays, share_inputs=True)[0], args[1:]


# An engine's figure is that of its best variant.
ENGINES = {
    "numpy": [_numpy],
    "numba": [functools.partial(_numba, parallel=False), functools.partial(_numba, parallel=True)],
    "jax": [_jax],
    "torch": [_torch],
    "onnxruntime": [_onnxruntime],
    "openvino": [_openvino],
    "jitfuse": [_jitfuse],
}
