"""Python's own ints and floats, when only the plan knows their values."""
