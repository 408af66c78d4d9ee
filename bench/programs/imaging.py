"""Programs from image processing."""

import numpy as np


def scene(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """A noisy grey image of flat tiles, between 0 and 1."""
    tiles = np.kron(rng.uniform(0.1, 0.9, (height // 16, width // 16)), np.ones((16, 16)))
    return np.clip(tiles + rng.normal(0, 0.03, tiles.shape), 0, 1).astype(np.float32)


def blur(image: np.ndarray) -> np.ndarray:
    """Smooth with a separable five-tap binomial filter."""
    p = np.pad(image, 2, mode="reflect")
    rows = p[:-4] + 4 * p[1:-3] + 6 * p[2:-2] + 4 * p[3:-1] + p[4:]
    return (rows[:, :-4] + 4 * rows[:, 1:-3] + 6 * rows[:, 2:-2] + 4 * rows[:, 3:-1] + rows[:, 4:]) / 256


def corner_response(image: np.ndarray, k: float) -> tuple:
    """Corner strength and edge coherence from the structure tensor."""
    gx = np.zeros_like(image)
    gy = np.zeros_like(image)
    across = image[:, 2:] - image[:, :-2]
    down = image[2:] - image[:-2]
    gx[1:-1, 1:-1] = (across[:-2] + 2 * across[1:-1] + across[2:]) / 8
    gy[1:-1, 1:-1] = (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]) / 8
    xx, yy, xy = blur(gx * gx), blur(gy * gy), blur(gx * gy)
    trace = xx + yy
    response = xx * yy - xy**2 - k * trace**2
    response[response < 0] = 0
    coherence = np.hypot(xx - yy, 2 * xy) / (trace + 1e-6)
    return response / response.max(), coherence


def corner_response_inputs(rng: np.random.Generator) -> tuple:
    """One video frame."""
    return scene(rng, 480, 640), 0.05


def to_lab(rgb: np.ndarray) -> np.ndarray:
    """Convert sRGB to L*a*b*."""
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    matrix = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]], dtype=rgb.dtype)
    xyz = linear @ matrix.T / matrix.sum(axis=1)
    f = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz * (841 / 108) + 4 / 29)
    x, y, z = f[..., 0], f[..., 1], f[..., 2]
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], axis=-1)


def colour_difference(reference: np.ndarray, sample: np.ndarray) -> tuple:
    """The map and mean of the perceived colour difference between two images."""
    first, second = to_lab(reference), to_lab(sample)
    change = first - second
    chroma = np.linalg.norm(first[..., 1:], axis=-1)
    d_chroma = chroma - np.linalg.norm(second[..., 1:], axis=-1)
    d_hue_squared = np.maximum(change[..., 1] ** 2 + change[..., 2] ** 2 - d_chroma**2, 0)
    total = change[..., 0] ** 2 + (d_chroma / (1 + 0.045 * chroma)) ** 2
    total += d_hue_squared / (1 + 0.015 * chroma) ** 2
    distance = np.sqrt(total)
    return distance, distance.mean()


def colour_difference_inputs(rng: np.random.Generator) -> tuple:
    """Two colour images."""
    return tuple(np.dstack([scene(rng, 384, 512) for _ in range(3)]) for _ in range(2))


def divergence(field: np.ndarray) -> np.ndarray:
    """Backward-difference divergence of a two-component field."""
    out = field[0] + field[1]
    out[1:] -= field[0, :-1]
    out[:, 1:] -= field[1, :, :-1]
    return out


def total_variation_denoise(noisy: np.ndarray, weight: float, iterations: int) -> np.ndarray:
    """Remove noise and keep edges by primal-dual iteration."""
    step = 0.35
    image = noisy.copy()
    ahead = noisy.copy()
    dual = np.zeros((2, *noisy.shape), dtype=noisy.dtype)
    for _ in range(iterations):
        dual[0, :-1] += step * np.diff(ahead, axis=0)
        dual[1, :, :-1] += step * np.diff(ahead, axis=1)
        dual /= np.maximum(1.0, np.sqrt((dual**2).sum(axis=0)) / weight)
        previous = image
        image = (image + step * (divergence(dual) + noisy)) / (1.0 + step)
        ahead = 2 * image - previous
    return image


def total_variation_denoise_inputs(rng: np.random.Generator) -> tuple:
    """One scanner slice."""
    return scene(rng, 256, 256), 0.08, 40


def chamfer_distance(mask: np.ndarray, spacing: float) -> np.ndarray:
    """Approximate distance from each pixel to the mask, in two raster passes."""
    height, width = mask.shape
    diagonal = np.sqrt(2.0)
    # A border saves testing for the edges.
    d = np.full((height + 2, width + 2), float(height + width))
    d[1:-1, 1:-1][mask] = 0.0
    for y in range(1, height + 1):
        for x in range(1, width + 1):
            straight = min(d[y - 1, x], d[y, x - 1]) + 1.0
            slanted = min(d[y - 1, x - 1], d[y - 1, x + 1]) + diagonal
            d[y, x] = min(d[y, x], straight, slanted)
    for y in range(height, 0, -1):
        for x in range(width, 0, -1):
            straight = min(d[y + 1, x], d[y, x + 1]) + 1.0
            slanted = min(d[y + 1, x + 1], d[y + 1, x - 1]) + diagonal
            d[y, x] = min(d[y, x], straight, slanted)
    distance = d[1:-1, 1:-1] * spacing
    # Two passes overestimate oblique distances by about this much on average.
    return distance / 1.055


def chamfer_distance_inputs(rng: np.random.Generator) -> tuple:
    """Scattered markers in a microscope crop."""
    return rng.random((96, 128)) < 0.005, 0.65


PROGRAMS = {
    corner_response: corner_response_inputs,
    colour_difference: colour_difference_inputs,
    total_variation_denoise: total_variation_denoise_inputs,
    chamfer_distance: chamfer_distance_inputs,
}
