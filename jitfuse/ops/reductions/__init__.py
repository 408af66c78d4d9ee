"""Reductions and scans, and the statistics that are built on them."""
