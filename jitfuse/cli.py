"""The command line."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jitfuse
from jitfuse.reports.display import size


def _output(name: str | None, option: str) -> Path | None:
    """Return the file for a report. Any fault shows now, and not after a long run."""
    if name is None:
        return None
    path = Path(name).absolute()  # the program may change the working folder
    if path.suffix.lower() in (".py", ".pyw", ".ipynb"):
        raise ValueError(f"{option} would overwrite {name}: give it a file to write first, as in {option} FILE {name}")
    is_new = not path.exists()
    path.open("ab").close()
    if is_new:
        path.unlink()
    return path


def _advise(options: argparse.Namespace) -> int:
    from jitfuse.reports.advise.command import advise_program

    saved, diff = _output(options.json, "--json"), _output(options.diff, "--diff")
    command = [*(options.module or ()), *options.script]  # after `-mname` or at `--`, argparse turns to the script
    if not (command := command[command[:1] == ["--"] :]):
        raise ValueError("advise needs a script, or -m and a module")
    is_module = options.module is not None
    if not is_module:
        os.stat(command[0])
        if command[0].endswith(".ipynb"):
            raise ValueError(
                f"{command[0]} is a notebook: run %load_ext jitfuse in it, and start a cell with %%jitfuse"
            )
    status, advice = advise_program(command[0], is_module, command[1:], options.seconds)
    if not advice:
        return status

    from jitfuse.reports.advise import pages, patch
    from jitfuse.reports.profile import records

    print("\n" + pages.text(advice), file=sys.stderr)
    if saved:
        records.write(records.as_dict(advice), saved)
    chosen = [function for function in advice.functions if function.is_chosen]
    if diff:
        content, folder = patch.patch(chosen)
        diff.write_bytes(content)
        apply = f"patch -p1 -i {shlex.quote(options.diff)}"
        apply = apply if folder == os.curdir else f"patch -p1 -d {shlex.quote(folder)} -i {shlex.quote(str(diff))}"
        print(f"\nTo add the decorators: {apply}" if chosen else f"\n{options.diff} is empty.", file=sys.stderr)
    return status


def _profile(options: argparse.Namespace) -> Any:
    from jitfuse.reports import programs

    Path(options.script).open("rb").close()
    output = _output(options.json, "--json")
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
    from jitfuse.reports.advise import pages
    from jitfuse.reports.advise.records import Advice
    from jitfuse.reports.profile import records

    saved = records.read(options.file, Profile, Sweep, Advice)
    if isinstance(saved, Advice):
        if options.trace or options.plot:
            raise ValueError(f"{options.file} is advice, which has no picture and no trace")
        return print(pages.text(saved))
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


class _Version(argparse.Action):
    """Looks the version up only when it is asked for, as that takes longer than the rest of the start."""

    def __call__(self, parser: argparse.ArgumentParser, *parsed: object, **named: object) -> None:
        print("jitfuse", jitfuse.__version__)
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("jitfuse", description="A compiler for unmodified NumPy functions.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = parser.add_subparsers(required=True, metavar="command")

    def command(run: Any, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(run.__name__.strip("_"), help=summary, description=summary)
        added.set_defaults(run=run)
        return added

    advise = command(_advise, "run a program that has no decorator, and say which functions should have one")
    advise.usage = "%(prog)s [--json FILE] [--diff FILE] [--seconds N] (script.py | -m module) [args ...]"
    advise.add_argument("--json", metavar="FILE", help="also write the advice to this file")
    advise.add_argument("--diff", metavar="FILE", help="write a patch that adds the decorators to this file")
    advise.add_argument("--seconds", metavar="N", type=float, help="the most time for trials (60 plus twice the run)")
    advise.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run, and its arguments")
    advise.add_argument("script", nargs=argparse.REMAINDER, help="a script to run, and its arguments")
    profile = command(_profile, "run a program, and report on every compiled function")
    profile.add_argument("--json", metavar="FILE", help="also write the report to this file")
    profile.add_argument("script")
    profile.add_argument("args", nargs=argparse.REMAINDER, help="the program's own")
    show = command(_show, "print a saved profile, sweep or advice")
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
