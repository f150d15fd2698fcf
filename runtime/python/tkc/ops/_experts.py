"""Mixtures of experts."""

from __future__ import annotations

from torch import Tensor

from .._errors import ArgumentError
from .._gradients import Gradients, Needs
from .._kernels import library
from ._define import (
    as_rows,
    check_same_rows,
    composite,
    has_elements,
    launch,
    like_rows,
    lowered,
    operator,
    tile_rows,
)
from ._linear import Activation, checked_activation


def _gradients(x: Tensor, w: Tensor, starts: Tensor, dy: Tensor, needs: Needs) -> Gradients:
    return {
        "dx": _input_gradient(dy, w, starts) if "x" in needs else None,
        "dw": _weight_gradient(dy, x, starts) if "w" in needs else None,
    }


_KERNELS, _LAYER = library("grouped"), library("experts")
_route = operator(_LAYER.route)
_grouped_matmul = operator(_KERNELS.grouped_matmul, _gradients)
_input_gradient = operator(_KERNELS.grouped_input_gradient)
_weight_gradient = operator(_KERNELS.grouped_weight_gradient)


def grouped_matmul(x: Tensor, weights: Tensor, starts: Tensor) -> Tensor:
    """Rows `starts[e]` up to `starts[e + 1]` of `x`, times `weights[e].T`.

    `starts` is int32. Rows outside it give zeros.
    """
    return _grouped_matmul(lowered(x), lowered(weights), starts)


def route(
    logits: Tensor,
    top: int,
    *,
    sigmoid: bool = False,
    normalize: bool = True,
    bias: Tensor | None = None,
    scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Each token's `top` experts, the best first: their float32 weights, and their int32 numbers.

    Weights are the softmax of the logits, or their sigmoids. With `normalize`, the chosen ones are divided by
    their sum. `bias` is added to the weights for the choice alone, and `scale` multiplies them at the end.
    """
    offsets = None if bias is None else bias.float()
    weights, experts = _route(as_rows(logits), offsets, scale, TOP=top, SIGMOID=sigmoid, NORMALIZE=normalize)
    return like_rows(weights, logits), like_rows(experts, logits)


@composite()
def _moe(
    x: Tensor, weights: Tensor, experts: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor, activation: str
) -> Tensor:
    if not has_elements(x):
        return x.new_empty(x.shape[0], w_down.shape[1])
    count = len(w_gate)
    starts, places, tokens = launch(_LAYER.sort_by_expert, experts.flatten(), TOP=experts.shape[1], E=count)
    rows = tile_rows(2 * experts.numel() // max(count, 1), 128)  # Most experts get less than twice the mean.
    hidden = launch(_LAYER.expert_swiglu, x, w_gate, w_up, tokens, starts, ACTIVATION=activation, ROWS=rows)
    outputs = launch(_LAYER.expert_matmul, hidden, w_down, starts, ROWS=rows)
    y: Tensor = launch(_LAYER.combine, outputs, weights, places.view(experts.shape), starts)
    return y


def moe(
    x: Tensor,
    weights: Tensor,
    experts: Tensor,
    w_gate: Tensor,
    w_up: Tensor,
    w_down: Tensor,
    *,
    activation: Activation = "silu",
) -> Tensor:
    """Each token's sum, over its `experts`, of `weights` times that expert's SwiGLU layer. Forward only.

    `w_gate` and `w_up` are [experts, hidden, width], and `w_down` is [experts, width, hidden]. A token that
    names no such expert gives NaN.
    """
    check_same_rows("x", x.shape[:-1], "experts", experts.shape[:-1])
    if weights.shape != experts.shape or experts.shape[-1] == 0:
        raise ArgumentError(
            f"each token needs some experts, and a weight for each, but `weights` is {tuple(weights.shape)} "
            f"and `experts` is {tuple(experts.shape)}"
        )
    choices = as_rows(weights.float()), as_rows(experts)
    layers = lowered(w_gate), lowered(w_up), lowered(w_down)
    return like_rows(_moe(as_rows(lowered(x)), *choices, *layers, checked_activation(activation)), x)
