"""Finds where a program should have the decorator.

An observer times the program's functions as it runs, and saves snapshots of a few calls. Each hot function is then
tried on its snapshots in a sandboxed process, and the placement with the shortest predicted job is chosen.
"""
