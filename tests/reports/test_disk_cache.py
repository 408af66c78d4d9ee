import dataclasses
import errno
import json
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest
from compare import assert_same
from parity import data
from systems import FACILITIES, let_everyone_write

import jitfuse
from jitfuse import families, system
from jitfuse.codegen import cache, disk, sources
from jitfuse.codegen.cpu import host_cpu

COMPILED, LOADED = (1, 0), (0, 1)
PROGRAM = """
import numpy as np, jitfuse
x = np.arange(256.0).reshape(16, 16)  # so small that the product has no helpers, which would be more files
for f in (lambda x: x * x + 1, lambda x: x @ x):
    assert (jitfuse.compile(f, strict=True)(x) == f(x)).all()
print(*map(jitfuse.stats().get, ("kernels_compiled", "kernels_loaded", "plans_loaded")))
"""


def entries(suffix):
    return [path for path in disk.entries() if path.suffix == suffix]


@pytest.fixture
def run(monkeypatch):
    """Compiles a function with no kernel in memory, and gives the kernels that were compiled and loaded."""
    # The tree that is being tested may be edited meanwhile.
    monkeypatch.setattr(sources.Sources, "are_unchanged", lambda self: True)

    def run(factor=3):
        monkeypatch.setattr(cache, "_libraries", {})
        families.forget_all()
        before = jitfuse.stats()
        assert_same(data(9) * factor, jitfuse.compile(lambda x: x * factor, strict=True)(data(9)))
        return tuple(jitfuse.stats()[name] - before[name] for name in ("kernels_compiled", "kernels_loaded"))

    return run


def test_processes_fill_the_cache_at_once_and_the_next_compiles_nothing(python, kernel_folder):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: python("-c", PROGRAM), range(3)))
    assert python("-c", PROGRAM).stdout == "0 2 2\n"
    paths = [kernel_folder, *kernel_folder.rglob("*")]
    assert all(map(system.is_private, paths))
    assert not FACILITIES["posix"] or {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o700, 0o600}
    assert sum(path.is_file() for path in paths) == 4


@pytest.mark.parametrize(("edited", "counts"), [("codegen/maths/common.py", "2 0 0"), ("passes/simplify.py", "0 2 0")])
def test_an_edit_to_the_compiler_is_never_served_old_code(python, tmp_path, edited, counts):
    copy = shutil.copytree(Path(jitfuse.__file__).parent, tmp_path / "edited/jitfuse")
    shutil.copytree(Path(sources.__file__).parent, copy / "codegen", dirs_exist_ok=True)
    # An editable install has a finder of its own, which would not look there.
    prologue = "import sys, importlib.machinery as m; sys.meta_path.insert(0, m.PathFinder)\n"
    prologue += f"sys.path.insert(0, {str(copy.parent)!r})\n"
    python("-c", f"{prologue}import jitfuse; open({str(copy / edited)!r}, 'a').write('#')\n{PROGRAM}")
    assert not entries(".plan") and (not entries(".kernel") or "passes" in edited)  # it could not tell what it ran
    python("-c", PROGRAM)
    assert python("-c", prologue + PROGRAM).stdout == counts + "\n"


def test_a_warm_process_loads_no_pass_and_no_code_generator(python):
    python("-c", PROGRAM)
    loaded = python("-c", PROGRAM + "import sys; print(*sys.modules)").stdout.split()
    assert not {"jitfuse.pipeline", "jitfuse.passes.order", "jitfuse.codegen.emit", "networkx"}.intersection(loaded)


@pytest.mark.parametrize("draw", ["rng.normal()", "rng.integers(9)", "np.random.randn()"])
def test_a_stored_plan_finds_numpys_distributions_in_the_next_process(python, tmp_path, draw):
    (script := tmp_path / "walk.py").write_text(f"""
import numpy as np, jitfuse
def walk(x, rng):
    for _ in range(500):
        x = 0.5 * x + {draw}
    return x
def run(f):
    np.random.seed(1)
    return f(np.float64(1), np.random.default_rng(1))
print(run(walk) == run(jitfuse.compile(walk, strict=True)), jitfuse.stats()["plans_loaded"])
""")
    assert [python(str(script)).stdout for _ in range(2)] == ["True 0\n", "True 1\n"]


def _every_kind_of_step(p, x, ids, rng):
    y = np.maximum(x @ p["w"], 0)[ids] * np.exp(p["scale"]) + np.kaiser(64, 2).astype("f")
    while y.max() > 1:
        y = 0.5 * y + rng.random(y.shape, "f") * 0.01
    return np.unwrap(np.fft.irfft(np.sort(y, axis=1))), y.astype("d") @ y.T


def test_a_plan_from_the_disk_gives_the_same_bits_and_errors_and_can_be_explained(monkeypatch):
    p = jitfuse.freeze({"w": data(64, 64, dtype="f"), "scale": data(64, dtype="f")})
    x, results = data(70, 64, dtype="f"), []
    for loads in (0, 1):
        monkeypatch.setattr(cache, "_libraries", {})
        (f := jitfuse.compile(_every_kind_of_step, disable={"step_aside"})).cache_clear()
        before = jitfuse.stats()["plans_loaded"]
        values = f(p, x, np.arange(9), rng := np.random.default_rng(0))
        assert jitfuse.stats()["plans_loaded"] == before + loads
        with pytest.raises(IndexError, match="index 70 is out of bounds"):
            f(p, x, np.arange(9) + 62, rng)
        kinds = [step.kind for step in jitfuse.explain(f, p, x, np.arange(9), rng).plans[0].all_steps]
        results.append(([value.tobytes() for value in values], kinds))
    assert results[0] == results[1] and {"repeat", "draw", "numpy", "routine", "gemm", "check"} <= set(kinds)


def test_a_plan_takes_its_functions_and_constants_from_the_graph_that_finds_it():
    x = data(40)
    for f in (
        lambda x: np.sort(x * 3),
        lambda x: np.sort(x * 3, kind="stable")[::-1],
        lambda x: np.partition(x * 3, 39),
    ):
        assert_same(f(x)[-1], jitfuse.compile(f, disable={"step_aside"})(x)[-1])
    for beta in (2, 3):
        assert_same(x * np.kaiser(40, beta), jitfuse.compile(lambda x, beta: x * np.kaiser(40, beta))(x, beta))


def test_a_plan_whose_kernel_is_gone_is_compiled_again(run):
    run()
    entries(".kernel")[0].unlink()
    assert [run(), run()] == [COMPILED, LOADED]


def test_a_plan_is_kept_apart_by_its_options_and_holds_no_pickle(run):
    for options in ({}, {"fastmath": True}, {"disable": {"simplify"}}):
        jitfuse.compile(lambda x: x * 3 + x / 2, **options)(data(9))
    assert len([json.loads(path.read_bytes()[32:]) for path in entries(".plan")]) == 3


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
    for path in disk.entries():
        path.write_bytes(damage(path.read_bytes()))
    before = jitfuse.stats()["plans_loaded"]
    assert [run(), run()] == [COMPILED, LOADED] and jitfuse.stats()["plans_loaded"] == before + 1


@pytest.mark.parametrize(("suffix", "outcome"), [(".kernel", COMPILED), (".plan", LOADED)])
def test_an_entry_under_another_name_is_not_used(run, suffix, outcome):
    run(3)
    (first,) = entries(suffix)
    run(5)
    (second,) = set(entries(suffix)) - {first}
    shutil.copy(first, second)
    assert run(5) == outcome


@pytest.mark.parametrize("mode", [0o770, 0o707])
@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.needs("posix")
def test_a_folder_that_others_can_write_to_is_not_used(run, caplog, mode, depth):
    run()
    (path,) = entries(".kernel")
    path.parents[depth - 1].chmod(mode)
    assert [run(), run()] == [COMPILED, COMPILED]
    assert caplog.text.count("other users can write to it") == 1


@pytest.mark.needs("posix")
def test_what_another_user_owns_or_can_change_is_not_used(run, monkeypatch):
    run()
    entries(".kernel")[0].chmod(0o666)
    assert [run(), run()] == [COMPILED, LOADED]
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert run() == COMPILED


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_what_everyone_can_write_to_is_not_used(run, depth):
    assert [run(), run()] == [COMPILED, LOADED]
    (path,) = entries(".kernel")
    let_everyone_write([path, *path.parents][depth])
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
        disk.store({name: b"code"}, "kernel")
    for age, path in enumerate(sorted(disk.entries())):
        os.utime(path, (age, age))
    disk.load(names[0], "kernel")
    disk.store({names[3]: b"code"}, "kernel")
    assert [disk.load(name, "kernel") for name in names] == [b"code", None, b"code", b"code"]


def test_it_is_in_the_platforms_cache_folder_by_default(run, monkeypatch, tmp_path):
    monkeypatch.delenv("JITFUSE_CACHE_DIR")
    for name in ("HOME", "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(tmp_path))
    run()
    assert len(list(tmp_path.rglob("jitfuse/**/*.kernel"))) == 1
