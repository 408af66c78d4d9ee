"""Times layers of published networks by every route, and checks that the one that jitfuse chooses is the quickest.

Each layer has a bias and a relu, frozen weights and a batch of one. A network's first layer reads channels-first
images, and the others have their channels last, as they do between two convolutions.
"""

import argparse
import functools
import itertools
import math
import statistics
import sys
import time
import types
from typing import NamedTuple
from unittest import mock

import numpy as np
from summary import duration, figure, publish, table
from timing import seconds_a_call

import jitfuse
from jitfuse import nn
from jitfuse.codegen import cache
from jitfuse.passes.convolutions import select

ROUTES = {
    "generated": set(),
    "with zeros": {"zero_skipping"},
    "oneDNN": {"direct_convolutions"},
    "GEMM": {"direct_convolutions", "onednn"},
}
NUMBERS = itertools.count()
LEAST_MEAN, LEAST_EACH = 0.95, 0.7  # of the quickest route's time over that of the chosen one


class Case(NamedTuple):
    network: str
    side: int
    inputs: int
    outputs: int
    taps: int | tuple[int, int] = 3
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    follows_relu: bool = True

    def __str__(self):
        taps = "x".join(map(str, np.broadcast_to(self.taps, 2)))
        others = "".join(
            f" {name[0]}{n}" for name in ("stride", "dilation", "groups") if (n := getattr(self, name)) > 1
        )
        return f"{self.network} {self.side}² {self.inputs}>{self.outputs} {taps}{others}"


CASES = [
    Case("ResNet", 224, 3, 64, 7, 2, follows_relu=False),
    Case("ResNet", 56, 64, 64, follows_relu=False),
    Case("ResNet", 56, 64, 64),
    Case("ResNet", 56, 64, 128, stride=2),
    Case("ResNet", 28, 128, 128),
    Case("ResNet", 14, 256, 256),
    Case("ResNet", 14, 256, 512, stride=2),
    Case("ResNet", 7, 512, 512),
    Case("ResNet", 56, 256, 64, 1),
    Case("ResNet", 14, 256, 1024, 1),
    Case("ResNet", 32, 16, 16),
    Case("ResNeXt", 56, 128, 128, groups=32),
    Case("ResNeXt", 28, 256, 256, groups=32),
    Case("ResNeXt", 14, 512, 512, groups=32),
    Case("ResNeXt", 7, 1024, 1024, groups=32),
    Case("MobileNetV2", 224, 3, 32, stride=2, follows_relu=False),
    Case("MobileNetV2", 112, 32, 32, groups=32),
    Case("MobileNetV2", 112, 96, 96, stride=2, groups=96),
    Case("MobileNetV2", 56, 24, 144, 1, follows_relu=False),
    Case("MobileNetV2", 56, 144, 24, 1),
    Case("MobileNetV2", 14, 384, 384, groups=384),
    Case("MobileNetV2", 7, 960, 160, 1),
    Case("EfficientNet", 28, 240, 240, 5, groups=240, follows_relu=False),
    Case("ConvNeXt", 224, 3, 96, 4, 4, follows_relu=False),
    Case("ConvNeXt", 56, 96, 96, 7, groups=96, follows_relu=False),
    Case("VGG", 224, 3, 64, follows_relu=False),
    Case("VGG", 112, 64, 128, follows_relu=False),
    Case("VGG", 28, 512, 512),
    Case("U-Net", 256, 32, 32),
    Case("U-Net", 64, 256, 128, follows_relu=False),
    Case("DeepLab", 33, 256, 256, dilation=2),
    Case("DeepLab", 33, 320, 256, dilation=12),
    Case("Inception", 17, 128, 192, (1, 7)),
    Case("Inception", 35, 48, 64, 5),
    Case("AlexNet", 27, 96, 256, 5, groups=2),
    Case("YOLO", 40, 128, 128, follows_relu=False),
    Case("DenseNet", 28, 128, 32),
    Case("SRCNN", 128, 32, 3, 5),
    Case("LeNet", 28, 1, 6, 5, follows_relu=False),
    Case("LeNet", 14, 6, 16, 5),
]


def layer_of(case, dtype):
    """Return a function and its arguments. A pointwise layer has a depthwise one after it, as it has in a network."""
    rng, taps = np.random.default_rng(0), np.broadcast_to(case.taps, 2).tolist()
    layout = "NCHW" if case.inputs <= 3 else "NHWC"
    padding = [case.dilation * (n // 2) * (n % 2) for n in taps]
    shape = [{"N": 1, "C": case.inputs}.get(axis, case.side) for axis in layout]
    w = rng.standard_normal((case.outputs, case.inputs // case.groups, *taps))
    arrays = w / w[0].size ** 0.5, rng.standard_normal(case.outputs), rng.standard_normal((case.outputs, 1, 3, 3))

    def layer(x, w, bias, depthwise):
        x = np.maximum(x, 0) if case.follows_relu else x
        y = np.maximum(nn.conv2d(x, w, bias, case.stride, padding, case.dilation, case.groups, layout), 0)
        return nn.conv2d(y, depthwise, padding=1, groups=case.outputs, layout=layout) if case.taps == 1 else y

    return layer, (rng.standard_normal(shape).astype(dtype), *jitfuse.freeze([a.astype(dtype) for a in arrays]))


def route_of(compiled, args):
    """Return the methods or kinds of the steps that multiply."""
    steps = jitfuse.explain(compiled, *args).to_dict()["steps"]
    heavy = [step for step in steps if step["kind"] in ("convolution", "onednn", "gemm")] or steps[-1:]
    return tuple(name for step in heavy for name in step.get("methods", [step["kind"]]))


def prepared(layer, args, route, fastmath):
    """Compile a copy of a layer that shares no plan with another. Return a call of it, and the route that it takes."""
    code = layer.__code__.replace(co_name=f"layer_{next(NUMBERS)}")
    layer = types.FunctionType(code, layer.__globals__, closure=layer.__closure__)
    compiled = jitfuse.compile(layer, strict=True, fastmath=fastmath, disable=ROUTES.get(route, ()))
    rule = select.is_worth_generating if route == "chosen" else lambda *_: True
    with mock.patch.object(select, "is_worth_generating", rule), cache.cold():
        compiled(*args)
        return functools.partial(compiled, *args), route_of(compiled, args)


def measure(case, dtype, fastmath):
    """Return the name of the chosen route, and the seconds of that and of each of `ROUTES`."""
    layer, args = layer_of(case, dtype)
    calls, names = zip(*(prepared(layer, args, route, fastmath) for route in ("chosen", *ROUTES)))
    want = layer(*args)
    if wrong := [name for call, name in zip(calls, names) if not np.allclose(call(), want, 1e-4, 1e-4)]:
        sys.exit(f"{case}: the result of {wrong[0][0]} is wrong")
    time.sleep(0.15 * (jitfuse.get_num_threads() > 1))  # until the threads of NumPy's BLAS stop spinning
    distinct = dict(zip(names, calls))
    seconds = dict.fromkeys(distinct, math.inf)
    for _ in range(3):  # a route that seems well behind is timed again, in case that was a noisy spell
        times = seconds_a_call(list(distinct.values()), seconds=0.06, rounds=4)
        seconds = {name: min(seconds[name], own) for name, own in zip(distinct, times)}
        if min(seconds.values()) > 0.9 * seconds[names[0]]:
            break
    return names[0][0], [seconds[name] for name in names]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="comma-separated words, of which a layer's name must have one")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float64"])
    parser.add_argument("--fastmath", action="store_true")
    options = parser.parse_args()
    print(f"{'microseconds a call':36}{'chosen':>21}" + "".join(f"{name:>12}" for name in ROUTES) + "  GFLOP/s")
    networks, shares = {}, []
    for case in (case for case in CASES if any(word in str(case) for word in options.only.split(","))):
        route, (chosen, *others) = measure(case, options.dtype, options.fastmath)
        flops = 2 * (case.side // case.stride) ** 2 * case.outputs * case.inputs // case.groups
        flops *= np.broadcast_to(case.taps, 2).prod()
        times = "".join(f"{seconds * 1e6:12.1f}" for seconds in (chosen, *others))
        print(f"{case!s:36}{route:>9}{times}{flops / chosen / 1e9:9.0f}", flush=True)
        networks.setdefault(case.network, []).append((chosen, dict(zip(ROUTES, others))["oneDNN"]))
        shares.append(min(chosen, *others) / chosen)
    rows = [
        (name, len(own), duration(sum(t for t, _ in own)), figure(statistics.geometric_mean(b / a for a, b in own)))
        for name, own in networks.items()
    ]
    mean, least = statistics.geometric_mean(shares), min(shares)
    publish(
        table("Network | Layers: | Their time: | Gain over oneDNN alone:", rows),
        f"Over these {len(shares)} layers, the route that jitfuse chooses has {mean:.0%} of the speed of the quickest "
        f"one on average, and {least:.0%} at worst.",
    )
    return int(mean < LEAST_MEAN or least < LEAST_EACH)


if __name__ == "__main__":
    sys.exit(main())
