"""Continues a prompt with DistilGPT2 in plain NumPy. Needs tokenizers, and huggingface_hub to download the weights."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from published import model_file, read_weights

import jitfuse

REPOSITORY = "distilbert/distilgpt2"
HEAD_SIZE = 64
Weights = dict[str, np.ndarray]
Memory = list[tuple[np.ndarray, np.ndarray]]  # for each layer, the keys and the values at every position


def linear(p: Weights, x: np.ndarray, name: str) -> np.ndarray:
    return x @ p[f"{name}.weight"] + p[f"{name}.bias"]


def layer_norm(p: Weights, x: np.ndarray, name: str) -> np.ndarray:
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * p[f"{name}.weight"] + p[f"{name}.bias"]


def gelu(x: np.ndarray) -> np.ndarray:
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def attend(queries: np.ndarray, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    q, k, v = (a.reshape(len(a), -1, HEAD_SIZE).transpose(1, 0, 2) for a in (queries, keys, values))
    is_earlier = np.tri(len(queries), len(keys), len(keys) - len(queries), dtype=bool)
    scores = np.where(is_earlier, q @ k.transpose(0, 2, 1) / HEAD_SIZE**0.5, -np.inf)
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return (odds / odds.sum(axis=-1, keepdims=True) @ v).transpose(1, 0, 2).reshape(queries.shape)


def forward(p: Weights, tokens: np.ndarray, memory: Memory) -> tuple[np.ndarray, Memory]:
    """The logits of the next token, and the memory with these tokens in it. Its length soon becomes a symbol."""
    x, longer = p["wte.weight"][tokens] + p["wpe.weight"][len(memory[0][0]) + np.arange(len(tokens))], []
    for layer, earlier in enumerate(memory):
        q, *new = np.split(linear(p, layer_norm(p, x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn"), 3, axis=-1)
        keys, values = (np.concatenate(pair) for pair in zip(earlier, new))
        longer.append((keys, values))
        x = x + linear(p, attend(q, keys, values), f"h.{layer}.attn.c_proj")
        hidden = gelu(linear(p, layer_norm(p, x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc"))
        x = x + linear(p, hidden, f"h.{layer}.mlp.c_proj")
    return p["wte.weight"] @ layer_norm(p, x[-1], "ln_f"), longer


def empty_memory(p: Weights) -> Memory:
    shape, layers = (0, p["wte.weight"].shape[1]), sum(name.endswith("ln_1.weight") for name in p)
    return [(np.zeros(shape, np.float32), np.zeros(shape, np.float32)) for _ in range(layers)]


def generate(run: Callable[..., tuple[np.ndarray, Memory]], p: Weights, prompt: list[int], count: int) -> list[int]:
    """The prompt and then, `count` times, the likeliest token."""
    tokens, memory = list(prompt), empty_memory(p)
    for _ in range(count):
        logits, memory = run(p, np.array(tokens[len(memory[0][0]) :]), memory)
        tokens.append(int(logits.argmax()))
    return tokens


def load(folder: Path | None = None) -> Weights:
    weights = read_weights(model_file(REPOSITORY, "model.safetensors", folder), "wte.weight")
    return jitfuse.freeze({name: array for name, array in weights.items() if not name.endswith(".attn.bias")})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=30, help="how many to add")
    parser.add_argument(
        "--weights", type=Path, help=f"a folder with model.safetensors and tokenizer.json of {REPOSITORY}"
    )
    parser.add_argument("--plain", action="store_true", help="let NumPy run it")
    options = parser.parse_args()
    weights = load(options.weights)
    try:
        from tokenizers import Tokenizer
    except ImportError:
        sys.exit("to read the prompt, pip install tokenizers")
    tokenizer = Tokenizer.from_file(str(model_file(REPOSITORY, "tokenizer.json", options.weights)))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from tokenizers 1.0 on
    prompt, most = tokenizer.encode(options.prompt).ids, len(weights["wpe.weight"])
    if not prompt or not 0 <= options.tokens <= most - len(prompt):
        sys.exit(f"the prompt must not be empty, and with what is added must have at most {most} tokens")
    run = forward if options.plain else jitfuse.compile(forward)
    print(tokenizer.decode(generate(run, weights, prompt, options.tokens)))


if __name__ == "__main__":
    main()
