"""The polynomial that does some of a loop's exponentials on Blackwell is as good as the instruction."""

from __future__ import annotations

import re
import subprocess

import numpy as np
import pytest

# The product is 0. It is there so that the grid uses tensor memory.
PROGRAM = """
kernel powers(zero: bf16[128, 64], x: f32[N, 128, 64]) -> (y: f32[N, 128, 64]) {{
  grid i in range(1) with warps = 4 {{
    for n in range(N) {{ y[n] = {function}(zero[:] @ zero[:64].T + x[n]) }}
  }}
}}
"""
EDGES = [
    -np.inf,
    -3e38,
    -1e9,
    -150,
    -127.5,
    -127,
    -126.01,
    -126,
    -1e-10,
    0,
    1e-10,
    127.99,
    128,
    1e9,
    np.inf,
    np.nan,
]


def simulate(tkc, folder, function, x):
    """Each row of the result has the function of one of `x`, by the polynomial and by the instruction."""
    (folder / "powers.tk").write_text(PROGRAM.format(function=function))
    target = "--arch=sm_100a"
    planned = subprocess.check_output(
        [tkc, "powers.tk", target, "--variant=aligned", "--stop-after=plan"], cwd=folder, text=True
    )
    (folder / "powers.tkir").write_text(
        re.sub(r", polynomial_eighths = \d", "", planned).replace(
            "grid {", "grid {polynomial_eighths = 2, ", 1
        )
    )
    assert f"tk::shared_{function}<2>(" in subprocess.check_output(
        [tkc, "powers.tkir", target], cwd=folder, text=True
    )
    np.save(folder / "x.npy", np.repeat(x.reshape(-1, 128, 1), 64, 2))
    np.save(folder / "zero.npy", np.zeros((128, 64), np.float32))
    files = ["--in", "x=x.npy", "--in", "zero=zero.npy", "--out", "y=y.npy"]
    subprocess.run([tkc, "run", "powers.tkir", target, "--on=sim", *files], cwd=folder, check=True)
    return np.load(folder / "y.npy").reshape(-1, 64)


@pytest.mark.usefixtures("nvcc")
def test_exp2_over_its_whole_range(tkc, tmp_path):
    spread = np.random.default_rng(0).uniform(-126, 128, 2048 - len(EDGES) - 254)
    x = np.float32([*range(-126, 128), *EDGES, *spread])
    y = simulate(tkc, tmp_path, "exp2", x)
    with np.errstate(over="ignore"):
        exact = np.exp2(np.float64(x))
        exact = np.where(exact < 2.0**-126, 0, np.where(exact >= 2.0**128, np.inf, exact))
    np.testing.assert_allclose(y, np.broadcast_to(exact[:, None], y.shape), rtol=1.8e-7)
    assert (y[:254] == exact[:254, None]).all()
    assert (y[-100:] != y[-100:, -1:]).any(), "no element took the polynomial"


@pytest.mark.usefixtures("nvcc")
def test_exp(tkc, tmp_path):
    x = np.linspace(-11, 11, 256, dtype=np.float32)
    y = simulate(tkc, tmp_path, "exp", x)
    np.testing.assert_allclose(y, np.broadcast_to(np.exp(np.float64(x))[:, None], y.shape), rtol=1e-6)
