"""Products to oneDNN steps: `select` makes the nodes, `operands` lays out what they read, `step` builds primitives."""
