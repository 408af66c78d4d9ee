"""NumPy programs from eight fields, written with no compiler in mind."""
