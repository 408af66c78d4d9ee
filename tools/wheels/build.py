"""Builds a wheel on Linux, for Linux, macOS or Windows and this version of Python, checks it, and puts it in dist/.

`make wheel`, `make cross-macos` and `make cross-windows` run it. What it fetches stays in build/TARGET, and
build/TARGET/wheel holds only the latest wheel.
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path

import check
from targets import TARGETS, Target

ROOT = Path(__file__).resolve().parents[2]
PYTHON_VERSION = sysconfig.get_python_version()
OLD_GLIBC = "2.28"


def run(*command: str | Path, **variables: str) -> None:
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])  # for patchelf, CMake and Ninja
    if subprocess.run(command, env=os.environ | {"PATH": path} | variables).returncode:
        sys.exit(f"failed: {' '.join(map(str, command))}")


def from_conda(prefix: Path, target: Target, *arguments: str, need: str) -> Path:
    """Install packages of conda-forge's for the target in a prefix, unless that has been done."""
    if not (done := prefix / "installed").exists():
        if not shutil.which("micromamba"):
            sys.exit(f"micromamba must be on the PATH, to fetch {need}")
        shutil.rmtree(prefix, ignore_errors=True)
        create = "micromamba", "create", "-qy", "-c", "conda-forge", "--platform", target.conda
        run(*create, "-p", prefix, *arguments, CONDA_OVERRIDE_OSX="12.0", CONDA_OVERRIDE_WIN="10")
        done.touch()
    return prefix


def build_wheel(folder: Path, *options: str, **variables: str) -> Path:
    shutil.rmtree(folder / "wheel", ignore_errors=True)
    options += ("-Ccmake.define.JITFUSE_WERROR=ON",)
    run(sys.executable, "-m", "build", "--wheel", "-o", folder / "wheel", *options, ROOT, **variables)
    return next((folder / "wheel").iterdir())


def remove_search_paths(wheel: Path) -> None:
    """Take out the folders in which the extensions would look for libraries. conda-forge's GCC adds its own."""
    with tempfile.TemporaryDirectory() as scratch:
        run(sys.executable, "-m", "wheel", "unpack", "-d", scratch, wheel)
        (unpacked,) = Path(scratch).iterdir()
        run("patchelf", "--remove-rpath", *unpacked.rglob("*.so"))
        run(sys.executable, "-m", "wheel", "pack", "-d", wheel.parent, unpacked)


def manylinux_wheel(folder: Path, target: Target, glibc: str) -> Path:
    """Build with GCC and let auditwheel tag the result, with the flags that cibuildwheel gives it."""
    if glibc == "system":
        wheel, policy = build_wheel(folder), "auto"
    else:
        need = f"a GCC for glibc {glibc}. `make wheel GLIBC=system` uses your own compiler instead"
        packages = f"gxx_impl_{target.conda}=12", f"sysroot_{target.conda}={glibc}"
        compiler = (
            from_conda(folder / "gcc", target, *packages, need=need) / f"bin/{target.machine}-conda-linux-gnu-g++"
        )
        flags = "-static-libstdc++ -Wl,--exclude-libs,ALL"  # a system of that age has an older one
        wheel = build_wheel(folder, CXX=str(compiler), LDFLAGS=flags)
        remove_search_paths(wheel)
        policy = f"manylinux_{glibc.replace('.', '_')}_{target.machine}"
    configuration = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    repair = configuration["tool"]["cibuildwheel"]["linux"]["repair-wheel-command"]
    words = (word.format(dest_dir=wheel.parent, wheel=wheel) for word in repair.split())
    run(*words, "--only-plat", AUDITWHEEL_PLAT=policy)
    wheel.unlink()
    return next(wheel.parent.iterdir())


def cross_wheel(folder: Path, target: Target) -> Path:
    """Build with Zig, against the headers of the target's own Python and NumPy."""
    need = "the headers of the target's Python"
    python = from_conda(folder / f"python{PYTHON_VERSION}", target, "--no-deps", f"python={PYTHON_VERSION}", need=need)
    if not (numpy := folder / "numpy").exists():
        install = sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--only-binary", ":all:"
        run(*install, "--platform", target.tag, "--target", numpy, "numpy")
    defines = {
        "ZIG_TARGET": target.zig,
        "Python_NumPy_INCLUDE_DIRS": numpy / "numpy/_core/include",
        "Python_INCLUDE_DIR": python / "include" / ("" if target.system == "windows" else f"python{PYTHON_VERSION}"),
    }
    if target.system == "windows":
        defines["Python_LIBRARY"] = python / f"libs/python{PYTHON_VERSION.replace('.', '')}.lib"
    return build_wheel(
        folder,
        *(f"-Ccmake.define.{name}={value}" for name, value in defines.items()),
        f"-Ccmake.toolchain-file={ROOT / 'runtime/os/zig.cmake'}",
        f"-Cbuild-dir={folder / f'cmake{PYTHON_VERSION}'}",
        "-Cinstall.strip=false",
        "--no-isolation",  # an isolated build would ask for the requirements of Linux, in wheels for the target
        "--skip-dependency-check",
        SETUPTOOLS_EXT_SUFFIX=target.suffix,
        _PYTHON_HOST_PLATFORM=target.tag,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--glibc", choices=[OLD_GLIBC, "system"], default=OLD_GLIBC, help="the oldest to run on")
    arguments = parser.parse_args()
    if platform.system() != "Linux":
        sys.exit("this runs on Linux; elsewhere, `pip wheel .` builds a wheel for the machine itself")
    target, folder = TARGETS[arguments.target], ROOT / "build" / arguments.target
    wheel = cross_wheel(folder, target) if target.zig else manylinux_wheel(folder, target, arguments.glibc)
    if faults := check.faults_of(wheel, target):
        sys.exit("\n".join([f"{wheel} is not fit to use:", *faults]))
    (ROOT / "dist").mkdir(exist_ok=True)
    print("Built and checked", shutil.copy(wheel, ROOT / "dist"))


if __name__ == "__main__":
    main()
