"""Rows lie so far apart that offsets pass 2^31 and 2^32, in elements and in bytes."""

from __future__ import annotations

import subprocess
from ctypes import c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest

import shared_library
from cuda_runtime import HOST_TO_DEVICE, Buffer, Simulator
from shared_library import Tensor

ROWS, STRIDE = 72, 2**26
STORAGE = {"bf16": np.uint16, "f32": np.float32}


def bf16_bits(integers: np.ndarray) -> np.ndarray:
    return (integers.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)


class Spread:
    """A square matrix that starts `shift` elements into its buffer."""

    def __init__(self, sim: Simulator, element: str, shift: int) -> None:
        self.sim, self.row = sim, np.empty(ROWS, STORAGE[element])
        address = sim.allocate(ROWS * STRIDE * self.row.itemsize, element) + shift * self.row.itemsize
        self.tensor = Tensor(address, element, (ROWS, ROWS), (STRIDE, 1))
        self.addresses = [address + row * STRIDE * self.row.itemsize for row in range(ROWS)]

    def write(self, values: np.ndarray) -> None:
        for address, row in zip(self.addresses, values):
            pointers = c_void_p(address), c_void_p(row.ctypes.data)
            self.sim.call("cudaMemcpy", *pointers, c_size_t(row.nbytes), HOST_TO_DEVICE)

    def read(self) -> np.ndarray:
        return np.stack([self.sim.download(Buffer(address, self.row)) for address in self.addresses])


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_every_kind_of_access(
    sim: Simulator, tkc: Path, nvcc: Path, cxx: Path, build_dir: Path, tmp_path: Path, arch: str
) -> None:
    compiled, library, libraries = tmp_path / "far.o", tmp_path / "far.so", build_dir / "lib"
    source = Path(__file__).with_name("far_offsets.tk")
    subprocess.run([tkc, source, "--arch", arch, "--nvcc-option=-no-compress", "-o", compiled], check=True)
    flags = ["-shared", f"-L{libraries}", "-ltksim", f"-Wl,-rpath,{libraries}"]
    subprocess.run([cxx, compiled, *flags, "-o", library], check=True)

    rng = np.random.default_rng(0)
    values, order = rng.integers(-2, 3, (ROWS, ROWS)), rng.permutation(ROWS).astype(np.int32)
    expected = values.copy()
    expected[order] += values[np.arange(ROWS) // 8 * 8, :1]
    for shift in 0, 1:  # With TMA and vectors, and without.
        a, product, twice, moved = (Spread(sim, element, shift) for element in ("bf16", "f32", "f32", "bf16"))
        a.write(bf16_bits(values))
        indices = Tensor(sim.upload(order).address, "i32", order.shape)
        reach = shared_library.load(library, "reach")
        assert reach(a.tensor, indices, product.tensor, twice.tensor, moved.tensor).general == bool(shift)
        np.testing.assert_array_equal(product.read(), values @ values.T)
        np.testing.assert_array_equal(twice.read(), 2 * values @ values.T)
        np.testing.assert_array_equal(moved.read(), bf16_bits(expected))
        gap = sim.download(Buffer(product.addresses[-1] - 64, np.empty(16, np.float32)))
        assert np.isnan(gap).all()
