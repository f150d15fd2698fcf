"""With no hint, the large GEMMs for Rubin pick the tiles whose code tests/lit/blackwell pins."""

from __future__ import annotations

import json
import subprocess
import sys

import pytest

import environment
from environment import ROOT


@pytest.mark.parametrize(("name", "depth"), [("nvfp4", "256"), ("fp8", "128")])
def test_the_published_tile_is_picked(tkc, name, depth):
    sizes = [f"-D{side}=16384" for side in "MNK"]
    command = [tkc, "explain", ROOT / f"tests/conformance/scaled/{name}.tk", "--arch=rubin", *sizes, "--json"]
    (kernel,) = json.loads(subprocess.check_output(command))["kernels"]
    assert (kernel["choice"], kernel["constants"]) == (0, {"BM": "256", "BN": "256", "BK": depth})


@pytest.mark.skipif(environment.has_gpu(), reason="this machine has a GPU")
def test_a_report_needs_a_gpu():
    result = subprocess.run([sys.executable, ROOT / ".ci/report.py"], capture_output=True, text=True)
    assert result.returncode == 1 and "has no GPU" in result.stderr
