"""The passes over loops and branches."""
