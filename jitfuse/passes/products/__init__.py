"""The passes over matrix products and convolutions that generated code runs."""
