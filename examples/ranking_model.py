"""A small ranking model, as it is served: one request at a time, or a few."""

import numpy as np

import jitfuse

LENGTHS = np.array([4, 8, 16, 4, 8, 16, 4, 4])  # how many values each categorical feature can have
VALUES = np.concatenate([np.arange(n) for n in LENGTHS])
FIELDS, WIDTH, VOCABULARY = 8, 32, 10_000
PAIRS = np.flatnonzero(np.tri(FIELDS + 1, k=-1))
SHAPES = {
    "shift": (80,), "scale": (80,), "w1": (80 + len(VALUES), WIDTH), "b1": (WIDTH,), "table": (VOCABULARY, WIDTH),
    "w2": (WIDTH + len(PAIRS), 64), "b2": (64,), "w3": (64, 1), "b3": (1,),
}  # fmt: skip


def score(p, counts, rates, categories, ids):
    dense = np.clip(np.nan_to_num((np.hstack([counts, rates]) + p["shift"]) * p["scale"]), -10, 10)
    one_hot = jitfuse.nn.batch_one_hot(categories.astype(np.int64), LENGTHS, VALUES).astype(np.float32)
    bottom = np.maximum(np.hstack([dense, one_hot]) @ p["w1"] + p["b1"], 0)
    vectors = np.concatenate([bottom[:, None], p["table"][ids]], axis=1)
    pairs = (vectors @ vectors.mT).reshape(len(vectors), -1).take(PAIRS, axis=1)
    top = np.maximum(np.hstack([bottom, pairs]) @ p["w2"] + p["b2"], 0)
    return 1 / (1 + np.exp(-(top @ p["w3"] + p["b3"])))


def random_weights(rng):
    """Frozen, so that they are laid out for the products once."""
    return jitfuse.freeze({name: rng.standard_normal(shape, np.float32) / 8 for name, shape in SHAPES.items()})


def random_request(rng, batch):
    counts, rates = (rng.standard_normal((batch, width), np.float32) for width in (50, 30))
    rates[:, ::7] = np.nan  # missing
    categories = rng.integers(0, LENGTHS, (batch, len(LENGTHS))).astype(np.float32)
    return counts, rates, categories, rng.integers(0, VOCABULARY, (batch, FIELDS))


def main():
    rng = np.random.default_rng(0)
    weights, request = random_weights(rng), random_request(rng, batch=20)
    compiled = jitfuse.compile(score, strict=True)
    scores = compiled(weights, *request)
    np.testing.assert_allclose(scores, score(weights, *request), rtol=1e-5)
    print(jitfuse.explain(compiled, weights, *request))
    print("the best three:", np.argsort(-scores[:, 0])[:3])


if __name__ == "__main__":
    main()
