"""The command line."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jitfuse.reports.display import size


def _profile(options: argparse.Namespace) -> Any:
    from jitfuse.reports import programs

    Path(options.script).open("rb").close()
    output = options.json and Path(options.json).absolute()  # the program may change the working folder
    if output:
        output.touch()  # fails now, and not after a long run
    process = os.getpid()
    status, report = programs.run(options.script, options.args)
    if os.getpid() == process:  # and not a child that the program forked
        sys.stdout.flush()
        print(programs.text(report), file=sys.stderr)
        if output:
            output.write_text(json.dumps(report, indent=1) + "\n")
    return status


def _show(options: argparse.Namespace) -> None:
    from jitfuse.profiling import Profile, Sweep
    from jitfuse.reports.profile import records

    saved = records.read(options.file, Profile, Sweep)
    if options.trace:
        if not isinstance(saved, Profile):
            raise ValueError(f"{options.file} is a sweep, and only a profile has a trace")
        saved.save_trace(options.trace)
    if options.plot:
        saved.plot(options.plot)
    print(saved)


def _table(facts: dict[str, str]) -> None:
    print("\n".join(f"{name:<8} {value}" for name, value in facts.items()))


def _info(options: argparse.Namespace) -> None:
    from jitfuse.codegen import disk
    from jitfuse.reports import environment

    _table(environment.describe() | {"gpu": environment.describe_gpu(), "cache": str(disk.folder())})


def _cache(options: argparse.Namespace) -> None:
    from jitfuse.codegen import disk

    if options.action == "clear":
        return print(f"removed {disk.clear()} kernels and plans from {disk.folder()}")
    entries, objection = disk.entries(), disk.objection(disk.folder())
    _table({
        "folder": str(disk.folder()) + (f" (not used: {objection})" if objection else ""),
        "kernels": str(sum(path.suffix == ".kernel" for path in entries)),
        "plans": str(sum(path.suffix == ".plan" for path in entries)),
        "size": f"{size(sum(entries.values()))} of at most {size(disk.MOST_BYTES)}",
    })  # fmt: skip


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("jitfuse", description="A compiler for unmodified NumPy functions.")
    commands = parser.add_subparsers(required=True, metavar="command")

    def command(run: Any, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(run.__name__.strip("_"), help=summary, description=summary)
        added.set_defaults(run=run)
        return added

    profile = command(_profile, "run a program, and report on every compiled function")
    profile.add_argument("--json", metavar="FILE", help="also write the report to this file")
    profile.add_argument("script")
    profile.add_argument("args", nargs=argparse.REMAINDER, help="the program's own")
    show = command(_show, "print a saved profile or sweep")
    show.add_argument("file")
    show.add_argument("--plot", metavar="FILE", help="draw it, as PNG, SVG or PDF")
    show.add_argument("--trace", metavar="FILE", help="write a trace that Perfetto opens")
    command(_info, "print the CPU, the GPU, the threads and the versions")
    cache = command(_cache, "show or clear the disk cache of kernels")
    cache.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    return parser


def main(arguments: Sequence[str] | None = None) -> Any:
    """Run the command line, and return the exit status as `sys.exit` takes it."""
    options = _parser().parse_args(arguments)
    try:
        return options.run(options)
    except (OSError, ValueError, ImportError) as error:
        named = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}"
        print(f"jitfuse: {named or error}", file=sys.stderr)
        return 1
