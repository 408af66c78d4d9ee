"""Rolls the `for` loops of a trace that follows one path, from bytecode alone."""
