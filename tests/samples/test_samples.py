"""Each sample shows the command that runs it. That command must work."""

from __future__ import annotations

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from environment import ROOT
from numerics import attention_scores, f64, normal, softmax

SAMPLES = sorted((ROOT / "samples").glob("*.tk"))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_the_command_in_the_header_passes_its_check(tkc: Path, sample: Path) -> None:
    (arguments,) = re.findall(r"^#\s+tkc (run .* --check)$", sample.read_text(), re.MULTILINE)
    subprocess.run([tkc, *shlex.split(arguments)], cwd=ROOT, check=True)


def interpret(
    tkc: Path, folder: Path, sample: str, result: str, define: str, **inputs: np.ndarray
) -> np.ndarray:
    command = [str(tkc), "run", f"{ROOT}/samples/{sample}.tk", "--on", "ref", "-D", define]
    for name, array in inputs.items():
        np.save(folder / f"{name}.npy", array)
        command += ["--in", f"{name}={folder}/{name}.npy"]
    subprocess.run([*command, "--out", f"{result}={folder}/out.npy"], check=True)
    return np.load(folder / "out.npy")


def test_softmax_means_what_it_says(tkc: Path, tmp_path: Path) -> None:
    x = normal(np.random.default_rng(0), (70, 130), std=30)
    y = interpret(tkc, tmp_path, "softmax", "y", "F=f32", x=x)
    np.testing.assert_allclose(y, softmax(x), atol=1e-6)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_means_what_it_says(tkc: Path, tmp_path: Path, causal: bool) -> None:
    rng = np.random.default_rng(0)
    q, k, v = (normal(rng, (1, 2, 300, 64)) for _ in range(3))
    o = interpret(tkc, tmp_path, "attention", "o", f"CAUSAL={causal}", q=q, k=k, v=v)
    np.testing.assert_allclose(o, softmax(attention_scores(q, k, 64**-0.5, causal)) @ f64(v), atol=2e-2)
