"""A small classifier of layer classes, with dropout and Adam. Each training step is one plan."""

import time

import numpy as np

import jitfuse


class Dense:
    def __init__(self, rng: np.random.Generator, inputs: int, outputs: int) -> None:
        weights = rng.standard_normal((inputs, outputs)) * np.sqrt(2 / inputs)
        self.params = {"w": weights.astype(np.float32), "b": np.zeros(outputs, np.float32)}
        self.grads = {}

    def forward(self, x: np.ndarray) -> np.ndarray:
        self.x = x
        return x @ self.params["w"] + self.params["b"]

    def backward(self, grad: np.ndarray) -> np.ndarray:
        self.grads["w"] = self.x.T @ grad
        self.grads["b"] = grad.sum(axis=0)
        return grad @ self.params["w"].T


class Relu:
    def forward(self, x: np.ndarray) -> np.ndarray:
        self.positive = x > 0
        return x * self.positive

    def backward(self, grad: np.ndarray) -> np.ndarray:
        return grad * self.positive


class Dropout:
    def __init__(self, rng: np.random.Generator, rate: float) -> None:
        self.rng, self.rate = rng, rate

    def forward(self, x: np.ndarray) -> np.ndarray:
        self.kept = self.rng.random(x.shape, dtype=np.float32) >= self.rate
        return x * self.kept / (1 - self.rate)

    def backward(self, grad: np.ndarray) -> np.ndarray:
        return grad * self.kept / (1 - self.rate)


class Adam:
    def __init__(self, layers: list[Dense], rate: float = 3e-3) -> None:
        self.layers, self.rate, self.t = layers, rate, 0
        self.m = [{name: np.zeros_like(p) for name, p in layer.params.items()} for layer in layers]
        self.v = [{name: np.zeros_like(p) for name, p in layer.params.items()} for layer in layers]

    def step(self) -> None:
        self.t += 1
        for layer, m, v in zip(self.layers, self.m, self.v):
            for name, grad in layer.grads.items():
                m[name] = 0.9 * m[name] + 0.1 * grad
                v[name] = 0.999 * v[name] + 0.001 * grad**2
                scale = np.sqrt(v[name] / (1 - 0.999**self.t)) + 1e-8
                layer.params[name] -= self.rate * m[name] / (1 - 0.9**self.t) / scale


class Network:
    def __init__(self, width: int, classes: int) -> None:
        rng = np.random.default_rng(1)
        first, second, last = Dense(rng, 2, width), Dense(rng, width, width), Dense(rng, width, classes)
        self.layers = [first, Relu(), second, Relu(), Dropout(rng, 0.1), last]
        self.optimiser, self.losses = Adam([first, second, last]), []

    @jitfuse.compile
    def train(self, x: np.ndarray, labels: np.ndarray) -> None:
        if not np.isfinite(x).all():
            raise ValueError("the batch holds NaN or infinity")
        for layer in self.layers:
            x = layer.forward(x)
        odds = np.exp(x - x.max(axis=1, keepdims=True))
        grad, rows = odds / odds.sum(axis=1, keepdims=True), np.arange(len(labels))
        self.losses.append(-np.log(grad[rows, labels]).mean())
        grad[rows, labels] -= 1
        grad /= len(labels)
        for layer in reversed(self.layers):
            grad = layer.backward(grad)
        self.optimiser.step()


def spirals(batches: int, batch: int, classes: int) -> list[tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    labels, radius = rng.integers(classes, size=(batches, batch)), rng.random((batches, batch))
    angle = 2 * np.pi * labels / classes + 5 * radius + 0.15 * rng.standard_normal(radius.shape)
    points = 3 * radius[..., None] * np.stack([np.cos(angle), np.sin(angle)], axis=-1)
    return list(zip(points.astype(np.float32), labels))


def main(width: int = 128, steps: int = 500) -> None:
    batches, seconds, losses = spirals(steps, 64, 3), [], []
    for train in (Network.train.__wrapped__, Network.train, Network.train):
        network, start = Network(width, 3), time.perf_counter()
        for x, labels in batches:
            train(network, x, labels)
        seconds.append(time.perf_counter() - start)
        losses.append((network.losses[0], np.mean(network.losses[-50:])))
    plain, first, fast = seconds
    (before, theirs), (_, ours) = losses[0], losses[-1]
    print(f"{steps} steps; the loss falls from {before:.3f} to {ours:.3f}, and under NumPy to {theirs:.3f}")
    print(f"  {fast:.3f} s against NumPy's {plain:.3f} s ({plain / fast:.1f}x); with compiling {first:.2f} s")


if __name__ == "__main__":
    main()
