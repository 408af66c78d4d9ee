"""What a plan's callbacks expect of Python, and what happens when one runs."""
