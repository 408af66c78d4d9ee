"""The choice and the wording of advice, from figures that are given."""

import pytest

from jitfuse.base.errors import Reason, Source
from jitfuse.reports.advise import advisor, pages
from jitfuse.reports.advise.measurement import DIFFERENT, Measurement
from jitfuse.reports.advise.observation import Function, Observation

STACKS = {(0,): 0.1, (0, 1): 0.1, (0, 1, 2): 9.0, (0, 3): 0.8}  # main calls simulate, which calls step, and then tidy


def gaining(gain, compiling=0.1, **more):
    return Measurement(0, 0.3, gain, 1, compiling, **{"compiled_share": 1.0} | more)


@pytest.fixture
def advise(monkeypatch, tmp_path):
    def advise(main=None, simulate=None, step=None, tidy=None, scale=1.0):
        found = [each or gaining(1, compiled_share=0) for each in (main, simulate, step, tidy)]
        monkeypatch.setattr(advisor._Trials, "run", lambda _, numbers, **more: {n: found[n] for n in numbers})
        functions = [Function(name, __file__, 1, 1) for name in ("main", "simulate", "step", "<b>tidy")]
        stacks = {stack: seconds * scale for stack, seconds in STACKS.items()}
        seen = Observation(10 * scale, 0, functions, stacks, {}, {}, [], 0, {}, [], "", {}, [], {})
        return advisor.advise(seen, tmp_path, "job.py", "", None, is_cell=False)

    return advise


def chosen(advice):
    return {function.name for function in advice.functions if function.is_chosen}


def test_the_outermost_function_that_compiles_well_is_chosen(advise):
    advice = advise(simulate=gaining(9, 0.15), step=gaining(10))
    assert chosen(advice) == {"simulate"} and advice.functions[0].name == "simulate"
    assert advice.job_seconds == pytest.approx(0.9 + 9.1 / 9 + 0.15 + 0.3)
    assert chosen(advise(simulate=gaining(10, compiling=3), step=gaining(10))) == {"step"}
    assert chosen(advise(simulate=gaining(2), step=gaining(10), tidy=gaining(10))) == {"step", "<b>tidy"}


def test_a_measured_gain_is_preferred_and_another_result_is_never_chosen(advise):
    assert chosen(advise(simulate=gaining(10, caveats=["it prints"]), step=gaining(10))) == {"step"}
    assert chosen(advise(simulate=gaining(50, caveats=["it prints"]), step=gaining(2))) == {"simulate"}
    assert chosen(advise(simulate=gaining(50, agreement=DIFFERENT), step=gaining(2))) == {"step"}


def test_a_function_that_cannot_be_tried_is_estimated_from_those_that_it_calls(advise):
    advice = advise(simulate=Measurement(failure="it needs a value from socket"), step=gaining(10))
    (row,) = (function for function in advice.functions if function.name == "simulate")
    assert (row.basis, row.is_chosen, row.gain) == ("estimated", False, pytest.approx(9.1))
    assert "~9.10x" in pages.text(advice) and "since it needs a value from socket" in pages.text(advice)
    assert not advice.notes and "may still gain" in advise(step=Measurement(failure="it opens a pipe")).notes[0]


def test_a_hot_function_that_gains_nothing_gets_its_line_and_its_remedy(advise):
    advice = advise(step=gaining(1, obstacle=Reason("it has an obstacle", Source(__file__, 1), "remove it")))
    (finding,) = advice.findings
    assert not chosen(advice) and (finding.subject, finding.line, finding.remedy) == ("step", 1, "Remove it.")
    assert f'test_placement.py:1  """{__doc__}' in pages.text(advice)
    assert "<b>tidy" not in pages.html(advice) and "&lt;b&gt;tidy" in pages.html(advice)


def test_a_line_of_a_library_is_not_offered_for_change(advise):
    (finding,) = advise(step=gaining(1, obstacle=Reason("a loop", Source(pytest.__file__, 1), "remove it"))).findings
    assert "inside pytest" in finding.what and not (finding.line or finding.remedy)


def test_a_short_job_is_not_decorated(advise):
    advice = advise(step=gaining(10), scale=0.03)
    assert not chosen(advice) and "would pay in a longer run" in advice.findings[0].remedy
