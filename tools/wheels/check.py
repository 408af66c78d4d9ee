"""Reads the extensions in a wheel, and finds what would keep them from loading or working on the wheel's system."""

import re
import sys
import zipfile
from pathlib import Path
from typing import NamedTuple

import lief
from targets import Target


class Extension(NamedTuple):
    """What a binary is made for, what it gives, and what it takes."""

    system: str
    machine: str
    exports: set[str]
    libraries: set[str]
    imports: set[str]


_PYTHON_DLL = f"python{sys.version_info.major}{sys.version_info.minor}.dll"
# Those that every installation of the system has.
_LIBRARIES = {
    "linux": r"(libc|libm|libdl|libpthread|librt|libgcc_s|libstdc\+\+|ld-linux[-\w]*)\.so\.\d",
    "macos": r"/usr/lib/libSystem\.B\.dylib",
    "windows": rf"kernel32\.dll|ucrtbase\.dll|api-ms-win-(crt|core)-[-\w]+\.dll|{re.escape(_PYTHON_DLL)}",
}
# A toolchain's own `log` would round otherwise than NumPy's, and its own `memcmp` may be many times slower.
_FROM_THE_SYSTEM = {"log", "memcmp", "memcpy", "memmove"}
_MACHINES = {"X86_64": "x86_64", "AMD64": "x86_64", "AARCH64": "aarch64", "ARM64": "aarch64"}


def _machine(code: object) -> str:
    name = str(code).rpartition(".")[2]
    return _MACHINES.get(name, name)


def _read_elf(binary: lief.ELF.Binary) -> Extension:
    """Count a folder that it names for the loader as a library, which no other machine will have."""
    exports = {symbol.name for symbol in binary.exported_symbols}
    imports = {symbol.name for symbol in binary.dynamic_symbols if not symbol.shndx}
    paths = lief.ELF.DynamicEntryRpath, lief.ELF.DynamicEntryRunPath
    folders = {
        f"the folder {path!r}" for each in binary.dynamic_entries if isinstance(each, paths) for path in each.paths
    }
    return Extension("linux", _machine(binary.header.machine_type), exports, {*binary.libraries, *folders}, imports)


def _read_mach_o(binary: lief.MachO.Binary) -> Extension:
    """Count a symbol as imported only if the loader will look for it in another image."""
    exports = {symbol.name.removeprefix("_") for symbol in binary.exported_symbols}
    libraries = {each.name for each in binary.libraries if each.command != lief.MachO.LoadCommand.TYPE.ID_DYLIB}
    imports = {binding.symbol.name.removeprefix("_") for binding in binary.bindings if binding.library_ordinal}
    if _machine(binary.header.cpu_type) == "aarch64" and not binary.has_code_signature:
        exports = set()  # Apple silicon loads nothing that is unsigned
    return Extension("macos", _machine(binary.header.cpu_type), exports, libraries, imports)


def _read_pe(binary: lief.PE.Binary) -> Extension:
    exports = {function.name for function in binary.exported_functions}
    libraries = {library.name.lower() for library in binary.imports}
    imports = {entry.name for library in binary.imports for entry in library.entries}
    return Extension("windows", _machine(binary.header.machine), exports, libraries, imports)


def _read(contents: bytes) -> Extension | None:
    lief.logging.disable()  # it complains of a table for debuggers that Zig leaves empty
    match binary := lief.parse(contents):
        case lief.ELF.Binary():
            return _read_elf(binary)
        case lief.MachO.Binary():
            return _read_mach_o(binary)
        case lief.PE.Binary():
            return _read_pe(binary)
    return None


def _faults_of_extension(name: str, found: Extension | None, target: Target) -> list[str]:
    if not found or (found.system, found.machine) != (target.system, target.machine):
        return [f"is no library for {target.system} on {target.machine}"]
    exports, imports, libraries = {f"PyInit_{name}"}, {"PyErr_Occurred"}, _LIBRARIES[target.system]
    if name == "_runtime":
        exports.add("jitfuse_num_threads")
        imports |= _FROM_THE_SYSTEM
    if name == "_onednn":
        libraries += r"|libdnnl\.so\.3"
    return [
        *(f"does not export {symbol}" for symbol in sorted(exports - found.exports)),
        *(f"does not import {symbol}" for symbol in sorted(imports - found.imports)),
        *(f"needs {library}" for library in sorted(found.libraries) if not re.fullmatch(libraries, library)),
    ]


def faults_of(wheel: Path, target: Target) -> list[str]:
    """Return a sentence for each thing that is wrong with a wheel for this target."""
    names = ["_runtime"]
    if target.system == "linux":
        names += ["_cuda", "_onednn"] if target.machine == "x86_64" else ["_cuda"]
    extensions = {f"jitfuse/{name}{target.suffix}": name for name in names}
    faults = [] if wheel.stem.endswith(target.tag.removeprefix("linux")) else [f"its tag is not for {target.tag}"]
    with zipfile.ZipFile(wheel) as archive:
        files = set(archive.namelist())
        needed = {*extensions, "jitfuse/__init__.py", "jitfuse/codegen/__init__.py"}
        faults += [f"{file} is missing" for file in sorted(needed - files)]
        others = sorted(files - needed)  # `_onednn.path` would name a file of the machine that built the wheel
        faults += [f"{file} does not belong" for file in others if re.search(r"\.(so|pyd|dll|dylib|path)\b", file)]
        for file in sorted(files & extensions.keys()):
            found = _read(archive.read(file))
            faults += [f"{file} {fault}" for fault in _faults_of_extension(extensions[file], found, target)]
    return faults
