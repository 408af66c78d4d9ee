"""Makes the patch that adds the decorators. It works on bytes, so a file keeps its encoding and its line ends."""

from __future__ import annotations

import ast
import codecs
import difflib
import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jitfuse.reports.advise import source
from jitfuse.reports.advise.records import Candidate


def _first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def _import_line(tree: ast.Module, first_use: int) -> int | None:
    """Return the number of lines that stay before `import jitfuse`, or None if the file has it.

    It follows the other imports, since a program may set variables that NumPy reads as it is imported.
    """
    earlier = [statement for statement in tree.body if (statement.end_lineno or 0) < first_use]
    imports = [statement for statement in earlier if isinstance(statement, ast.Import | ast.ImportFrom)]
    if any((a.name, a.asname) == ("jitfuse", None) for s in imports if isinstance(s, ast.Import) for a in s.names):
        return None
    if not imports:
        return _first_line(tree.body[len(earlier)]) - 1
    end = imports[-1].end_lineno or 0
    for statement in earlier:  # that a semicolon joins to it
        end = max(end, statement.end_lineno or 0) if statement.lineno <= end else end
    return end


def decorated(content: bytes, functions: Sequence[Candidate]) -> bytes:
    """Return a file with the decorator directly above the `def` of each function, and with the import."""
    tree, mark = source.parse(content), codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
    lines = content.removeprefix(mark).splitlines(keepends=True)
    if missing := [f for f in functions if not source.definition(tree, f.name, f.line)]:
        raise ValueError(f"{missing[0].file} has changed since it ran: {missing[0].name} is no longer on its line")
    line_end = next((line[len(line.rstrip(b"\r\n")) :] for line in lines), b"") or b"\n"
    additions = [(f.line - 1, re.sub(rb"(?s)[^ \t\f].*", b"@jitfuse.compile", lines[f.line - 1])) for f in functions]
    if (at := _import_line(tree, min(function.line for function in functions))) is not None:
        additions.insert(0, (at, b"import jitfuse"))
    for added, (at, addition) in enumerate(sorted(additions, key=lambda addition: addition[0])):
        lines.insert(at + added, addition + line_end)
    return mark + b"".join(lines)


def _hunks(name: bytes, old: bytes, new: bytes) -> Iterator[bytes]:
    name += b"\t" if b" " in name else b""  # or `patch` ends the name at the space
    lines = (io.BytesIO(content).readlines() for content in (old, new))
    for line in difflib.diff_bytes(difflib.unified_diff, *lines, b"a/" + name, b"b/" + name):  # type: ignore
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def patch(functions: Sequence[Candidate]) -> tuple[bytes, str]:
    """Return the patch, and the folder to apply it in: the working folder, unless a file lies outside that."""
    files: dict[str, list[Candidate]] = {}
    for function in functions:
        files.setdefault(os.path.realpath(function.file), []).append(function)
    here = os.path.realpath(os.curdir)
    is_here = all(Path(file).is_relative_to(here) for file in files)
    root = here if is_here else os.path.commonpath([*map(os.path.dirname, files)])
    hunks: list[bytes] = []
    for file, own in sorted(files.items()):
        old = Path(file).read_bytes()
        hunks += _hunks(os.fsencode(Path(file).relative_to(root).as_posix()), old, decorated(old, own))
    return b"".join(hunks), os.curdir if is_here else root
