"""Divides a graph into groups, each of which becomes one step of the plan."""
