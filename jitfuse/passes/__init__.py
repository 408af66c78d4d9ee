"""Rewrites of the graph, one a file. Each takes a graph and gives a new one."""
