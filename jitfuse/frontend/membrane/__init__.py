"""The boundary between traced code and the real objects outside it."""
