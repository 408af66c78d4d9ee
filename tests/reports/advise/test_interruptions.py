"""What the program's own signal handler raises while a call is being copied reaches the program."""

import contextlib
import functools
import signal

import pytest

from jitfuse.reports.advise.observation import Function
from jitfuse.reports.advise.restore import Call
from jitfuse.reports.advise.sampling import Sampler


def forgets_its_arguments(number, frame):
    del number, frame
    raise TimeoutError


def unsets_itself(kind, *arguments):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise kind


class Reduced:
    __slots__ = ()

    def __reduce__(self):
        signal.raise_signal(signal.SIGINT)


class Listed:
    """The pickler itself asks for its items."""

    __slots__ = ()

    def __reduce__(self):
        return Listed, (), None, (signal.raise_signal(signal.SIGINT) for _ in "1")


class Rephrased:
    __slots__ = ()

    def __reduce__(self):
        try:
            signal.raise_signal(signal.SIGINT)
        except OSError as error:
            raise TypeError("it cannot be pickled") from error


class Broken:
    __slots__ = ()

    def __reduce__(self):
        return list, (), None, (1 / 0 for _ in "1")


@contextlib.contextmanager
def handling(handler):
    earlier = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)


def save(argument, folder):
    sampler, function = Sampler(folder, lambda file: False), Function("f", "f.py", 1)
    sampler._twins[id(unsets_itself.__code__)] = unsets_itself
    sampler._save(function, Call(unsets_itself, (argument,), {}), {})
    return function.trouble


@pytest.mark.parametrize("handler", [forgets_its_arguments, functools.partial(unsets_itself, TimeoutError)])
@pytest.mark.parametrize("kind", [Reduced, Listed, Rephrased])
def test_a_handlers_exception_is_the_programs(kind, handler, tmp_path):
    with handling(handler), pytest.raises(TimeoutError):
        save(kind(), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_failure_to_copy_is_not_even_while_the_program_handles_a_timeout(tmp_path):
    with handling(forgets_its_arguments):
        try:
            signal.raise_signal(signal.SIGINT)
        except TimeoutError:
            assert "cannot be copied" in save(Broken(), tmp_path)
