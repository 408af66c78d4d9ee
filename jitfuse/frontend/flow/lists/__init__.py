"""Lists of numbers, or of tuples of numbers, that are values of the plan."""
