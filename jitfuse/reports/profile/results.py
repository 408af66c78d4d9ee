"""What `profile` returns, and all that can be done with it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jitfuse.reports.profile import harness, pages, perfetto, plots, records
from jitfuse.reports.profile.records import CallRecord, File
from jitfuse.reports.progress import ProgressLine


class Profile(CallRecord):
    """Print it, or show it in a notebook."""

    @classmethod
    def measure(
        cls,
        function: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        seconds: float = 1.0,
        progress: bool | None = None,
    ) -> Profile:
        """Profile a call as `profile` does, with options.

        seconds: about how long to spend on timed calls. A slow function takes longer, as each round needs a call.
        progress: whether to show it on standard error. By default, long runs do in a terminal or a notebook.
        """
        with ProgressLine(progress) as line:
            return cls(**vars(harness.measure(function, tuple(args), dict(kwargs or {}), seconds, line)))

    @classmethod
    def sweep(
        cls,
        function: Callable[..., Any],
        arguments: Callable[[int], Any],
        sizes: Iterable[int],
        *,
        seconds: float = 0.5,
        progress: bool | None = None,
    ) -> Sweep:
        """Profile a function at each size. `arguments(size)` gives a tuple of arguments, or the only one."""
        sizes, profiles = [int(size) for size in sizes], []
        with ProgressLine(progress, parts=len(sizes)) as line:
            for line.part, size in enumerate(sizes):
                args = made if type(made := arguments(size)) is tuple else (made,)
                profiles.append(cls(**vars(harness.measure(function, args, {}, seconds, line))))
        return Sweep(sizes, profiles)

    @classmethod
    def load(cls, path: File) -> Profile:
        """Read a saved profile. Raise `ValueError` if the file is damaged, or of another version."""
        return records.read(path, Profile)

    def to_dict(self) -> dict[str, Any]:
        return records.as_dict(self)

    def save(self, path: File) -> None:
        records.write(self.to_dict(), path)

    def save_trace(self, path: File) -> None:
        """Save a typical call in Chrome's trace format, which Perfetto opens."""
        records.write(perfetto.trace(self), path)

    def plot(self, path: File | None = None) -> Any:
        """Return a matplotlib figure of the steps, and save it to `path` if that is given."""
        return plots.steps(self, path)

    def __repr__(self) -> str:
        return pages.text(self)

    def _repr_html_(self) -> str:
        return pages.html(self)


@dataclass(repr=False)
class Sweep:
    sizes: list[int]
    profiles: list[Profile]

    def __post_init__(self) -> None:
        if not self.sizes or len(self.sizes) != len(self.profiles):
            raise ValueError("a sweep needs at least one size, and a profile for each")

    @classmethod
    def load(cls, path: File) -> Sweep:
        return records.read(path, Sweep)

    def to_dict(self) -> dict[str, Any]:
        return records.as_dict(self)

    def save(self, path: File) -> None:
        records.write(self.to_dict(), path)

    def plot(self, path: File | None = None) -> Any:
        """Return a matplotlib figure of time and speed-up by size, and save it to `path` if that is given."""
        return plots.sweep(self.sizes, self.profiles, path)

    def __repr__(self) -> str:
        return pages.sweep_text(self.sizes, self.profiles)
