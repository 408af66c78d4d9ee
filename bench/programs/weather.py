"""Programs from weather models."""

import numpy as np

GRAVITY = 9.81
R_DRY = 287.04
CP = 1004.6
LATENT = 2.501e6


def saturation_pressure(temperature: np.ndarray) -> np.ndarray:
    """Saturation vapour pressure in Pa, blending water and ice below freezing."""
    celsius = temperature - 273.15
    water = 611.2 * np.exp(17.62 * celsius / (243.12 + celsius))
    ice = 611.2 * np.exp(22.46 * celsius / (272.62 + celsius))
    liquid = np.clip((celsius + 23.0) / 23.0, 0.0, 1.0) ** 2
    return liquid * water + (1.0 - liquid) * ice


def moist_diagnostics(temperature: np.ndarray, humidity: np.ndarray, levels: np.ndarray) -> tuple:
    """Relative humidity, equivalent potential temperature, height and column water on pressure levels."""
    p = levels[:, None, None]
    vapour = humidity * p / (0.622 + 0.378 * humidity)
    relative = 100.0 * vapour / saturation_pressure(temperature)
    theta = temperature * (1e5 / p) ** (R_DRY / CP)
    theta_e = theta * np.exp(LATENT * humidity / (CP * temperature))
    virtual = temperature * (1.0 + 0.608 * humidity)
    thickness = R_DRY / GRAVITY * 0.5 * (virtual[1:] + virtual[:-1]) * np.log(p[:-1] / p[1:])
    height = np.zeros_like(temperature)
    height[1:] = np.cumsum(thickness, axis=0)
    water = -np.sum(0.5 * (humidity[1:] + humidity[:-1]) * np.diff(p, axis=0), axis=0) / GRAVITY
    return relative, theta_e, height, water


def moist_diagnostics_inputs(rng: np.random.Generator) -> tuple:
    """A two-degree global grid with 24 levels."""
    levels = np.linspace(1e5, 2e4, 24)
    p = levels[:, None, None]
    temperature = 290.0 * (p / 1e5) ** 0.19 + rng.normal(0, 3, (24, 90, 180))
    humidity = rng.uniform(0.2, 0.9, temperature.shape) * 0.622 * saturation_pressure(temperature) / p
    return temperature.astype(np.float32), humidity.astype(np.float32), levels.astype(np.float32)


def shallow_water(surface: np.ndarray, depth: np.ndarray, coriolis: np.ndarray, dx: float, steps: int) -> tuple:
    """Linear shallow-water flow from rest in a periodic channel, on a staggered grid."""
    ny, nx = surface.shape
    dt = 0.4 * dx / np.sqrt(GRAVITY * depth.max())
    eta = surface.copy()
    u = np.zeros((ny, nx))
    v = np.zeros((ny + 1, nx))
    flux_y = np.zeros_like(v)
    depth_u = 0.5 * (depth + np.roll(depth, 1, axis=1))
    depth_v = 0.5 * (depth[1:] + depth[:-1])
    f = coriolis[:, np.newaxis]
    drag = 1e-6
    for _ in range(steps):
        v_mid = 0.5 * (v[1:] + v[:-1])
        v_at_u = 0.5 * (v_mid + np.roll(v_mid, 1, axis=1))
        u += dt * (f * v_at_u - GRAVITY * (eta - np.roll(eta, 1, axis=1)) / dx - drag * u)
        fu = 0.5 * f * (u + np.roll(u, -1, axis=1))
        # The first and last rows of v are walls.
        v[1:-1] -= dt * (0.5 * (fu[1:] + fu[:-1]) + GRAVITY * (eta[1:] - eta[:-1]) / dx + drag * v[1:-1])
        flux_x = depth_u * u
        flux_y[1:-1] = depth_v * v[1:-1]
        eta -= dt / dx * (np.roll(flux_x, -1, axis=1) - flux_x + flux_y[1:] - flux_y[:-1])
    return eta, u, v


def shallow_water_inputs(rng: np.random.Generator) -> tuple:
    """A bump over an uneven floor."""
    y, x = np.mgrid[-1:1:96j, -2:2:192j]
    return np.exp(-12 * (x**2 + y**2)), rng.uniform(950, 1050, x.shape), np.linspace(8e-5, 1.2e-4, 96), 2e4, 60


def vertical_mixing(theta: np.ndarray, wind: np.ndarray, z: np.ndarray, ground: np.ndarray, dt: float) -> None:
    """Mix heat in place through each column with an implicit step."""
    nz, columns = theta.shape
    dz = np.gradient(z)
    exchange = np.zeros((nz + 1, columns))
    exchange[0] = 1.5e-3 * np.abs(wind[0])
    for k in range(1, nz):
        gap = z[k] - z[k - 1]
        length = 0.4 * z[k] / (1.0 + 0.4 * z[k] / 80.0)
        exchange[k] = (0.1 + length**2 * np.abs(wind[k] - wind[k - 1]) / gap) / gap
    upper = np.zeros((nz + 1, columns))
    rhs = np.empty((nz + 1, columns))
    rhs[0] = ground
    for k in range(nz):
        below = dt * exchange[k] / dz[k]
        above = dt * exchange[k + 1] / dz[k]
        pivot = 1.0 + below + above - below * upper[k]
        upper[k + 1] = above / pivot
        rhs[k + 1] = (theta[k] + below * rhs[k]) / pivot
    theta[-1] = rhs[-1]
    for k in range(nz - 2, -1, -1):
        theta[k] = rhs[k + 1] + upper[k + 1] * theta[k + 1]


def vertical_mixing_inputs(rng: np.random.Generator) -> tuple:
    """2,048 columns of 60 stretched levels."""
    z = 10.0 + 4000.0 * np.linspace(0, 1, 60) ** 1.5
    theta = 288.0 + 0.004 * z[:, None] + rng.normal(0, 0.3, (60, 2048))
    wind = np.log(z / 0.1)[:, None] + rng.normal(0, 0.4, theta.shape)
    return theta, wind, z, rng.normal(290, 2, 2048), 300.0


def snowpack(temperature: np.ndarray, precipitation: np.ndarray, melt_factor: np.ndarray) -> tuple:
    """Daily snow water and runoff at each station from a degree-day model."""
    stations, days = temperature.shape
    stored = np.zeros((stations, days))
    runoff = np.zeros((stations, days))
    for s in range(stations):
        ice = liquid = 0.0
        for d in range(days):
            t = temperature[s, d]
            if t <= -1.0:
                snow_share = 1.0
            elif t >= 3.0:
                snow_share = 0.0
            else:
                snow_share = (3.0 - t) / 4.0
            ice += snow_share * precipitation[s, d]
            liquid += (1.0 - snow_share) * precipitation[s, d]
            melt = min(ice, melt_factor[s] * t) if t > 0.0 else -min(liquid, -0.05 * melt_factor[s] * t)
            ice -= melt
            liquid += melt
            if liquid > 0.1 * ice:
                runoff[s, d] = liquid - 0.1 * ice
                liquid = 0.1 * ice
            stored[s, d] = ice + liquid
    return stored, runoff


def snowpack_inputs(rng: np.random.Generator) -> tuple:
    """Two years at 16 stations."""
    temperature = 3.0 - 12.0 * np.cos(2 * np.pi * np.arange(730) / 365) + rng.normal(0, 4, (16, 730))
    return temperature, rng.gamma(0.8, 8.0, (16, 730)) * (rng.random((16, 730)) < 0.4), rng.uniform(2, 5, 16)


PROGRAMS = {
    moist_diagnostics: moist_diagnostics_inputs,
    shallow_water: shallow_water_inputs,
    vertical_mixing: vertical_mixing_inputs,
    snowpack: snowpack_inputs,
}
