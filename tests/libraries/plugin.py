"""The pytest plugin that runs one of `suites.py` through jitfuse, and writes a line of JSON for each test."""

import dataclasses
import faulthandler
import functools
import json
import sys
import types
import zlib
from collections import Counter
from pathlib import Path

import pytest
from checker import Library, Tally
from suites import SUITES

_SECONDS_A_TEST = 300  # after which it has hung, and the process ends


def pytest_addoption(parser):
    parser.addoption("--suite", choices=SUITES, required=True)
    parser.addoption("--results", type=Path, required=True, help="tests that this file already holds are left out")
    parser.addoption("--only", type=Path, help="a JSON list of the tests to run, in place of the suite's selection")
    parser.addoption("--plain", action="store_true", help="compile nothing")


def pytest_configure(config):
    sys.addaudithook(_stay_offline)
    config.pluginmanager.register(_Run(config.option))


def _stay_offline(event, args):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        pytest.skip("it would use the network")


def _as_users(function):
    """Return a copy of a test function that jitfuse traces even though it lies in NumPy's or SciPy's folder."""
    twin = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    if function.__module__.startswith(("numpy", "scipy")):
        twin.__module__ = "suite"
    return twin


class _Run:
    def __init__(self, options):
        self.options, self.suite = options, SUITES[options.suite]
        self.library = Library(self.suite.modules, self.suite.disable, compiles=not options.plain)
        self.outcome = {}

    def _write(self, **fields):
        with self.options.results.open("a") as file:
            print(json.dumps(fields), file=file)

    def _selected(self, items):
        """Return the same sample on every run: a share of the test functions, each with a few of its cases."""
        cases, selected = Counter(), []
        for item in sorted(items, key=lambda item: zlib.crc32(item.nodeid.encode())):
            name = item.nodeid.partition("[")[0]
            cases[name] += 1
            is_drawn = zlib.crc32(name.encode()) % 100 < self.suite.percent and cases[name] <= self.suite.cases
            is_online = item.get_closest_marker("remote_data") or item.get_closest_marker("network")
            is_slow = item.get_closest_marker("slow") or item.get_closest_marker("xslow")
            # A mock would patch the stand-in for a module, or count each of the runs of a call.
            if is_drawn and not is_online and not is_slow and "mocker" not in item.fixturenames:
                selected.append(item)
        return selected

    def pytest_collection_modifyitems(self, items):
        results, only = self.options.results, self.options.only
        wanted = set(json.loads(only.read_text())) if only else {item.nodeid for item in self._selected(items)}
        if results.exists():
            wanted -= {json.loads(line)["id"] for line in results.read_text().splitlines()}
        items[:] = [item for item in items if item.nodeid in wanted]
        for namespace in {item.module: vars(item.module) for item in items}.values():
            namespace.update({k: self.library.checked(v) for k, v in namespace.items() if not k.startswith("__")})
        for parameters in (item.callspec.params for item in items if hasattr(item, "callspec")):
            parameters.update({name: self.library.checked(value) for name, value in parameters.items()})

    def pytest_runtest_logstart(self, nodeid):
        self.library.tally, self.outcome = Tally(), {"outcome": "passed", "why": "", "seconds": 0.0}
        self._write(id=nodeid, outcome="crashed")  # unless another line follows
        faulthandler.dump_traceback_later(_SECONDS_A_TEST, exit=True, file=sys.__stderr__)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item):
        function = getattr(item.obj, "__func__", item.obj)
        if self.suite.modules or type(function) is not types.FunctionType:
            return
        compiled = self.library.compiled(_as_users(function))

        @functools.wraps(function)
        def test(*args, **kwargs):
            compiled(*args, **kwargs)

        item.obj = types.MethodType(test, item.obj.__self__) if isinstance(item.obj, types.MethodType) else test

    def pytest_runtest_logreport(self, report):
        self.outcome["seconds"] += report.duration
        if not report.passed and self.outcome["outcome"] != "failed":
            self.outcome.update(outcome=report.outcome, why=report.longreprtext[-2500:] if report.failed else "")

    def pytest_runtest_logfinish(self, nodeid):
        faulthandler.cancel_dump_traceback_later()
        self._write(id=nodeid, **self.outcome, **dataclasses.asdict(self.library.tally))
