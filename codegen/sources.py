"""Which version of the generator this process runs. It is read before any other module of the generator is."""

import hashlib
from pathlib import Path

_FILES = sorted(Path(__file__).parent.rglob("*.py"))


def _stamps() -> list[tuple[int, int, int]]:
    return [(status.st_ino, status.st_size, status.st_ctime_ns) for status in map(Path.stat, _FILES)]


try:
    _AT_IMPORT = _stamps()
    # Empty if there is no source, as in a frozen application: versions then cannot be told apart.
    DIGEST = "".join(hashlib.sha256(file.read_bytes()).hexdigest() for file in _FILES)
except OSError:
    DIGEST = ""


def are_unchanged() -> bool:
    """Return whether the sources are as at import. After an edit, this process may hold modules of both versions."""
    try:
        return _stamps() == _AT_IMPORT
    except OSError:
        return False
