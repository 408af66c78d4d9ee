"""What every room uses: errors, options, counters, limits and frozen arrays."""
