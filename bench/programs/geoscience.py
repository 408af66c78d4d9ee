"""Programs from geophysics, terrain analysis and hydrology."""

import numpy as np

G = 6.6743e-11
NEIGHBOURS = [(-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1)]


def landscape(rng: np.random.Generator, rows: int, cols: int) -> np.ndarray:
    """Rough hills on a regional slope, in metres."""
    y, x = np.mgrid[:rows, :cols]
    return 0.8 * y + 40 * np.sin(x / 17) * np.cos(y / 23) + 9 * np.sin((x + y) / 7) + rng.normal(0, 0.4, (rows, cols))


def terrain_attributes(dem: np.ndarray, cell: float, azimuth: float, altitude: float) -> tuple:
    """Slope in degrees, hillshade, curvature and ruggedness of an elevation model."""
    z = np.pad(dem, 1, mode="edge")
    nw, n, ne = z[:-2, :-2], z[:-2, 1:-1], z[:-2, 2:]
    w, e = z[1:-1, :-2], z[1:-1, 2:]
    sw, s, se = z[2:, :-2], z[2:, 1:-1], z[2:, 2:]

    dzdx = ((ne - nw) + 2 * (e - w) + (se - sw)) / (8 * cell)
    dzdy = ((nw - sw) + 2 * (n - s) + (ne - se)) / (8 * cell)
    slope = np.arctan(np.sqrt(dzdx**2 + dzdy**2))
    aspect = np.arctan2(-dzdx, -dzdy)

    zenith = np.radians(90 - altitude)
    shade = np.cos(zenith) * np.cos(slope) + np.sin(zenith) * np.sin(slope) * np.cos(np.radians(azimuth) - aspect)
    shade[shade < 0] = 0

    curvature = -100 * ((e - dem) + (w - dem) + (n - dem) + (s - dem)) / cell**2
    ruggedness = np.sqrt(sum((other - dem) ** 2 for other in (nw, n, ne, w, e, sw, s, se)))
    return np.degrees(slope), shade.astype(np.float32), curvature, ruggedness


def terrain_attributes_inputs(rng: np.random.Generator) -> tuple:
    """A single-precision tile at 10 m, lit from the north-west."""
    return landscape(rng, 700, 800).astype(np.float32), 10.0, 315.0, 35.0


def prism_gravity(stations: np.ndarray, prisms: np.ndarray, density: np.ndarray) -> tuple:
    """Vertical attraction in mGal of buried rectangular prisms, and the sensitivity to each prism."""
    # Axes: station, prism, then the lower and upper face in x, y and depth.
    x = (prisms[None, :, 0:2] - stations[:, None, 0:1])[:, :, :, None, None]
    y = (prisms[None, :, 2:4] - stations[:, None, 1:2])[:, :, None, :, None]
    z = (prisms[None, :, 4:6] - stations[:, None, 2:3])[:, :, None, None, :]
    r = np.sqrt(x**2 + y**2 + z**2)

    corner = z * np.arctan2(x * y, z * r) - x * np.log(r + y) - y * np.log(r + x)
    side = np.array([-1.0, 1.0])
    sign = side[:, None, None] * side[:, None] * side
    kernel = 1e5 * G * (sign * corner).sum(axis=(2, 3, 4))

    return kernel @ density, np.sqrt(np.square(kernel).sum(axis=0))


def prism_gravity_inputs(rng: np.random.Generator) -> tuple:
    """A survey of 300 stations over three layers of blocks."""
    west, south, top = np.mgrid[0:2000:200, 0:2000:200, 100:700:200].reshape(3, -1).astype(float)
    prisms = np.column_stack([west, west + 200, south, south + 200, top, top + 200])
    stations = rng.uniform([0, 0, -30], [2000, 2000, 0], (300, 3))
    return stations, prisms, rng.normal(250, 120, len(prisms))


def sponge(shape: tuple[int, ...], width: int) -> np.ndarray:
    """Damping that absorbs waves at the sides and bottom of the model."""
    ramp = np.exp(-((0.015 * np.arange(width, 0, -1)) ** 2))
    damping = np.ones(shape, dtype=np.float32)
    damping[:, :width] *= ramp
    damping[:, -width:] *= ramp[::-1]
    damping[-width:, :] *= ramp[::-1, None]
    return damping


def shot_gather(vp: np.ndarray, wavelet: np.ndarray, src: tuple[int, int], dx: float, dt: float) -> tuple:
    """Surface recordings of one acoustic shot by fourth-order differences, and the last wavefield."""
    courant2 = (vp[2:-2, 2:-2] * dt / dx) ** 2
    damping = sponge(vp.shape, 20)
    p, p_old = np.zeros_like(vp), np.zeros_like(vp)
    traces = []
    for amplitude in wavelet:
        lap = (
            -5 * p[2:-2, 2:-2]
            + 4 / 3 * (p[1:-3, 2:-2] + p[3:-1, 2:-2] + p[2:-2, 1:-3] + p[2:-2, 3:-1])
            - 1 / 12 * (p[:-4, 2:-2] + p[4:, 2:-2] + p[2:-2, :-4] + p[2:-2, 4:])
        )
        p_new = 2 * p - p_old
        p_new[2:-2, 2:-2] += courant2 * lap
        p_new[src] += amplitude
        p_old, p = p * damping, p_new * damping
        traces.append(p[3, 20:-20:2].copy())
    return np.array(traces), p


def shot_gather_inputs(rng: np.random.Generator) -> tuple:
    """A Ricker wavelet of 18 Hz over four rough layers."""
    vp = np.repeat([1800.0, 2300.0, 2900.0, 3400.0], 25)[:, None] + rng.normal(0, 30, (100, 160))
    a = (np.pi * 18 * (np.arange(300) * 0.0014 - 0.06)) ** 2
    return vp.astype(np.float32), ((1 - 2 * a) * np.exp(-a)).astype(np.float32), (5, 80), 10.0, 0.0014


def flow_accumulation(dem: np.ndarray, runoff: np.ndarray, cell: float) -> tuple:
    """Steepest-descent direction and accumulated runoff of each cell, and the number of pits."""
    nrows, ncols = dem.shape
    direction = np.full(dem.shape, -1, dtype=np.int8)
    flow = runoff * cell**2
    pits = 0
    for index in np.argsort(dem, axis=None)[::-1]:
        row, col = divmod(int(index), ncols)
        steepest, best = 0.0, -1
        for k, (dr, dc) in enumerate(NEIGHBOURS):
            r, c = row + dr, col + dc
            if r < 0 or r >= nrows or c < 0 or c >= ncols:
                continue
            drop = (dem[row, col] - dem[r, c]) / (cell * 2**0.5 if dr and dc else cell)
            if drop > steepest:
                steepest, best = drop, k
        if best >= 0:
            direction[row, col] = best
            dr, dc = NEIGHBOURS[best]
            flow[row + dr, col + dc] += flow[row, col]
        elif 0 < row < nrows - 1 and 0 < col < ncols - 1:
            pits += 1
    return direction, flow, pits


def flow_accumulation_inputs(rng: np.random.Generator) -> tuple:
    """A storm over a small catchment at 30 m."""
    return landscape(rng, 70, 90), rng.gamma(4, 0.005, (70, 90)), 30.0


PROGRAMS = {
    terrain_attributes: terrain_attributes_inputs,
    prism_gravity: prism_gravity_inputs,
    shot_gather: shot_gather_inputs,
    flow_accumulation: flow_accumulation_inputs,
}
