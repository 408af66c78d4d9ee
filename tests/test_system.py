"""What the operating system is asked."""

import os

import pytest
from systems import let_everyone_write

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
