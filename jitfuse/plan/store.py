"""Plans in the disk cache, each under a hash of its graph and of all else that shaped it."""

from __future__ import annotations

import hashlib
import json
from typing import Any

import numpy as np

from jitfuse.base import sources
from jitfuse.base.options import Options
from jitfuse.codegen import disk
from jitfuse.ir.graph import Graph
from jitfuse.passes.frozen_work import Compiler
from jitfuse.plan.data import PlanData
from jitfuse.plan.encoding import Decoder, Encoder, NotData
from jitfuse.target import onednn
from jitfuse.target.machine import Target

_KIND = "plan"


class PlanKey:
    """Finds and keeps the plan of one graph. Making a key raises `NotData` if the graph cannot have one."""

    def __init__(self, graph: Graph, options: Options, target: Target) -> None:
        self._target = target
        self._borrowed: list[object] = []
        self._numbers: dict[int, int] = {}  # of those, by their ids
        if not sources.COMPILER.digest:
            raise NotData("the version of the compiler")
        settings = (
            options.fastmath,
            sorted(options.disable),
            target.streaming_bytes,
            target.threads,
            target.gpu,
            sources.COMPILER.digest,
        )
        self._name = disk.name_of(repr((Encoder(self._lend)(graph), settings)), target.cpu)

    def _lend(self, value: Any) -> Any:
        if not (callable(value) or type(value) is np.ndarray):
            return None
        if (number := self._numbers.setdefault(id(value), len(self._borrowed))) == len(self._borrowed):
            self._borrowed.append(value)
        if type(value) is np.ndarray:  # the node has its shape and dtype
            return [number, value.strides, hashlib.sha256(value.tobytes()).digest()]
        return [number]

    def _borrow(self, value: Any) -> Any:
        return ["borrowed", self._numbers[id(value)]] if id(value) in self._numbers else None

    def _onednn_state(self) -> str:
        """Return what the choice of oneDNN's steps depends on. Asking for it loads oneDNN."""
        return repr((features := self._target.onednn(), features and onednn.settings()))

    def load(self, compile: Compiler) -> PlanData | None:
        if not (entry := disk.load(self._name, _KIND)):
            return None
        onednn_state, encoded = json.loads(entry)
        if onednn_state and onednn_state != self._onednn_state():
            return None
        return Decoder(self._borrowed, compile)(encoded)

    def store(self, data: PlanData, has_asked_onednn: bool) -> None:
        if sum(array.nbytes for array in data.constants if id(array) not in self._numbers) > disk.LARGEST_ENTRY_BYTES:
            return
        try:
            entry = [self._onednn_state() if has_asked_onednn else None, Encoder(self._borrow)(data)]
        except NotData:
            return
        if sources.COMPILER.are_unchanged():
            disk.store({self._name: json.dumps(entry, separators=(",", ":")).encode()}, _KIND)
