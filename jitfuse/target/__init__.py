"""What this machine, and its oneDNN, can do exactly and fast."""
