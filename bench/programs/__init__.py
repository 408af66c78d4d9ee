"""NumPy programs from fifteen fields, written with no compiler in mind."""
