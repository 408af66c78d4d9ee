"""Times a forward pass of the two example models, each engine in a process of its own, with its peak memory.

The engines take turns, and each gets its best round. The exit status is 1 if an engine's logits are wrong, or if
jitfuse is behind a peer by more than the noise. The peers need torch, onnx, onnxruntime and openvino.
`--published` also needs timm and transformers.
"""

import argparse
import functools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from summary import duration, figure, publish, table
from timing import environment, seconds_a_call

import jitfuse

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import gpt2
import resnet18

ENGINES = {
    "numpy": "NumPy", "jitfuse": "jitfuse", "fastmath": "jitfuse with `fastmath`", "torch.compile": "torch.compile",
    "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO",
}  # fmt: skip
PEERS = ("torch.compile", "onnxruntime", "openvino")
TIMED_ONCE = ("numpy", "torch.compile")  # which are far behind, and slow to start
EXAMPLES = {"resnet18": resnet18, "gpt2": gpt2}
PROMPT = 32  # tokens
TITLES = {"resnet18": "ResNet-18", "gpt2": f"DistilGPT2, {PROMPT} tokens"}
LEVEL = 0.97  # of a peer's speed
TOLERANCE = 1e-3  # of the largest logit


def sample(model):
    rng = np.random.default_rng(0)
    return rng.standard_normal((1, 3, 224, 224), np.float32) if model == "resnet18" else rng.integers(0, 5000, PROMPT)


def in_numpy(model, decorate):
    example, x = EXAMPLES[model], sample(model)
    p = example.load()
    forward = functools.partial(decorate(example.forward), p, x)
    if model != "gpt2":
        return forward
    memory = gpt2.empty_memory(p)
    return lambda: forward(memory)[0]


def in_torch(model):
    import torch_models

    return torch_models.MODELS[model](EXAMPLES[model].load()).eval()


def export(model, path):
    import torch

    inputs = (
        torch.from_numpy(sample(model)),
    )  # of a fixed shape. From opset 20, GELU and layer norm are one node each
    torch.onnx.export(in_torch(model), inputs, path, input_names=["x"], opset_version=20, dynamo=False)


def prepare(model, engine, exported):
    """A function of no arguments that gives the logits."""
    x, threads = sample(model), jitfuse.get_num_threads()
    if engine == "numpy":
        return in_numpy(model, lambda function: function)
    if engine in ("jitfuse", "fastmath"):
        return in_numpy(model, jitfuse.compile(strict=True, fastmath=engine == "fastmath"))
    if engine == "torch.compile":
        import torch

        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        return functools.partial(torch.compile(in_torch(model), options={"freezing": True}), torch.from_numpy(x))
    if engine == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(exported, options)
        return lambda: session.run(None, {"x": x})[0]
    sys.modules["openvino_telemetry"] = None  # without it, OpenVINO reports no usage
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(exported, "CPU", settings).create_infer_request()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)[0]


def measure(model, engine, exported):
    run, start = prepare(model, engine, exported), time.perf_counter()
    logits = np.asarray(run()).ravel().tolist()
    first = time.perf_counter() - start
    (seconds,) = seconds_a_call([run], seconds=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": seconds, "first": first, "peak": peak, "logits": logits}


def published(model):
    """The logits of the model as its publisher's library runs it."""
    import torch

    x, repository = torch.from_numpy(sample(model)), EXAMPLES[model].REPOSITORY
    if model == "resnet18":
        import timm

        return timm.create_model(f"hf-hub:{repository}", pretrained=True).eval()(x).tolist()[0]
    import transformers

    return transformers.GPT2LMHeadModel.from_pretrained(repository).eval()(x[None]).logits[0, -1].tolist()


def in_child(*job):
    cold = environment(JITFUSE_CACHE_DIR=os.devnull)  # so that a first call compiles
    done = subprocess.run([sys.executable, __file__, "--job", *job], capture_output=True, text=True, env=cold)
    if done.returncode:
        print(f"{job[1]:9} {job[2] if job[0] == 'measure' else job[0]:14} failed: {done.stderr.splitlines()[-1:]}")
        return None
    return json.loads(done.stdout.splitlines()[-1])


def best_rounds(model, engines, rounds):
    """Each engine's quickest round, or None if it failed."""
    best = {}
    with tempfile.TemporaryDirectory() as folder:
        exported = f"{folder}/{model}.onnx"
        if {"onnxruntime", "openvino"}.intersection(engines):
            in_child("export", model, exported)
        for number in range(rounds):
            for engine in (engine for engine in engines if not number or (best[engine] and engine not in TIMED_ONCE)):
                if result := in_child("measure", model, engine, exported):
                    print(f"{model:9} {engine:14} {result['seconds'] * 1e3:7.2f} ms", flush=True)
                best[engine] = result and min(result, best.get(engine, result), key=lambda each: each["seconds"])
    return best


def faults_of(model, results):
    """Yield what is wrong: an engine that failed or gave other logits than NumPy, or a peer that is ahead."""
    ours = results.get("jitfuse")
    for engine, result in results.items():
        if not result:
            yield f"{engine} failed on {model}"
        elif plain := results["numpy"]:
            error = abs(np.subtract(plain["logits"], result["logits"])).max()
            print(f"{model:9} {engine:14} logits within {error:.1e}")
            if not error <= TOLERANCE * abs(np.array(plain["logits"])).max():
                yield f"{engine} is wrong on {model}"
        if result and ours and engine in PEERS and result["seconds"] < LEVEL * ours["seconds"]:
            yield f"jitfuse is behind {engine} on {model}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default=",".join(EXAMPLES))
    parser.add_argument("--engines", default=",".join(["jitfuse", *PEERS]), help=f"of {', '.join(ENGINES)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--published", action="store_true", help="compare NumPy's logits with the publisher's")
    parser.add_argument("--job", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        name, *args = options.job
        print(json.dumps({"measure": measure, "export": export, "published": published}[name](*args)))
        return
    engines, rows, faults = list(dict.fromkeys(["numpy", *filter(None, options.engines.split(","))])), [], []
    for model in options.models.split(","):
        results = best_rounds(model, engines, options.rounds)
        faults += faults_of(model, results)
        ours = results.get("jitfuse")
        for engine, result in ((engine, result) for engine, result in results.items() if result):
            times = duration(result["seconds"]), figure(result["seconds"] / ours["seconds"]) if ours else ""
            rows.append(
                [TITLES[model], ENGINES[engine], *times, duration(result["first"]), f"{result['peak'] >> 20} MB"]
            )
        if options.published and results["numpy"] and (logits := in_child("published", model)):
            error = abs(np.subtract(results["numpy"]["logits"], logits)).max()
            print(f"{model:9} the published model's logits are within {error:.1e}", flush=True)
    publish(
        table("Model | Engine | A call: | Times jitfuse's: | First call: | Peak memory:", rows),
        "All engines compute in float32, on the same weights and the same number of threads. ONNX Runtime and OpenVINO"
        " prepare a model when they load it, which is not part of their first call.",
    )
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
