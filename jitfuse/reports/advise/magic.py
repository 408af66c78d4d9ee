"""The `%%jitfuse` magic of IPython and Jupyter."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

from jitfuse.reports.advise import pages
from jitfuse.reports.advise.advisor import advise
from jitfuse.reports.advise.observer import Observer


def advise_cell(shell: Any, line: str, cell: str) -> None:
    from IPython.core.error import UsageError
    from IPython.display import display

    if line.strip():
        raise UsageError(f"%%jitfuse takes no arguments, and got {line.strip()!r}")
    with tempfile.TemporaryDirectory(prefix="jitfuse-", ignore_cleanup_errors=True) as folder:
        observer = Observer(Path(folder))
        observer.start()
        try:
            result = shell.run_cell(f"# %%jitfuse\n{cell}")  # the comment keeps the lines' numbers
        finally:
            seen = observer.stop()
        error = result.error_before_exec or result.error_in_exec
        ending = f"raised {type(error).__name__}" if error else ""
        advice = advise(seen, Path(folder), "The cell", ending, None, is_cell=True)
    display({"text/plain": pages.text(advice), "text/html": pages.html(advice)}, raw=True)
    if error:  # so that "Run All" stops here. Its traceback has been shown
        vars(error)["_render_traceback_"] = lambda: [f"The cell {ending}."]
        raise error
