"""The systems that wheels are built for, by the names that build.py and check.py take."""

import platform
import sys
from typing import NamedTuple

_VERSION = f"{sys.version_info.major}{sys.version_info.minor}"


class Target(NamedTuple):
    """A system and a processor, as each tool spells them."""

    system: str
    machine: str
    tag: str  # the wheel's platform
    suffix: str  # of an extension's file
    conda: str
    zig: str = ""


def _linux(machine: str) -> Target:
    conda = "linux-64" if machine == "x86_64" else f"linux-{machine}"
    return Target("linux", machine, f"linux_{machine}", f".cpython-{_VERSION}-{machine}-linux-gnu.so", conda)


_DARWIN = f".cpython-{_VERSION}-darwin.so"
TARGETS = {
    "linux": _linux(platform.machine()),
    "macos-arm64": Target("macos", "aarch64", "macosx_12_0_arm64", _DARWIN, "osx-arm64", "aarch64-macos.12.0"),
    "macos-x86_64": Target("macos", "x86_64", "macosx_12_0_x86_64", _DARWIN, "osx-64", "x86_64-macos.12.0"),
    "windows-x86_64": Target(
        "windows", "x86_64", "win_amd64", f".cp{_VERSION}-win_amd64.pyd", "win-64", "x86_64-windows-gnu"
    ),
}
