"""Roughly the vector instructions of each function, between those of float32 and float64."""

COSTS: dict[str, int] = {}
