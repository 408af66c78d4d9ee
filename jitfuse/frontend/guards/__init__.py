"""What a trace assumes of a call, and the scripts with which the runtime tests that on later calls."""
