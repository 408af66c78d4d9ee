"""Code that is not ours gets real objects, and the body cannot tell a stand-in from the real thing."""

import collections
import copy
import datetime
import functools
import heapq
import inspect
import itertools
import operator
import pickle
import sys
import tempfile
import types
import warnings

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from parity import attempt, data, mode, one_plan, runs_as, thrice

import jitfuse

X = data(4)
COLUMNS, OTHER_COLUMNS = ["a", "b"], ["b"]
NAMES = {1: "one", 2: "two"}
UTC = datetime.UTC
STEP = datetime.timedelta(hours=2)


class Settings:
    def __init__(self):
        self.columns = ["b"]

    def double(self, value):
        return value * 2


SETTINGS = Settings()


def double(value):
    return value * 2


class Witness(np.ndarray):
    """An array-like, so that the body holds it for real. It tells the exact types of what it is given."""

    def __call__(self, *args):
        return [_types(arg) for arg in args]

    def __getitem__(self, key):
        return _types(key)


def _types(value):
    parts = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    return [type(value).__name__, *map(_types, parts)]


WITNESS = np.zeros(1, object).view(Witness)


def table(x):
    np.array([None])
    return pd.DataFrame({"a": x, "b": x * 2})


# A call that has gone eager


@runs_as("numpy", because="an array of dtype")
def test_globals_attributes_and_cells_are_real_for_a_library_object(jit):
    columns = ["a"]

    @jit
    def f(x, settings):
        t = table(x)
        return [t[key].to_numpy() for key in (COLUMNS, settings.columns, SETTINGS.columns, columns, COLUMNS[1:])]

    return thrice(f, X, Settings())


@runs_as("numpy", because="a Witness")
def test_earlier_variables_are_real_for_a_library_object(jit):
    @jit
    def f(x, names, zone, settings, scale):
        held = {"names": names, "all": [(zone, settings), x + 1, scale * 2], "method": settings.double}
        total, pick = x.sum, double
        return WITNESS(held, names, zone, settings, total, pick, x.flags, names.keys(), len, np.add.reduce)

    return thrice(f, X, NAMES, UTC, Settings(), 1.5)


@runs_as("numpy", because="an array of dtype")
def test_compiled_library_methods_get_real_objects(jit):
    @jit
    def f(x, zone):
        np.array([None])
        start = pd.Timestamp("2020-01-01")
        times = pd.Series(x).index
        return str(start.tz_localize(zone)), str(pd.Timedelta(STEP)), len(times)

    return thrice(f, X, UTC)


@runs_as("numpy", because="a Witness")
def test_operands_of_the_statement_that_goes_eager(jit):
    @jit
    def later_in_the_line(x):
        return (held := [COLUMNS, x + 1, WITNESS])[2](held[0], held[1])

    @jit
    def later_statement(x):
        held = {"columns": COLUMNS, "x": x + 1, "witness": WITNESS}
        return held["witness"][held["columns"], held["x"]]

    def helper(x):
        return [COLUMNS, x + 1], WITNESS

    @jit
    def in_the_caller(x):
        held = (NAMES, *helper(x))
        return held[2](held[0], held[1])

    @jit
    def in_a_loop(x):
        return [table(x)[columns].to_numpy() for columns in (COLUMNS, OTHER_COLUMNS, COLUMNS)]

    return [thrice(f, X) for f in (later_in_the_line, later_statement, in_the_caller, in_a_loop)]


@runs_as("numpy", because="an array of dtype")
def test_identity_in_the_statement_that_goes_eager(jit):
    def eagerly(value):
        np.array([None])
        return value

    bodies = [
        lambda x, settings: x is eagerly(x),
        lambda x, settings: eagerly(x) is x,
        lambda x, settings: settings is eagerly(SETTINGS),
        lambda x, settings: settings == eagerly(SETTINGS),
        lambda x, settings: (y := x + 1) is eagerly(y),
        lambda x, settings: x is np.broadcast(x).iters[0].base,
        lambda x, settings: double is eagerly(double),
        lambda x, settings: [eagerly(x), SETTINGS.double.__self__ is SETTINGS][1],
        lambda x, settings: max is eagerly(max),
        lambda x, settings: np.add is eagerly(np.add),
        lambda x, settings: (eagerly(x), settings is SETTINGS)[1],
    ]
    return [jit(body)(X, SETTINGS) for body in bodies]


@runs_as("numpy", because="an array of dtype")
def test_object_arrays_hold_real_objects(jit):
    @jit
    def f(x, settings):
        items = np.empty(3, object)
        items[0], items[1], items[2] = settings, NAMES, double
        return items, np.array([settings, UTC])

    settings = Settings()
    first, second = f(X, settings)
    return [a is b for a, b in zip([*first, *second], [settings, NAMES, double, settings, UTC])]


class Pickler(np.ndarray):
    def __call__(self, function):
        return cloudpickle.dumps(function)


@runs_as("numpy", because="a Witness")
def test_a_lambda_is_pickled_after_going_eager(jit):
    @jit
    def f(x):
        return WITNESS.view(Pickler)(lambda: [*COLUMNS, np.pi])

    return pickle.loads(f(X))()


@runs_as("numpy", because="an array of dtype")
def test_a_deep_copy_after_going_eager(jit):
    @jit
    def f(settings):
        np.array([None])
        return len(copy.deepcopy(settings))

    return thrice(f, [double, Settings()])


@runs_as("numpy", because="assigns the nonlocal")
def test_a_cell_is_rebound_by_a_callback_after_going_eager(jit):
    count = 0

    def bump():
        nonlocal count
        count += 1

    @jit
    def f(x, callbacks):
        t = table(x)
        for _, callback in enumerate(callbacks):
            callback()
        return count, t[COLUMNS].to_numpy()

    return thrice(f, X, [bump, bump])


class Counter:
    def above(self, x, level):
        count = 0
        for i in range(len(x)):
            if x[i] > level:
                count += 1
        return count


def count_with(counter, x):
    return counter.above(x, 3.0)


COUNTERS = [Counter()]


def by_a_method(x, counter):
    np.array([None])
    return counter.above(x, 2.0)


def by_a_helper(x, counter):
    np.array([None])
    return count_with(counter, x)


def by_an_item(x, counter):
    np.array([None])
    for each in COUNTERS:
        return each.above(x, 2.0)


@pytest.mark.parametrize("function", [by_a_method, by_a_helper, by_an_item])
def test_loops_are_still_found_after_going_eager(function):
    x, compiled = data(20_000), jitfuse.compile(function, disable={"callbacks"})
    assert compiled(x, Counter()) == function(x, Counter())
    assert [site.runs > 0 for site in jitfuse._runtime.entries(compiled)[0].report.loops][-1:] == [True]


def test_the_tripwire_does_not_outlast_the_statement():
    def f(x):
        t = table(x)
        t = t[COLUMNS]
        return [sys.getprofile()]

    assert jitfuse.compile(f)(X) == [sys.getprofile()]


def test_the_tripwire_does_not_outlast_a_loop_with_one_read(monkeypatch):
    def f(x):
        for _ in "turn" * 25:
            x = WITNESS
        return x

    watched = []
    monkeypatch.setattr("jitfuse.frontend.membrane.tripwire.Tripwire.watch", lambda self: watched.append(None))
    assert jitfuse.compile(f, disable={"translation"})(X) is WITNESS
    assert 0 < len(watched) < 50


@runs_as("numpy", because="indexing a list")
def test_identity_in_each_turn_of_a_loop(jit):
    @jit
    def f(x, holder):
        found, items = [], [x, x, x]
        for item in items:
            found += [item is holder.pair[0]]
        return found

    class Holder:
        @property
        def pair(self):
            np.array([None])
            return [X]

    return f(X, Holder())


# Identity


@one_plan
def test_builtins_keep_their_identity(jit):
    @jit
    def f(x, pick):
        return x + 1 if pick is max else x - 1, pick in (min, max), pick.__name__, {len: 1, max: 2}.get(pick), max

    return [thrice(f, X, pick) for pick in (max, min, len, isinstance)]


@one_plan
def test_a_builtin_that_is_passed_on_still_compiles(jit):
    return thrice(jit(lambda x, pick: x * pick(x[0], x[1])), X, max)


@one_plan
def test_numpy_bools_are_the_two_singletons(jit):
    def is_positive(a):
        return (a > 0).all()

    @jit
    def f(a, flag):
        found, pair = (a > 100).any(), [(a > 1).any()]
        return a + 1, found is np.False_, pair[0] is np.True_, flag is np.True_

    @jit
    def g(a, flag):
        return a + 1, is_positive(a) is flag, a.any() is a.all()

    return [thrice(h, sign * X, flag) for h in (f, g) for sign in (1, -1) for flag in (np.True_, np.False_)]


def test_other_uses_of_is_leave_a_numpy_bool_in_the_plan():
    def f(x, fill):
        for _ in range(50):
            x = np.where((x > 2).any(), x / 2, x + (fill is np.nan))
        return x

    assert mode(jitfuse.compile(f, strict=True), X, np.nan) == "plan"


# Bound methods, flags and the like


@runs_as("segments")
def test_bound_methods_go_outside(jit):
    @jit
    def f(x, items, names, scale):
        y = x[::-1] * 2
        return [
            heapq.nsmallest(2, range(len(x)), key=x.__getitem__),
            heapq.nsmallest(2, range(len(x)), key=y.item),
            heapq.nlargest(1, [1.0, 2.0], key=scale.__rsub__),
            heapq.nlargest(1, [1, 2], key=names.get),
            heapq.nlargest(1, items, key=items.count),
        ]

    return thrice(f, X, [3, 5, 5], NAMES, 0.5)


@runs_as("segments")
def test_bound_methods_are_returned(jit):
    items = [1]
    methods = jit(lambda x: (x.sum, (x + 1).__neg__, items.append, items.count, NAMES.get, np.add.reduce))(X)
    methods[2](1)
    names = [(type(method), method.__name__) for method in methods]
    return names, methods[0].__self__ is X, methods[1](), items, methods[3](1), len(pickle.dumps(methods))


@one_plan
def test_a_bound_method_knows_its_owner(jit):
    return thrice(jit(lambda x: (x + 1, x.sum == x.sum, x.sum.__name__, x.sum.__self__ is x, type(x.sum))), X)


@runs_as("plan")
def test_a_method_of_a_list_sees_later_changes(jit):
    @jit
    def f(x, items):
        count = items.count
        items.append(1)
        return x * count(1)

    return thrice(f, X, [])


@runs_as("segments")
def test_resize_counts_only_the_users_references(jit):
    @jit
    def f(x, keep):
        y = x + 1
        other = y[1:] if keep == "view" else y if keep == "alias" else None
        y.resize(2, 3)
        return y, other

    return [attempt(f, X, keep) for keep in ("nothing", "nothing", "nothing", "view", "alias")]


@runs_as("numpy", because="made in the function")
def test_flags(jit):
    @jit
    def f(a, b):
        c = a + 1
        flags = c.flags
        return a.flags == b.flags, a.flags != c[::2].flags, type(flags), attempt(lambda: flags["c"]), flags

    *answers, flags = f(X, X + 1)
    return answers, type(flags), flags.owndata


@runs_as("numpy", because="made in the function")
def test_helper_objects_have_their_real_types(jit):
    @jit
    def f(x, names):
        things = np.ndindex(2), np.errstate(all="ignore"), names.keys(), iter(names.items()), iter(COLUMNS), iter(x)
        return [type(thing).__name__ for thing in things], isinstance(things[0], np.ndindex), things

    names, is_instance, things = f(X, NAMES)
    return names, is_instance, [type(thing) for thing in things]


@runs_as("plan")
def test_ndindex_checks_its_shape(jit):
    f = jit(lambda x, *shape: [x[0] + sum(index) for index in np.ndindex(*shape)])
    return [attempt(f, X, *shape) for shape in [(-1,), ((2, -1),), (2.0,), ([2, 1],), (np.int64(2), 2), ()]]


@one_plan
def test_a_loop_over_ndindex_compiles(jit):
    return thrice(jit(lambda x: sum(x[index] for index in np.ndindex(x.shape))), data(2, 2))


@runs_as("raised")
def test_an_exception_holds_real_objects(jit):
    @jit
    def f(x, kind):
        raise kind(x + 1)

    def caught(function, *args):
        try:
            function(X, *args)
        except Exception as error:
            return error

    return caught(f, StopIteration).value, caught(jit(lambda x: (x + 1).missing)).name


ITERATORS = {
    "list": lambda x: iter([x + 1, x + 2, x + 3]),
    "reversed list": lambda x: reversed([x + 1, x + 2]),
    "zip": lambda x: zip((x + 1, x + 2), COLUMNS, strict=True),
    "map": lambda x: map(double, [x + 1, x + 2]),
    "filter": lambda x: filter(lambda v: v.any(), (x + 1, x + 2)),
    "enumerate": lambda x: enumerate([x + 1, x + 2]),
    "enumerate of rows": lambda x: enumerate(x + 1),
    "rows": lambda x: iter(x + 1),
    "range": lambda x: iter(range(len(x))),
    "items": lambda x: iter({1: x + 1, 2: x + 2}.items()),
    "islice": lambda x: itertools.islice(itertools.repeat(1), 3),
    "values": lambda x: iter({1: x + 1, 2: x + 2}.values()),
    "outside list": lambda x: iter(COLUMNS),
    "reversed outside list": lambda x: reversed(COLUMNS),
    "outside items": lambda x: iter(NAMES.items()),
    "reversed outside keys": lambda x: reversed(NAMES),
}


@pytest.mark.parametrize("make", ITERATORS.values(), ids=ITERATORS)
def test_an_iterator_that_is_returned_has_its_real_type(make):
    @runs_as("numpy", because="made in the function")
    def scenario(jit):
        def f(x):
            iterator = make(x)
            return next(iterator), iterator

        first, rest = jit(f)(X)
        return first, type(rest), list(rest)

    scenario()


@runs_as("numpy", because="made in the function")
def test_a_dict_view_that_is_returned_follows_its_dict(jit):
    @jit
    def f(x):
        made = {"a": x + 1}
        return made, made.items(), made.values()

    made, items, values = f(X)
    made["b"] = X
    return type(items), list(items), list(values)


@runs_as("numpy", because="made in the function")
def test_an_iterator_is_shared_with_the_code_that_gets_it(jit):
    @jit
    def f(x, items):
        iterator = iter(items)
        first = next(iterator)
        middle = heapq.nlargest(1, itertools.islice(iterator, 2))
        return x * first, middle, list(iterator)

    return thrice(f, X, [1, 2, 3, 4, 5])


@runs_as("numpy", because="made in the function")
def test_callables_made_inside_hold_real_objects(jit):
    @jit
    def f(x, k):
        items = [x + 1]
        return functools.partial(double, x * k), operator.itemgetter(x.argmax()), items.pop

    partial, getter, pop = f(X, 2.0)
    return partial.func is double, partial.args, pickle.loads(pickle.dumps(getter))(X), pop()


@runs_as("numpy", because="made in the function")
def test_descriptors_made_inside_hold_real_functions(jit):
    first, second = jit(lambda x: (staticmethod(double), property(double)))(X)
    return first.__func__ is double, second.fget is double


# C functions that try no special method


@runs_as("segments")
def test_a_buffer_from_outside_is_read_by_c(jit):
    return thrice(jit(lambda x, buffer: (x + 1, b"x" + buffer, b"".join([buffer]))), X, bytearray(b"ab"))


@runs_as("numpy", because="an array of dtype")
def test_c_code_finds_the_builtins(jit):
    @jit
    def f(x, path):
        np.array([None])
        (x + 1).tofile(path)
        return np.fromfile(path)

    with tempfile.TemporaryDirectory() as folder:
        return f(X, f"{folder}/items")


@runs_as("segments")
def test_a_modulus_and_a_concatenation(jit):
    f = jit(lambda x, n: (x * pow(2, n, 5), pow(2, 3, mod=n), pow(x, 2), operator.concat(["c"], COLUMNS)))
    return [f(X, n) for n in (3, 4, 5, 6)]


@runs_as("segments")
def test_views_of_an_ordered_dict(jit):
    f = jit(lambda x, names: (x + 1, repr(names.values()), names.keys().mapping[1]))
    return thrice(f, X, collections.OrderedDict(NAMES))


# Warnings


def warnings_of(function, *args, action="always"):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter(action)
        for _ in range(3):
            function(*args)
    return [(w.category, str(w.message), w.filename, w.lineno) for w in caught]


@runs_as("numpy", "segments", because="a Series")
def test_a_stacklevel_counts_only_the_users_frames(jit):
    class Model:
        def old(self, x, level):
            warnings.warn("old", DeprecationWarning, stacklevel=level)
            return x + 1

    def f(x, model, level):
        return model.old(x, level) * 2

    return [warnings_of(jit(f), x, Model(), level) for level in (1, 2, 3) for x in (X, pd.Series(X))]


def counts_and_warns(x):
    warnings.warn("old", DeprecationWarning, stacklevel=2)
    return by_a_method(x, Counter())


@runs_as("numpy", because="an array of dtype")
def test_a_stacklevel_past_a_translated_loop(jit):
    return warnings_of(jit(counts_and_warns), data(20_000), action="default")


@runs_as("segments")
def test_a_traceback_names_each_line_once(jit):
    def helper(x):
        return inspect.signature(x)

    def f(x):
        return helper(x + 1)

    try:
        jit(f)(X)
    except TypeError as error:
        frames = inspect.getinnerframes(error.__traceback__)
    return [frame.function for frame in frames if frame.filename == __file__]


@runs_as("plan", "segments")
def test_a_numpy_step_warns_from_its_line(jit):
    @jit
    def f(x):
        return np.nanmedian(x * 2j) + np.fft.rfftn(x, s=(2,))

    @jit
    def in_segments(x):
        y = np.fft.rfftn(x * 2, s=(2,))
        print(end="")
        return y

    return warnings_of(f, np.full(4, np.nan), action="default"), warnings_of(in_segments, X, action="default")


@runs_as("plan")
def test_a_numpy_step_warns_once_a_call(jit):
    return warnings_of(jit(lambda x: np.fft.rfftn(x * 2, s=(2,))), X)


@runs_as("segments")
def test_a_call_on_constants_warns_each_time(jit):
    return warnings_of(jit(lambda x: x + np.nanmedian(np.full(3, np.nan)) + np.fft.rfftn(np.ones(4), s=(2,))[0]), X)


@runs_as("segments")
def test_a_call_on_constants_warns_once_from_inside_numpy(jit):
    return warnings_of(jit(lambda x: x[0] + np.corrcoef(np.ones(1))), X)


@runs_as("plan")
def test_a_numpy_step_warns_once_before_an_error_that_numpy_reports(jit):
    return warnings_of(jit(lambda x: x[0] + np.median(x[:0])), X)


@runs_as("numpy", because="an array of dtype")
def test_a_warning_is_shown_once_by_default(jit):
    namespace = {"np": np, "__name__": "fresh"}
    exec("def f(x):\n    np.array([None])\n    return np.log(-x)", namespace)
    return warnings_of(jit(namespace["f"]), X, action="default")


@runs_as("plan", "segments")
def test_broadcast_arrays_warn_only_when_written(jit):
    @jit
    def read(x, k):
        x, k = np.broadcast_arrays(x, k)
        return (np.unique(x) * k[0])[0], k

    wide = np.broadcast_arrays(X, 2.0)[1]
    written = warnings_of(lambda: read(X, 2.0)[1].fill(0))
    return warnings_of(read, X, 2.0), warnings_of(jit(lambda a: a * 2), wide), written


# Lazy imports


class LazyImport:
    """What Python 3.15 leaves among the globals until a name is first used."""

    def __init__(self, value):
        self.resolve = lambda: value


def test_a_lazy_import_is_resolved(monkeypatch):
    namespace, module = {}, types.ModuleType("helpers")
    if sys.version_info >= (3, 15):
        exec("lazy import numpy as np\nlazy from numpy import exp", namespace)
        exec("lazy from numpy import sqrt", vars(module))
    else:
        monkeypatch.setattr("jitfuse.frontend.membrane.reads._LAZY_IMPORT", LazyImport)
        namespace, module.sqrt = {"np": LazyImport(np), "exp": LazyImport(np.exp)}, LazyImport(np.sqrt)
    exec("def f(x, helpers):\n    return helpers.sqrt(np.abs(exp(x * 0)))", namespace)
    assert jitfuse.compile(namespace["f"], strict=True)(X, module).tolist() == [1.0] * 4
    assert namespace["np"] is np
