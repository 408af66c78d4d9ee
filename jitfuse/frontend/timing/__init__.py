"""Finds where the time of a call goes, for reports. Nothing that is compiled depends on it."""
