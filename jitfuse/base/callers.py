"""Calls a function from frames that look like the user's. Warnings and log records name the lines of their callers."""

import ast
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any

from jitfuse.base.errors import Source

_STACK_LEVELS = 4  # of the user's, that a callee can see in their right order

Caller = Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]


@functools.lru_cache(maxsize=1024)
def _code_at(file: str, name: str, line: int) -> CodeType:
    expression = ast.parse("lambda function, args, kwargs: function(*args, **kwargs)", mode="eval")
    for node in ast.walk(expression):
        node.lineno = node.end_lineno = line  # type: ignore[attr-defined]
        node.col_offset = node.end_col_offset = -1  # type: ignore[attr-defined]
    return compile(expression, file, "eval").co_consts[0].replace(co_name=name, co_qualname=name)


def _users_frames() -> Iterator[FrameType]:
    """Yield the running frames that are not jitfuse's, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        package = frame.f_globals.get("__package__") if type(frame.f_globals) is dict else None
        if package != "jitfuse" and not (type(package) is str and package.startswith("jitfuse.")):
            yield frame
        frame = frame.f_back


def _globals(frame: FrameType) -> dict[str, Any]:
    """Return the globals of a frame's module. Those of traced code stand for them."""
    return getattr(frame.f_globals, "real", frame.f_globals)


def caller_on_line(code: CodeType, line: int, names: dict[str, Any]) -> Caller:
    return FunctionType(_code_at(code.co_filename, code.co_name, line), names)


def caller_like(frame: FrameType) -> Caller:
    return caller_on_line(frame.f_code, frame.f_lineno or 1, _globals(frame))


def caller_at(source: Source, names: dict[str, Any] | None = None) -> Caller:
    """Return a caller for a line that has run, and that a plan may run again after its frame has gone."""
    if names is None:
        names = next((_globals(frame) for frame in _users_frames() if frame.f_code.co_filename == source.file), {})
    return FunctionType(_code_at(source.file, "<compiled>", source.line or 1), names)


def call_as_user(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a function as if none of jitfuse's frames were running."""
    frames = [frame for _, frame in zip(range(_STACK_LEVELS), _users_frames())]
    for frame in frames:
        function, args, kwargs = caller_like(frame), (function, args, kwargs), {}
    try:
        return function(*args, **kwargs)
    except BaseException as error:
        if own := error.__traceback__:  # the real frames are about to add the same lines
            for _ in frames:
                own.tb_next = own.tb_next and own.tb_next.tb_next
        del own
        raise
