"""Calls a function from frames that look like the user's.

Warnings and log records name the lines of their callers, and pandas and numexpr look up their callers' variables.
"""

import ast
import functools
import sys
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any

from jitfuse.base.errors import Source
from jitfuse.codegen.properties import cached_property

_STACK_LEVELS = 4  # of the user's, that a callee can see in their right order
_CALL = ".call"

Caller = Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]
_Call = tuple[Any, Sequence[Any], Mapping[str, Any]]


def _compiled(expression: ast.AST, file: str, line: int) -> CodeType:
    for node in ast.walk(expression):
        node.lineno = node.end_lineno = line  # type: ignore[attr-defined]
        node.col_offset = node.end_col_offset = -1  # type: ignore[attr-defined]
    return compile(expression, file, "eval")  # type: ignore[call-overload]


@functools.lru_cache(maxsize=1024)
def _code_at(file: str, name: str, line: int) -> CodeType:
    expression = ast.parse("lambda function, args, kwargs: function(*args, **kwargs)", mode="eval")
    return _compiled(expression, file, line).co_consts[0].replace(co_name=name, co_qualname=name)


@functools.lru_cache(maxsize=1024)
def _expression_at(file: str, name: str, line: int) -> CodeType:
    """Return code for `eval` that makes the call in its `_Variables`."""
    code = _compiled(ast.parse("call[0](*call[1], **call[2])", mode="eval"), file, line)
    return code.replace(co_name=name, co_qualname=name, co_names=(_CALL,))


class _Variables(UserDict[str, Any]):
    """The `f_locals` of a frame that stands for a traced one. The real values are found only if a callee looks."""

    def __init__(self, frame: FrameType, call: _Call) -> None:
        self._frame, self._call = frame, call

    @cached_property
    def data(self) -> dict[str, Any]:
        return self._frame.f_globals.real_variables(self._frame)  # type: ignore[attr-defined]

    def __getitem__(self, name: str) -> Any:
        return self._call if name == _CALL else self.data[name]

    def copy(self) -> dict[str, Any]:  # type: ignore[override]
        return self.data.copy()

    def clear(self) -> None:
        """Let go of the values. As in a real frame, they are there again at the next look."""
        vars(self).pop("data", None)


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


def _as_made_by(frame: FrameType, call: _Call) -> _Call:
    """Return a call that makes another from a frame like this one."""
    code, line, names = frame.f_code, frame.f_lineno or 1, _globals(frame)
    if names is frame.f_globals:
        return caller_on_line(code, line, names), call, {}
    return eval, (_expression_at(code.co_filename, code.co_name, line), names, _Variables(frame, call)), {}


def call_from(frame: FrameType, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    function, args, _ = _as_made_by(frame, (function, args, kwargs))
    return function(*args)


def caller_at(source: Source, names: dict[str, Any] | None = None) -> Caller:
    """Return a caller for a line that has run, and that a plan may run again after its frame has gone."""
    if names is None:
        names = next((_globals(frame) for frame in _users_frames() if frame.f_code.co_filename == source.file), {})
    return FunctionType(_code_at(source.file, "<compiled>", source.line or 1), names)


def call_as_user(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a function as if none of jitfuse's frames were running."""
    frames = [frame for _, frame in zip(range(_STACK_LEVELS), _users_frames())]
    for frame in frames:
        function, args, kwargs = _as_made_by(frame, (function, args, kwargs))
    try:
        return function(*args, **kwargs)
    except BaseException as error:
        if own := error.__traceback__:  # the real frames are about to add the same lines
            for _ in frames:
                own.tb_next = own.tb_next and own.tb_next.tb_next
        del own
        raise
