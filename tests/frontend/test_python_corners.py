"""Corners of Python that a stand-in could get wrong."""

import enum
import math
import types
import typing

import numpy as np
from parity import runs_as, same_behaviour

import jitfuse

X = np.array([1.0, 2.0])


@runs_as("plan")
def test_an_error_of_python_arithmetic_is_caught(jit):
    @jit
    def f(x, a):
        try:
            k = 1 / a
        except ZeroDivisionError:
            k = 0
        return x * k

    @jit
    def g(x, a):
        try:
            k = math.log(a)
        except ValueError:
            k = -99.0
        return x * k

    return [f(X, a) for a in (0.0, 2.0)], [g(X, a) for a in (-1.0, 1.0)]


@runs_as("numpy", because="whose .log can change")
def test_stores_through_the_instances_class(jit):
    class M:
        n, log = (0, [])

        @jit
        def f(self, x):
            self.__class__.n += 1
            self.__class__.log.append(x.sum())
            return x * 2

    m = M()
    for _ in range(3):
        m.f(X)
    return M.n, [type(v) for v in M.log]


@runs_as("plan")
def test_a_local_list_is_extended_by_one_from_outside(jit):
    params = [X, X]

    def collect(out):
        out += params

    @jit
    def f(x):
        found = []
        collect(found)
        return x + sum(found)

    return f(X)


@runs_as("plan")
def test_other_operators_in_place(jit):
    S = {"a"}

    @jit
    def f(x):
        t = u = {"b"}
        t |= S
        return x * len(u)

    @jit
    def g(x, n):
        items = m = [1]
        items *= n
        return x * len(m)

    return f(X), [g(X, n) for n in (1, 2, 3)]


@runs_as("plan")
def test_identity_of_numbers(jit):
    f = jit(lambda x, fill: x if fill is np.nan else x + fill)
    g = jit(lambda x, hi=np.inf: x + 1 if hi is np.inf else np.minimum(x, hi))
    h = jit(lambda x, b: x + 1 if b is np.True_ else x - 1)
    i = jit(lambda x, v: x * (v in (None, np.nan)))
    m = -1
    j = jit(lambda x, n: x + 1 if n is m else x * n)
    return f(X, np.nan), g(X, np.inf), h(X, np.True_), i(X, np.nan), [j(X, n) for n in (1, 2, -1)]


@runs_as("plan")
def test_a_reflected_operator_between_objects(jit):
    class Field:
        def __init__(self, a):
            self.a = a

        def __mul__(self, other):
            return NotImplemented

    class Unit:
        def __init__(self, k):
            self.k = k

        def __rmul__(self, other):
            return other.a * self.k

    return jit(lambda x: Field(x) * Unit(2.0))(X)


@runs_as("plan")
def test_a_subclass_reflects_first(jit):
    class B:
        def __add__(self, other):
            return 1

    class C(B):
        def __radd__(self, other):
            return 2

    b, c = B(), C()
    return jit(lambda x: x * (b + c))(X)


@runs_as("plan")
def test_a_scalar_or_a_sequence(jit):
    @jit
    def f(x, sigma):
        s = sigma if hasattr(sigma, "__iter__") else [sigma] * 2
        return x * s[1]

    return f(X, np.float64(2))


@runs_as("plan")
def test_attributes_of_scalars(jit):
    return jit(
        lambda x, a: (x * a, hasattr(x.sum(), "__len__"), hasattr(a, "__index__"), hasattr(a, "__array_ufunc__"))
    )(X, 0.5)


@runs_as("segments")
def test_bytes_of_an_array(jit):
    return jit(lambda x: bytes((x > 0).astype(np.int32)))(X)


@runs_as("numpy", because="code that is not compiled")
def test_arrays_as_buffers(jit):
    return jit(lambda x: b"".join([x * 2, x]))(X)


@runs_as("segments")
def test_a_store_to_a_class_argument(jit):
    class State:
        last = None

    @jit
    def f(x, state):
        state.last = x * 2
        return x + 1

    f(X, State)
    return State.last


@runs_as("numpy", "plan", because="Kind.read")
def test_untraced_code_on_a_later_branch(jit):
    W, kept = np.zeros(2), []

    class Kind(enum.Enum):
        A = 1

        def read(self, y):
            kept.append(y)
            return W.sum()

    @jit
    def f(x):
        if x[0] > 0:
            W[:] += 1
            return Kind.A.read(x * 2)

    return f(-X), f(X), [type(v) for v in kept]


@runs_as("plan")
def test_a_static_method_is_replaced(jit):
    class Cfg:
        act = staticmethod(np.tanh)

    f = jit(lambda x, c: c.act(x))
    a = f(X, Cfg)
    Cfg.act = staticmethod(np.exp)
    return a.round(6), f(X, Cfg).round(6)


@runs_as("plan")
def test_identity_of_a_function_on_a_class(jit):
    class Cfg:
        act = staticmethod(np.tanh)

    return jit(lambda x, c: x * (c.act is np.tanh))(X, Cfg)


@runs_as("numpy", because="can change")
def test_an_enum_of_lists(jit):
    class E(enum.Enum):
        A = [1.0, 2.0]  # noqa: RUF012

    return jit(lambda x, e: (x * 2, E(e.value) is e, e in list(E), [k is e for k in E]))(X, E.A)


@runs_as("plan")
def test_an_attribute_of_an_enum_member_changes(jit):
    class E(enum.Enum):
        A = 1

        def __init__(self, v):
            self.k = 1.0

    f = jit(lambda x: x * E.A.k)
    a = f(X)
    E.A.k = 5.0
    return a, f(X)


@runs_as("numpy", because="can change")
def test_a_default_of_a_namedtuple_changes(jit):
    Z = np.zeros(2)

    class S(typing.NamedTuple):
        a: np.ndarray
        b: np.ndarray = Z

    f = jit(lambda x: x + float(S(x).b[0]))
    a = f(X)
    Z[0] = 5
    return a, f(X)


@runs_as("plan")
def test_an_attribute_of_an_exception_class_changes(jit):
    class E(Exception):
        limit = 1.0

    f = jit(lambda x, e: x * e.limit)
    a = f(X, E)
    E.limit = 5.0
    return a, f(X, E)


@runs_as("segments")
def test_an_object_comes_to_meet_a_protocol(jit):
    @typing.runtime_checkable
    class P(typing.Protocol):
        bias: int

    o = types.SimpleNamespace()
    f = jit(lambda x: x + 1 if isinstance(o, P) else x * 1)
    a = f(X)
    o.bias = 1
    return a, f(X)


@runs_as("plan")
def test_the_array_namespace(jit):
    return jit(lambda x: x.__array_namespace__().abs(x))(X)


@runs_as("plan")
def test_pow_with_a_modulus(jit):
    f = jit(lambda x, n: x * pow(n, 2, 5))
    return f(X, 2), f(X, 3)


@same_behaviour
def test_a_record_dtype_made_inside(jit):
    return jit(lambda x: (x * 2, np.zeros(2, [("a", "f8")])["a"]))(X)


@runs_as("python")
def test_a_sum_as_objects(jit):
    return jit(lambda x: np.sum(x, dtype=object))(X)


@runs_as("segments")
def test_a_long_chain_of_objects_is_returned(jit):
    class Node:
        def __init__(self, parent):
            self.parent = parent

    @jit
    def f(x):
        n = None
        for _ in range(600):
            n = Node(n)
        return n, x * 2

    return f(X)[1]


@runs_as("plan")
def test_dict_views_as_text(jit):
    P = {"a": 1}
    return jit(lambda x: (x * 2, f"{P.keys()} {P.values()} {P.items()}"))(X)


@runs_as("plan")
def test_identity_of_tuples(jit):
    D = (1.0, 2.0)
    f = jit(lambda x, a: (x * a[0], a is D))
    return f(X, (*D,)), f(X, D)


class HidesItsDict:
    def __init__(self, scale):
        self.scale = scale

    @property
    def __dict__(self):
        raise LookupError("it is not for reading")

    def scaled(self, x):
        self.last = x * self.scale
        return self.last


def test_a_class_may_override_its_dict():
    def run(given, x):
        made = HidesItsDict(3.0)
        try:
            return given.__dict__
        except LookupError:
            return made.scaled(given.scaled(x)), made

    compiled, given = jitfuse.compile(run, strict=True), HidesItsDict(2.0)
    for given.scale in (2.0, 5.0):
        result, made = compiled(given, np.ones(2))
        assert result[0] == 3 * given.scale == 3 * given.last[0] and made.last is result
    assert jitfuse.explain(compiled, given, np.ones(2)).mode == "plan"
