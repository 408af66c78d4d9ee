"""Makes a draw on the GPU, and leaves its generator as NumPy would.

The kernels make all items up to the last chunk of words that is needed, or up to the first that is in doubt. NumPy goes
on from there for a few items. That settles the doubt, or else finds the generator's final state.
"""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from jitfuse.codegen.gpu.draws import layout
from jitfuse.plan import gpu_steps
from jitfuse.plan.data import GpuDraw
from jitfuse.target import gpu

_BY_NUMPY = 4 * layout.CHUNK  # items at a time


class _Filling:
    """One result, which is filled from the front."""

    def __init__(self, draw: GpuDraw, items: int, result: int, scratch: int, scaling: tuple[float, float]) -> None:
        self._method, self._dtype, self._scaling = draw.recipe.method, draw.dtype, scaling
        self.left, self._end, self._scratch = items, result + items * draw.dtype.itemsize, scratch

    def _next_address(self) -> int:
        return self._end - self.left * self._dtype.itemsize

    def by_numpy(self, generator: np.random.Generator, most: int, is_needed: bool = True) -> None:
        items = getattr(generator, self._method)(min(most, self.left), self._dtype)
        if is_needed:
            with np.errstate(all="ignore"):
                items *= self._scaling[1]
                items += self._scaling[0]
            gpu.runtime().upload(self._next_address(), items.ctypes.data, items.nbytes)
        self.left -= len(items)

    def by_kernels(self, launches: list[Any], generator: np.random.Generator, state: dict[str, Any]) -> None:
        is_uniform = self._method == "random"
        blocks = layout.blocks_for(self.left) if is_uniform else layout.ziggurat_blocks(self.left)
        items = min(self.left, blocks * layout.BLOCK_WORDS)
        halves = [half for key in ("state", "inc") for half in divmod(state["state"][key], 2**64)[::-1]]
        scaling = struct.unpack("2Q", struct.pack("2d", *self._scaling))
        for launch in launches:
            launch.issue([blocks, *halves, blocks, items, *scaling, self._next_address(), self._scratch])
        if is_uniform:
            words, made, is_in_doubt = items - 1, items - 1, 0
        else:
            words, made, is_in_doubt = gpu.runtime().download_integers(self._scratch, layout.REPORT)
        self.left -= made
        self._skip(generator, words, state)
        self.by_numpy(generator, _BY_NUMPY if is_in_doubt else items - made, bool(is_in_doubt))

    def _skip(self, generator: np.random.Generator, words: int, state: dict[str, Any]) -> None:
        """Move on by some words. Whole ones leave alone the half that an earlier draw may have left over."""
        bits: Any = generator.bit_generator
        outputs, has_half = divmod(words, 8 // self._dtype.itemsize)
        bits.advance(outputs)
        if has_half:
            generator.random(dtype=np.float32)
        elif state["has_uint32"] or state["uinteger"]:
            bits.state = state | {"state": bits.state["state"]}


class DrawOnGpu:
    """What the runtime calls for the step. If it raises, the generator is as it was, so the step may be done again."""

    def __init__(self, draw: GpuDraw) -> None:
        self._draw, self._launches = draw, [gpu_steps.launch_step(launch) for launch in draw.launches]
        self._spares: list[np.random.Generator] = []

    def _scaling(self, computed: tuple[Any, ...]) -> tuple[float, float]:
        """Return an offset and a scale. Adding -0.0 changes no bit."""
        later = iter(computed)
        given = [float(next(later) if isinstance(each, int) else each) for each in self._draw.recipe.parameters]
        if len(given) < 2:
            return -0.0, given[0] if given else 1.0
        return given[0], given[1] - given[0] if self._draw.recipe.method == "random" else given[1]

    def _state_after(self, filling: _Filling, state: dict[str, Any]) -> Any:
        """Fill the result from a generator of our own, since the lock of the caller's cannot always be taken twice."""
        try:
            generator = self._spares.pop()
        except IndexError:
            generator = np.random.Generator(np.random.PCG64(0))
        generator.bit_generator.state = state
        while filling.left:
            if state["has_uint32"] and self._draw.dtype.itemsize == 4:
                filling.by_numpy(generator, 1)
            elif filling.left <= _BY_NUMPY:
                filling.by_numpy(generator, _BY_NUMPY)
            else:
                filling.by_kernels(self._launches, generator, state)
            state = dict(generator.bit_generator.state)
        self._spares.append(generator)
        return state

    def __call__(self, items: int, result: int, scratch: int, generator: np.random.Generator, *computed: Any) -> None:
        filling = _Filling(self._draw, items, result, scratch, self._scaling(computed))
        if type(generator.bit_generator) is not np.random.PCG64:
            return filling.by_numpy(generator, items) if items else None
        bits: Any = generator.bit_generator
        before = after = None
        try:
            with bits.lock:
                bits.state = after = self._state_after(filling, before := bits.state)
        except BaseException:  # a signal's handler may raise as the lock is let go
            with bits.lock:
                bits.state = before if bits.state == after else bits.state
            raise
