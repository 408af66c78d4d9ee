"""Bounds on the compiler's time and memory. Past one, NumPy runs the call, with the reason on record."""

PLANS = 128  # a function; past this the least recently used is evicted
PLAN_BYTES = 64 << 20  # of the constants in a function's plans, and again in its segments' plans
LEAST_PLANS = 4  # the most recently used stay, however large they are
TRACES = 256  # a function, and one more for every `CALLS_A_TRACE` calls
CALLS_A_TRACE = 10_000
GRAPH_NODES = 12_000
APPENDED_ITEMS = 5_000  # by one rolled loop
GUARDS = 30_000
NESTING = 32  # of tuples, lists and dicts in one another
CALL_DEPTH = 60
PINNED_VALUES = 16  # of one number or index array that decides a shape or an option
OUTCOMES = 8  # plans of a function that test the data
LATE_GUARDS = 32  # a plan
SEGMENT_OPERATIONS = 20_000  # remembered for a function, over all its paths
SEGMENT_PLANS = 256  # a function
STATEMENTS = 50_000  # that are traced to capture a call's control flow
LOOP_PLANS = 16  # of a loop that is compiled by itself
