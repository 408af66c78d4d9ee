"""Builds the runtime's plan from its data and the machine code of its kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jitfuse import _runtime
from jitfuse.base import distributions
from jitfuse.base.loading import LOADING
from jitfuse.ir.native import ufunc_named
from jitfuse.ir.node import Shape
from jitfuse.plan import gpu_steps
from jitfuse.plan.data import HostCall, PlanData
from jitfuse.plan.onednn_steps import native_step
from jitfuse.target import onednn

if TYPE_CHECKING:
    from jitfuse import _cuda
    from jitfuse.codegen.linker import Library


def _may_be(expected: Shape, shape: tuple[int, ...]) -> bool:
    """Return whether a shape agrees with those of the expected extents that are constants."""
    return len(shape) == len(expected) and all(type(n) is not int or n == m for n, m in zip(expected, shape))


def _callable(call: HostCall) -> Callable[..., Any]:
    """Return what the runtime calls for a host step."""
    function, positions = call.function, [position for position, _, _ in call.results]
    if call.draws:  # its second result is whether it raised
        return (lambda *operands: function(*operands)[1]) if positions == [1] else function
    quietly = np.errstate(all="ignore")(function)

    def used_results(*arrays: Any) -> tuple[Any, ...]:
        results = quietly(*arrays)
        used = tuple([results[position] for position in positions])
        for (_, shape, dtype), result in zip(call.results, used):  # copying would broadcast or cast it unseen
            if result.dtype != dtype or (result.shape != shape and not _may_be(shape, result.shape)):
                raise RuntimeError(
                    f"{call.op} ({call.source}) gave {result.dtype}{list(result.shape)}, but "
                    f"{dtype}{list(shape)} when jitfuse traced it; call it outside the compiled function"
                )
        return used

    return used_results


def link(data: PlanData, libraries: Sequence[Library], on_gpu: _cuda.Plan | None = None) -> _runtime.Plan:
    """Return the runtime's plan, given the code of each of the data's kernels."""
    constants, first = list(data.constants), len(data.inputs) + len(data.results)
    for number, name in data.addresses:
        address = id(ufunc_named(name)) if "." in name else distributions.function_address(name)
        constants[number] = np.array(address, np.int64)
    primitives = {}
    for call, ((buffer, _), *_) in (args for method, args in data.instructions if method == "add_onednn"):
        primitives[buffer] = native_step(call)
        constants[buffer - first] = np.array([primitives[buffer].address], np.uintp)
    for _, callees, ((buffer, _), *_), *_ in (args for method, args in data.instructions if method == "add_chain"):
        constants[buffer - first] = np.array([libraries[n].addresses[phase] for n, phase in callees], np.uintp)
    plan = _runtime.Plan(len(data.inputs), data.results, constants, data.arena_bytes, data.releases_gil)
    if on_gpu:
        plan.set_device(on_gpu.address, on_gpu)
    for method, args in data.instructions:
        match method, args:
            case "add_kernel", (kernel, phase, places, threaded, pieces, tasks):
                plan.add_kernel(libraries[kernel].addresses[phase], places, threaded, libraries[kernel], pieces, tasks)
            case "add_chain", (kernel, callees, places, pieces, tasks):
                owners = [libraries[kernel], *(libraries[callee] for callee, _ in callees)]
                plan.add_kernel(libraries[kernel].addresses[0], places, True, owners, pieces, tasks)
            case "begin_nest", (kernel, places, pieces, generators):
                plan.begin_nest(libraries[kernel].addresses[0], places, libraries[kernel], pieces, generators)
            case "add_host", (call, operands, results, sizes):
                plan.add_host(_callable(call), operands, results, sizes, call.draws, call.fills)
            case "add_callback", (call, operands, results, sizes):
                used = [position for position, _, _ in call.results]
                plan.add_host(functools.partial(call.function, used), operands, results, sizes, False, False)
            case "add_routine", (name, places):  # which shares its work among threads itself
                plan.add_kernel(_runtime.ROUTINES[name], places, False, None)
            case "add_onednn", (call, places):
                plan.add_kernel(onednn.library().KERNEL, places, bool(call.cuts), primitives[places[0][0]])
            case "add_launch", (launch, places):
                step = gpu_steps.launch_step(launch)
                plan.add_device_step(step.address, places, step)
            case "add_gpu_draw", (draw, operands):
                with LOADING:
                    from jitfuse.plan.gpu_draws import DrawOnGpu
                plan.add_host(DrawOnGpu(draw), operands, [], [], True, False)
            case "add_library", (call, places):
                with LOADING:
                    from jitfuse.plan.nvidia.steps import library_step
                step = library_step(call, data.inputs_overlap)
                plan.add_device_step(step.address, places, step)
            case _:
                getattr(plan, method)(*args)
    return plan
