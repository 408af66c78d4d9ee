"""Random stencil loops and recurrences against NumPy. `JITFUSE_PROGRAMS` and `JITFUSE_SEED` choose which."""

import linecache
import os
import random

import numpy as np
from blocking.blocked import checked

PROGRAMS, SEED = int(os.environ.get("JITFUSE_PROGRAMS", 10)), os.environ.get("JITFUSE_SEED", 0)
NAMES = "abc"


def function_of(lines):
    text = "def program(a, b, c, n):\n" + "".join(f"    {line}\n" for line in lines)
    name = f"<program {hash(text)}>"
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    exec(compile(text, name, "exec"), namespace := {"np": np})
    return namespace["program"]


def maker(rng, shape, count):
    dtype = rng.choice(["f8", "f8", "f8", "f4", "f4", "i4"])
    layouts = [rng.choice(["C"] * 8 + ["F", "inner", "reversed", "spaced"]) for _ in NAMES]
    layouts = [rng.choice(["C", "C", "F"])] * 3 if rng.random() < 0.5 else layouts

    def array(seed, layout):
        own = np.random.default_rng(seed)
        whole = own.random([2 * n if layout == "spaced" else n + 3 * (layout == "inner") for n in shape]) * 9
        whole = whole.astype(dtype, order="F" if layout == "F" else "C")
        if dtype != "i4" and seed == 2:
            whole.flat[own.integers(whole.size, size=2)] = np.nan, np.inf
        part = {"inner": slice(1, -2), "reversed": slice(None, None, -1), "spaced": slice(None, None, 2)}
        return whole[(part.get(layout, slice(None)),) * len(shape)]

    return lambda count=count: [*(array(seed, layout) for seed, layout in enumerate(layouts)), count]


def combined(rng, terms):
    return f"0.25 * ({terms[0]}{''.join(rng.choice([' + ', ' - ']) + term for term in terms[1:])})"


def indented(lines):
    return [f"    {line}" for line in lines]


def stencil_statement(rng, shape):
    target, kind = rng.choice(NAMES), rng.random()
    margins = [(rng.randint(0, 2), rng.randint(0, 2)) for _ in shape]

    def box(is_shifted):
        shifts = [rng.randint(-low, high) * is_shifted for low, high in margins]
        return ", ".join(f"{low + s}:{n - high + s}" for (low, high), s, n in zip(margins, shifts, shape))

    def edge(axis, ends):
        return ", ".join(str(rng.choice(ends)) if at == axis else ":" for at in range(len(shape)))

    sources = [rng.choice([target, rng.choice(NAMES)]) for _ in range(rng.randint(2, 4))]
    if kind < 0.15:
        terms = [f"{name}[{box(True)}]" for name in ("old", "old", *sources[2:])]
        return [
            f"old = {target}.copy()",
            *(f"{name}[{box(False)}] = {combined(rng, terms)}" for name in {target: 0, sources[0]: 0}),
        ]
    if kind < 0.45:
        return [f"{target}[{box(False)}] = {combined(rng, [f'{name}[{box(True)}]' for name in sources])}"]
    if kind < 0.6:
        rolls = [f"np.roll({name}, {rng.randint(-2, 2)}, {rng.randrange(len(shape))})" for name in sources]
        return [f"{target}{rng.choice(['', '[...]'])} = ({combined(rng, rolls)}).astype(a.dtype)"]
    if kind < 0.8:
        axis, ends = rng.randrange(len(shape)), rng.choice([(0, 1, 2), (-1, -2, -3), (0, 1, -1, -2)])
        return [f"{target}[{edge(axis, ends)}] = {rng.choice([f'{sources[0]}[{edge(axis, ends)}]', 't'])}"]
    if kind < 0.88:
        return [f"{target}[{', '.join(str(rng.randrange(n)) for n in shape)}] += t"]
    value = combined(rng, [f"{name}[{box(True)}]" for name in sources])
    return [
        "new = np.zeros_like(a)",
        f"new[{box(False)}] = {value}",
        rng.choice(["a, b = new, a", "a, b, c = new, a, b"]),
    ]


def stencil_loop(rng):
    shape = rng.choice(
        [
            (rng.randint(9000, 40_000),),
            (rng.randint(70, 200), rng.randint(100, 300)),
            (rng.randint(70, 200), rng.choice([128, 256])),
            (rng.randint(40, 70), rng.randint(8, 16), rng.randint(17, 50)),
        ]
    )
    lines = [line for _ in range(rng.randint(1, 4)) for line in stencil_statement(rng, shape)]
    make = maker(rng, shape, rng.randint(12, 40))
    others = [lambda: make(7), lambda: make(2)] if rng.random() < 0.3 else []  # the count is then a symbol
    loop = ["for t in range(n):", *indented(lines)]
    if rng.random() < 0.15:
        inner = [rng.choice(["for t in range(9):", "for t in range(3 * outer):"]), *indented(lines)]
        loop = ["for outer in range(9):", *indented([*inner, rng.choice(["a, b = b, a", "c[0] = a[-1]"])])]
    return [*loop, "return a, b, c"], [make, *others]


def recurrence(rng):
    across = rng.choice(
        [[rng.randint(40, 300)], [rng.randint(3, 9), rng.randint(6, 70)], [rng.randint(9, 20), rng.randint(4, 9)]]
    )
    axis = rng.choice([len(across), rng.randint(0, len(across))])
    length, margins = 100_000 // int(np.prod(across)) + rng.randint(8, 40), [rng.choice([0, 0, 1]) for _ in across]

    def column(name, is_shifted=False):
        shifts = [rng.choice([0] * 12 + [-m, m]) * is_shifted for m in margins]
        index = [f"{m + s}:{n - m + s}" for m, s, n in zip(margins, shifts, across)]
        index.insert(axis, rng.choice([f"k + {rng.randint(-2, 2)}"] * 14 + ["0"]))
        return f"{name}[{', '.join(index)}]"

    lines = []
    for _ in range(rng.randint(1, 3)):
        terms = [rng.choice([column(rng.choice(NAMES), True)] * 6 + ["s", "k"]) for _ in range(rng.randint(1, 3))]
        value = f"({combined(rng, [column(rng.choice(NAMES)), *terms])}).astype(a.dtype)"
        lines.append(f"{rng.choice(['s', column('a'), column('a'), column('b')])} = {value}")
    steps = rng.choice(["2, n", "2, n", "n - 1, 1, -1", "2, n, 2"])
    make = maker(rng, (*across[:axis], length, *across[axis:]), length - 2)
    others = [lambda: make(length - 5), lambda: make(4)] if rng.random() < 0.3 else []
    head = [f"s = {column('c')}.copy()".replace("k", "3"), f"for k in range({steps}):"]
    return [*head, *indented(lines), "return s"], [make, *others]


def share_in_blocks(family):
    """Check the programs of a family, and return the share of them that ran in blocks."""
    count = 0
    for number in range(PROGRAMS):
        rng = random.Random(f"{SEED} {number}")
        lines, makers = family(rng)
        try:
            count += bool(checked(function_of(lines), *makers, thread_counts=(1, rng.choice([2, 3, 5, 12]))))
        except BaseException as error:
            layouts = [(array.dtype, array.shape, array.strides) for array in makers[0]()[:3]]
            error.add_note("\n".join([f"program {number} of seed {SEED}, on {layouts}:", *lines]))
            raise
    print(f"{count} of {PROGRAMS} ran in blocks")
    return count / PROGRAMS


def test_stencil_loops():
    assert share_in_blocks(stencil_loop) >= 0.3


def test_recurrences():
    assert share_in_blocks(recurrence) >= 0.2
