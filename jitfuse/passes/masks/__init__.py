"""Gives work under a mask a route on which it costs about what the mask selects."""
