"""`tkc grad`, and `--grad` of the other commands."""

from __future__ import annotations

import subprocess

import numpy as np
import pytest

PROGRAM = """
fn cube(x) = x * x * x
fn right(x, y, dy) = dy * 3 * x * x
fn wrong(x, y, dy) = dy * 2 * x * x
kernel f<F, SLOPE = right>(x: F[M, 32], w: F[32, 32], by: f32 = 0.1) -> (y: F[M, 32], sums: f32[M]) {
  grid m in tiles(M, 16) {
    let product = x[m] @ w[:] * by
    y[m] = with_grad(cube, SLOPE, product)
    sums[m, None] = rowsum(relu(product))
  }
}
"""
CALL = "run", "f.tk", "-DF=bf16", "-DM=20", "--grad"


@pytest.fixture
def command(tkc, tmp_path):
    (tmp_path / "f.tk").write_text(PROGRAM)

    def run(*arguments, status=0):
        done = subprocess.run([tkc, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_the_printed_kernels_are_formatted_and_named_for_custom_op(command, tmp_path):
    command("grad", "f.tk", "-DF=bf16", "--wrt", "w", "--of", "y", "-o", "out.tk")
    command("fmt", "--check", "out.tk")
    command("check", "out.tk")
    text = (tmp_path / "out.tk").read_text()
    assert all(
        each in text
        for each in ("kernel f_forward(", "kernel f_backward(", "dy: bf16[M, 32]", "dw: bf16[32, 32]")
    )
    assert "dx:" not in text and "dsums:" not in text


@pytest.mark.parametrize(
    "on", ["ref", pytest.param("sim", marks=pytest.mark.slow), pytest.param("gpu", marks=pytest.mark.gpu)]
)
def test_a_check_passes_a_right_gradient_and_fails_a_wrong_one(command, on):
    output = command(*CALL, "--check", "--on", on)
    assert "check: dx ok against finite differences" in output and "check: dw ok against" in output
    output = command(*CALL, "--check", "--on", on, "-DSLOPE=wrong", "--of", "y", status=1)
    assert "the gradient of `x` differs from finite differences" in output and "`with_grad`" in output


def test_gradients_come_from_files_and_go_to_them(command, tmp_path):
    x, w, dy = np.random.default_rng(0).normal(size=(3, 32, 32)).astype(np.float32)
    for name, array in {"x": x, "w": w, "dy": dy}.items():
        np.save(tmp_path / f"{name}.npy", array)
    files = [f"--in={name}={name}.npy" for name in ("x", "w", "dy")] + ["--out=dx=dx.npy", "--out=y=y.npy"]
    command("run", "f.tk", "--grad", "--of", "y", "--on", "ref", "-Dby=1", *files)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), (x @ w) ** 3, rtol=1e-3, atol=1e-2)
    np.testing.assert_allclose(
        np.load(tmp_path / "dx.npy"), (3 * dy * (x @ w) ** 2) @ w.T, rtol=1e-3, atol=0.1
    )


def test_explain_and_compile_take_the_derived_kernels(command):
    assert "f_backward" in command("explain", "f.tk", "-DF=bf16", "-DM=4096", "--grad")
    cuda = command("f.tk", "-DF=bf16", "--grad", "--variant", "aligned")
    assert "f_forward(" in cuda and "f_backward(" in cuda


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["grad", "f.tk", "-DF=bf16", "--wrt", "y"], 2, "`f` takes no tensor `y`"),
        (["grad", "f.tk", "-DF=bf16", "--of", "x"], 2, "`--of` takes `y` and `sums`"),
        (["grad", "f.tk", "-DF=bf16", "--wrt", "by"], 1, "no-gradient"),
        (["grad", "f.tk", "-DF=bf16", "-o", "f.tk"], 2, "would replace the input"),
        (["grad", "f.tk"], 2, "F"),
        (["run", "f.tk", "--wrt", "x"], 2, "--wrt requires --grad"),
        ([*CALL, "--on", "ref", "--out", "dz=dz.npy"], 2, "`--out` takes `dx` and `dw`"),
    ],
)
def test_refusals(command, arguments, status, message):
    assert message in command(*arguments, status=status)
