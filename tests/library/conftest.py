"""Runs the standard library's kernels against their definitions in NumPy.

def test_double(check, rng):
    x = normal(rng, (3, 40))
    check("double.tk", "double", {"F": "bf16"}, {"x": x}, {"y": 2 * x}, tolerance=0)
"""

from __future__ import annotations

import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pytest

from environment import ROOT
from run import Case, parse_options, run_case

LIBRARY = ROOT / "stdlib"
Check = Callable[..., None]


def checker(tkc: Path, on: str) -> Check:
    """`program` is a path, or a name in stdlib/. `inputs` and `expected` are arrays by name.

    `tolerance` bounds each result's error over its norm. Small inputs get only the small tiles, so the
    simulator takes the first `tune` choice, or each with `all_choices`; a GPU always takes each.
    Under a `seed` of 1 or 2, the simulator fuses products with sums, as ptxas does.
    """

    def run(
        program: Path | str,
        kernel: str | None,
        defines: Mapping[str, object],
        inputs: dict[str, np.ndarray],
        expected: dict[str, np.ndarray],
        tolerance: float = 6e-3,
        all_choices: bool = False,
        seed: int = 0,
    ) -> None:
        choices = "--all-choices" if on == "gpu" or (on == "sim" and all_choices) else "--choice=0"
        options = parse_options([f"--tkc={tkc}", f"--on={on}", "--arch=sm_90a", "--timeout=300", choices])
        options.seed = seed
        case = Case(LIBRARY / program, 0, inputs, expected, tolerance, dict(defines), kernel)
        outcome = run_case(case, options)
        assert not outcome.failure, f"{outcome.failure}\n{outcome.details}"

    return run


ON_GPU = pytest.param("gpu", marks=pytest.mark.gpu)


@pytest.fixture(params=["ref", pytest.param("sim", marks=pytest.mark.slow), ON_GPU])
def check(request: pytest.FixtureRequest, tkc: Path) -> Check:
    """In the interpreter, in the simulator and on a GPU."""
    return checker(tkc, request.param)


@pytest.fixture(params=["ref", ON_GPU])
def check_without_sim(request: pytest.FixtureRequest, tkc: Path) -> Check:
    """For further cases of a kernel that `check` covers: a simulation costs a second or more."""
    return checker(tkc, request.param)


@pytest.fixture
def refusal(tkc: Path) -> Callable[..., str]:
    """Runs a kernel on random inputs, with the given constants and extents, and gives its error."""

    def run(program: str, kernel: str, **defines: object) -> str:
        settings = [f"-D{name}={value}" for name, value in defines.items()]
        command = [tkc, "run", LIBRARY / program, "--kernel", kernel, "--on", "ref", *settings]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 1, result.stdout + result.stderr
        return result.stderr

    return run


@pytest.fixture
def rng() -> np.random.Generator:
    return np.random.default_rng(0)
