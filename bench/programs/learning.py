"""Networks trained with gradients written out in full."""

import numpy as np


def initial_weights(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """Random weights scaled to keep activations near one."""
    return rng.standard_normal((rows, columns), dtype=np.float32) * rows**-0.5


def softmax(scores: np.ndarray) -> np.ndarray:
    """Probabilities along the last axis."""
    e = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


class Classifier:
    """A two-layer network with its momentum."""

    def __init__(self, rng: np.random.Generator, features: int, hidden: int, classes: int) -> None:
        """Start from random weights and zero biases."""
        self.parameters = [
            initial_weights(rng, features, hidden),
            np.zeros(hidden, dtype=np.float32),
            initial_weights(rng, hidden, classes),
            np.zeros(classes, dtype=np.float32),
        ]
        self.velocities = [np.zeros_like(p) for p in self.parameters]


def classifier_step(model: Classifier, x: np.ndarray, labels: np.ndarray, rate: float, decay: float) -> float:
    """Take one momentum step on a batch, and give the loss before it."""
    w1, b1, w2, b2 = model.parameters
    rows = np.arange(len(x))
    hidden = np.tanh(x @ w1 + b1)
    d_scores = softmax(hidden @ w2 + b2)
    loss = -np.log(d_scores[rows, labels]).mean()
    d_scores[rows, labels] -= 1
    d_scores /= len(x)
    d_hidden = (d_scores @ w2.T) * (1 - hidden**2)
    gradients = [x.T @ d_hidden, d_hidden.sum(axis=0), hidden.T @ d_scores, d_scores.sum(axis=0)]
    for parameter, velocity, gradient in zip(model.parameters, model.velocities, gradients):
        velocity *= 0.9
        velocity -= rate * (gradient + decay * parameter)
        parameter += velocity
    return float(loss)


def classifier_step_inputs(rng: np.random.Generator) -> tuple:
    """A batch of 256 small images."""
    x = rng.standard_normal((256, 784), dtype=np.float32)
    return Classifier(rng, 784, 128, 10), x, rng.integers(0, 10, 256), 0.01, 1e-3


def attention_gradients(x: np.ndarray, target: np.ndarray, w_in: np.ndarray, w_out: np.ndarray, heads: int) -> tuple:
    """Squared-error loss and weight gradients of a causal self-attention block."""
    batch, length, width = x.shape
    size = width // heads
    normed = (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)
    q, k, v = (normed @ w_in).reshape(batch, length, 3, heads, size).transpose(2, 0, 3, 1, 4)
    scores = q @ k.swapaxes(-1, -2) / size**0.5
    weights = softmax(np.where(np.tri(length, dtype=bool), scores, -1e9))
    mixed = (weights @ v).transpose(0, 2, 1, 3).reshape(-1, width)
    error = (x - target).reshape(-1, width) + mixed @ w_out
    d_out = 2 * error / error.size
    d_mixed = (d_out @ w_out.T).reshape(batch, length, heads, size).transpose(0, 2, 1, 3)
    d_weights = d_mixed @ v.swapaxes(-1, -2)
    d_scores = weights * (d_weights - (d_weights * weights).sum(axis=-1, keepdims=True)) / size**0.5
    d_q = d_scores @ k
    d_k = d_scores.swapaxes(-1, -2) @ q
    d_v = weights.swapaxes(-1, -2) @ d_mixed
    d_in = np.stack([d_q, d_k, d_v]).transpose(1, 3, 0, 2, 4).reshape(-1, 3 * width)
    return np.mean(error**2), normed.reshape(-1, width).T @ d_in, mixed.T @ d_out


def attention_gradients_inputs(rng: np.random.Generator) -> tuple:
    """Eight sequences of 64 tokens."""
    x, target = rng.standard_normal((2, 8, 64, 128), dtype=np.float32)
    return x, target, initial_weights(rng, 128, 384), initial_weights(rng, 128, 128), 4


def recurrent_gradients(tokens: np.ndarray, embedding: np.ndarray, w_state: np.ndarray, w_out: np.ndarray) -> tuple:
    """Next-token loss and clipped gradients of a recurrent network, back through time."""
    steps, batch = len(tokens) - 1, tokens.shape[1]
    rows = np.arange(batch)
    states = np.zeros((steps + 1, batch, len(w_state)), dtype=np.float32)
    probabilities = []
    loss = 0.0
    for t in range(steps):
        states[t + 1] = np.tanh(embedding[tokens[t]] + states[t] @ w_state)
        probabilities.append(softmax(states[t + 1] @ w_out))
        loss -= np.log(probabilities[t][rows, tokens[t + 1]]).mean()
    d_embedding, d_state, d_out = np.zeros_like(embedding), np.zeros_like(w_state), np.zeros_like(w_out)
    carried = np.zeros_like(states[0])
    for t in reversed(range(steps)):
        d_scores = probabilities[t]
        d_scores[rows, tokens[t + 1]] -= 1
        d_out += states[t + 1].T @ d_scores
        d_raw = (d_scores @ w_out.T + carried) * (1 - states[t + 1] ** 2)
        np.add.at(d_embedding, tokens[t], d_raw)
        d_state += states[t].T @ d_raw
        carried = d_raw @ w_state.T
    for gradient in (d_embedding, d_state, d_out):
        gradient /= batch
        np.clip(gradient, -5, 5, out=gradient)
    return loss / steps, d_embedding, d_state, d_out


def recurrent_gradients_inputs(rng: np.random.Generator) -> tuple:
    """32 sequences of 50 characters."""
    w_state = 0.7 * initial_weights(rng, 128, 128)
    return rng.integers(0, 65, (51, 32)), initial_weights(rng, 65, 128), w_state, initial_weights(rng, 128, 65)


PROGRAMS = {
    classifier_step: classifier_step_inputs,
    attention_gradients: attention_gradients_inputs,
    recurrent_gradients: recurrent_gradients_inputs,
}
