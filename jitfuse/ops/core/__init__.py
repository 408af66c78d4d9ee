"""Arrays under construction, the primitives on them, and the registry of definitions."""
