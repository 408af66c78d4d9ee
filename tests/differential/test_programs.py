"""Random programs against NumPy.

By default they are the same two hundred each time. `JITFUSE_PROGRAMS=3000` runs that many from a random seed, which is
printed, and `JITFUSE_SEED` repeats such a run.
"""

import collections
import itertools
import os
import secrets

import hypothesis
import pytest
from differential.program import CALLS, compare, difference, shrunk
from differential.statements import generated
from hypothesis import strategies

from jitfuse.partition.legality import Legality

MOST_FAILURES = 5  # a long run goes on after one, to show others
PROGRAMS = int(os.environ.get("JITFUSE_PROGRAMS", 200))
SEED = int(os.environ.get("JITFUSE_SEED", secrets.randbits(32) if "JITFUSE_PROGRAMS" in os.environ else 0))


def test_random_programs(capsys):
    modes, failures, counter = collections.Counter(), [], itertools.count()

    @hypothesis.seed(SEED)
    @hypothesis.settings(
        max_examples=PROGRAMS,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategies.binary(min_size=8, max_size=8).map(int.from_bytes))
    def run(seed):
        if len(failures) >= MOST_FAILURES:
            return
        if (done := next(counter)) and done % 250 == 0:
            say(f"{done} programs, {len(failures)} differences")
        program = generated(seed)
        try:
            modes.update(compare(program))
        except AssertionError as error:
            program = shrunk(program)
            failures.append(f"program {seed}: {difference(program) or error}\n{program}")
            say(failures[-1])

    def say(text):
        if "JITFUSE_PROGRAMS" in os.environ:
            with capsys.disabled():
                print(f"\n{text}", flush=True)

    say(f"JITFUSE_PROGRAMS={PROGRAMS} JITFUSE_SEED={SEED}")
    run()
    say(f"calls compared: {dict(modes)}")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    if PROGRAMS >= 100:  # the comparison has not become empty
        assert modes["plan"] > 0.6 * CALLS * PROGRAMS
        assert modes["segments"] > 0.05 * CALLS * PROGRAMS


def test_a_planted_fault_is_found_and_its_program_shrunk(monkeypatch):
    monkeypatch.setattr(Legality, "objection", lambda *args: None)  # reads then pass the writes that follow them
    program = next(p for p in map(generated, range(300)) if len(p.body) > 5 and difference(p))
    assert len(shrunk(program).body) < len(program.body)
