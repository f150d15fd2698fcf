"""Products of 8-bit and 4-bit floats, `a @ b.T`, and the quantisers that make their operands."""

from __future__ import annotations

import torch
from torch import Tensor

from .._kernels import library
from ._define import operator

_KERNELS = library("quantized")
_fp8_matmul = operator(_KERNELS.fp8_matmul)
_fp8_block_matmul, _fp8_block_quantize = map(
    operator, (_KERNELS.fp8_block_matmul, _KERNELS.fp8_block_quantize)
)
_mxfp8_matmul, _mxfp8_quantize = map(operator, (_KERNELS.mxfp8_matmul, _KERNELS.mxfp8_quantize))
_nvfp4_matmul, _nvfp4_quantize = map(operator, (_KERNELS.nvfp4_matmul, _KERNELS.nvfp4_quantize))


def fp8_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    dtype: torch.dtype = torch.bfloat16,
    use_fast_accum: bool = False,
) -> Tensor:
    """`alpha` is the product of the two tensors' scales.

    As in `torch._scaled_mm`, `use_fast_accum` leaves the whole sum in the tensor cores. Those of Hopper
    and Ada keep about 14 bits of it, so the error grows with K.
    """
    return _fp8_matmul(a, b, alpha, F=dtype, FAST_ACCUM=use_fast_accum)


def fp8_block_quantize(x: Tensor, *, rows: int = 1) -> tuple[Tensor, Tensor]:
    """Gives e4m3 elements, and a scale for each block of `rows` by 128: 1 row for `a`, and 128 for `b`."""
    elements, scales = _fp8_block_quantize(x, ROWS=rows)
    return elements, scales


def fp8_block_matmul(
    a: Tensor, a_scales: Tensor, b: Tensor, b_scales: Tensor, *, dtype: torch.dtype = torch.bfloat16
) -> Tensor:
    return _fp8_block_matmul(a, a_scales, b, b_scales, F=dtype)


def mxfp8_quantize(x: Tensor) -> tuple[Tensor, Tensor]:
    """Gives e4m3 elements, and a blocked power of two for each 32 of a row."""
    elements, scales = _mxfp8_quantize(x)
    return elements, scales


def mxfp8_matmul(
    a: Tensor, a_scales: Tensor, b: Tensor, b_scales: Tensor, *, dtype: torch.dtype = torch.bfloat16
) -> Tensor:
    return _mxfp8_matmul(a, a_scales, b, b_scales, F=dtype)


def nvfp4_quantize(x: Tensor, *, tensor_scale: float = 1.0) -> tuple[Tensor, Tensor]:
    """Gives pairs of e2m1 elements, and a blocked e4m3 scale for each 16 of a row, of `x / tensor_scale`."""
    elements, scales = _nvfp4_quantize(x, tensor_scale)
    return elements, scales


def nvfp4_matmul(
    a: Tensor,
    a_scales: Tensor,
    b: Tensor,
    b_scales: Tensor,
    *,
    alpha: float = 1.0,
    dtype: torch.dtype = torch.bfloat16,
) -> Tensor:
    """`alpha` is the product of the two tensors' own scales."""
    return _nvfp4_matmul(a, a_scales, b, b_scales, alpha, F=dtype)
