"""These tests import the package from the build folder."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

import environment


def pytest_configure(config: pytest.Config) -> None:
    sys.path.insert(0, str(Path(config.getoption("--build-dir")).resolve() / "python"))
    sys.path.extend(str(environment.ROOT / "samples" / name) for name in ("gpt", "llama"))


@pytest.fixture(params=["ref", "sim", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request: pytest.FixtureRequest) -> Iterator[str]:
    """Runs the test in the interpreter, in the simulator and on the GPU, and gives the device for tensors."""
    import tkc

    if request.param == "sim":
        request.getfixturevalue("nvcc")
    with tkc.simulate() if request.param == "sim" else contextlib.nullcontext():
        yield "cuda" if request.param == "gpu" else "cpu"


@pytest.fixture
def child_environment(build_dir: Path) -> dict[str, str]:
    return {**os.environ, "PYTHONPATH": str(build_dir / "python")}


@pytest.fixture
def python(child_environment: dict[str, str]) -> Callable[..., str]:
    """Runs Python with these arguments and variables, and gives all that it printed."""

    def run(*arguments: object, status: int = 0, **variables: object) -> str:
        result = subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=child_environment | {name: str(value) for name, value in variables.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        assert result.returncode == status, result.stdout
        return result.stdout

    return run
