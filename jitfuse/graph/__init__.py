"""The dataflow graph: its nodes, printer, verifier, and an evaluator that uses NumPy."""
