import gc
import importlib
import itertools
import os
import signal
import warnings

import pytest
from processors import X86_LEVELS
from systems import FACILITIES

import jitfuse
from jitfuse import cache, families, system
from jitfuse.codegen import cpu
from jitfuse.target import machine


def pytest_addoption(parser):
    parser.addoption("--cpu", choices=X86_LEVELS, help="generate code for this level, and not for the host")
    parser.addoption("--mach-o", action="store_true", help="on Linux, run the kernels that a Mac would get")
    parser.addoption("--gpu", choices=["real", "simulated"], help="compile for a GPU unless a test names a device")


def pytest_configure(config):
    config.addinivalue_line("markers", "untraced: passes a function to jitfuse.compile, and means it not to be traced")
    config.addinivalue_line("markers", "needs(*facilities): runs only where the system has these; see systems.py")
    if level := config.getoption("--cpu"):
        if not X86_LEVELS[level] <= cpu.host_cpu().features:
            raise pytest.UsageError(f"this processor cannot run {level}")
        target = machine.Target(cpu.Cpu(cpu.host_cpu().triple, level, frozenset(X86_LEVELS[level])))
        machine.host = lambda: target
    if config.getoption("--mach-o"):
        importlib.import_module("object_files").run_as_on_a_mac(pytest.MonkeyPatch())
    if kind := config.getoption("--gpu"):
        jitfuse.compile.__kwdefaults__["device"] = "cuda"
        if kind == "simulated":
            importlib.import_module("gpu.simulator").install()


def pytest_ignore_collect(collection_path, config):
    if collection_path.name == "hardware" and config.getoption("--gpu") != "real":
        return True
    if collection_path.name == "gpu" and not system.HAS_CUDA:
        return True


def pytest_collection_modifyitems(config, items):
    """Leave out the tests of what this system does not have."""
    absent = [item for item in items if not all(FACILITIES[n] for m in item.iter_markers("needs") for n in m.args)]
    if absent:
        config.hook.pytest_deselected(items=absent)
        left_out = set(absent)
        items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    """Hide the collected tests from the garbage collector, which would spend a sixth of the run on them."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Fail a test that compiles a function and never traces one, since it has compared NumPy with itself."""
    names, traces = [], jitfuse.stats()["traces"]
    cache.watchers.append(watch := lambda compiled: names.append(compiled.name))
    try:
        result = yield
    finally:
        cache.watchers.remove(watch)
    if names and jitfuse.stats()["traces"] == traces and not item.get_closest_marker("untraced"):
        pytest.fail(f"{names[0]} was compiled, but nothing was traced; if that is meant, mark the test `untraced`")
    return result


@pytest.fixture(autouse=True)
def compiler_faults_fail():
    with warnings.catch_warnings():
        warnings.simplefilter("error", jitfuse.CompilerWarning)
        yield


@pytest.fixture(autouse=True)
def no_run_is_long(monkeypatch):
    monkeypatch.setattr("jitfuse.cache.LONG_RUN_SECONDS", float("inf"))


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_is_heard():
    """A shell starts a background job with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(autouse=True, scope="session")
def kernel_folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("kernels")
    os.environ["JITFUSE_CACHE_DIR"] = str(root / "fixtures")
    return (root / str(number) for number in itertools.count())


@pytest.fixture(autouse=True)
def kernel_folder(kernel_folders):
    """Each test starts with empty caches, so its counts hold, and a fault that it plants reaches no other."""
    families.forget_all()
    os.environ["JITFUSE_CACHE_DIR"] = str(folder := next(kernel_folders))
    return folder
