"""Finds and reads the files of a published model, in a folder or on the Hugging Face hub."""

import json
import sys
from pathlib import Path

import numpy as np


def model_file(repository: str, name: str, folder: Path | None) -> Path:
    if folder is not None:
        if not (folder / name).is_file():
            sys.exit(f"there is no {name} in {folder}")
        return folder / name
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        sys.exit(f"to download {repository}, pip install huggingface_hub; or name a folder with --weights")
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # the hub's client raises those of several libraries
        sys.exit(f"cannot download {name} of {repository}: {type(error).__name__}")


def read_weights(path: Path, required: str) -> dict[str, np.ndarray]:
    """The float32 arrays of a safetensors file, which must have one named `required`."""
    try:
        data = np.memmap(path, np.uint8, "r").view(np.ndarray)
        start = 8 + int(data[:8].view("<u8")[0])
        entries = json.loads(data[8:start].tobytes())
        weights = {
            name.removeprefix("transformer."): data[start:][slice(*entry["data_offsets"])]
            .view("<f4")
            .reshape(entry["shape"])
            for name, entry in entries.items()
            if entry.get("dtype") == "F32"
        }
    except (OSError, ValueError, KeyError, AttributeError):
        sys.exit(f"{path} is not a whole safetensors file")
    if required not in weights:
        sys.exit(f"{path} holds another model: it has no float32 {required}")
    return weights
