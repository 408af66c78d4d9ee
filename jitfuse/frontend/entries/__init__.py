"""Compiles a recorded graph to a cache entry, for a whole call or for one segment of it."""
