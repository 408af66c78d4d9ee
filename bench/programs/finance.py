"""Programs from pricing and trading."""

import numpy as np


def normal_density(x: np.ndarray) -> np.ndarray:
    """The standard normal density."""
    return np.exp(-0.5 * x**2) / np.sqrt(2.0 * np.pi)


def normal_cdf(x: np.ndarray) -> np.ndarray:
    """The standard normal distribution function, to about five decimals."""
    t = 1.0 / (1.0 + 0.33267 * np.abs(x))
    tail = normal_density(x) * t * (0.4361836 + t * (-0.1201676 + t * 0.937298))
    return np.where(x > 0, 1.0 - tail, tail)


def option_greeks(
    spot: float, strike: np.ndarray, expiry: np.ndarray, vol: np.ndarray, is_call: np.ndarray, rate: float
) -> tuple:
    """Prices and sensitivities of a book of European options."""
    sign = np.where(is_call, 1.0, -1.0)
    spread = vol * np.sqrt(expiry)
    d1 = (np.log(spot / strike) + (rate + 0.5 * vol**2) * expiry) / spread
    d2 = d1 - spread
    cash = sign * strike * np.exp(-rate * expiry) * normal_cdf(sign * d2)
    delta = sign * normal_cdf(sign * d1)
    gamma = normal_density(d1) / (spot * spread)
    vega = spot * normal_density(d1) * np.sqrt(expiry)
    theta = -0.5 * vega * vol / expiry - rate * cash
    return spot * delta - cash, delta, gamma, vega, theta


def option_greeks_inputs(rng: np.random.Generator) -> tuple:
    """A book of 100,000 options."""
    n = 100_000
    return 100.0, rng.uniform(60, 150, n), rng.uniform(0.1, 3, n), rng.uniform(0.15, 0.6, n), rng.random(n) < 0.5, 0.03


def asian_basket(
    spots: np.ndarray,
    vols: np.ndarray,
    mixing: np.ndarray,
    strike: float,
    rate: float,
    paths: int,
    rng: np.random.Generator,
) -> tuple:
    """Simulated price and standard error of a one-year call on a basket's weekly average."""
    steps = 52
    dt = 1.0 / steps
    half = paths // 2
    drift = (rate - 0.5 * vols**2) * dt
    prices = np.tile(spots, (2 * half, 1))
    average = np.zeros(2 * half)
    for _ in range(steps):
        shocks = rng.standard_normal((half, len(spots))) @ mixing.T
        shocks = np.concatenate([shocks, -shocks])
        prices *= np.exp(drift + vols * np.sqrt(dt) * shocks)
        average += prices.mean(axis=1) / steps
    payoff = np.exp(-rate) * np.maximum(average - strike, 0.0)
    # Mirrored paths are not independent, so each pair counts as one sample.
    payoff = 0.5 * (payoff[:half] + payoff[half:])
    control = 0.5 * (average[:half] + average[half:])
    control -= spots.mean() * np.exp(rate * dt * np.arange(1, steps + 1)).mean()
    beta = np.mean((payoff - payoff.mean()) * control) / control.var()
    adjusted = payoff - beta * control
    return adjusted.mean(), adjusted.std(ddof=1) / np.sqrt(half)


def asian_basket_inputs(rng: np.random.Generator) -> tuple:
    """Five correlated assets and 8,000 paths."""
    mixing = np.linalg.cholesky(0.4 + 0.6 * np.eye(5))
    return rng.uniform(90, 110, 5), rng.uniform(0.15, 0.4, 5), mixing, 100.0, 0.03, 8000, rng.spawn(1)[0]


def american_puts(spot: float, strikes: np.ndarray, vols: np.ndarray, rate: float, expiry: float, steps: int) -> tuple:
    """Prices and deltas of American puts on a binomial tree."""
    dt = expiry / steps
    discount = np.exp(-rate * dt)
    prices = np.empty(len(strikes))
    deltas = np.empty(len(strikes))
    for k, strike in enumerate(strikes):
        up = np.exp(vols[k] * np.sqrt(dt))
        down = 1.0 / up
        p = (np.exp(rate * dt) - down) / (up - down)
        stock = spot * up ** np.arange(-steps, steps + 1, 2)
        value = np.maximum(strike - stock, 0.0)
        for i in range(steps, 1, -1):
            stock[:i] *= up
            hold = discount * (p * value[1 : i + 1] + (1.0 - p) * value[:i])
            value[:i] = np.maximum(hold, strike - stock[:i])
        # The last step is taken apart because delta needs both nodes.
        deltas[k] = (value[1] - value[0]) / (stock[1] - stock[0])
        prices[k] = max(discount * (p * value[1] + (1.0 - p) * value[0]), strike - spot)
    return prices, deltas


def american_puts_inputs(rng: np.random.Generator) -> tuple:
    """Nine strikes on a tree of 400 steps."""
    return 100.0, np.linspace(80, 120, 9), rng.uniform(0.2, 0.35, 9), 0.04, 1.0, 400


def trend_backtest(close: np.ndarray, fast_span: int, slow_span: int, stop: float, fee: float) -> tuple:
    """Equity curve, trade count and worst drawdown of a trend rule with a trailing stop."""
    equity = np.ones(len(close))
    fast = slow = peak = close[0]
    cash, shares = 1.0, 0.0
    trades = 0
    armed = True
    for t in range(1, len(close)):
        price = close[t]
        fast += 2.0 / (fast_span + 1) * (price - fast)
        slow += 2.0 / (slow_span + 1) * (price - slow)
        if shares > 0.0:
            peak = max(peak, price)
            if price < (1.0 - stop) * peak or fast < slow:
                cash, shares = shares * price * (1.0 - fee), 0.0
                armed = False
        elif fast < slow:
            armed = True
        elif armed and fast > 1.001 * slow:
            cash, shares = 0.0, cash * (1.0 - fee) / price
            peak = price
            trades += 1
        equity[t] = cash + shares * price
    drawdown = 1.0 - equity / np.maximum.accumulate(equity)
    return equity, trades, drawdown.max()


def trend_backtest_inputs(rng: np.random.Generator) -> tuple:
    """Ten years of hourly closes."""
    return 100.0 * np.exp(np.cumsum(rng.normal(2e-5, 0.005, 17_000))), 12, 60, 0.03, 5e-4


PROGRAMS = {
    option_greeks: option_greeks_inputs,
    asian_basket: asian_basket_inputs,
    american_puts: american_puts_inputs,
    trend_backtest: trend_backtest_inputs,
}
