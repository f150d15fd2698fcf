"""Linear layers for few rows, and those whose weights alone are quantised. Forward only."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from .._errors import ArgumentError
from .._kernels import library
from ._define import as_rows, autocast_type, check_same_rows, like_rows, lowered, operator, tile_rows, trains
from ._quantized import quantize_rows

_thin_linear = operator(library("thin").thin_linear)
_matvec, matvec_swiglu = map(operator, (library("matvec").matvec, library("matvec").matvec_swiglu))
_int4_quantize = operator(library("quantized").int4_quantize)
_int4_reorder = operator(library("quantized").int4_reorder)
_mxfp4_quantize = operator(library("quantized").mxfp4_quantize)

WeightFormat = Literal["int4", "int8", "fp8", "mxfp4"]


def is_thin(x: Tensor, weight: Tensor, *others: Tensor | None) -> bool:
    """Whether the kernels for few rows suit. They have no gradients, and take the weight as it is stored."""
    return (
        not trains(x, weight, *others)
        and x.dim() > 0
        and math.prod(x.shape[:-1]) <= 64
        and weight.dtype in (torch.bfloat16, torch.float16)
        and weight.dtype == autocast_type(weight)
        and weight.dim() == 2
        and weight.stride(1) == 1
    )


def is_one_row(rows: Tensor) -> bool:
    return rows.shape[0] == 1 and 1 <= rows.shape[1] <= 32768


def thin_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str,
    is_constant: bool,
) -> Tensor:
    rows = as_rows(lowered(x))
    form = {"ACTIVATION": activation, "CONSTANT": is_constant}
    if is_one_row(rows):
        return _matvec(rows, weight, bias, residual, **form)
    return _thin_linear(rows, weight, bias, residual, ROWS=tile_rows(rows.shape[0], 64), **form)


class QuantizedWeight(NamedTuple):
    """Weight [n, k] is `(code - zero_points[k // group, n]) * scales[k // group, n]`."""

    codes: Tensor  # [outputs, inputs] of int8 or FP8. A uint8 holds two codes, in its format's order.
    scales: Tensor  # If they are e8m0, the halves of a byte are FP4, and otherwise integers from 0 to 15.
    zero_points: Tensor | None = None
    group: int | None = None  # Codes of 8 bits have one scale for all their inputs.

    @classmethod
    def from_int4(cls, codes: Tensor, scales: Tensor, zero_points: Tensor, group: int) -> QuantizedWeight:
        """For codes that were made elsewhere, with two neighbours in a byte and the low half first."""
        return cls(_int4_reorder(codes), scales, zero_points, group)

    def constants(self) -> dict[str, Any]:
        """What the kernels of matvec.tk and thin.tk cannot tell from its tensors."""
        if self.group is None:
            return {}
        return {"GROUP": self.group, "CODE": "e2m1" if self.scales.dtype == torch.float8_e8m0fnu else "u4"}


def quantize_weight(weight: Tensor, format: WeightFormat, *, group: int = 128) -> QuantizedWeight:
    """Rounds each weight to the nearest that the format holds. Only int4 has a choice of `group`."""
    if format == "int4":
        codes, scales, zero_points = _int4_quantize(weight, GROUP=group)
        return QuantizedWeight(codes, scales, zero_points, group)
    if format == "mxfp4":
        codes, scales = _mxfp4_quantize(weight)
        return QuantizedWeight(codes, scales, None, 32)
    if format not in ("int8", "fp8"):
        raise ArgumentError(f"`format` is int4, int8, fp8 or mxfp4, not {format!r}")
    codes, scales = quantize_rows(weight, dtype=torch.int8 if format == "int8" else torch.float8_e4m3fn)
    return QuantizedWeight(codes, scales[None])


def _suits_matvec(weight: QuantizedWeight, inputs: int) -> bool:
    """Long rows, or many 4-bit codes to unpack, repay the longer start of `thin_linear`."""
    return inputs % 32 == 0 and inputs <= 8192 and (weight.group is None or weight.codes.numel() <= 12 << 20)


def quantized_linear(
    x: Tensor,
    weight: QuantizedWeight,
    bias: Tensor | None = None,
    *,
    residual: Tensor | None = None,
    constant_weights: bool = False,
) -> Tensor:
    """`residual + x @ weight.T + bias`"""
    if residual is not None:
        check_same_rows("x", x.shape[:-1], "residual", residual.shape[:-1])
        residual = as_rows(residual)
    rows = as_rows(lowered(x))
    tensors = rows, weight.codes, bias, residual, weight.scales, weight.zero_points
    options = weight.constants() | {"CONSTANT": constant_weights}
    if is_one_row(rows) and _suits_matvec(weight, rows.shape[1]):
        return like_rows(_matvec(*tensors, **options), x)
    return like_rows(_thin_linear(*tensors, ROWS=tile_rows(rows.shape[0], 128), **options), x)
