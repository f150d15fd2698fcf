"""Runs tkc as a user would, in a folder of the test's own."""

from __future__ import annotations

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"


@dataclass
class Cli:
    program: Path
    folder: Path
    environment: dict[str, str]

    def __call__(self, line: str, status: int = 0, stdin: str = "", **variables: str) -> str:
        """Checks the exit status, and gives standard output and then standard error."""
        done = subprocess.run(
            [self.program, *line.split()],
            cwd=self.folder,
            env=self.environment | variables,
            input=stdin,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert status == 0 or "error: " in done.stderr
        return done.stdout + done.stderr


@pytest.fixture
def cli(tkc: Path, build_dir: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Cli:
    shutil.copytree(PROGRAMS, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Cli(tkc, tmp_path, {**os.environ, "TKC_CACHE_DIR": str(build_dir / "tests" / "cache" / "tkc")})


@pytest.fixture(params=["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
def on(request: pytest.FixtureRequest, nvcc: Path) -> str:
    """Each place where compiled code runs."""
    return str(request.param)
