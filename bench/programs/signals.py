"""Programs from audio and signal processing."""

import numpy as np


def voice(rng: np.random.Generator, samples: int) -> np.ndarray:
    """A pulsing harmonic tone in noise, sampled at 16 kHz."""
    t = np.arange(samples) / 16_000
    tone = sum(np.sin(2 * np.pi * 140 * k * t) / k for k in range(1, 8))
    return 0.4 * tone * np.sin(9 * t) ** 2 + rng.normal(0, 0.02, samples)


def mel_filters(bands: int, size: int, rate: int) -> np.ndarray:
    """Triangular filters evenly spaced in pitch."""
    top = 2595 * np.log10(1 + rate / 1400)
    edges = 700 * (10 ** (np.linspace(0, top, bands + 2)[:, None] / 2595) - 1)
    frequency = np.fft.rfftfreq(size, 1 / rate)
    rising = (frequency - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - frequency) / (edges[2:] - edges[1:-1])
    return np.maximum(0, np.minimum(rising, falling))


def mel_cepstrum(audio: np.ndarray, rate: int, bands: int, keep: int) -> np.ndarray:
    """Normalised cepstral features of each frame, with their slopes."""
    size, hop = 400, 160
    emphasised = np.append(audio[0], audio[1:] - 0.97 * audio[:-1])
    starts = np.arange(0, len(audio) - size + 1, hop)
    frames = emphasised[starts[:, None] + np.arange(size)] * np.hanning(size)
    power = np.abs(np.fft.rfft(frames, 512)) ** 2 / 512
    energies = np.log(power @ mel_filters(bands, 512, rate).T + 1e-10)
    cepstrum = energies @ np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(keep)))
    cepstrum = (cepstrum - cepstrum.mean(axis=0)) / cepstrum.std(axis=0)
    return np.hstack([cepstrum, np.gradient(cepstrum, axis=0)])


def mel_cepstrum_inputs(rng: np.random.Generator) -> tuple:
    """Ten seconds of sound."""
    return voice(rng, 160_000), 16_000, 40, 13


def linear_prediction(frames: np.ndarray, order: int) -> tuple:
    """Prediction coefficients and gain of each frame, by recursion on its autocorrelation."""
    count, size = frames.shape
    window = np.hamming(size)
    coefficients = np.zeros((count, order + 1))
    gains = np.empty(count)
    for f in range(count):
        x = frames[f] * window
        r = np.empty(order + 1)
        for lag in range(order + 1):
            r[lag] = np.dot(x[lag:], x[: size - lag])
        # A noise floor keeps the recursion well conditioned.
        error = r[0] * 1.0001
        a = coefficients[f]
        a[0] = 1.0
        for m in range(1, order + 1):
            reflection = -np.dot(a[:m], r[m:0:-1]) / error
            a[1 : m + 1] += reflection * a[:m][::-1]
            error *= 1.0 - reflection**2
        gains[f] = np.sqrt(error)
    return coefficients, gains


def linear_prediction_inputs(rng: np.random.Generator) -> tuple:
    """Three seconds in frames of 20 ms."""
    return voice(rng, 48_000).reshape(150, 320), 16


class EchoFilter:
    """An adaptive filter that carries its taps and history between blocks."""

    def __init__(self, taps: int, step: float) -> None:
        """Start with no knowledge of the room."""
        self.weights = np.zeros(taps)
        self.history = np.zeros(taps - 1)
        self.step = step


def cancel_echo(state: EchoFilter, far: np.ndarray, microphone: np.ndarray) -> tuple:
    """Subtract the echo from one block by normalised least mean squares, and give the gain in dB."""
    taps = len(state.weights)
    line = np.concatenate([state.history, far])
    clean = np.empty_like(microphone)
    for n in range(len(far)):
        recent = line[n : n + taps]
        clean[n] = microphone[n] - state.weights @ recent
        state.weights += state.step * clean[n] / (recent @ recent + 1e-3) * recent
    state.history = line[-(taps - 1) :].copy()
    return clean, 10 * np.log10(np.sum(microphone**2) / np.sum(clean**2))


def cancel_echo_inputs(rng: np.random.Generator) -> tuple:
    """A quarter of a second in a small room."""
    far = rng.normal(0, 0.3, 4000)
    room = rng.normal(0, 0.2, 128) * np.exp(-np.arange(128) / 25)
    return EchoFilter(128, 0.3), far, np.convolve(far, room)[:4000] + rng.normal(0, 0.01, 4000)


def compress_dynamics(audio: np.ndarray, rate: int, threshold: float, ratio: float, knee: float) -> tuple:
    """Turn down loud passages with a soft knee, and give the deepest cut in dB."""
    attack = np.exp(-1.0 / (0.005 * rate))
    release = np.exp(-1.0 / (0.08 * rate))
    slope = 1.0 - 1.0 / ratio
    level = 20 * np.log10(np.abs(audio) + 1e-6)
    out = np.empty_like(audio)
    cut = deepest = 0.0
    for n in range(len(audio)):
        over = level[n] - threshold
        if over <= -knee / 2:
            target = 0.0
        elif over < knee / 2:
            target = slope * (over + knee / 2) ** 2 / (2 * knee)
        else:
            target = slope * over
        memory = attack if target > cut else release
        cut = memory * cut + (1.0 - memory) * target
        if cut > deepest:
            deepest = cut
        out[n] = audio[n] * 10.0 ** (-cut / 20)
    return out, deepest


def compress_dynamics_inputs(rng: np.random.Generator) -> tuple:
    """One second of sound."""
    return voice(rng, 16_000), 16_000, -18.0, 4.0, 6.0


PROGRAMS = {
    mel_cepstrum: mel_cepstrum_inputs,
    linear_prediction: linear_prediction_inputs,
    cancel_echo: cancel_echo_inputs,
    compress_dynamics: compress_dynamics_inputs,
}
