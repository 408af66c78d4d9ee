"""Programs from observational astronomy."""

import math

import numpy as np

ICRS_TO_GALACTIC = np.array(
    [
        [-0.0548755604, -0.8734370902, -0.4838350155],
        [0.4941094279, -0.4448296300, 0.7469822445],
        [-0.8676661490, -0.1980763734, 0.4559837762],
    ]
)
KM_S_PER_AU_YR = 4.740470446
SUN_POSITION = np.array([-8.122, 0.0, 0.0208])  # kpc
SUN_VELOCITY = np.array([12.9, 245.6, 7.78])  # km/s


def local_triad(ra: np.ndarray, dec: np.ndarray) -> tuple:
    """Unit vectors towards each star, and east and north of it."""
    radial = np.column_stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])
    east = np.column_stack([-np.sin(ra), np.cos(ra), np.zeros_like(ra)])
    return radial, east, np.cross(radial, east)


def galactic_kinematics(stars: dict[str, np.ndarray]) -> tuple:
    """Galactocentric radius, cylindrical velocity and angular momentum of stars with good parallaxes."""
    good = stars["parallax"] / stars["parallax_error"] > 5
    radial, east, north = local_triad(np.radians(stars["ra"][good]), np.radians(stars["dec"][good]))
    distance = 1.0 / stars["parallax"][good, np.newaxis]
    motion = stars["pmra"][good, np.newaxis] * east + stars["pmdec"][good, np.newaxis] * north
    velocity = KM_S_PER_AU_YR * distance * motion + stars["rv"][good, np.newaxis] * radial

    x, y, _ = ((distance * radial) @ ICRS_TO_GALACTIC.T + SUN_POSITION).T
    vx, vy, vz = (velocity @ ICRS_TO_GALACTIC.T + SUN_VELOCITY).T
    radius = np.hypot(x, y)
    phi = np.arctan2(y, x)
    v_r = vx * np.cos(phi) + vy * np.sin(phi)
    v_phi = -vx * np.sin(phi) + vy * np.cos(phi)
    cylindrical = np.stack([v_r, v_phi, vz])
    return radius, cylindrical, radius * v_phi, np.cov(cylindrical)


def galactic_kinematics_inputs(rng: np.random.Generator) -> tuple:
    """An all-sky catalogue of 80,000 nearby stars."""
    n = 80_000
    stars = {
        "ra": rng.uniform(0, 360, n),
        "dec": np.degrees(np.arcsin(rng.uniform(-1, 1, n))),
        "parallax": rng.lognormal(0.7, 0.6, n),
        "parallax_error": rng.uniform(0.02, 0.3, n),
        "pmra": rng.normal(0, 12, n),
        "pmdec": rng.normal(-3, 12, n),
        "rv": rng.normal(0, 35, n),
    }
    return (stars,)


def lomb_scargle(t: np.ndarray, mag: np.ndarray, err: np.ndarray, freqs: np.ndarray) -> tuple:
    """Floating-mean periodogram of an unevenly sampled light curve, and the best period."""
    w = err**-2
    w /= w.sum()
    y = mag - np.dot(w, mag)
    yy = np.dot(w, y**2)

    power = np.zeros(len(freqs))
    for i, f in enumerate(freqs):
        phase = 2 * np.pi * f * t
        cos, sin = np.cos(phase), np.sin(phase)
        c, s = np.sum(w * cos), np.sum(w * sin)
        yc = np.sum(w * y * cos)
        ys = np.sum(w * y * sin)
        cc = np.sum(w * cos**2) - c * c
        ss = np.sum(w * sin**2) - s * s
        cs = np.sum(w * cos * sin) - c * s
        power[i] = (ss * yc**2 + cc * ys**2 - 2 * cs * yc * ys) / (yy * (cc * ss - cs**2))

    return power, 1 / freqs[np.argmax(power)]


def lomb_scargle_inputs(rng: np.random.Generator) -> tuple:
    """Two months of photometry of a pulsating star."""
    t = np.sort(rng.uniform(0, 60, 500))
    err = rng.uniform(0.02, 0.08, t.size)
    mag = 14.2 + 0.35 * np.sin(2 * np.pi * t / 0.567) + 0.1 * np.sin(4 * np.pi * t / 0.567) + rng.normal(0, err)
    return t, mag, err, np.linspace(0.1, 3.0, 800)


def calibrate_stack(raw: np.ndarray, darks: np.ndarray, flat: np.ndarray, gain: float, read_noise: float) -> tuple:
    """Reduce CCD exposures and combine them, tapering the weight of cosmic-ray hits."""
    master_dark = np.median(darks.astype(np.float32), axis=0)
    response = flat - master_dark
    response /= response.mean()

    electrons = (raw.astype(np.float32) - master_dark) * gain
    frames = electrons / response
    sky = np.median(frames[:, ::4, ::4], axis=(1, 2), keepdims=True)
    frames -= sky

    reference = np.median(frames, axis=0)
    variance = (np.clip((reference + sky) * response, 0, None) + read_noise**2) / response**2
    z = (frames - reference) / np.sqrt(variance)
    weights = 1 / (variance * (1 + (z / 4) ** 2) ** 2)

    total = weights.sum(axis=0)
    image = (weights * frames).sum(axis=0) / total
    return image, total**-0.5, sky.ravel()


def calibrate_stack_inputs(rng: np.random.Generator) -> tuple:
    """Seven 16-bit exposures of a galaxy, with darks and a flat field."""
    y, x = np.ogrid[-160:160, -160:160]
    vignette = 1 - (x**2 + y**2) / 400_000
    scene = 300 + 4000 * np.exp(-np.hypot(x, 1.7 * y) / 25)
    raw = rng.poisson(scene * vignette, (7, 320, 320)) + rng.normal(500, 4, (7, 320, 320))
    raw[rng.random(raw.shape) < 0.002] += 9000
    darks = rng.normal(500, 4, (5, 320, 320)).astype(np.uint16)
    flat = (500 + rng.poisson(30_000 * vignette)).astype(np.float32)
    return raw.astype(np.uint16), darks, flat, 1.4, 5.6


def eccentric_anomaly(mean: float, e: float) -> float:
    """Solve Kepler's equation by Newton's method."""
    anomaly = mean + e * math.sin(mean) if e < 0.8 else math.pi
    for _ in range(50):
        step = (anomaly - e * math.sin(anomaly) - mean) / (1 - e * math.cos(anomaly))
        anomaly -= step
        if abs(step) < 1e-12:
            break
    return anomaly


def radial_velocity_fit(planets: np.ndarray, times: np.ndarray, rv: np.ndarray, sigma: np.ndarray) -> tuple:
    """Reflex velocity of a star with several planets, and the log likelihood of the measurements."""
    model = np.zeros_like(times)
    for period, k, e, omega, t_peri in planets:
        for i, t in enumerate(times):
            mean = 2 * math.pi * ((t - t_peri) / period % 1.0)
            if e == 0:
                nu = mean
            else:
                half = eccentric_anomaly(mean, e) / 2
                nu = 2 * math.atan2(math.sqrt(1 + e) * math.sin(half), math.sqrt(1 - e) * math.cos(half))
            model[i] += k * (math.cos(nu + omega) + e * math.cos(omega))
    residual = rv - model
    residual -= np.average(residual, weights=sigma**-2)
    return model, -0.5 * np.sum((residual / sigma) ** 2 + np.log(2 * np.pi * sigma**2))


def radial_velocity_fit_inputs(rng: np.random.Generator) -> tuple:
    """Four planets, from circular to very eccentric, over three years."""
    planets = np.array(
        [
            [14.65, 71.4, 0.0, 1.9, 3.1],
            [44.4, 10.2, 0.12, 0.4, 20.7],
            [261.0, 5.1, 0.45, 2.6, 101.3],
            [830.0, 42.0, 0.85, 5.1, 410.9],
        ]
    )
    times = np.sort(rng.uniform(0, 1100, 1500))
    return planets, times, rng.normal(120, 55, times.size), rng.uniform(1, 4, times.size)


PROGRAMS = {
    galactic_kinematics: galactic_kinematics_inputs,
    lomb_scargle: lomb_scargle_inputs,
    calibrate_stack: calibrate_stack_inputs,
    radial_velocity_fit: radial_velocity_fit_inputs,
}
