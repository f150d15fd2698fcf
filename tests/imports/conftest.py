"""Each test gets a folder of its own, with a copy of programs/."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import pytest

from driver.command import Cli

PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture
def cli(tkc: Path, nvcc: Path, build_dir: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Cli:
    if not tkc.with_name("tkc-cuh").exists():
        pytest.skip("needs tkc-cuh")
    shutil.copytree(PROGRAMS, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Cli(tkc, tmp_path, {**os.environ, "TKC_CACHE_DIR": str(build_dir / "tests" / "cache" / "tkc")})
