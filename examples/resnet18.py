"""Classifies a picture with ResNet-18 in plain NumPy. Needs pillow, and huggingface_hub to download the weights."""

import argparse
import sys
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from published import model_file, read_weights

import jitfuse

REPOSITORY = "timm/resnet18.a1_in1k"
Weights = dict[str, np.ndarray]


def windows(x: np.ndarray, size: int, stride: int, fill: float = 0) -> np.ndarray:
    border = (size // 2, size // 2)
    padded = np.pad(x, ((0, 0), (0, 0), border, border), constant_values=fill)
    return sliding_window_view(padded, (size, size), axis=(2, 3))[:, :, ::stride, ::stride]


def conv_norm(p: Weights, x: np.ndarray, conv: str, norm: str, stride: int = 1) -> np.ndarray:
    w = p[f"{conv}.weight"]
    y = np.einsum("nchwij,ocij->nohw", windows(x, w.shape[-1], stride), w, optimize=True)
    scale = p[f"{norm}.weight"] / np.sqrt(p[f"{norm}.running_var"] + 1e-5)
    shift = p[f"{norm}.bias"] - p[f"{norm}.running_mean"] * scale
    return y * scale[:, None, None] + shift[:, None, None]


def block(p: Weights, x: np.ndarray, name: str, stride: int) -> np.ndarray:
    h = np.maximum(conv_norm(p, x, f"{name}.conv1", f"{name}.bn1", stride), 0)
    if stride > 1:
        x = conv_norm(p, x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
    return np.maximum(conv_norm(p, h, f"{name}.conv2", f"{name}.bn2") + x, 0)


def forward(p: Weights, x: np.ndarray) -> np.ndarray:
    """The logits of NCHW images."""
    x = np.maximum(conv_norm(p, x, "conv1", "bn1", stride=2), 0)
    x = windows(x, 3, 2, fill=-np.inf).max(axis=(4, 5))
    for layer in (1, 2, 3, 4):
        x = block(p, x, f"layer{layer}.0", stride=min(layer, 2))
        x = block(p, x, f"layer{layer}.1", stride=1)
    return x.mean(axis=(2, 3)) @ p["fc.weight"].T + p["fc.bias"]


def load(folder: Path | None = None) -> Weights:
    return jitfuse.freeze(read_weights(model_file(REPOSITORY, "model.safetensors", folder), "layer4.1.conv2.weight"))


def read_picture(path: Path) -> np.ndarray:
    """Its central square, scaled and normalised as in training."""
    if not path.is_file():
        sys.exit(f"there is no picture at {path}")
    try:
        from PIL import Image, ImageOps
    except ImportError:
        sys.exit("to read pictures, pip install pillow")
    try:
        square = ImageOps.fit(Image.open(path).convert("RGB"), (236, 236), Image.Resampling.BICUBIC)
    except OSError:
        sys.exit(f"{path} is not a picture")
    pixels = (np.asarray(square)[6:-6, 6:-6] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--weights", type=Path, help=f"a folder with the model.safetensors of {REPOSITORY}")
    parser.add_argument("--plain", action="store_true", help="let NumPy run it")
    options = parser.parse_args()
    picture = read_picture(options.picture)
    run = forward if options.plain else jitfuse.compile(forward, strict=True)
    (logits,) = run(load(options.weights), picture)
    odds = np.exp(logits - logits.max())
    for number in np.argsort(-logits)[:3]:
        print(f"ImageNet class {number}: {odds[number] / odds.sum():.1%}")


if __name__ == "__main__":
    main()
