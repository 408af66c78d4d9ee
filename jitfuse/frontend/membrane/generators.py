"""NumPy's random generators. While a call is planned, a draw goes to the tape."""

from __future__ import annotations

import types
from collections.abc import Mapping
from typing import Any

from numpy.random import MT19937, Generator, RandomState, default_rng, mtrand

from jitfuse.codegen.properties import cached_property
from jitfuse.frontend.membrane.default import DefaultHandler
from jitfuse.frontend.membrane.reads import Membrane
from jitfuse.frontend.phase import PLANNING
from jitfuse.frontend.stand_ins.number import Number
from jitfuse.frontend.stand_ins.proxy import Proxy, handler_of
from jitfuse.ops import draws

TYPES = (Generator, RandomState)


class DrawMethod(DefaultHandler):
    generator: RandomGenerator
    leads_to_users_code = False

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if self.trace.phase is not PLANNING or self.generator.slot is None:
            return super().call(args, kwargs)
        return self.trace.apply(draws.Draw(self.real.__name__), (self.generator.proxy, *args), kwargs)


class RandomGenerator(DefaultHandler):
    leads_to_users_code = False

    @cached_property
    def _methods(self) -> dict[str, DrawMethod]:
        return {}

    def attribute(self, name: str) -> Any:
        if name not in draws.NAMES or not hasattr(self.real, name):
            return super().attribute(name)
        if name not in self._methods:
            self._methods[name] = DrawMethod(self.membrane, getattr(self.real, name), None)
            self._methods[name].generator = self
        return self._methods[name].proxy

    def forget(self) -> None:
        super().forget()
        self._methods.clear()


def is_draw(method: types.MethodType) -> bool:
    """Return whether a bound method draws from a generator, as the functions of `np.random` do."""
    kind, name = type(method.__self__), getattr(method.__func__, "__name__", "")
    return kind in TYPES and name in draws.NAMES and getattr(kind, name, None) is method.__func__


def seeded(membrane: Membrane, make: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Return a new generator for traced code. The guards of each later call make it anew."""
    trace, seeds = membrane.trace, [*args, *kwargs.values()]
    seed = seeds[0] if seeds else None
    is_plain = seed is None or (type(seed) in (int, Number) and seed.__class__ is int and 0 <= seed < 2**32)
    if not (is_plain and trace.phase is PLANNING and len(seeds) <= 1 and kwargs.keys() <= {"seed"}):
        return trace.effect(f"a call of {make.__name__}", make, args, kwargs)
    if trace.recorder().candidates:  # each turn would need its own
        trace.recorder().abandon_candidates()
    slot = seed._slot if type(seed) is Number else trace.guards.constant(seed)
    real = make(seed._real if type(seed) is Number else seed)
    return membrane.adopt(RandomGenerator(membrane, real, trace.guards.make("call", [slot], make)))


class Seeding(DefaultHandler):
    """The function `np.random.default_rng`."""

    is_guarded_by_identity = True

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if len(args) == 1 and not kwargs and type(args[0]) is Proxy and type(handler_of(args[0]).real) is Generator:
            return args[0]
        return seeded(self.membrane, self.real, *args, **kwargs)


class GlobalSeed(DefaultHandler):
    """The function `np.random.seed`, which is the global generator's own method unless that has other bits."""

    is_guarded_by_identity = True

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if self.trace.phase is not PLANNING or type(mtrand.get_bit_generator()) is not MT19937:
            return super().call(args, kwargs)
        guards, generator = self.trace.guards, mtrand._rand
        guards.test("type", [guards.calculate(mtrand.get_bit_generator)], MT19937)
        return self.membrane.wrap(generator, guards.constant(generator, "np.random")).seed(*args, **kwargs)


def handler_for(value: Any) -> type[DefaultHandler] | None:
    if type(value) in TYPES:
        return RandomGenerator
    return Seeding if value is default_rng else GlobalSeed if value is mtrand.seed else None
