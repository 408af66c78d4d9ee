"""Times a forward pass of the two example models, each engine in a process of its own, with its peak memory.

The peers need torch, onnx, onnxruntime and openvino. `--published` also needs timm and transformers.
"""

import argparse
import functools
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import seconds_a_call

import jitfuse

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import gpt2
import resnet18

ENGINES = ("numpy", "jitfuse", "fastmath", "torch.compile", "onnxruntime", "openvino")
EXAMPLES = {"resnet18": resnet18, "gpt2": gpt2}
PROMPT = 32  # tokens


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

    torch.onnx.export(in_torch(model), (torch.from_numpy(sample(model)),), path, input_names=["x"], dynamo=False)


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
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino.Core().compile_model(exported, "CPU", settings)
    return lambda: compiled(x)[0]


def measure(model, engine, exported):
    run, start = prepare(model, engine, exported), time.perf_counter()
    logits = np.asarray(run()).ravel().tolist()
    first = time.perf_counter() - start
    (seconds,) = seconds_a_call([run], seconds=2)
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
    done = subprocess.run([sys.executable, __file__, "--job", *job], capture_output=True, text=True)
    if done.returncode:
        print(f"{job[1]:9} {job[2] if job[0] == 'measure' else job[0]:14} failed: {done.stderr.splitlines()[-1:]}")
        return None
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default=",".join(EXAMPLES))
    parser.add_argument("--engines", default=",".join(ENGINES[1:]), help="to time beside NumPy")
    parser.add_argument("--published", action="store_true", help="compare NumPy's logits with the publisher's")
    parser.add_argument("--job", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        name, *args = options.job
        print(json.dumps({"measure": measure, "export": export, "published": published}[name](*args)))
        return
    engines = ["numpy", *filter(None, options.engines.split(","))]
    for model in options.models.split(","):
        with tempfile.TemporaryDirectory() as folder:
            exported, plain = f"{folder}/{model}.onnx", None
            if {"onnxruntime", "openvino"}.intersection(engines):
                in_child("export", model, exported)
            for engine in engines:
                if not (result := in_child("measure", model, engine, exported)):
                    if plain is None:
                        sys.exit(1)
                    continue
                plain = np.array(result["logits"]) if plain is None else plain
                print(
                    f"{model:9} {engine:14} {result['seconds'] * 1e3:7.1f} ms, first call {result['first']:5.1f} s, "
                    f"peak {result['peak'] / 2**20:5.0f} MB, logits within {abs(plain - result['logits']).max():.1e}",
                    flush=True,
                )
        if options.published and (logits := in_child("published", model)):
            print(f"{model:9} the published model's logits are within {abs(plain - logits).max():.1e}", flush=True)


if __name__ == "__main__":
    main()
