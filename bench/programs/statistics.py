"""Programs from applied statistics."""

import numpy as np


def ratio_and_error(top: np.ndarray, bottom: np.ndarray) -> tuple:
    """A ratio of means along the last axis, with its linearised standard error."""
    n = top.shape[-1]
    ratio = top.sum(axis=-1, keepdims=True) / bottom.sum(axis=-1, keepdims=True)
    residual = top - ratio * bottom
    error = residual.std(axis=-1, ddof=1) / (np.sqrt(n) * bottom.mean(axis=-1))
    return ratio[..., 0], error


def bootstrap_ratio(revenue: np.ndarray, visits: np.ndarray, draws: int, rng: np.random.Generator) -> tuple:
    """Revenue per visit with its bias, skewness and studentised 95% interval."""
    n = len(revenue)
    estimate, error = ratio_and_error(revenue, visits)
    picks = rng.integers(0, n, size=(draws, n))
    ratios, errors = ratio_and_error(revenue[picks], visits[picks])
    pivots = (ratios - estimate) / errors
    interval = estimate - error * np.quantile(pivots, [0.975, 0.025])
    bias = ratios.mean() - estimate
    centred = ratios - ratios.mean()
    skewness = np.mean(centred**3) / np.mean(centred**2) ** 1.5
    return float(estimate), bias, skewness, interval


def bootstrap_ratio_inputs(rng: np.random.Generator) -> tuple:
    """600 customers, resampled 1,000 times."""
    visits = 1.0 + rng.poisson(4, 600)
    return visits * rng.lognormal(1, 0.7, 600), visits, 1000, rng.spawn(1)[0]


def logistic_regression(features: np.ndarray, outcome: np.ndarray, ridge: float, iterations: int) -> tuple:
    """Coefficients, robust standard errors and deviance by reweighted least squares."""
    standard = (features - features.mean(axis=0)) / features.std(axis=0)
    x = np.column_stack([np.ones(len(outcome)), standard])
    penalty = ridge * np.eye(x.shape[1])
    # The intercept is not shrunk.
    penalty[0, 0] = 0.0
    beta = np.zeros(x.shape[1])
    for _ in range(iterations):
        p = 1.0 / (1.0 + np.exp(-x @ beta))
        information = (x.T * (p * (1.0 - p))) @ x + penalty
        beta += np.linalg.solve(information, x.T @ (outcome - p) - penalty @ beta)
    eta = x @ beta
    p = 1.0 / (1.0 + np.exp(-eta))
    bread = np.linalg.inv((x.T * (p * (1.0 - p))) @ x + penalty)
    scores = x * (outcome - p)[:, None]
    covariance = bread @ (scores.T @ scores) @ bread
    deviance = 2.0 * np.sum(np.logaddexp(0.0, eta) - outcome * eta)
    errors = np.sqrt(np.diag(covariance))
    return beta, errors, deviance


def logistic_regression_inputs(rng: np.random.Generator) -> tuple:
    """8,000 cases with 20 predictors."""
    features = rng.normal(size=(8000, 20))
    return features, (features @ rng.normal(0, 0.3, 20) + rng.logistic(size=8000) > 0).astype(float), 1.0, 6


def isotonic_fit(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The best non-decreasing fit of y on x, by pooling adjacent violators."""
    order = np.argsort(x)
    means = np.empty(len(x))
    masses = np.empty(len(x))
    counts = np.empty(len(x), dtype=int)
    top = 0
    for i in order:
        mean, mass, count = y[i], weights[i], 1
        while top > 0 and means[top - 1] > mean:
            top -= 1
            mean = (mean * mass + means[top] * masses[top]) / (mass + masses[top])
            mass += masses[top]
            count += counts[top]
        means[top] = mean
        masses[top] = mass
        counts[top] = count
        top += 1
    fitted = np.empty_like(y)
    fitted[order] = np.repeat(means[:top], counts[:top])
    return fitted


def isotonic_fit_inputs(rng: np.random.Generator) -> tuple:
    """A noisy dose response of 10,000 points."""
    x = rng.uniform(0, 10, 10_000)
    return x, np.log1p(x) + rng.normal(0, 0.3, len(x)), rng.uniform(0.5, 2, len(x))


PROGRAMS = {
    bootstrap_ratio: bootstrap_ratio_inputs,
    logistic_regression: logistic_regression_inputs,
    isotonic_fit: isotonic_fit_inputs,
}
