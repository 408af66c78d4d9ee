import dataclasses
import errno
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import llvmlite.binding as llvm
import pytest
from compare import assert_same
from parity import data

import jitfuse
from jitfuse.codegen import cache, disk, sources
from jitfuse.codegen.cpu import host_cpu

COMPILED, LOADED = (1, 0), (0, 1)
PROGRAM = """
import numpy as np, jitfuse
x = np.arange(4096.0).reshape(64, 64)
for f in (lambda x: x * x + 1, lambda x: x @ x):
    assert (jitfuse.compile(f, strict=True)(x) == f(x)).all()
print(jitfuse.stats()["kernels_compiled"], jitfuse.stats()["kernels_loaded"])
"""


@pytest.fixture
def run(monkeypatch):
    """Compiles a function with no kernel in memory, and gives the kernels that were compiled and loaded."""
    # The tree that is being tested may be edited meanwhile.
    monkeypatch.setattr(sources, "are_unchanged", lambda: True)

    def run(factor=3):
        monkeypatch.setattr(cache, "_libraries", {})
        before = jitfuse.stats()
        assert_same(data(9) * factor, jitfuse.compile(lambda x: x * factor, strict=True)(data(9)))
        return tuple(jitfuse.stats()[name] - before[name] for name in ("kernels_compiled", "kernels_loaded"))

    return run


def test_processes_fill_the_cache_at_once_and_the_next_compiles_nothing(python, kernel_folder):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: python("-c", PROGRAM), range(3)))
    assert python("-c", PROGRAM).stdout == "0 2\n"
    paths = [kernel_folder, *kernel_folder.rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o700, 0o600}
    assert sum(path.is_file() for path in paths) == 2


def test_an_edit_to_the_generator_is_never_served_old_code(python, tmp_path):
    copy = shutil.copytree(Path(sources.__file__).parent, tmp_path / "edited/codegen")
    prologue = f"import jitfuse; jitfuse.__path__.insert(0, {str(copy.parent)!r})\n"
    # An editable install has a finder of its own, which would not look there.
    prologue += "import sys, importlib.machinery as m; sys.meta_path.insert(0, m.PathFinder)\n"
    edit = f"import jitfuse.codegen; open({str(copy / 'maths/common.py')!r}, 'a').write('#')\n"
    python("-c", prologue + edit + PROGRAM)
    assert not disk.entries()  # it could not tell which version it ran
    python("-c", PROGRAM)
    assert python("-c", prologue + PROGRAM).stdout == "2 0\n"


def test_the_key_covers_the_loop_ir_the_cpu_and_llvm(monkeypatch):
    cpu = host_cpu()
    others = [{"name": "other"}, {"triple": "other"}, {"features": cpu.features | {"other"}}]
    names = [disk.name_of("a", cpu), disk.name_of("b", cpu)]
    names += [disk.name_of("a", dataclasses.replace(cpu, **change)) for change in others]
    monkeypatch.setattr(llvm, "llvm_version_info", (1, 2, 3))
    assert len({*names, disk.name_of("a", cpu)}) == 6


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b + b"0", lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:]]
)
def test_a_damaged_entry_is_rebuilt(run, damage):
    assert [run(), run()] == [COMPILED, LOADED]
    (path,) = disk.entries()
    path.write_bytes(damage(path.read_bytes()))
    assert [run(), run()] == [COMPILED, LOADED]


def test_an_entry_under_another_name_is_not_used(run):
    run(3)
    (first,) = disk.entries()
    run(5)
    (second,) = disk.entries().keys() - {first}
    shutil.copy(first, second)
    assert run(5) == COMPILED


@pytest.mark.parametrize("mode", [0o770, 0o707])
@pytest.mark.parametrize("depth", [1, 2])
def test_a_folder_that_others_can_write_to_is_not_used(run, caplog, mode, depth):
    run()
    (path,) = disk.entries()
    path.parents[depth - 1].chmod(mode)
    assert [run(), run()] == [COMPILED, COMPILED]
    assert caplog.text.count("other users can write to it") == 1


def test_what_another_user_owns_or_can_change_is_not_used(run, monkeypatch):
    run()
    next(iter(disk.entries())).chmod(0o666)
    assert [run(), run()] == [COMPILED, LOADED]
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert run() == COMPILED


@pytest.mark.parametrize(("call", "code"), [("mkdir", errno.EROFS), ("open", errno.EACCES), ("replace", errno.ENOSPC)])
def test_a_full_or_read_only_disk_does_no_harm(run, monkeypatch, call, code):
    def refuse(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(os, call, refuse)
        assert run() == COMPILED
    assert not disk.entries()


def test_the_null_device_switches_it_off(run, monkeypatch, caplog):
    monkeypatch.setenv("JITFUSE_CACHE_DIR", os.devnull)
    assert [run(), run()] == [COMPILED, COMPILED] and not caplog.text


def test_the_least_recently_used_entries_make_room(run, monkeypatch):
    monkeypatch.setattr(disk, "MOST_BYTES", 256 * 3 * 4096)
    names = [f"{number:064x}" for number in range(4)]
    for name in names[:3]:
        disk.store(name, b"code")
    for age, path in enumerate(sorted(disk.entries())):
        os.utime(path, (age, age))
    disk.load(names[0])
    disk.store(names[3], b"code")
    assert [disk.load(name) for name in names] == [b"code", None, b"code", b"code"]


def test_it_is_in_the_platforms_cache_folder_by_default(run, monkeypatch, tmp_path):
    monkeypatch.delenv("JITFUSE_CACHE_DIR")
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    run()
    assert len(list(tmp_path.rglob("jitfuse/*/*.kernel"))) == 1
