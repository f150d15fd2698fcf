"""Products and linear layers. Weights are [outputs, inputs], as in `torch.nn.Linear`."""

from __future__ import annotations

from typing import Literal

import torch
from torch import Tensor

from .._errors import ArgumentError
from .._gradients import Gradients, Needs
from .._kernels import library
from ._define import (
    as_rows,
    autocast_type,
    check_same_rows,
    composite,
    copy_in,
    launch,
    like_rows,
    lowered,
    operand,
    operator,
    or_empty,
    trains,
)
from ._sharding import sharded
from ._thin import is_one_row, is_thin, matvec_swiglu, thin_linear

Activation = Literal["relu", "silu", "gelu", "gelu_tanh"]

_GEMM, _KERNELS = library("gemm"), library("linear")
input_gradient = operator(_KERNELS.linear_input_gradient)
weight_gradient = operator(_KERNELS.linear_weight_gradient)
_activation_backward = operator(_KERNELS.activation_backward)
_swiglu_backward = operator(_KERNELS.swiglu_backward)
_gate_backward = operator(_KERNELS.gate_backward)


def checked_activation(activation: str) -> str:
    if activation not in ("relu", "silu", "gelu", "gelu_tanh"):
        raise ArgumentError(f"`activation` is relu, silu, gelu or gelu_tanh, not {activation!r}")
    return activation


def _matmul_gradients(a: Tensor, b: Tensor, dc: Tensor, needs: Needs) -> Gradients:
    product = _matmul if a.dim() == 2 else _batched_matmul
    return {
        "da": product(dc, b.mT) if "a" in needs else None,
        "db": product(a.mT, dc) if "b" in needs else None,
    }


@composite()
def _layer_backward(
    x: Tensor,
    w: Tensor,
    dy: Tensor,
    sums: Tensor | None,
    slope: str | None,
    needs_dx: bool,
    dw_type: torch.dtype | None,
    dbias_type: torch.dtype | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """One operator for three kernels spares the host. A gradient that is not needed is empty."""
    dbias = dx = dw = None
    if dbias_type:  # It goes first, while dy may still be in the cache.
        dbias = launch(_KERNELS.linear_bias_gradient, dy, V=dbias_type)
    if needs_dx:
        dx = launch(_KERNELS.linear_input_gradient, dy, w, sums, SLOPE=slope or "None")
    if dw_type:
        dw = launch(_KERNELS.linear_weight_gradient, dy, x, W=dw_type)
    return or_empty(dx, dy), or_empty(dw, dy), or_empty(dbias, dy)


def _layer_gradients(x: Tensor, w: Tensor, dy: Tensor, needs: Needs) -> Gradients:
    dx, dw, dbias = _layer_backward(x, w, dy, None, None, "x" in needs, needs.get("w"), needs.get("bias"))
    return {"dx": dx, "dw": dw, "dbias": dbias}


def _split_k_gradients(a: Tensor, b: Tensor, dc: Tensor) -> Gradients:
    return {"da": input_gradient(dc, b), "db": weight_gradient(dc, a)}


def _linear_gradients(
    x: Tensor, w: Tensor, bias: Tensor | None, dy: Tensor, needs: Needs, ACTIVATION: str
) -> Gradients:
    if ACTIVATION != "identity":  # Only where the operator is called directly.
        dy = _activation_backward(dy, _linear(x, w, bias), SLOPE=f"{ACTIVATION}_slope")
    return _layer_gradients(x, w, dy, needs)


def _mixed_gradients(x: Tensor, copy: Tensor, dy: Tensor, needs: Needs) -> Gradients:
    return _layer_gradients(x, copy, dy, needs)


def _activated_gradients(
    x: Tensor, w: Tensor, sums: Tensor, dy: Tensor, ACTIVATION: str, needs: Needs
) -> Gradients:
    return _layer_gradients(x, w, _activation_backward(dy, sums, SLOPE=f"{ACTIVATION}_slope"), needs)


def _residual_gradients(
    x: Tensor, w: Tensor, bias: Tensor | None, gate: Tensor | None, dy: Tensor, needs: Needs
) -> Gradients:
    dsums, dgate = (dy.to(x.dtype), None) if gate is None else _gate_backward(dy, _linear(x, w, bias), gate)
    return {**_layer_gradients(x, w, dsums, needs), "dresidual": dy, "dgate": dgate}


def _swiglu_gradients(
    x: Tensor,
    w_gate: Tensor,
    w_up: Tensor,
    gates: Tensor,
    ups: Tensor,
    dy: Tensor,
    ACTIVATION: str,
    needs: Needs,
) -> Gradients:
    dgates, dups = _swiglu_backward(dy, gates, ups, ACTIVATION=ACTIVATION, SLOPE=f"{ACTIVATION}_slope")
    return {
        "dx": input_gradient(dups, w_up, other=input_gradient(dgates, w_gate)) if "x" in needs else None,
        "dw_gate": weight_gradient(dgates, x) if "w_gate" in needs else None,
        "dw_up": weight_gradient(dups, x) if "w_up" in needs else None,
    }


def _mlp_gradients(
    x: Tensor,
    w: Tensor,
    w_down: Tensor,
    activation: str,
    hidden: Tensor,
    sums: Tensor,
    copy: Tensor,
    copy_down: Tensor,
    dy: Tensor,
    needs: Needs,
) -> Gradients:
    goes_on = not needs.keys().isdisjoint(("x", "w", "bias"))
    types = needs.get("w_down"), needs.get("bias_down")
    dsums, dw_down, dbias_down = _layer_backward(
        hidden, operand(w_down, copy_down), dy, sums, f"{activation}_slope", goes_on, *types
    )
    up = _layer_gradients(x, operand(w, copy), dsums, needs) if goes_on else {}
    return {**up, "dw_down": dw_down, "dbias_down": dbias_down}


_matmul = operator(_GEMM.matmul, _matmul_gradients)
_batched_matmul = operator(_GEMM.batched_matmul, _matmul_gradients)
_split_k_matmul = operator(_GEMM.split_k_matmul, _split_k_gradients)
_linear = operator(_KERNELS.linear, _linear_gradients)
_linear_training = operator(_KERNELS.linear_training, _activated_gradients)
_linear_residual = operator(_KERNELS.linear_residual, _residual_gradients)
_swiglu = operator(_KERNELS.swiglu)
_swiglu_training = operator(_KERNELS.swiglu_training, _swiglu_gradients)


@composite(["y", "copy"], _mixed_gradients)
def _linear_mixed(x: Tensor, w: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    copy = w.to(x.dtype, copy=True)
    return launch(_KERNELS.linear, x, copy, bias), copy


@composite(["y", "hidden", "sums", "copy", "copy_down"], _mlp_gradients)
def _mlp(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    w_down: Tensor,
    bias_down: Tensor | None,
    activation: str,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    copy = copy_in(dtype, w)
    hidden, sums = launch(_KERNELS.linear_training, x, operand(w, copy), bias, ACTIVATION=activation)
    copy_down = copy_in(dtype, w_down)
    y = launch(_KERNELS.linear, hidden, operand(w_down, copy_down), bias_down)
    return y, hidden, sums, copy, copy_down


@sharded("*mn", a="*mk", b="*kn")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, for two matrices or two equal batches of them."""
    c: Tensor = (_matmul if a.dim() == 2 else _batched_matmul)(lowered(a), lowered(b))
    return c


@sharded("mn", a="mk", b="nk")
def split_k_matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T`, where the result is too small to fill the GPU and the sums are long."""
    c: Tensor = _split_k_matmul(lowered(a), lowered(b))
    return c


@sharded("*n", x="*k", weight="nk", bias="+n", whole_with={"activation": "k"})
def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: Activation | None = None,
    constant_weights: bool = False,
) -> Tensor:
    """`activation(x @ weight.T + bias)`. The bias may have a wider type than the rest.

    `constant_weights` promises that no kernel which may still be running writes the weights or the bias. With
    few rows, they then start to load before the previous kernel ends.
    """
    function = "identity" if activation is None else checked_activation(activation)
    if is_thin(x, weight, bias):
        return like_rows(thin_linear(x, weight, bias, None, function, constant_weights), x)
    if activation is None and autocast_type(weight) != weight.dtype:
        return like_rows(_linear_mixed(as_rows(lowered(x)), weight, bias)[0], x)
    operands = as_rows(lowered(x)), lowered(weight), bias
    if activation is None:
        return like_rows(_linear(*operands), x)
    if trains(x, weight, bias):
        return like_rows(_linear_training(*operands, ACTIVATION=function)[0], x)
    return like_rows(_linear(*operands, ACTIVATION=function), x)


@sharded("*n", x="*k", weight="nk", residual="+*n", bias="+n", gate="n")
def linear_residual(
    x: Tensor,
    weight: Tensor,
    residual: Tensor,
    bias: Tensor | None = None,
    gate: Tensor | None = None,
    *,
    constant_weights: bool = False,
) -> Tensor:
    """`residual + gate * (x @ weight.T + bias)`, in the residual's type."""
    check_same_rows("x", x.shape[:-1], "residual", residual.shape[:-1])
    if gate is None and is_thin(x, weight, residual, bias):
        return like_rows(thin_linear(x, weight, bias, as_rows(residual), "identity", constant_weights), x)
    return like_rows(_linear_residual(as_rows(lowered(x)), lowered(weight), as_rows(residual), bias, gate), x)


@sharded("*n", x="*K", w_gate="nK", w_up="nK")
def swiglu(
    x: Tensor,
    w_gate: Tensor,
    w_up: Tensor,
    *,
    activation: Activation = "silu",
    constant_weights: bool = False,
) -> Tensor:
    """`activation(x @ w_gate.T) * (x @ w_up.T)`"""
    operands, function = (as_rows(lowered(x)), lowered(w_gate), lowered(w_up)), checked_activation(activation)
    if trains(x, w_gate, w_up):
        return like_rows(_swiglu_training(*operands, ACTIVATION=function)[0], x)
    kernel = matvec_swiglu if is_thin(x, w_gate) and is_one_row(operands[0]) else _swiglu
    is_constant = constant_weights and operands[1] is w_gate and operands[2] is w_up
    return like_rows(kernel(*operands, ACTIVATION=function, CONSTANT=is_constant), x)


@sharded("*o", x="*K", w_up="nK", bias_up="n", w_down="on", bias_down="+o")
def mlp(
    x: Tensor,
    w_up: Tensor,
    bias_up: Tensor | None,
    w_down: Tensor,
    bias_down: Tensor | None,
    *,
    activation: Activation = "gelu",
) -> Tensor:
    """Two linear layers. Neither the activation between them nor its gradient takes a pass of its own."""
    if not trains(x, w_up, bias_up, w_down, bias_down):
        return linear(linear(x, w_up, bias_up, activation=activation), w_down, bias_down)
    layers = w_up, bias_up, w_down, bias_down
    return like_rows(
        _mlp(as_rows(lowered(x)), *layers, checked_activation(activation), autocast_type(w_up))[0], x
    )
