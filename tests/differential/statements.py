"""The kinds of statement, each with its weight, and the program that a seed stands for."""

import math
import random
import re

import numpy as np
from differential import ordering
from differential.builder import DTYPES, Builder, Rejected
from differential.exactness import ULPS
from differential.program import Program
from ops.table import CASES
from ops.table.ufuncs import APPROXIMATE

from jitfuse.ops.elementwise.ufuncs import UFUNCS

KINDS = {}
REAL = "biuf"
_EXACT_ON_COMPLEX = "add subtract negative positive conjugate equal not_equal isnan isinf isfinite logical_not"
_SHOW_NAN_SIGNS, _CHOOSE_A_ZERO = ("copysign", "signbit"), ("maximum", "minimum", "fmax", "fmin")

# Every definition has a case in the tables. The ufuncs' cases are left to `ufunc`, which has more to draw from.
_TABLED = [
    name
    for name, case in CASES.items()
    if case.outcome in ("same", "sized") and "on_special" not in case.function.__qualname__
]


def weight(value):
    return lambda kind: KINDS.setdefault(kind, value) and kind


def _whole(g, name):
    """Small whole numbers, so that products are exact."""
    x = np.asarray(g[name])
    if x.dtype.kind == "f" and not g[f"contractible({name}, {name}, 64)"]:
        return g.let(f"np.rint(np.clip(np.nan_to_num({name}), -2, 2))", pool=False)
    return name


def _axes(g, a):
    ndim = g[a].ndim
    some = tuple(g.rng.sample(range(ndim), g.rng.randint(0, ndim)))
    return g.one_of(None, -1, -1, 0, g.axis(a), some) if ndim else None


@weight(14)
def arithmetic(g):
    a = g.array()
    b, op = g.like(g[a].shape), g.one_of(*"++++---***/", "//", "%", "<", ">=", "==", "&", "^")
    if np.result_type(g[a], g[b]).kind == "c":
        op = op if op in "+-*" else "+"
        g.require(f"contractible({a}, {b})" if op == "*" else "True")
    g.let(g.one_of(f"{a} {op} {b}", f"{b} {op} {a}"))


@weight(7)
def ufunc(g):
    function, a = g.rng.choice(list(UFUNCS)), g.array()
    name, operands = function.__name__, [a, g.like(g[a].shape)][: function.nin]
    g.rng.shuffle(operands)
    if any(np.iscomplexobj(g[x]) for x in operands) and name not in _EXACT_ON_COMPLEX.split():
        raise Rejected
    if name in _SHOW_NAN_SIGNS + _CHOOSE_A_ZERO:
        operands = [g.made("no_nan" if name in _SHOW_NAN_SIGNS else "no_negative_zero", x) for x in operands]
    if name == "reciprocal" and g[a].dtype.kind != "f":
        g.require(f"np.all({a})")
    call = f"np.{name}({', '.join(operands)})" + f"[{g.rng.randrange(2)}]" * (function.nout == 2)
    if name not in APPROXIMATE.split() or g[call].dtype.kind != "f":
        g.let(call)
    elif name.startswith("logaddexp"):  # near zero, NumPy's result is all cancellation
        g.require(f"not (abs({call}) < 0.5).any()")
        g.let(call, ULPS)
    else:
        g.let(call, ULPS)


@weight(3)
def costly(g):
    """Rounded to integers, a transcendental function is exact, so anything may use it."""
    call = f"np.{g.one_of('tanh', 'sin', 'cos', 'arctan')}({g.array(kinds='f')}) * 3"
    g.require(f"settled({call})")
    g.let(f"np.rint({call}) + 0")


@weight(4)
def choose(g):
    a = g.array(kinds=REAL)
    b, c = g.like(g[a].shape), g.like(g[a].shape)
    if g.chance(0.3):
        a = g.made("no_negative_zero", a)
        g.let(g.one_of(f"np.clip({a}, -1, 2)", f"np.maximum({a}, 0)", f"abs({a})", f"{a} ** 2"))
    else:
        g.let(g.one_of(f"np.where({a} > 0, {b}, {c})", f"np.where({a}, {b}, {a})"))


@weight(3)
def cast(g):
    a, dtype = g.array(), g.rng.choice(DTYPES)
    if g[a].dtype.kind == "c":
        g.let(g.one_of(f"{a}.real", f"{a}.imag", f"{a}.conj()"))
    elif g.chance(0.15) and g[a].dtype.kind != "b":
        g.let(f"{g.made('no_nan', a)}.view('{g.one_of(*'iu')}{g[a].itemsize}')")
    else:
        g.let(f"{g.made('castable', a, repr(dtype))}.astype({dtype!r})")


@weight(9)
def view(g):
    a = g.array(1)
    x, axis = g[a], g.axis(a)
    window = g.rng.randint(1, max(1, min(x.shape[axis], 5)))
    g.let(g.one_of(
        *[f"{a}[{g.key(x.shape)}]"] * 6, f"{a}.T", f"{a}.transpose({g.rng.sample(range(x.ndim), x.ndim)})",
        f"np.flip({a}, {axis})", f"np.expand_dims({a}, {axis})", f"{a}.diagonal({g.one_of(0, 1, -1)})",
        f"np.broadcast_to({a}, {(g.one_of(2, 3), *x.shape)})", f"{a}.copy({g.one_of(*'CFK')!r})",
        f"np.lib.stride_tricks.sliding_window_view({a}, {window}, {axis})",
    ))  # fmt: skip


@weight(5)
def reshape(g):
    a = g.array(1)
    shape, axis = list(g[a].shape), g.axis(a)
    if g.chance(0.4):
        shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
    elif g.chance(0.5):
        shape, axis = [g[a].size], 0
    if g.chance(0.6):
        factor = g.rng.choice([n for n in range(1, 70) if shape[axis] % n == 0][-6:])
        shape[axis : axis + 1] = g.rng.sample([factor, shape[axis] // factor], 2)
    g.let(f"{a}.reshape({shape}{g.one_of('', '', '', ', order=' + repr('F'))})")


@weight(9)
def join(g):
    a = g.array(1)
    x, axis = g[a], g.axis(a)
    b = f"np.broadcast_to({g.like(x.shape, scalars=0)}, {x.shape})"
    part = f"{b}[{':, ' * axis}{g.stretch(x.shape[axis], g.rng.randint(0, x.shape[axis]))}]"
    widths = [(g.one_of(0, 1, 1, 2, 5), g.one_of(0, 1, 1, 3)) for _ in x.shape]
    mode, shift = g.one_of("constant", "constant", "edge", "reflect", "symmetric", "wrap"), g.one_of(1, -1, 2, -3, 19)
    g.let(g.one_of(
        f"np.concatenate([{a}, {part}], {axis})", f"np.concatenate([{part}, {a}, {part}], {axis})",
        f"np.stack([{a}, {b}], {g.one_of(0, -1, axis)})", f"np.stack([{a}, {b}, {a}], -1)",
        f"np.pad({a}, {widths}, {mode!r})", f"np.pad({a}, 1, {mode!r})",
        f"np.roll({a}, {shift}, {axis})", f"np.roll({a}, {shift}, {g.one_of(None, tuple(range(x.ndim)))})",
        f"np.tile({a}, {g.one_of(2, (2, 1))})", f"np.repeat({a}, {g.one_of(2, 3)}, {axis})",
        f"np.tril({a})" if x.ndim > 1 else f"np.append({a}, {a})",
    ))  # fmt: skip


@weight(4)
def stencil(g):
    a = g.array(1, "iufc")
    axis, shape = g.axis(a), g[a].shape
    inner = [max(n - g.one_of(0, 1, 2), 0) for n in shape]
    p, q, r = (f"{a}[{', '.join(map(g.stretch, shape, inner))}]" for _ in range(3))
    rolled = f"np.roll({a}, 1, {axis}) + np.roll({a}, -1, {g.axis(a)}) - {a}"
    g.let(g.one_of(f"{p} + {q} - {r}", f"{p} - {q}", rolled, f"np.diff({a}, axis={axis})"))


def _reduction(g, a, axes, keepdims):
    name = g.one_of(
        *["sum"] * 6, "max", "max", "min", "argmax", "argmin", "mean", "prod", "any", "all", "nansum", "xor"
    )
    if name in ("sum", "nansum", "mean"):
        a = g.made("summable", a, *["float"] * (name == "mean" and g[a].dtype.kind in "biu"))
    elif name in ("max", "min", "prod"):
        a = g.made("multipliable" if name == "prod" else "no_negative_zero", a)
    if g[a].dtype.kind == "c" and name not in ("sum", "any"):
        raise Rejected
    return f"np.{'bitwise_xor.reduce' if name == 'xor' else name}({a}, axis={axes}, keepdims={keepdims})"


@weight(9)
def reduce(g):
    a = g.array()
    g.let(_reduction(g, a, _axes(g, a), g.chance(0.5)))


@weight(6)
def normalise(g):
    a = g.array(1, "iuf")
    axes = _axes(g, a)
    for _ in range(g.one_of(1, 1, 2)):
        total, op = g.let(_reduction(g, a, axes, True), pool=g.chance(0.3)), g.one_of(*"--+*")
        if g.chance(0.2) and isinstance(g[a], np.ndarray):
            g.do(f"{a} {op}= {total}")
        else:
            a = g.let(f"{a} {op} {total}")
        axes = _axes(g, a) if g.chance(0.3) else axes


@weight(4)
def scan(g):
    a, op = g.array(1, REAL), g.one_of("add", "add", "add", "multiply", "maximum", "minimum", "bitwise_xor")
    a = g.made("no_negative_zero", a) if op in _CHOOSE_A_ZERO else a
    a = g.made("summable", a) if op == "add" else g.made("multipliable", a) if op == "multiply" else a
    g.let(f"np.cumsum({a})" if op == "add" and g.chance(0.2) else f"np.{op}.accumulate({a}, {g.axis(a)})")


@weight(3)
def product(g):
    a = _whole(g, g.array(1))
    shape = g[a].shape
    other = g.one_of(shape[-1:], (shape[-1], g.one_of(1, 2, 5, 16, 19)), shape[:-3:-1])
    if math.prod(shape) * math.prod(other[1:]) > 5_000_000:
        raise Rejected
    b = g.like(other, scalars=0)
    b = _whole(g, b if np.shape(g[b]) == other else g.argument(g.laid_out(other, g[a].dtype.name)))
    g.require(f"contractible({a}, {b}, {shape[-1]})")
    g.let(f"{a} @ {b} + 0")  # the sign of a sum of zeros depends on the library


@weight(5)
def gather(g):
    a = g.array(1)
    shape, axis = g[a].shape, g.axis(a)
    n = shape[axis]
    count = g.one_of(1, 3, 9, 20, n, n)
    if g.chance(0.25):
        i = g.index((*shape[:axis], g.one_of(1, 2, n), *shape[axis + 1 :]), n)
        g.let(f"np.take_along_axis({a}, {i}, {axis})")
    elif len(shape) > 1 and g.chance(0.25):
        g.let(f"{a}[{g.index((count,), shape[0])}, {g.index((count,), shape[1])}]")
    elif g[a].dtype.kind != "c" and g.chance(0.15):
        g.let(f"np.take_along_axis({a}, {a}.argmax({axis}, keepdims=True), {axis})")
    else:
        i = g.index(g.one_of((count,), (count,), (2, 3), ()), n)
        g.let(g.one_of(f"{a}[{':, ' * axis}{i}]", f"np.take({a}, {i}, {axis})"))


def _value_for(g, target, shape):
    value = g.like(shape, "biufc" if g[target].dtype.kind == "c" else REAL)
    return g.made("castable", value, repr(g[target].dtype.name))


@weight(14)
def write(g):
    a = g.array(writeable=True)
    key = "..." if g.chance(0.25) else g.key(g[a].shape)
    target = f"{a}[{key}]"
    value, op = _value_for(g, a, g[target].shape), g.one_of("", "", "", "+", "+", "-", "*")
    if op == "*" and g[a].dtype.kind == "c":
        raise Rejected
    if not op:
        g.require(f"read_first({target}, {value})")
    if op and g.chance(0.25) and isinstance(g[target], np.ndarray):
        where = f", where={g.like(g[target].shape, REAL)} > 0" * g.chance(0.3)
        g.do(f"np.{g.one_of('add', 'subtract')}({value}, {g.like(g[target].shape)}, out={target}{where})")
    else:
        g.do(f"{a if op and key == '...' else target} {op}= {value}")
    g.pool.append(a)


@weight(5)
def time_step(g):
    """Reads of an array, and then a write to all of it, which may well share their loops."""
    a = g.array(1, "iuf", writeable=True)
    shape = g[a].shape
    for _ in range(g.one_of(1, 1, 2)):
        g.let(_reduction(g, g.let(g.one_of(f"{a} + 1", f"{a} * {a}", f"{a} > 0"), pool=False), _axes(g, a), True))
    other = g.argument(g.laid_out(shape, g[a].dtype.name))
    moved = g.one_of(f"np.roll({other}, {g.one_of(1, -1, 19)}, {g.axis(a)})", f"np.roll({a}, 1, {g.axis(a)})", other)
    g.do(f"{a} {g.one_of(*'+-')}= {moved}" + f" * ({g.pool[-1]} > 1)" * g.chance(0.3))
    g.pool.append(a)


@weight(5)
def scatter(g):
    a = g.array(1, writeable=True)
    shape, axis = g[a].shape, g.axis(a)
    if g.chance(0.25):
        mask = f"np.broadcast_to({g.like(shape, REAL, scalars=0)}, {shape}) > 0"
        value = _value_for(g, a, ())
        g.require(f"apart({a}, {value})")
        g.do(f"{a}[{mask}] = {value}")
    else:
        count = g.one_of(1, 3, 9, 20, shape[axis])
        indices = [g.index((count,), n) for n in shape[axis : axis + g.one_of(1, 1, 2)]]
        key = ", ".join(["slice(None)"] * axis + indices)
        value = _value_for(g, a, (*shape[:axis], count, *shape[axis + len(indices) :]))
        op = g.one_of("=", "=", "+=", "add", "add", "maximum")
        if op == "add":
            g.require(f"addable({a}, {value}, {count})")
        if op == "maximum":
            g.require(f"no_negative_zero({a}, {value}) and np.isrealobj({a})")
        g.do(f"{a}[{key}] {op} {value}" if "=" in op else f"np.{op}.at({a}, ({key},), {value})")
    g.pool.append(a)


@weight(1)
def hosted(g):
    a = g.made("no_negative_zero", g.array(1, REAL))
    g.let(g.one_of(f"np.sort({a}, {g.axis(a)}, 'heapsort')", f"np.packbits({a} > 0, {g.axis(a)})") + ".copy()")


weight(7)(ordering.statement)


def _paths(value, path):
    if isinstance(value, list | tuple):
        return [found for k, item in enumerate(value) for found in _paths(item, f"{path}[{k}]")]
    return [path] if isinstance(value, np.ndarray | np.generic) else []


@weight(4)
def tabled(g):
    """A case of the tables, on its own data. Those may come out of other operations, and its results go into more."""
    name = g.rng.choice(_TABLED)
    case, given = CASES[name], g.argument(f"table({name!r})")
    operands = [f"{given}[{k}]" for k in range(len(case.args))]
    for k, x in enumerate(case.args):
        if type(x) is np.ndarray and x.ndim and x.flags.c_contiguous and g.chance(0.5):
            same = g.one_of("np.roll(np.roll({0}, 1, -1), -1, -1)", "np.concatenate([{0}[:1], {0}[1:]])", "{0}.copy()")
            operands[k] = g.let(same.format(operands[k]), pool=False)
    if case.ulps:  # on copies, since it may write what is approximate to them
        operands = [f"{x}.copy('K')" if type(g[x]) is np.ndarray else x for x in operands]
        g.let(f"CASE[{name!r}]({', '.join(operands)})", case.ulps)
        return
    result = g.let(f"CASE[{name!r}]({', '.join(operands)})", pool=False)
    paths = _paths(g[result], result) or [x for x in operands if type(g[x]) is np.ndarray]
    for path in g.rng.sample(paths, min(len(paths), 2)):
        g.let(path if case.strides else f"np.array({path}, order='C')")


def branch(g):
    a, test = g.array(kinds="iuf"), g.array(kinds=REAL)
    condition = g.one_of(f"np.count_nonzero({test} > 0) % 2", f"int(({test} > 1).sum()) % 2")
    g.let(f"{a} + 1 if {condition} else {a} * 2")


def _add(g, kind):
    """Whether the statement suited. If not, the program is as it was, but for helper statements that did run."""
    try:
        kind(g)
    except (Rejected, TypeError, ValueError, IndexError, OverflowError, Warning):  # NumPy refuses it
        g.conditions = []
        return False
    return True


def generated(seed):
    rng = random.Random(seed)
    with np.errstate(all="ignore"):
        g = Builder(rng)
        # Most programs favour a few kinds, so that those meet more often.
        favoured = rng.choices(list(KINDS), list(KINDS.values()), k=rng.choice([0, 2, 3, 4]))
        weights = [value + 60 * favoured.count(kind) for kind, value in KINDS.items()]
        length, way = rng.choice([2, 3, 4, 6, 8, 10, 14]), rng.choices(["plan", "segments", "unfused"], [7, 2, 1])[0]
        for number in range(length):
            if way == "segments" and number == length // 2:
                _add(g, branch)
            any(_add(g, rng.choices(list(KINDS), weights)[0]) for _ in range(10))
    text = "\n".join(statement.text for statement in g.body)
    made = [name for name in dict.fromkeys(g.pool) if name.startswith("v")]
    results = [name for name in made if len(re.findall(rf"\b{name}\b", text)) == 1 or rng.random() < 0.2]
    results += [name for name in g.pool[-1:] if name not in results]
    disable = ("fusion",) * (way == "unfused")
    miniature, warnings_raise = rng.random() < 0.5, rng.random() < 0.15
    return Program(tuple(g.arguments), tuple(g.body), (*results, *g.ends), disable, miniature, warnings_raise)
