from __future__ import annotations

from pathlib import Path

import pytest

from cuda_runtime import Simulator


@pytest.fixture
def sim(build_dir: Path) -> Simulator:
    """A fresh simulated card."""
    if not (build_dir / "lib" / "libtksim.so").exists():
        pytest.skip("needs libtksim, which is built if CMake finds the CUDA headers")
    simulator = Simulator(build_dir)
    simulator.reset()
    return simulator
