import warnings

import pytest

import jitfuse


@pytest.fixture(autouse=True)
def compiler_faults_fail():
    with warnings.catch_warnings():
        warnings.simplefilter("error", jitfuse.CompilerWarning)
        yield
