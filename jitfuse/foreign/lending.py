"""Sets up the boundary at which a function's calls exchange arrays on the GPU for NumPy's, and back."""

from __future__ import annotations

import functools
import inspect
import sys
from typing import TYPE_CHECKING, Any

from jitfuse import _runtime
from jitfuse.base.copies import copy_for_a_call
from jitfuse.base.errors import Reason
from jitfuse.base.loading import LOADING
from jitfuse.foreign import libraries
from jitfuse.foreign.kinds import kind_of
from jitfuse.target import gpu

if TYPE_CHECKING:
    from jitfuse import _cuda
    from jitfuse.foreign.survey import Namespace

_LAZY = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction


def _access_of(function: Any) -> int:
    with LOADING:
        from jitfuse.foreign.access import access_of
    return access_of(function)


@functools.cache
def _kinds(package: str) -> _cuda.Kinds:
    return gpu.runtime().Kinds(functools.partial(kind_of, package))


def _has_library() -> bool:
    return any(module in sys.modules for module in libraries.BY_MODULE)


class Lending:
    """At first only the arguments are searched, and later the globals and closures too, if those hold such arrays."""

    def __init__(self, function: Any, dispatcher: _runtime.Dispatcher) -> None:
        self._function, self._dispatcher, self._package = function, dispatcher, libraries.package_of(function)
        self._is_lazy = any(test(function) for test in _LAZY)  # its body would run after the loans had ended
        self._namespaces: dict[int, Namespace] | None = None  # the boundary has only their ids
        self.obstacle: Reason | None = None  # for which the plain function must get the arrays themselves
        self.attach(dispatcher)

    def attach(self, dispatcher: _runtime.Dispatcher) -> None:
        """Give a dispatcher the boundary that the function needs now."""
        if self.obstacle or self._is_lazy:
            _runtime.set_boundary(dispatcher, 0, None)
            return
        names = None if self._namespaces is None else {key: [*each.names] for key, each in self._namespaces.items()}
        boundary = gpu.runtime().Boundary(
            libraries.BY_MODULE, _kinds(self._package), _access_of, copy_for_a_call, names
        )
        _runtime.set_boundary(dispatcher, boundary.address, boundary)

    def widen(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Look for arrays that the boundary would miss in a call, and return whether it has been changed for them."""
        if self.obstacle or self._is_lazy or not _has_library():
            return False
        with LOADING:
            from jitfuse.foreign.survey import Survey, merged

        survey = Survey(self._package, [self._function, *args, *kwargs.values()])
        if not survey.has_outside_arrays:
            return False
        namespaces = merged({} if self._namespaces is None else self._namespaces, survey.namespaces)
        if not survey.obstacle and namespaces is self._namespaces:
            return False
        self._namespaces, self.obstacle = namespaces, survey.obstacle
        self.attach(self._dispatcher)
        return True
