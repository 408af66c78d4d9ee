"""Bounds on the compiler's memory and recursion. Its time is bounded by `frontend/account.py`."""

PLANS = 128  # of a function, or of a loop that is compiled by itself; past this the least recently used is evicted
PLAN_BYTES = 64 << 20  # of the constants in a function's plans, and again in its segments' plans
LEAST_PLANS = 4  # the most recently used stay, however large they are
GRAPH_NODES = 12_000
STATEMENTS = 50_000  # that are traced to capture a call's control flow
APPENDED_ITEMS = 5_000  # by one rolled loop
GUARDS = 30_000
NESTING = 32  # of tuples, lists and dicts in one another
CALL_DEPTH = 60
PINNED_VALUES = 16  # of one number or index array that decides a shape or an option
OUTCOMES = 8  # plans of a function that test the data
LATE_GUARDS = 32  # a plan
SEGMENT_OPERATIONS = 20_000  # remembered for a function, over all its paths
SEGMENT_PLANS = 256  # a function
