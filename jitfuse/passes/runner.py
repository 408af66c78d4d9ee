"""Takes a graph through passes."""

import logging
from collections.abc import Callable
from typing import Concatenate, ParamSpec

from jitfuse.base.log import log
from jitfuse.base.options import Options
from jitfuse.ir.graph import Graph
from jitfuse.ir.printer import show

_Args = ParamSpec("_Args")


class Passes:
    """Takes a graph through passes, and with `JITFUSE_LOG=debug` prints it after each one that changes it."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self._options = graph, options

    def run(
        self, rewrite: Callable[Concatenate[Graph, _Args], Graph], *args: _Args.args, **kwargs: _Args.kwargs
    ) -> None:
        before, self.graph = self.graph, rewrite(self.graph, *args, **kwargs)
        if log.isEnabledFor(logging.DEBUG) and (text := show(self.graph)) != show(before):
            log.debug("after %s:\n%s", rewrite.__name__, text)

    def run_all(self, *rewrites: Callable[[Graph], Graph]) -> None:
        for rewrite in rewrites:
            self.run(rewrite)

    def run_if(self, switch: str, *rewrites: Callable[[Graph], Graph]) -> None:
        if self._options.enabled(switch):
            self.run_all(*rewrites)
