"""Random whole programs: array work and draws among globals, containers and callbacks that read, write, keep and raise.

A program is a module. It is loaded twice, and `f` of one copy is compiled. After each call the results are compared,
with all that the module holds, the order of its events, and which arrays are the same or share memory.
"""

import itertools
import linecache
import textwrap

import numpy as np
from compare import arrays_in, assert_same
from modes import reports

import jitfuse

PRELUDE = """
import collections, contextlib, dataclasses, functools, heapq, types
import numpy as np

events, kept, history, counts = [], [], [], {}
G, N, RATE = np.arange(8.0), 0, 0.5
model = types.SimpleNamespace(w=np.ones(8), t=0, gain=2.0)
ticks = collections.Counter()
waiting, seen, costs, links = collections.deque([1, 2]), {3}, {0: 0.5}, [[1, 2], [3], [], [0, 1, 2]]
rng, legacy = np.random.default_rng(1), np.random.RandomState(2)
unknown = staticmethod  # a callable that cannot be traced

def due(name, period):
    ticks[name] += 1
    return ticks[name] % period == 0

@unknown
def read(*values):
    events.append([np.copy(v) if isinstance(v, np.ndarray) else repr(v) for v in values] + [N, model.t, G.sum()])

@unknown
def write(a):
    a[ticks["write"] % len(a)] += due("write", 2) + 1

@unknown
def write_outside(period):
    if due("outside", period):
        G[1] += 1
        model.w[2] -= 1
        for a in kept[-2:]:
            a[0] += 1

@unknown
def keep(a, period):
    if due("keep", period):
        kept.append(a)

@unknown
def fail(period):
    if due("fail", period):
        raise KeyError(ticks["fail"])

@unknown
def meddle(what, period):
    global G, N, RATE
    if due("meddle", period):
        G, N, RATE = G + (what == 0) if what == 0 else G, N + (what == 1), RATE + (what == 2)
        model.t, model.gain = model.t + (what == 3), model.gain - (what == 4)
        model.w = model.w * 2 if what == 5 else model.w
        history.append(-1) if what == 6 else counts.update({1: 7}) if what == 7 else None

@unknown
def disturb(what, period):
    events.append(repr((waiting, sorted(seen), costs, links)))
    if due("disturb", period):
        [
            lambda: waiting.append(7), lambda: waiting.rotate(), lambda: seen.add(2), seen.clear, costs.clear,
            lambda: costs.update({0: 2.5}), lambda: links[3].pop() if links[3] else links[3].append(1), links.reverse,
        ][what]()

@unknown
def gamble(what, period):
    global rng
    events.append((rng.random(), legacy.normal()))
    if due("gamble", period):
        rng = np.random.default_rng(what) if what < 3 else rng
        legacy.seed(what) if what > 5 else None

@unknown
def give(a, period):
    return [a + 1, a, G, np.float32(2), a[:1] * 2][ticks["give"] % 5] if due("give", period) else a[::-1] - 1

@unknown
def number(period):
    return 3 if due("number", period) else ticks["number"] % 4 / 2

@unknown
def items(count):
    for i in range(count):
        events.append(i)
        yield i

@unknown
def grow(box):
    events.append(len(box))
    if due("grow", 5):
        box.append(1.5)

class Timer:
    __enter__ = unknown(lambda: events.append("in"))
    __exit__ = unknown(lambda kind, *rest: events.append(repr(kind)) or kind is IndexError)

timer = Timer()

@contextlib.contextmanager
def doubled():
    model.gain *= 2
    try:
        yield model.gain
    finally:
        model.gain /= 2

class Raised:
    def __enter__(self):
        global N
        N += 100
    def __exit__(self, *error):
        global N
        N -= 100

@dataclasses.dataclass(slots=True)
class Pair:
    a: np.ndarray
    k: float
    def __add__(self, other):
        return Pair(self.a + other.a, self.k + other.k)

@functools.cache
def table(n):
    return np.arange(8.0) * n

def counter():
    total = 0.0
    def add(value):
        nonlocal total
        total += value
        read(total) if total > 40 else None
        return total
    return add, lambda: total

add, total = counter()

def helper(a, k):
    if a[0] > k:
        read(a[0], k)
        return a - k
    return a + 0.5

def small(a, count):
    for i in range(count):
        if a[i % 8] < 6:
            yield i
    yield from (1, 2)

@contextlib.contextmanager
def shifted(a):
    with np.errstate(all="ignore"):
        a[0] += 1
        yield a[:2]
    a[1] -= 1

def loud(e):
    if e > 5:
        read(e), fail(40)
    return e % 3

def evens(a):
    for i in range(0, len(a), 2):
        yield a[i] + i
"""

_STATEMENTS = [
    "{a} = {b} * 0.5 + {s}", "{a} = np.roll({b}, 1) - {c} * 0.25", "{a} += {s}", "{a}[{i} % 8] = {s}", "{a} = {b}",
    "{a}[:4] = {b}[4:]", "{a} = np.minimum({b}, 20) + table({n})", "s = {b}.max() * 0.5", "s = s * 0.5 + {b}[{i} % 8]",
    "k += 1", "N += {n}", "RATE = RATE * 0.5 + 1", "model.t += 1", "model.gain = {s} * 0.25", "s = add({s} * 0.125)",
    "history.append({s})", "counts[{n}] = counts.get({n}, 0) + 1", "box.append(s)", "s = s + box[-1] + len(box)",
    "read({b}, {s})", "read()", "read({i}, k)", "read(f'{{{s}:.3f}} {{{i}}}')",
    "text = '%d' % k", "read(text, {b}[2:5])",
    "write({b})", "write({b}[3:])", "write_outside({p})", "keep({b}, {p})", "keep({b} + 1, 1)", "keep({b}[1:], {p})",
    "fail({p} + 6)", "meddle({m}, {p})", "{a} = give({b}, {p} * 9) + {c}", "s = number({p} * 9) * 2", "grow(box)",
    "{a} = helper({b}, {n})", "pair = pair + Pair({b}, 0.5)", "{a} = pair.a * pair.k", "read(pair.k), write(pair.a)",
    "s = {b}[k]", "s = sum(evens({b})) * 0.125", "{a} = np.vectorize(lambda e: e if e > 2 else 0.5)({b})",
    "s = s + total()", "s = s + len(history)", "s = s + (history[-1] if history else 0)",
    "disturb({m}, {p})", "disturb({m}, {p})",
    "waiting.append(int({b}[0]) % 4)", "k = waiting.popleft() if waiting else k",
    "seen.add(int({b}[1]) % 5)", "s = s + (int({b}[2]) % 5 in seen)", "costs[int({b}[3]) % 3] = float({s})",
    "s = s + costs.get(int({b}[0]) % 3, 0.25)", "s = s + sum(links[int({b}[1]) % 4])",
    "s = sum(map(loud, evens({b}))) * 0.125", "s = max(filter(loud, evens({b})), default=0.5)",
    "s = next((e for e in {b} if loud(e) > 2), 1.0)", "s = min(evens({b}), key=loud) * 0.5",
    "{a} = np.fromiter((loud(e) + {s} for e in {b}), float)",
    "own[int({b}[0]) % 3] = s", "s = s + own.get(int({b}[1]) % 3, 0.5)", "read(own)", "own.pop(int({b}[2]) % 3, None)",
    "heapq.heappush(heap, (float({b}[2]), k))", "s = heapq.heappop(heap)[0] if heap else s", "read(heap)",
    "s = s * 0.5 + rng.random()", "{a}[{i} % 8] = legacy.normal()", "{a} = {b} + rng.integers(0, 3, 8)",
    "{a} = rng.permutation({b})", "read(rng.integers(9))", "gamble({m}, {p})", "gamble({m}, {p})",
]  # fmt: skip
_BLOCKS = [
    "for {j} in range({count}):", "for {j} in range({count}):", "for {j} in items({count}):",
    "for {j} in small({b}, {count}):", "for {j} in map(abs, small({b}, {count})):",
    "for {j} in costs:", "for {j} in waiting:", "for {j} in reversed(links[3]):", "for {j} in own:",
    "if {b}[1] > {n}:", "if {i} % 3 == 0:", "if number(1000):", "if rng.random() < 0.4:", "with timer:",
    "with doubled() as s:", "with shifted({b}):", "with Raised():", "try:", "try:",
]  # fmt: skip


def _lines(rng, count, counters):
    def filled(template, **more):
        arrays = ["u", "u", "v", "v", "x", "G", "model.w"]
        scalars = ["s", "s", "RATE", "model.gain", "1.5", "model.t", "N", *counters]
        names = {name: rng.choice(arrays) for name in "abc"} | {
            "s": rng.choice(scalars),
            "i": rng.choice(["k", *counters]),
        }
        return template.format(**names, n=rng.randrange(1, 4), m=rng.randrange(8), p=rng.choice([1, 3, 7, 50]), **more)

    lines = []
    for _ in range(count):
        if counters and rng.random() < 0.06:
            lines += [filled("if {b}[0] > 9:"), "    " + rng.choice(["break", "continue", "return u, s"])]
        elif len(counters) < 2 and count > 1 and rng.random() < 0.3:
            head = filled(rng.choice(_BLOCKS), j=(name := f"i{len(counters)}"), count=rng.choice([2, 11, 14]))
            inner = _lines(
                rng, rng.randint(1, min(count - 1, 4)), [*counters, name] if head.startswith("for") else counters
            )
            lines += [head, *(f"    {line}" for line in inner)]
            if head == "try:":
                lines += [rng.choice(["except LookupError:", "finally:"]), "    " + filled(rng.choice(_STATEMENTS))]
        else:
            lines.append(filled(rng.choice(_STATEMENTS)))
    return lines


class Whole:
    def __init__(self, rng):
        self.body = _lines(rng, rng.randint(2, 6), [])
        self.disable = set() if rng.random() < 0.15 else {"step_aside"}
        self.has_callbacks = False

    def __str__(self):
        start = "global G, N, RATE\nu, v, s, k, text = x * 2, x + 1, x[0], 0, ''\nbox, pair = [0.5], Pair(x - 1, 1.0)"
        start += "\nown, heap = {}, []"
        body = "\n".join([start, *self.body, "return u, v[2:], s, k, text, box, pair.a, pair.k, own, heap"])
        return f"def f(x):\n{textwrap.indent(body, '    ')}\n"

    def _module(self):
        text = f"{PRELUDE}\n{self}"
        name = f"<whole program {hash(text)}>"
        linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
        exec(compile(text, name, "exec"), names := {"__name__": "whole"})
        return names

    @staticmethod
    def _outcome(function, x, names):
        try:
            result = function(x)
        except (LookupError, ValueError, TypeError, RuntimeError) as error:
            result = type(error).__name__
        state = [names[name] for name in ("kept", "history", "counts", "G", "N", "RATE", "costs", "links")]
        state += [list(names["waiting"]), sorted(names["seen"]), names["rng"].random(), names["legacy"].normal()]
        seen = [result, x, *state, vars(names["model"]), names["total"]()]
        pairs = list(itertools.combinations(arrays_in(seen)[-30:], 2))
        return [*seen, names["events"], [(a is b, np.shares_memory(a, b)) for a, b in pairs]]

    def difference(self):
        """Return how the compiled function first differs from the plain one, or None if it never does."""
        plain, ours = self._module(), self._module()
        compiled = jitfuse.compile(ours["f"], disable=self.disable)
        for call in range(4):
            x = np.random.default_rng(call).integers(0, 16, 8) / 4
            with np.errstate(all="ignore"):
                outcomes = self._outcome(plain["f"], x.copy(), plain), self._outcome(compiled, x.copy(), ours)
            try:
                assert_same(*outcomes)
            except AssertionError as error:
                return f"call {call}, disable={self.disable}: {error}"
            self.has_callbacks |= any(plan.data.callbacks for report in reports(compiled) for plan in report.plans)
            plain["events"].clear(), ours["events"].clear()
        return None

    def shrink(self):
        """Take out each line without which the program still differs."""
        for at in reversed(range(len(self.body))):
            whole, self.body = self.body, self.body[:at] + self.body[at + 1 :]
            try:
                differs = self.difference()
            except (SyntaxError, NameError):
                differs = None
            self.body = self.body if differs else whole
