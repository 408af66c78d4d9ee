"""A compiled plan as data: its steps, and the memory that they work on."""
