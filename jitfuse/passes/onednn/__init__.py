"""The passes that hand products to oneDNN: `select` makes the nodes, and `operands` lays out what they read."""
