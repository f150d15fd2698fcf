"""`@` on f32 keeps f32's accuracy and range, and operands may have any strides."""

import numpy as np
import pytest
import torch

import tkc

MATMUL = """
kernel matmul<F>(a: F[M, K], b: F[K, N]) -> (c: f32[M, N]) {
  grid m in tiles(M, 64), n in tiles(N, 64) {
    var acc = zeros(f32[64, 64])
    for k in tiles(K, 32) {
      acc += a[m, k] @ b[k, n]
    }
    c[m, n] = acc
  }
}
"""


@pytest.fixture(scope="module")
def matmul():
    return tkc.compile(MATMUL).matmul


def worst_error(matmul, a, b, device):
    want = a.double() @ b.double()
    return float(((matmul(a.to(device), b.to(device)).cpu() - want) / want).abs().max())


def test_a_long_sum_of_positive_f32_does_not_drift(matmul, device):
    torch.manual_seed(0)
    depth = 16384 if device == "cuda" else 512
    assert worst_error(matmul, torch.rand(64, depth), torch.rand(depth, 64), device) < 2e-6


@pytest.mark.parametrize("scale", [1e-30, 1e-36, 1e-41, 3.4e38])
def test_f32_near_the_ends_of_its_range_keeps_its_accuracy(matmul, device, scale):
    torch.manual_seed(0)
    a = (1 - torch.rand(64, 64) / 500).double() * scale
    b = (1 + torch.rand(64, 64)) * float(np.clip(1e-3 / scale, 1e-30, 1e30))
    assert worst_error(matmul, a.float(), b, device) < 2e-6


def test_f32_times_the_identity_is_exact(matmul, device):
    a = torch.randn(64, 64, device=device)
    assert torch.equal(matmul(a, torch.eye(64, device=device)), a)


def test_f32_keeps_infinities_and_nans(matmul, device):
    torch.manual_seed(0)
    a, b = torch.randn(128, 64), torch.randn(64, 64)
    a[1, 3], a[2, 40], a[70, 5], b[3, 7], b[40, 9] = torch.inf, -torch.inf, torch.nan, 1, 0
    want = (a[:, :, None].double() * b[None]).sum(1).float()
    got = matmul(a.to(device), b.to(device)).cpu()
    torch.testing.assert_close(got, want, equal_nan=True, rtol=1e-5, atol=1e-5)


LAYOUTS = {
    "odd_start": lambda make: make(70, 80)[:, 1:72],
    "slice_of_aligned_rows": lambda make: make(70, 80)[:, :71],
    "transposed": lambda make: make(71, 70).T,
    "every_other": lambda make: make(140, 142)[::2, ::2],
    "every_other_transposed": lambda make: make(142, 140)[::2, ::2].T,
    "repeated_row": lambda make: make(1, 71).expand(70, 71),
    "repeated_column": lambda make: make(70, 1).expand(70, 71),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_operand_may_have_any_strides(matmul, device, layout):
    def make(*shape):
        return torch.randint(-4, 5, shape, device=device).bfloat16()

    a, b = LAYOUTS[layout](make), make(71, 64)
    assert torch.equal(matmul(a, b), a.float() @ b.float())
