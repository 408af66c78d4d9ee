"""The example models, shrunk and with made-up weights, so that nothing is downloaded."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest

import jitfuse


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module


def save(folder, shapes):
    rng, header, data = np.random.default_rng(0), {}, b""
    for name, shape in shapes.items():
        items = rng.standard_normal(shape, np.float32).tobytes()
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data := data + items)]}
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)


def test_gpt2_gives_the_same_tokens(example, tmp_path):
    layers = {"attn.c_attn": (64, 192), "attn.c_proj": (64, 64), "mlp.c_fc": (64, 8), "mlp.c_proj": (8, 64)}
    layers = {f"h.0.{name}": shape for name, shape in (layers | {"ln_1": (64,), "ln_2": (64,)}).items()}
    shapes = {"wte.weight": (50, 64), "wpe.weight": (32, 64)}
    for name, shape in (layers | {"ln_f": (64,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    save(tmp_path, shapes)
    gpt2 = example("gpt2")
    weights, compiled = gpt2.load(tmp_path), jitfuse.compile(gpt2.forward, strict=True)
    assert gpt2.generate(compiled, weights, [7, 3], 29) == gpt2.generate(gpt2.forward, weights, [7, 3], 29)
    assert compiled.cache_info().misses == 5


def test_bad_input_ends_with_its_cause(example, tmp_path):
    resnet18 = example("resnet18")
    with pytest.raises(SystemExit, match="no picture at"):
        resnet18.read_picture(tmp_path / "cat.png")
    with pytest.raises(SystemExit, match=r"no model\.safetensors in"):
        resnet18.load(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"not weights")
    with pytest.raises(SystemExit, match="not a whole safetensors file"):
        resnet18.load(tmp_path)
    save(tmp_path, {"other": (2,)})
    with pytest.raises(SystemExit, match="another model"):
        resnet18.load(tmp_path)
