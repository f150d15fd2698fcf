"""The quantisers' defaults suit tensors of any size."""

import pytest
import torch

from tkc import ops

PRODUCTS = {
    "nvfp4": (lambda a, b: ops.nvfp4_matmul(*ops.nvfp4_quantize(a), *ops.nvfp4_quantize(b)), 0.17),
    "mxfp8": (lambda a, b: ops.mxfp8_matmul(*ops.mxfp8_quantize(a), *ops.mxfp8_quantize(b)), 0.05),
    "fp8_block": (
        lambda a, b: ops.fp8_block_matmul(*ops.fp8_block_quantize(a), *ops.fp8_block_quantize(b, rows=128)),
        0.05,
    ),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_small_and_large_tensors(device, name):
    product, tolerance = PRODUCTS[name]
    torch.manual_seed(0)
    for std in 0, 1e-12, 1e-3, 1e4, 1e12:
        a, b = (std * torch.randn(16, 128)).bfloat16(), torch.randn(16, 128).bfloat16()
        expected = a.double() @ b.double().T
        assert (product(a.to(device), b.to(device)).cpu() - expected).norm() <= tolerance * expected.norm()


def test_nvfp4_with_deterministic_algorithms():
    torch.use_deterministic_algorithms(True)
    try:
        elements, scales = ops.nvfp4_quantize(torch.ones(2, 16))
    finally:
        torch.use_deterministic_algorithms(False)
    assert ops.nvfp4_matmul(elements, scales, elements, scales).tolist() == [[16, 16], [16, 16]]
