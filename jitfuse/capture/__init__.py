"""Runs a function once on tracers, behind a membrane that sees all it reads and does, and makes cache entries."""
