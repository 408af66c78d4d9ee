"""The pass that applies users' rules."""
