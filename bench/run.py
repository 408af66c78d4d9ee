"""Runs the benchmarks one after another, and copies their summaries into docs/performance.md.

Each one's whole output is kept in a folder. The page is written only if all of them gave a summary in this run, so
that it never mixes machines. `make bench` installs what they need and runs this.
"""

import argparse
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from summary import HEADING
from timing import environment

BENCH = Path(__file__).parent
PAGE = BENCH.parent / "docs" / "performance.md"
ONE_THREAD = {"JITFUSE_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# The page names its own benchmarks: each summary lies between a comment that holds the command and one that ends it.
SECTION = re.compile(r"(<!-- (?P<one>one thread: )?(?P<command>\w+\.py.*?) -->\n).*?(<!-- end -->)", re.DOTALL)


def output_of(section: re.Match[str], folder: Path) -> Path:
    return folder / (re.sub(r"\W+", "_", section["command"]).strip("_") + ".txt")


def summary_of(section: re.Match[str], folder: Path) -> str:
    path = output_of(section, folder)
    return path.read_text(encoding="utf-8").partition(HEADING)[2].strip() if path.exists() else ""


def run(section: re.Match[str], folder: Path, pythons: dict[str, str]) -> bool:
    """Run one benchmark, and return whether it met its targets."""
    script, *arguments = section["command"].split()
    command = [pythons.get(script, sys.executable), "-X", "utf8", str(BENCH / script), *arguments]
    print(f"{section['command']:60}", end="", flush=True)
    start = time.perf_counter()
    with output_of(section, folder).open("w") as output:
        variables = environment(**ONE_THREAD if section["one"] else {})
        status = subprocess.run(command, stdout=output, env=variables, cwd=BENCH.parent).returncode
    print(f"{time.perf_counter() - start:6.0f} s{'  FAILED' if status else ''}", flush=True)
    return not status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=BENCH.parent / "build" / "bench", help="for the outputs")
    parser.add_argument("--libraries", default=sys.executable, help="a Python that has bench/requirements.txt")
    parser.add_argument("--resume", action="store_true", help="go on with a run that was cut short")
    options = parser.parse_args()
    folder, page = options.folder / "outputs", PAGE.read_text(encoding="utf-8")
    if folder.exists() and not options.resume:
        shutil.rmtree(folder)
    folder.mkdir(parents=True, exist_ok=True)
    waiting = [section for section in SECTION.finditer(page) if not summary_of(section, folder)]
    failed = [each["command"] for each in waiting if not run(each, folder, {"libraries.py": options.libraries})]
    if missing := [each["command"] for each in SECTION.finditer(page) if not summary_of(each, folder)]:
        sys.exit(f"the page is unchanged, as there is no summary from {', '.join(missing)}; see {folder}")
    page = PAGE.read_text(encoding="utf-8")  # it may have been edited meanwhile
    PAGE.write_text(SECTION.sub(lambda each: f"{each[1]}{summary_of(each, folder)}\n{each[4]}", page), encoding="utf-8")
    if failed:
        sys.exit(f"the page is written, but these missed a target or gave a wrong result: {', '.join(failed)}")


if __name__ == "__main__":
    main()
