"""What a call leaves behind: its result, and its stores to objects from outside."""
