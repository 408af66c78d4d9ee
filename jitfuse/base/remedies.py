"""Every remedy that a report can give, and the reasons that each is for.

The tests apply each remedy to a program, and check that the program then compiles and gives the same result.
"""

from __future__ import annotations

import enum
import functools
import re

NO_REMEDY = "there is no remedy, and it runs at its usual speed"
NOTHING_TO_GAIN = "there is nothing to gain on this line, unless the program can do with less of this work"

_REPORTS = r"a call of (\S*\.)?(print|log|debug|info|warn|warning|error|write|flush|set_description|set_postfix)\b"


class Remedy(enum.Enum):
    """A change to a program, after a pattern for the reasons that call for it. The first that matches is given."""

    def __init__(self, pattern: str, text: str) -> None:
        self.pattern, self.text = pattern, text

    # The function itself
    GENERATOR = (
        r"^a generator or coroutine function",
        "move the work for one item into a function of its own, and decorate that",
    )
    DISABLED = r"^JITFUSE_DISABLE is set", "unset it"
    CLASS = r"^a class$", "decorate its methods instead"
    NO_ARRAY_WORK = r"^the function does no array work", "decorate the function whose loop calls it, or pass it arrays"
    NO_SOURCE = r"has no source", "put the function in a file or in a notebook's cell that is not under %%time"
    INNER_CLASS = r"defines a class|^making a class", "define the class outside the function"
    FRAME = (
        r"uses (eval|exec|locals|vars|globals)\(\)",
        "write that as ordinary code, which uses the variables themselves",
    )
    INNER_DECORATOR = r"^a call of jitfuse\.compile", "use the decorator on only one of the two functions"
    RECURSION = r"\ba recursion\b", "write it as a loop"
    MATCH = r"`match` statement", "write it with `if` and `elif`"
    ERRSTATE = (
        r"np\.errstate asks for",
        'give np.errstate only "ignore" or "warn", and test the result with np.isfinite',
    )

    # Its data
    LOOKUP = (
        r"^getitem of an array of (dtype [<>|]?[US]\d|strings)",
        "return the positions, and look up the strings outside the decorated function",
    )
    STRINGS = (
        r"dtype [<>|]?[US]\d|made from str|an array of strings",
        "use integer codes in place of the strings, such as those from np.unique(..., return_inverse=True)",
    )
    DTYPE = (
        r"dtype (object|float128|complex256)",
        "convert it before the call, with .astype() and an ordinary numeric dtype",
    )
    SPARSE = r"\b(lil|dok|bsr)_(matrix|array)\b", "convert it with .tocsr() before the call"
    PLAIN_ARRAY = (
        r"not a plain NumPy array|what the class overrides",
        "pass a plain array, from np.asarray()",
    )
    BIG_INT = r"Python int (that may outgrow|is out of range)", "use a float"
    ON_THE_GPU = r"an array on the GPU", "pass the arrays as arguments"

    # Calls
    REPORTS = (
        rf"{_REPORTS}|a call of (\S*\.)?(save|savez|savetxt|time|perf_counter)$",
        "move it out of the function, or do it less often, as under `if i % 100 == 0:`",
    )
    TEXT = (
        r"^text needs the value",
        "return numbers, also as the keys of a dict, and make the text outside the decorated function",
    )
    READS = (
        r"a call of (\S*\.)?(open|load|loadtxt|genfromtxt|fromfile|read_csv|readline|imread)\b|TextIOWrapper",
        "read the data before the call, and pass them as an array",
    )
    RANDOM = r"a call of (random\.)?Random\.", "draw from np.random.default_rng(), and not from the random module"
    SOLVER = (
        r"a call of scipy\.(optimize\.(minimize|least_squares|curve_fit|root|fsolve|brentq|newton|differential)"
        r"|integrate\.(solve_|odeint|quad|dblquad|nquad))",
        "decorate the function that you pass to it instead",
    )
    DISTRIBUTION = (
        r"a call of scipy\.stats\.\S*\.(log)?(pdf|pmf)\b",
        "write out the formula of the density with NumPy's functions",
    )
    STATISTICS = r"a call of statistics\.(f?mean|median|p?stdev|p?variance)\b", "use NumPy's function instead"
    SCIPY_TWIN = (
        r"^(solve|inv|det|cholesky|eigh|eigvalsh|i?r?fft[2n]?) is a NumPy step",
        "if that is SciPy's function, use the one in np.linalg or np.fft",
    )
    PSEUDO_INVERSE = r"^pinv is a NumPy step", "for a square matrix that has an inverse, use np.linalg.solve"
    POLYNOMIAL = r"a call of (numpy\.)?poly1d", "use np.polyval"
    FROMPYFUNC = r"a call of frompyfunc", "use np.vectorize"
    FLAT = r"\b(flatiter|ndarray\.flat)\b", "to read its items, use .ravel()"
    RESHAPE = r"^an assignment to \.shape", "use .reshape()"
    BINS = r"number of bins is estimated", "find the edges before the call with np.histogram_bin_edges, and pass them"
    SORTED = r"^a builtin such as sorted\(\)", "use np.sort or np.argsort"
    ROWS_OF_A_TABLE = r"^\.(iterrows|itertuples) of", "work on whole columns, or loop over their .to_numpy()"
    GROUPS = (
        r"\.groupby of|GroupBy\.(sum|mean|count|size)\b",
        "get integer codes for the groups before the call, with pd.factorize, and sum with np.bincount",
    )

    # Loops
    ITERATOR = (
        r"a loop over an iterator|\bnditer\b",
        "loop over range(), and index the arrays",
    )
    LIST_OF_ARRAYS = (
        r"a loop over a list|separate values|an array of sequences",
        "put the data in one array before the call, with np.array, or with np.concatenate and an array of offsets",
    )
    LIST_OF_OBJECTS = (
        r"a growing list of (dicts|strings)",
        "append numbers or tuples of numbers, and make anything else of them outside the decorated function",
    )
    LOOP_BODY = r"\bunrolled\b|cannot be compiled as a loop", "decorate a function for the body of the loop instead"
    BRANCH = r"^a branch needs the value of an array", "use np.where in place of the branch"

    # A dtype that has been widened
    WIDE_SCALAR = r"meets a float64 scalar", "make it a Python float, as math.sqrt gives and np.sqrt does not"
    WIDE_ARRAY = r"meets a float64 array", "give that array the narrower dtype"

    # The verdict gives this one if nothing matches, and more time is lost around the obstacle than in it.
    SPLIT = r"(?!)", "move the array work around this line into a function of its own, and decorate that instead"


@functools.lru_cache(maxsize=1024)
def advice_for(what: str) -> str:
    """Return what to change about an obstacle, or an empty string if nothing is known."""
    return next((remedy.text for remedy in Remedy if re.search(remedy.pattern, what)), "")


def only_reports(what: str) -> bool:
    """Return whether a reason is about a call that prints, logs or formats, and so takes next to no time."""
    return (
        re.search(f"{_REPORTS}|^text needs|`with` block|catch_warnings|simplefilter|filterwarnings", what) is not None
    )
