"""Kernels that import CUDA headers, called from Python."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import tkc

PROGRAM = 'import "f.cuh"\nkernel k(x: f32[N]) -> (y: f32[N]) { grid n in tiles(N, 32) { y[n] = f(x[n]) } }'


@pytest.mark.slow
@pytest.mark.parametrize("device", ["ref", "sim"], indirect=True)
def test_a_changed_header_is_seen_by_the_next_load_but_not_by_a_pickle(
    device: str, nvcc: Path, tmp_path: Path
) -> None:
    (tmp_path / "k.tk").write_text(PROGRAM)
    (tmp_path / "f.cuh").write_text('#include "by.h"\n__device__ float f(float x) { return x * BY; }')
    x = np.arange(40, dtype=np.float32)
    for factor in 2, 3:
        (tmp_path / "by.h").write_text(f"#define BY {factor}")
        kernel = tkc.load(tmp_path / "k.tk").k
        np.testing.assert_array_equal(kernel(x), factor * x)
    (tmp_path / "by.h").unlink()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(kernel))(x), 3 * x)
