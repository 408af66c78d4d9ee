"""Random programs with masks, loops, branches, streams of sizes and state, against NumPy.

`JITFUSE_PROGRAMS=300 JITFUSE_SEED=7 pytest tests/differential -k loops` runs that many of one family.
"""

import collections
import os
import random
import secrets

import pytest
from differential import branches, loops, masks, state, streams

from jitfuse.ops import masked

FAMILIES = {
    "masks": (masks, 30), "loops": (loops, 15), "branches": (branches, 30), "streams": (streams, 10),
    "state": (state, 20),
}  # fmt: skip
IS_LONG = "JITFUSE_PROGRAMS" in os.environ
MOST_FAILURES = 5
SEED = int(os.environ.get("JITFUSE_SEED", secrets.randbits(32) if IS_LONG else 0))


@pytest.mark.parametrize("name", FAMILIES)
def test_family(name, capsys):
    def say(text):
        if IS_LONG:
            with capsys.disabled():
                print(f"\n{text}", flush=True)

    family, count = FAMILIES[name]
    count, modes, failures = int(os.environ.get("JITFUSE_PROGRAMS", count)), collections.Counter(), []
    say(f"{name}: JITFUSE_PROGRAMS={count} JITFUSE_SEED={SEED}")
    for number in range(count):
        script = family.generated(random.Random(f"{SEED} {number}"))
        try:
            modes += script.run()
        except AssertionError as error:
            script = script.shrunk()
            failures.append(f"# program {number}: {script.difference() or error}\n{script}")
            say(failures[-1])
            if len(failures) == MOST_FAILURES:
                break
    say(f"calls compared: {dict(modes)}")
    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)
    if count >= FAMILIES[name][1]:  # the comparison has not become empty
        compiled = sum(calls for mode, calls in modes.items() if mode.startswith("plan") or "translated" in mode)
        assert compiled > 0.4 * modes.total()


def test_a_planted_fault_is_found_and_printed_as_a_short_script(monkeypatch):
    monkeypatch.setattr(masked, "fresh", lambda array, order: array)  # a selection then follows later writes
    scripts = (masks.generated(random.Random(seed)) for seed in range(300))
    script = next(s for s in scripts if "taken *= 2" in s.body and len(s.body) > 4 and s.difference())
    short = script.shrunk()
    assert len(short.body) < len(script.body)
    with pytest.raises(AssertionError, match="call"):
        exec(str(short), {})
