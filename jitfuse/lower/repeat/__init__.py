"""Repeats: one generated function where the turns are light, and otherwise steps that the runtime runs in turn."""
