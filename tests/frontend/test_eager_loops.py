"""A call that has gone eager still finds the loops in the methods of an object that it also hands on."""

import weakref

import numpy as np
import pytest
from modes import assert_ran

import jitfuse

SEEN = []


def check(model):
    SEEN.append(model)


def _going_eager(x):
    return x.astype(object).astype(float)


class Model:
    def count(self, x):
        total = 0
        for value in x:
            if value > 0.5:
                total += 1
        return total

    def returns_itself(self, x):
        self.total = self.count(_going_eager(x))
        return self

    def is_checked(self, x):
        x = _going_eager(x)
        check(model=self)
        print(self, end="")
        self.total = self.count(x)
        return self

    def goes_to_c(self, x):
        x = _going_eager(x)
        SEEN.append(weakref.ref(self)())
        self.total = self.count(x)
        return self


@pytest.mark.parametrize("method", [Model.returns_itself, Model.is_checked])
def test_the_loop_is_translated(method):
    compiled, model, x = jitfuse.compile(method), Model(), np.linspace(0, 1, 20_000)
    SEEN.clear()
    for _ in range(2):
        assert compiled(model, x) is model
    assert model.total == 10_000 and all(seen is model for seen in SEEN)
    assert_ran(compiled, "translated")


def test_other_code_gets_the_real_object():
    model = Model()
    assert jitfuse.compile(Model.goes_to_c)(model, np.ones(9)) is model is SEEN[-1]


class Base:
    def __init__(self):
        self.rate = 1

    def scaled(self, x):
        return x * 2

    @classmethod
    def named(cls):
        return cls.__name__


class Derived(Base):
    def scaled(self, x):
        return super().scaled(x) + type(self).__name__.count("e")

    def __setattr__(self, name, value):
        super().__setattr__(name, value + 1)

    @classmethod
    def named(cls):
        return super().named().lower()


def _with_super(model, x):
    x = _going_eager(x)
    model.rate = 3
    return model.scaled(x) * model.rate, model.named(), Derived().rate


def test_super_works_in_a_call_that_python_runs():
    f, x = jitfuse.compile(_with_super), np.array([1.0, 2.0])
    for _ in range(3):
        scaled, *rest = f(Derived(), x)
        assert (scaled.tolist(), *rest) == ([16, 24], "derived", 2)
