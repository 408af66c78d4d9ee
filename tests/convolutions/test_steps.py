"""Generated convolutions among the other steps of a plan: routes, chains, tasks, memory and reports."""

import mmap

import numpy as np
import pytest
from layers import checked, of_kind, whole
from systems import protect

import jitfuse
from jitfuse import freeze, nn
from jitfuse.codegen import cache, jit
from jitfuse.codegen.convolution import emit
from jitfuse.codegen.convolution.kernel import task_count
from jitfuse.codegen.convolution.layer import Axis, Geometry, Layer
from jitfuse.codegen.cpu import Cpu
from jitfuse.ir import evaluate
from jitfuse.reports.profile import work
from jitfuse.target import costs, machine
from jitfuse.target.convolution_tasks import best_schedule
from jitfuse.target.convolutions import Circumstances, best_method


def kinds(steps):
    return [step["kind"] for step in steps]


def inverted_residual(x, expand, depthwise, project):
    h = np.clip(nn.conv2d(x, expand), 0, 6)
    h = np.clip(nn.conv2d(h, depthwise, padding=1, groups=len(depthwise)), 0, 6)
    return nn.conv2d(h, project) + x


def block_arguments(make=whole, side=40):
    return make(1, 24, side, side), *freeze((make(144, 24, 1, 1), make(144, 1, 3, 3), make(24, 144, 1, 1)))


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def test_light_layers_are_one_step_with_no_reorder(threads):
    threads(2)
    steps = checked(inverted_residual, *block_arguments())
    assert set(kinds(steps)) == {"convolution"} and sum(len(step["methods"]) for step in steps) == 3
    assert len(steps) == 1 or machine.host().cpu.vector_bytes == 16  # with short vectors, arithmetic bounds them


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_elementwise_work_is_an_epilogue(dtype):
    def layer(x, w, gate):
        y = nn.conv2d(x, w, padding=2, dilation=2, groups=2)
        return np.where(gate > 0, np.sqrt(abs(y)), np.floor(y / 3) * y)

    args = whole(2, 32, 9, 18, dtype=dtype), freeze(whole(32, 16, 3, 3, dtype=dtype)), whole(9, 1, dtype=np.int8)
    assert kinds(of_kind("convolution", checked(layer, *args))) == ["convolution"]
    assert all("sqrt" not in step["ops"] for step in of_kind("loop", checked(layer, *args)))


@pytest.mark.parametrize("switch", ["direct_convolutions", "gemm"])
def test_switches(switch):
    assert "convolution" not in kinds(checked(inverted_residual, *block_arguments(side=6), disable={switch}))


def test_filters_of_few_channels_stay_loops():
    x, w = whole(1, 3, 40, 40), whole(3, 1, 3, 3)
    assert "convolution" not in kinds(checked(lambda x, w: nn.conv2d(x, w, padding=1, groups=3), x, w))


def test_depthwise_filters_along_one_axis_are_one_loop():
    x, w = whole(2, 64, 200), whole(64, 1, 4)
    assert kinds(checked(lambda x, w: nn.conv1d(x, w, padding=2, groups=64), x, w)) == ["loop"]


def test_the_bits_do_not_depend_on_the_threads(threads):
    def network(x, expand, depthwise, project, w):
        return nn.conv2d(np.maximum(inverted_residual(x, expand, depthwise, project), 0), w, padding=1)

    args, results, plans = (*block_arguments(normal), freeze(normal(64, 24, 3, 3))), [], []
    for count in (1, 64):
        threads(count)
        with cache.cold():
            results.append((compiled := jitfuse.compile(network, strict=True))(*args))
            plans.append(kinds(jitfuse.explain(compiled, *args).to_dict()["steps"]))
            compiled.cache_clear()
    assert results[0].tobytes() == results[1].tobytes()
    assert plans[0].count("convolution") < plans[1].count("convolution")  # so the schedules differed


@pytest.mark.parametrize(
    ("side", "groups", "inputs", "outputs", "taps", "stride"),
    [(224, 1, 3, 64, 7, 2), (56, 1, 64, 64, 3, 1), (7, 1, 512, 512, 3, 1), (14, 1, 256, 512, 1, 2),
     (14, 576, 1, 1, 3, 1), (56, 24, 1, 1, 7, 1), (27, 2, 48, 128, 5, 1), (7, 32, 32, 32, 3, 1)],
)  # fmt: skip
def test_one_image_has_tasks_for_64_threads(side, groups, inputs, outputs, taps, stride):
    axis, cpu = Axis(side, side // stride, taps, stride, 1, taps // 2), machine.host().cpu
    geometry = Geometry(1, groups, inputs, outputs, axis, axis)
    for has_many_zeros, allows_winograd in ((False, False), (True, False), (False, True)):
        given = Circumstances(
            np.dtype("f4"), cpu, True, True, has_many_zeros, allows_winograd, False, False, False, None
        )
        layer = Layer(geometry, best_method(geometry, given))
        assert task_count(layer, best_schedule((layer,), 4, cpu, 64)[0]) >= 64


@pytest.mark.usefixtures("always_generated")
class TestAmongOtherSteps:
    def test_equal_layers_share_a_kernel(self):
        def network(x, weights):
            for w in weights:
                x = np.clip(nn.conv2d(x, w, padding=1, layout="NHWC") + x, -3, 3)
            return x

        args = whole(1, 8, 8, 16), freeze([whole(16, 16, 3, 3, seed=seed) for seed in range(3)])
        assert kinds(checked(network, *args)) == ["convolution"] * 3
        report = jitfuse.explain(network, *args)
        assert len({report.loop_ir(step) for step in (1, 2, 3)}) == 1

    def test_a_value_that_is_also_returned_ends_the_epilogue(self):
        def layers(x, w):
            y = nn.conv2d(x, w, padding=1) + 1
            return y, y.transpose(0, 2, 3, 1) * 2, nn.conv2d(y, w) + y[:, :, 1:-1, 1:-1]

        assert kinds(checked(layers, whole(1, 8, 9, 9), whole(8, 8, 3, 3))).count("convolution") == 2

    def test_a_result_that_meets_its_own_transpose(self):
        def layer(x, w):
            y = nn.conv2d(x, w, padding=1)
            return y - y.transpose(0, 1, 3, 2) * y.max()

        assert "convolution" in kinds(checked(layer, whole(1, 8, 9, 9), whole(8, 8, 3, 3)))

    def test_an_update_in_place_inside_a_loop(self):
        def evolve(x, w, count):
            for _ in range(count):
                x[...] = np.clip(x + nn.conv2d(x, w, padding=1), -2, 2)

        got, want, w = whole(1, 8, 12, 12), whole(1, 8, 12, 12), freeze(whole(8, 8, 3, 3))
        compiled = jitfuse.compile(evolve, strict=True)
        compiled(got, w, 40)
        evolve(want, w, 40)
        np.testing.assert_array_equal(got, want)
        assert "convolution" in str(jitfuse.explain(compiled, got, w, 40).to_dict()["steps"])

    def test_a_long_step_runs_in_pieces_between_which_it_can_hear_a_signal(self, monkeypatch, threads):
        threads(2)
        monkeypatch.setattr(costs, "KERNEL_PIECE_NS", 1)
        x, w = whole(8, 8, 40, 8), freeze(whole(8, 8, 3, 3))
        checked(layer := lambda x, w: nn.conv2d(x, w, padding=1), x, w)
        (plan,) = jitfuse.explain(layer, x, w).plans
        assert any(call.method == "add_kernel" and call.args[4] >= 16 for call in plan.data.instructions)

    def test_swapped_bytes_and_one_axis(self):
        x, w, bias = whole(3, 8, 50).astype(">f4"), whole(12, 8, 5), whole(12).astype(">f4")
        assert "convolution" in kinds(checked(lambda x, w, b: nn.conv1d(x, w, b, stride=2, padding=2), x, w, bias))

    @pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
    def test_nothing_is_read_past_an_array(self, layout):
        def at_end_of_memory(values):
            size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
            memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
            protect(memory.ctypes.data + size, mmap.PAGESIZE)
            array = memory[size - values.nbytes : size].view(values.dtype).reshape(values.shape)
            array[...] = values
            return array

        x = whole(1, 19, 5, 21) if layout == "NCHW" else whole(1, 5, 21, 19)
        args = map(at_end_of_memory, (x, whole(19, 19, 3, 3), whole(19)))
        assert "convolution" in kinds(checked(lambda x, w, b: nn.conv2d(x, w, b, padding=1, layout=layout) + x, *args))

    def test_reports_and_the_evaluator(self):
        args = whole(1, 24, 6, 6), *(np.array(w) for w in block_arguments()[1:])
        report = jitfuse.explain(inverted_residual, *args)
        (plan,) = report.plans
        steps = [step for step in plan.steps if step.kind == "convolution"]
        assert sum(map(work.flops, steps)) >= 2 * 36 * 144 * (24 + 9 + 24)
        assert "phase0" in report.assembly(plan.steps.index(steps[0]) + 1) and "depthwise" in str(report)
        inputs = {node: next(x for x in args if x.shape == node.shape) for node in plan.graph if node.op == "input"}
        got = evaluate.peek(plan.graph.outputs[0].node, inputs)
        np.testing.assert_array_equal(got.transpose(0, 3, 1, 2), inverted_residual(*args))

    def test_code_for_neon(self):
        cpu = Cpu("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}))
        report = jitfuse.explain(inverted_residual, *block_arguments(side=8))
        kernel = next(step for step in report.plans[0].steps if step.kind == "convolution").details["kernel"]
        assert "fmla" in jit.assembly(emit.to_llvm(kernel, cpu), cpu)
