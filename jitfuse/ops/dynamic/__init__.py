"""Values whose type, identity or size the data decide."""
