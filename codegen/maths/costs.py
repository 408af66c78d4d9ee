"""Roughly the vector instructions on each function's usual path: the mean of float32 and float64, with FMA."""

COSTS: dict[str, int] = {
    "exp": 16, "exp2": 16, "expm1": 22, "expit": 24,
    "log": 20, "log2": 20, "log10": 22, "log1p": 32, "logaddexp": 52, "logaddexp2": 50,
    "sin": 22, "cos": 24, "tan": 22, "arcsin": 22, "arccos": 25, "arctan": 29, "arctan2": 38,
    "sinh": 28, "cosh": 26, "tanh": 19, "arcsinh": 43, "arccosh": 42, "arctanh": 42,
    "power": 75, "cbrt": 37, "hypot": 17,
    "erf": 45, "erfc": 60,
    "fmod": 16, "nextafter": 15, "ldexp": 23,
}  # fmt: skip
