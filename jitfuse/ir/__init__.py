"""The graph IR: its typed nodes, printer, verifier, and an evaluator that uses NumPy."""
