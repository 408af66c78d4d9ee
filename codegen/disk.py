"""Kernels and plans on disk, shared by a user's processes. No failure here is an error: the entry is just made again.

An entry is a checksum and then its contents. It is named by its key, in a subfolder named by the key's first byte. Each
subfolder has an equal part of the space, so keeping to the limit never means listing the whole cache.
"""

import contextlib
import functools
import hashlib
import logging
import os
import re
import stat
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import numpy as np
import platformdirs

from jitfuse import system
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.sources import GENERATOR

MOST_BYTES = 256_000_000
_SUBFOLDERS = 256
LARGEST_ENTRY_BYTES = MOST_BYTES // _SUBFOLDERS // 2
_BLOCK = 4096  # the least that a file takes
_CHECKSUM_BYTES = 32
_ENTRY = re.compile(r"[0-9a-f]{64}\.(kernel|plan).*")  # with those that a killed process left half written

_log = logging.getLogger("jitfuse")


def folder() -> Path:
    chosen = os.environ.get("JITFUSE_CACHE_DIR") or platformdirs.user_cache_dir("jitfuse", appauthor=False)
    return Path(os.path.expanduser(chosen))


def name_of(text: str, cpu: Cpu) -> str:
    """Return a hash of all that shapes the code for this text."""
    versions = GENERATOR.digest, llvm.llvm_version_info, llvmlite.__version__, np.__version__, sys.version_info[:2]
    return hashlib.sha256(repr((text, cpu.triple, cpu.name, sorted(cpu.features), versions)).encode()).hexdigest()


def objection(path: Path) -> str | None:
    """Return why a folder is not used, or None. Whoever can write to it could make this process run their code."""
    try:
        if not stat.S_ISDIR(path.stat().st_mode):
            return "it is not a folder"
        return None if system.is_private(path) else "other users can write to it"
    except FileNotFoundError:
        return None
    except OSError as error:
        return error.strerror


@functools.cache
def _warn_once(path: Path, why: str) -> None:
    if path != Path(os.devnull):
        _log.warning("jitfuse keeps no kernels or plans in %s: %s", path, why)


def _path(name: str, kind: str) -> Path | None:
    root = folder()
    for path in (root, root / name[:2]):
        if why := objection(path):
            _warn_once(path, why)
            return None
    return root / name[:2] / f"{name}.{kind}" if GENERATOR.digest else None


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def load(name: str, kind: str) -> bytes | None:
    if not (path := _path(name, kind)):
        return None
    try:
        with open(path, "rb", opener=lambda file, flags: os.open(file, flags | system.OPEN_FLAGS)) as file:
            status = os.fstat(file.fileno())  # of what was opened, since the path may have changed since
            if not (stat.S_ISREG(status.st_mode) and system.is_private(file.fileno())):
                return None
            checksum, code = file.read(_CHECKSUM_BYTES), file.read(MOST_BYTES // _SUBFOLDERS)
    except OSError:
        return None
    if checksum != _checksum(name, code):
        _log.info("%s is damaged, and is rebuilt", path)
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the least recently used go first
    return code


def _write(path: Path, contents: bytes) -> None:
    path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.parent.mkdir(0o700, exist_ok=True)
    draft = f"{path}{os.urandom(8).hex()}"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(contents)
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise


def store(contents: Mapping[str, bytes], kind: str) -> None:
    """Keep entries, given by name. The kind is "kernel" or "plan"."""
    if not contents or not GENERATOR.are_unchanged():
        return
    for name, own in contents.items():
        if len(own) <= LARGEST_ENTRY_BYTES and (path := _path(name, kind)):
            try:
                _write(path, _checksum(name, own) + own)
                _trim(path.parent)
            except OSError as error:
                _log.info("a %s was not kept in %s: %s", kind, path.parent, error.strerror)


def _statuses(paths: Iterable[Path]) -> dict[Path, os.stat_result]:
    found = {}
    for path in (path for path in paths if _ENTRY.fullmatch(path.name)):
        with contextlib.suppress(FileNotFoundError):  # another process has just removed it
            found[path] = path.lstat()
    return found


def _trim(subfolder: Path) -> None:
    room = MOST_BYTES // _SUBFOLDERS
    for path, status in sorted(_statuses(subfolder.iterdir()).items(), key=lambda item: -item[1].st_mtime_ns):
        room -= -(-status.st_size // _BLOCK) * _BLOCK
        if room < 0:
            path.unlink(missing_ok=True)


def entries() -> dict[Path, int]:
    """Return the cache's files with their sizes. The folder may hold other files too, which are never touched."""
    return {path: status.st_size for path, status in _statuses(folder().glob("[0-9a-f][0-9a-f]/*")).items()}


def clear() -> int:
    found = entries()
    for path in found:
        path.unlink(missing_ok=True)
    return len(found)
