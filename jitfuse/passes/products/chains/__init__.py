"""Chains of products and the work between them, which run block by block with their intermediates in cache."""
