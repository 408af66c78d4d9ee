import os
import subprocess
import sys

import pytest


@pytest.fixture
def python(tmp_path):
    """Runs another interpreter in a temporary folder."""

    def run(*args, status=0, **environment):
        command, environment = [sys.executable, *map(str, args)], os.environ | environment
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def hostile():
    """A function whose name, file and source line would all be markup, if they were not kept as text."""
    import linecache

    import numpy as np

    file, text = '<i>"a&b$^$\\.py', 'def f(x):\n    return np.exp(x) + 1  # <script>"</td>\n'
    linecache.cache[file] = len(text), None, text.splitlines(True), file
    exec(compile(text, file, "exec"), scope := {"np": np})
    scope["f"].__qualname__ = '<b>$\\frac$"&lt;'
    return scope["f"]


@pytest.fixture
def steady_clock(monkeypatch):
    """Makes each stretch of Python that a report times take a tenth of a millisecond."""
    import itertools
    import types

    from jitfuse.frontend.callbacks import session
    from jitfuse.frontend.loops import sites
    from jitfuse.frontend.timing import stopwatch

    clock = types.SimpleNamespace(perf_counter_ns=itertools.count(100_000, 100_000).__next__)
    for module in (session, sites, stopwatch):
        monkeypatch.setattr(module, "time", clock)
