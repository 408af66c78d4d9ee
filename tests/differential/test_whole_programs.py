"""Random whole programs against plain Python. `JITFUSE_PROGRAMS` and `JITFUSE_SEED` choose how many, and which."""

import os
import random

import pytest
from differential.test_scripts import MOST_FAILURES, SEED
from differential.whole import Whole

from jitfuse.frontend.callbacks import session
from jitfuse.frontend.guards import rechecks

COUNT = int(os.environ.get("JITFUSE_PROGRAMS", 25))


def programs(count):
    return (Whole(random.Random(f"{SEED} {number}")) for number in range(count))


def test_whole_programs():
    failures, with_callbacks = [], 0
    for number, program in enumerate(programs(COUNT)):
        if program.difference():
            program.shrink()
            failures.append(f"# program {number} of JITFUSE_SEED={SEED}: {program.difference()}\n{program}")
        with_callbacks += program.has_callbacks
        if len(failures) == MOST_FAILURES:
            break
    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)
    assert with_callbacks > 0.35 * COUNT


@pytest.mark.parametrize(
    ("owner", "name", "fault", "body"),
    [
        (session.sys, "getrefcount", lambda value: 2, ["keep(u, 1)", "u += 1"]),
        (rechecks, "_READS", (), ["meddle(2, 1)", "u = u * RATE"]),
    ],
)
def test_a_planted_fault_is_found(owner, name, fault, body, monkeypatch):
    program = next(programs(1))
    program.body, program.disable = body, {"step_aside"}
    monkeypatch.setattr(owner, name, fault)
    assert program.difference()
