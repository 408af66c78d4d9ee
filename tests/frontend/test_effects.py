"""Effects happen once a call and in order, and code outside sees only real objects."""

import contextlib
import copy
import dataclasses
import functools
import gc
import io
import json
import logging
import pickle
import threading
import warnings
import weakref
from typing import NamedTuple

import numpy as np
import scipy.optimize
from parity import attempt, data, one_plan, runs_as, thrice

import jitfuse

COUNT = 0


class Box:
    def __init__(self, **fields):
        self.__dict__.update(fields)


@runs_as("segments")
def test_writes_prints_and_draws_keep_their_order(jit):
    rng, text = np.random.default_rng(0), io.StringIO()

    def step(x, t):
        x += 1
        print(x, f"{t:.2f} {x.sum():.1f}", "%s" % x[0], [x * 2], file=text)  # noqa: UP031
        x *= rng.integers(1, 4, x.shape)
        print(x, file=text)

    f, x = jit(step), data(3)
    return [f(x, t) for t in (0.5, 0.25, 0.75)], x, text.getvalue()


@runs_as("segments")
def test_a_helper_that_assigns_a_global(jit):
    global COUNT
    COUNT = 0

    def bump():
        global COUNT
        COUNT += 1

    def step(x):
        before = x * COUNT
        bump()
        return before, x * COUNT

    return thrice(jit(step), data(3)), COUNT


@runs_as("segments")
def test_a_cell_rebound_in_mid_call(jit):
    w = data(3)

    def replace():
        nonlocal w
        w = w + 1

    def step(x):
        first = x * w
        replace()
        return first, x * w

    return thrice(jit(step), data(3, seed=1))


@runs_as("plan")
def test_outside_code_changes_an_array_that_has_pending_reads(jit):
    def step(x):
        before = x * 2
        np.random.default_rng(0).shuffle(x)
        return before, x * 2

    return thrice(jit(step), data(9))


@runs_as("plan")
def test_stores_keep_identity(jit):
    def step(box, x):
        y = x + 1
        box.y, box.pair, box.view = y, (x, y), y[1:]
        y += 1
        return box.y is y, box.pair[0] is x, box.view * 1

    box = Box()
    return thrice(jit(step), box, data(4)), vars(box), box.pair[1] is box.y, np.shares_memory(box.view, box.y)


@runs_as("plan")
def test_a_list_that_is_stored_and_then_grows(jit):
    def step(box, x):
        box.items = items = []
        items.append(x + 1)
        box.cache = cache = {"first": items[0]}
        cache["first"] += 1
        items.append(items[0] * 2)
        return box.items is items, box.items[1] + box.cache["first"]

    box = Box()
    return thrice(jit(step), box, data(4)), vars(box)


@runs_as("segments")
def test_containers_from_outside_are_changed(jit):
    def step(items, table, x):
        items.append(x * 2)
        items += [x.sum()]
        items[0] = items.pop() + 1
        table.setdefault("n", 0)
        table["n"] += 1
        for key, value in table.items():
            table[key] = value + 1
        del table["n"]
        return sorted(table), items[-1] + 1

    items, table = [0], {"w": data(3)}
    return thrice(jit(step), items, table, data(3)), items, table


@runs_as("numpy", because="is passed to code that Python runs")
def test_a_closure_is_returned(jit):
    gain = 2.0

    def make(x):
        y = x + 1
        return lambda z: (y * z * gain, type(y))

    made = thrice(jit(make), data(3))
    gain = 5.0
    return [g(data(3, seed=1)) for g in made]


@runs_as("numpy", because="is passed to code that Python runs")
def test_a_callback_goes_to_a_library(jit):
    def root(x):
        target = (x * 2).sum()
        return scipy.optimize.brentq(lambda t: t - target, -100, 100) + x

    return thrice(jit(root), data(3))


@runs_as("numpy", because="is passed to code that Python runs")
def test_iterators_are_returned(jit):
    def halves(x):
        for k in range(2):
            yield x / 2 + k, x

    f = jit(lambda x: (halves(x + 1), zip(x * 2, [x, x]), {"a": x + 1}.values()))
    return [[list(part) for part in result] for result in thrice(f, data(2))]


@runs_as("numpy", because="reached in a way that jitfuse cannot follow")
def test_objects_are_made_and_returned(jit):
    @dataclasses.dataclass
    class State:
        x: np.ndarray
        history: list

    @dataclasses.dataclass(frozen=True, slots=True)
    class Frozen:
        x: np.ndarray

    def step(x):
        state = State(x + 1, [])
        state.x = state.x * 2
        state.history.append(state.x)
        return state, Frozen(state.x - 1), dataclasses.replace(state, x=x)

    return [(vars(a), b.x, vars(c), a.history is c.history) for a, b, c in thrice(jit(step), data(3))]


@one_plan
def test_objects_that_stay_inside(jit):
    class Pair(NamedTuple):
        low: np.ndarray
        high: np.ndarray

    class Dual:
        def __init__(self, value, slope):
            self.value, self.slope = value, slope

        def __mul__(self, other):
            return Dual(self.value * other.value, self.value * other.slope + self.slope * other.value)

    def step(x):
        cube = functools.reduce(lambda a, b: a * b, [Dual(x, 1.0)] * 3)
        return Pair(cube.value, high=cube.slope), isinstance(cube, Dual)

    return [(type(pair).__name__, tuple(pair), flag) for pair, flag in thrice(jit(step), data(3))]


@runs_as("raised")
def test_an_exception_carries_real_arrays(jit):
    def step(x):
        x += 1
        raise ValueError(x * 2, [x.sum()])

    f, x, seen = jit(step), data(3), []
    for _ in range(3):
        try:
            f(x)
        except ValueError as error:
            seen.append(error.args)
    return seen, x


@runs_as("numpy", because="memoryview")
def test_libraries_get_real_values(jit):
    def step(x, t):
        y = x * t
        options = {"t": t, "sum": float(y.sum())}
        return json.dumps(options), pickle.loads(pickle.dumps(y)), copy.deepcopy([y]), bytes(memoryview(y)), y.tolist()

    return [jit(step)(data(3), t) for t in (0.5, 1.5)]


@runs_as("numpy", because="flatiter")
def test_memory_is_reached_in_other_ways(jit):
    def step(x):
        y = x + 1
        before = y * 2
        y.flat[0] = 7
        np.frombuffer(y.data)[1] = 8
        after = y * 2
        y.shape = (2, 2)
        y.flags.writeable = False
        return before, after, y.shape, y + 1, attempt(y.fill, 0), y.base is None

    return thrice(jit(step), data(4))


@runs_as("segments")
def test_context_managers(jit):
    log, lock = [], threading.Lock()

    @contextlib.contextmanager
    def logged(x):
        log.append(x.copy())
        yield x + 1
        log.append(x.copy())

    def step(x):
        with lock, logged(x) as y:
            x *= y
        return x + 1

    return thrice(jit(step), data(3)), log


@runs_as("numpy", because="Thread")
def test_threads_started_inside(jit):
    def step(x):
        y, out = x + 1, []
        worker = threading.Thread(target=lambda: out.append(y * 2))
        worker.start()
        worker.join()
        return out[0] + y

    return thrice(jit(step), data(3))


@runs_as("segments")
def test_warnings_and_logs_name_the_users_line(jit):
    logger, records = logging.getLogger("test_effects"), []
    handler = logging.Handler()
    handler.emit = lambda record: records.append((record.funcName, record.lineno, record.getMessage()))

    def step(x):
        warnings.warn("look", UserWarning, stacklevel=1)
        logger.error("sum %s", x.sum())
        return x + 1

    logger.addHandler(handler)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        thrice(jit(step), data(3))
    logger.removeHandler(handler)
    return [(warning.filename, warning.lineno) for warning in caught], records


@runs_as("python", "segments")
def test_code_that_sees_its_frame(jit):
    def by_eval(x):
        y = x + 1
        return eval("y * 2"), sorted(locals())

    def by_class(x):
        class Local:
            y = x + COUNT

        return Local.y

    return [thrice(jit(f), data(3)) for f in (by_eval, by_class, lambda x: by_eval(x * 2))]


@one_plan
def test_python_that_looks_at_types(jit):
    def pick(x, options, shape):
        match options, shape:
            case {"scale": float(scale)}, [rows, _]:
                x = x * scale + rows
        try:
            x = x + options["absent"]
        except KeyError:
            x = -x
        kinds = isinstance(options, dict), type(shape) is list, callable(options), isinstance(x, np.ndarray | list)
        return x, kinds, {**options}, [0, *shape], shape == [2, 3], hasattr(x, "values"), x.flags.c_contiguous

    return thrice(jit(pick), data(3), {"scale": 2.0}, [2, 3])


def test_nothing_keeps_a_users_array_alive():
    def branching(box, x):
        return x * box.w if x.sum() > 0 else x

    gc.disable()
    try:
        for f in (
            jitfuse.compile(lambda box, x: x * box.w, strict=True),
            jitfuse.compile(branching, disable={"step_aside"}),
            jitfuse.compile(branching, disable={"step_aside", "late_guards"}),
        ):
            for _ in range(3):
                box, x = Box(w=data(4)), data(4)
                references = [weakref.ref(value) for value in (box, box.w, x, f(box, x))]
                del box, x
                assert [reference() is None for reference in references] == [True] * 4
    finally:
        gc.enable()
