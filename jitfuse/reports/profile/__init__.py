"""Measures where a call's time goes, beside NumPy's."""
