"""Lists, deques, dicts and sets that are values of the plan."""
