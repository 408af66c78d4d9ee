"""Reads who may write to a file on Windows, where `os.stat` knows of no owners."""

import ctypes
import functools
import msvcrt
import struct
import sys
from collections.abc import Iterator
from ctypes import byref, c_uint32, c_void_p
from pathlib import Path

assert sys.platform == "win32"

_FILE_OBJECT, _OWNER_AND_ACCESS_LIST = 1, 0x1 | 0x4
_TOKEN_QUERY, _TOKEN_USER = 0x8, 1
_ALLOWS, _DENIALS, _INHERIT_ONLY = 0, (1, 6, 10, 12), 0x8
# The rights to write, append, delete a child, delete, and change the list or the owner, and two generic ones.
_WRITES = 0x2 | 0x4 | 0x40 | 0x10000 | 0x40000 | 0x80000 | 0x10000000 | 0x40000000

_security = ctypes.WinDLL("advapi32", use_last_error=True)
_kernel = ctypes.WinDLL("kernel32")


def _identifier(authority: int, *parts: int) -> bytes:
    return bytes([1, len(parts)]) + authority.to_bytes(6) + struct.pack(f"<{len(parts)}I", *parts)


_SYSTEM, _ADMINISTRATORS, _OWNER = _identifier(5, 18), _identifier(5, 32, 544), _identifier(3, 4)


def _identifier_at(address: int) -> bytes:
    return ctypes.string_at(address, _security.GetLengthSid(c_void_p(address)))


@functools.cache
def _this_user() -> bytes:
    token, user = c_void_p(), ctypes.create_string_buffer(256)
    if not _security.OpenProcessToken(c_void_p(-1), _TOKEN_QUERY, byref(token)):
        raise ctypes.WinError(ctypes.get_last_error())
    try:
        if not _security.GetTokenInformation(token, _TOKEN_USER, user, len(user), byref(c_uint32())):
            raise ctypes.WinError(ctypes.get_last_error())
    finally:
        _kernel.CloseHandle(token)
    return _identifier_at(struct.unpack_from("P", user)[0])


def _writers(access_list: c_void_p) -> Iterator[bytes | None]:
    """Yield whom an access list lets write. None stands for whomever a kind of entry that is not read here names."""
    entry, number = c_void_p(), 0
    while _security.GetAce(access_list, number, byref(entry)) and entry.value:
        kind, flags, _, rights = struct.unpack("<BBHI", ctypes.string_at(entry, 8))
        if kind not in _DENIALS and not flags & _INHERIT_ONLY and rights & _WRITES:
            yield _identifier_at(entry.value + 8) if kind == _ALLOWS else None
        number += 1


def is_private(file: Path | int) -> bool:
    """Return whether only this user and the administrators can write to a file or a folder."""
    owner, access_list, descriptor = c_void_p(), c_void_p(), c_void_p()
    request = _FILE_OBJECT, _OWNER_AND_ACCESS_LIST, byref(owner), None, byref(access_list), None, byref(descriptor)
    if isinstance(file, int):
        error = _security.GetSecurityInfo(c_void_p(msvcrt.get_osfhandle(file)), *request)
    else:
        error = _security.GetNamedSecurityInfoW(str(file), *request)
    if error:
        raise ctypes.WinError(error)
    try:
        if not (owner.value and access_list.value):  # as on FAT, where everyone may do anything
            return False
        writers = {_identifier_at(owner.value), *_writers(access_list)}
        return writers <= {_this_user(), _SYSTEM, _ADMINISTRATORS, _OWNER}
    finally:
        _kernel.LocalFree(descriptor)
