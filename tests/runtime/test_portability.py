"""The runtime reaches the operating system through one folder, and needs no OpenMP library."""

import importlib.util
import re
import shutil
from pathlib import Path

import pytest
from test_api import run_python

RUNTIME = Path(__file__).parents[2] / "runtime"
# Beside those of C++ itself, which have no suffix: Python's, the libraries' and the compiler's for the processor.
PORTABLE = re.compile(r"[a-z_]+|(pybind11|numpy|oneapi)/.*|structmember\.h|frameobject\.h|cpuid\.h|[a-z]*intrin\.h")


def test_only_the_os_folder_includes_a_systems_headers():
    sources = [path for path in RUNTIME.rglob("*.?pp") if path.parent.name != "os" or path.name == "os.hpp"]
    found = [
        (path.name, header)
        for path in sources
        for header in re.findall(r"#\s*include <(.*)>", path.read_text(encoding="utf-8"))
        if header == "csignal" or not PORTABLE.fullmatch(header)
    ]
    assert len(sources) > 50 and found == []


@pytest.mark.needs("linux")
@pytest.mark.parametrize(
    ("environment", "team"), [({}, 4), ({"OMP_THREAD_LIMIT": "3"}, 3), ({"OMP_MAX_ACTIVE_LEVELS": "0"}, 1)], ids=str
)
def test_without_libgomp_the_runtime_loads_and_follows_openmps_variables(tmp_path, environment, team):
    """A copy of the runtime asks for a library by a name that none has."""
    copy = Path(shutil.copy(importlib.util.find_spec("jitfuse._runtime").origin, tmp_path))
    copy.write_bytes(copy.read_bytes().replace(b"libgomp.so.1\0", b"libnone.so.1\0"))
    program = """if True:
        import _runtime
        _runtime.set_num_threads(4)
        print(_runtime.team_size(), "libgomp.so" in open("/proc/self/maps").read())
    """
    assert run_python(program, PYTHONPATH=str(tmp_path), **environment) == f"{team} False"
