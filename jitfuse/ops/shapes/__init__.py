"""Functions that make, view and join arrays."""
