"""The derived gradients of the conformance programs, against PyTorch's autograd in float64."""

from __future__ import annotations

import pytest

from gradients.trial import Failure, GradientTrial, compare
from run import HERE, find_programs, load_cases, short_name

PROGRAMS = {short_name(each): each for each in find_programs([HERE], "")}
TARGETS = "sm_90a", "sm_80", "sm_100a", "sm_107a"
TOLERANCE = 0.02
# What the language refuses, and why.
REFUSED = {"language/atomics": "an atomic's old value", "language/conversions": "`bitcast` has no derivative"}
# Its inputs are the extremes of their types, where gradients overflow.
OVERFLOWING = {("language/pairs", "arithmetic")}


def trials(tkc, folder, program):
    """The first case of each kernel that reads and writes floats."""
    for case in {case.kernel: case for case in reversed(load_cases(PROGRAMS[program], 0))}.values():
        trial = GradientTrial(tkc, folder, case.program, case.kernel, case.defines, case.inputs)
        if trial.is_differentiable and (program, case.kernel) not in OVERFLOWING:
            yield case, trial


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS)
def test_in_the_interpreter_and_as_printed(tkc, tmp_path, program):
    for _, trial in trials(tkc, tmp_path, program):
        expected = trial.by_autograd()
        if program in REFUSED:
            with pytest.raises(Failure, match=REFUSED[program]):
                trial.derived("--on", "ref")
            continue
        found = trial.derived("--on", "ref")
        compare(found, expected, TOLERANCE)
        compare(trial.printed(), found, 1e-5)


def pytest_generate_tests(metafunc):
    """Compiling all of them for all targets takes minutes, so a usual run takes every fortieth pair."""
    if "target" in metafunc.fixturenames:
        pairs = [(program, target) for target in TARGETS for program in PROGRAMS if program not in REFUSED]
        metafunc.parametrize(
            ("program", "target"), pairs[:: 1 if metafunc.config.getoption("--every-gradient") else 40]
        )


@pytest.mark.slow
@pytest.mark.usefixtures("nvcc")
def test_in_the_simulator(tkc, tmp_path, program, target):
    for case, trial in trials(tkc, tmp_path, program):
        if case.min_arch <= int(target[3:].rstrip("a")):
            expected = trial.by_autograd()
            compare(trial.derived("--on", "sim", "--arch", target), expected, TOLERANCE)


@pytest.mark.gpu
@pytest.mark.parametrize("program", [each for each in PROGRAMS if each not in REFUSED])
def test_on_the_gpu(tkc, tmp_path, program):
    for _, trial in trials(tkc, tmp_path, program):
        expected = trial.by_autograd()
        compare(trial.derived("--on", "gpu"), expected, TOLERANCE)
