"""What the operating system is asked."""

import os

import numpy as np
import pytest
from compare import assert_same
from systems import let_everyone_write
from test_api import run_python

import jitfuse
from jitfuse import system


def test_there_is_a_cpu_and_a_heap():
    assert 1 <= system.cpu_count() <= os.cpu_count()
    system.trim_heap()


@pytest.mark.needs("linux")
@pytest.mark.parametrize(("quota", "count"), [("max 100000", 12), ("250000 100000", 3), ("10000 100000", 1)])
def test_a_containers_quota_limits_the_cpus(quota, count, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(12))
    assert system.cpu_count(tmp_path) == 12
    (tmp_path / "cpu.max").write_text(quota)
    assert system.cpu_count(tmp_path) == count


def test_a_new_file_is_private(tmp_path):
    (folder := tmp_path / "mine").mkdir(0o700)
    with open(os.open(folder / "file", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        assert system.is_private(folder) and system.is_private(file.fileno())
    with pytest.raises(FileNotFoundError):
        system.is_private(folder / "absent")


@pytest.mark.parametrize("is_folder", [False, True])
def test_what_everyone_can_write_to_is_not_private(is_folder, tmp_path):
    path = tmp_path / "shared"
    path.mkdir() if is_folder else path.touch()
    let_everyone_write(path)
    assert not system.is_private(path)


def test_long_doubles_are_told_from_doubles_even_where_they_are_as_wide():
    program = """if True:
        import numpy as np
        np.finfo(np.longdouble)  # which NumPy may then also give for float64
        import jitfuse
        x = np.arange(4.0)
        f = jitfuse.compile(lambda x: (np.nan_to_num(x), np.frexp(x)[0], (x * 1j).imag, abs(x * 1j)), strict=True)
        g = jitfuse.compile(lambda x: x * 2)
        print(*(item.dtype.char for item in (*f(x), g(x), g(x.astype(np.longdouble)), g(x))), sep="")
    """
    assert run_python(program) == "dddddgd"


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_exp_overflows_as_this_numpys_does(dtype):
    z = np.array([88.5, 88.8, 89 + 1.5j, 709.5, 709.9, 710 + 1.5j, 1e30, np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        assert_same(np.exp(z), jitfuse.compile(lambda z: np.exp(z), strict=True)(z), ulps=4)
