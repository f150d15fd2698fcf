"""Products of 8-bit and 4-bit floats, `a @ b.T`, attention on FP8, and the quantisers for their operands."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._kernels import library
from ._attention import bounded
from ._define import operator

_KERNELS = library("quantized")
_fp8_matmul = operator(_KERNELS.fp8_matmul)
_fp8_row_matmul, _quantize_rows = map(operator, (_KERNELS.fp8_row_matmul, _KERNELS.quantize_rows))
_fp8_block_matmul, _fp8_block_quantize = map(
    operator, (_KERNELS.fp8_block_matmul, _KERNELS.fp8_block_quantize)
)
_mxfp8_matmul, _mxfp8_quantize = map(operator, (_KERNELS.mxfp8_matmul, _KERNELS.mxfp8_quantize))
_nvfp4_matmul, _nvfp4_quantize = map(operator, (_KERNELS.nvfp4_matmul, _KERNELS.nvfp4_quantize))
_nvfp4_quantize_dynamic = operator(_KERNELS.nvfp4_quantize_dynamic)
_grouped_fp8_block_matmul = operator(library("grouped").grouped_fp8_block_matmul)
_fp8_attention = operator(library("fp8_attention").fp8_attention)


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


def quantize_rows(x: Tensor, *, dtype: torch.dtype = torch.float8_e4m3fn) -> tuple[Tensor, Tensor]:
    """Gives e4m3 or int8 elements, and a float32 scale for each row."""
    elements, scales = _quantize_rows(x, Q=dtype)
    return elements, scales


def fp8_row_matmul(
    a: Tensor,
    a_scales: Tensor,
    b: Tensor,
    b_scales: Tensor,
    bias: Tensor | None = None,
    *,
    dtype: torch.dtype = torch.bfloat16,
    use_fast_accum: bool = False,
) -> Tensor:
    """Each row of `a` and of `b` has a scale. One for a whole tensor goes as `scale.expand(rows)`."""
    return _fp8_row_matmul(a, a_scales, b, b_scales, bias, F=dtype, FAST_ACCUM=use_fast_accum)


def fp8_block_quantize(x: Tensor, *, rows: int = 1) -> tuple[Tensor, Tensor]:
    """Gives e4m3 elements, and a scale for each block of `rows` by 128: 1 row for `a`, and 128 for `b`."""
    elements, scales = _fp8_block_quantize(x, ROWS=rows)
    return elements, scales


def fp8_block_matmul(
    a: Tensor, a_scales: Tensor, b: Tensor, b_scales: Tensor, *, dtype: torch.dtype = torch.bfloat16
) -> Tensor:
    return _fp8_block_matmul(a, a_scales, b, b_scales, F=dtype)


def grouped_fp8_block_matmul(
    x: Tensor,
    x_scales: Tensor,
    weights: Tensor,
    weight_scales: Tensor,
    starts: Tensor,
    *,
    dtype: torch.dtype = torch.bfloat16,
) -> Tensor:
    """As `grouped_matmul`, on operands from `fp8_block_quantize`. The experts' are stacked."""
    return _grouped_fp8_block_matmul(x, x_scales, weights, weight_scales, starts, F=dtype)


def fp8_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_scales: Tensor | None = None,
    k_scales: Tensor | None = None,
    v_scales: Tensor | None = None,
    *,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    return_lse: bool = False,
    dtype: torch.dtype = torch.bfloat16,
    use_fast_accum: bool = False,
) -> Any:
    """As `attention`, on e4m3. Each head is multiplied by its float32 scale, from [batch, heads]."""
    form = {"CAUSAL": causal, "WINDOW": bounded(window), "FAST_ACCUM": use_fast_accum}
    o, lse = _fp8_attention(q, k, v, q_scales, k_scales, v_scales, scale, F=dtype, **form)
    return (o, lse) if return_lse else o


def mxfp8_quantize(x: Tensor) -> tuple[Tensor, Tensor]:
    """Gives e4m3 elements, and a blocked power of two for each 32 of a row."""
    elements, scales = _mxfp8_quantize(x)
    return elements, scales


def mxfp8_matmul(
    a: Tensor, a_scales: Tensor, b: Tensor, b_scales: Tensor, *, dtype: torch.dtype = torch.bfloat16
) -> Tensor:
    return _mxfp8_matmul(a, a_scales, b, b_scales, F=dtype)


class Nvfp4Scales(NamedTuple):
    """An element's value is multiplied by its block's e4m3 scale, and by the tensor's one float32 scale."""

    blocks: Tensor
    tensor: Tensor


def nvfp4_quantize(x: Tensor, *, tensor_scale: float | None = None) -> tuple[Tensor, Tensor | Nvfp4Scales]:
    """Gives pairs of e2m1 elements, and their scales, as `nvfp4_matmul` takes them.

    The scales are a pair: a blocked e4m3 scale for each 16 of a row, and the tensor's own scale, which is
    found on the device. Given a `tensor_scale`, they are the first alone, for `x / tensor_scale`.
    """
    if tensor_scale is None:
        elements, blocks, found = _nvfp4_quantize_dynamic(x)
        return elements, Nvfp4Scales(blocks, found)
    elements, blocks = _nvfp4_quantize(x, tensor_scale)
    return elements, blocks


def _both_levels(scales: Tensor | Nvfp4Scales) -> tuple[Tensor, Tensor | None]:
    return (scales, None) if isinstance(scales, Tensor) else scales


def nvfp4_matmul(
    a: Tensor,
    a_scales: Tensor | Nvfp4Scales,
    b: Tensor,
    b_scales: Tensor | Nvfp4Scales,
    *,
    alpha: float = 1.0,
    dtype: torch.dtype = torch.bfloat16,
) -> Tensor:
    """`alpha` is the product of any `tensor_scale` that `nvfp4_quantize` was given for the two."""
    (a_blocks, a_tensor), (b_blocks, b_tensor) = _both_levels(a_scales), _both_levels(b_scales)
    return _nvfp4_matmul(a, a_blocks, b, b_blocks, alpha, a_tensor, b_tensor, F=dtype)
