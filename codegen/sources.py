"""Which version of the generator this process runs. It is read before any module that shapes code is."""

import os
from collections.abc import Container, Iterator

from jitfuse.codegen.properties import cached_property


def _files(folder: str, ignored: Container[str]) -> Iterator[str]:
    for root, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name not in ignored and name != "__pycache__")
        yield from (os.path.join(root, name) for name in sorted(names) if name.endswith(".py"))


class Sources:
    """The Python files in a folder, as they are now."""

    def __init__(self, folder: str, ignored: Container[str] = ()) -> None:
        self._files = list(_files(folder, ignored))
        self._at_first = self._stamps()

    def _stamps(self) -> list[tuple[int, ...]]:
        try:
            return [(s.st_ino, s.st_size, s.st_ctime_ns, s.st_mtime_ns) for s in map(os.stat, self._files)]
        except OSError:
            return []

    def are_unchanged(self) -> bool:
        """Return whether the files are as they were. After an edit, this process may hold modules of both versions."""
        return bool(self._at_first) and self._stamps() == self._at_first

    @cached_property
    def digest(self) -> str:
        """A hash of the files. It is empty if versions cannot be told apart, as in a frozen application."""
        import hashlib

        found = hashlib.sha256()
        try:
            for name in self._files:
                with open(name, "rb") as file:
                    found.update(file.read() + b"\0")
        except OSError:
            return ""
        return found.hexdigest() if self.are_unchanged() else ""


GENERATOR = Sources(os.path.dirname(__file__))
