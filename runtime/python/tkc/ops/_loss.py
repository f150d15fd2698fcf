"""Cross-entropy. A target that is negative, or is `ignore_index`, adds no loss and is left out of the mean.

A target past the classes gives a NaN loss and gradient, since an error would have to wait for the GPU.
"""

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
    lowered,
    operand,
    operator,
    or_empty,
    trains,
)
from ._linear import linear
from ._sharding import sharded

Reduction = Literal["mean", "sum", "none"]

_KERNELS, _LINEAR = library("cross_entropy"), library("linear")
_cross_entropy = operator(_KERNELS.cross_entropy, _KERNELS.cross_entropy_backward)
_cross_entropy_training = operator(_KERNELS.cross_entropy_training, _KERNELS.cross_entropy_backward)


@composite()
def _head_backward(
    x: Tensor,
    w: Tensor,
    slopes: Tensor,
    units: Tensor,
    dloss: Tensor,
    needs_dx: bool,
    needs_dw: bool,
    dbias_type: torch.dtype | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Memory is at its fullest here, so `dw` is as narrow as the logits until they are gone."""
    factors, largest, weighted = launch(_KERNELS.cross_entropy_factors, x, units, dloss)
    dx = launch(_LINEAR.linear_input_gradient, slopes, w, factors=factors) if needs_dx else None
    dw = launch(_LINEAR.linear_weight_gradient, slopes, weighted, largest) if needs_dw else None
    dbias = launch(_LINEAR.linear_bias_gradient, slopes, factors, V=dbias_type) if dbias_type else None
    return or_empty(dx, x), or_empty(dw, x), or_empty(dbias, x)


def _head_gradients(
    x: Tensor, w: Tensor, slopes: Tensor, units: Tensor, copy: Tensor, dloss: Tensor, needs: Needs
) -> Gradients:
    wanted = "x" in needs, "w" in needs, needs.get("bias")
    dx, dw, dbias = _head_backward(x, operand(w, copy), slopes, units, dloss, *wanted)
    return {"dx": dx, "dw": dw, "dbias": dbias}


@composite(["loss", "slopes", "units", "copy"], _head_gradients)
def _linear_cross_entropy(
    x: Tensor,
    w: Tensor,
    targets: Tensor,
    classes: int,
    smoothing: float,
    z_loss: float,
    dtype: torch.dtype,
    bias: Tensor | None = None,
    class_weights: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    copy = copy_in(dtype, w)
    logits = launch(_LINEAR.linear, x, operand(w, copy), bias)
    options = {"CLASSES": int(classes), "SMOOTHING": smoothing, "Z_LOSS": z_loss}
    loss, units = launch(_KERNELS.cross_entropy_slopes, logits, targets, class_weights, **options)
    return loss, logits, units, copy


@sharded("*", "", x="*K", weight="VK", bias="V", targets="*", class_weights="C")
def _loss_and_divisor(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    targets: Tensor,
    class_weights: Tensor | None,
    ignore_index: int,
    reduction: Reduction,
    smoothing: float,
    z_loss: float,
    classes: int | None,
) -> tuple[Tensor, Tensor | None]:
    """Without a `weight`, `x` has the logits. A mean comes as two sums, so that ranks can add theirs."""
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f"`reduction` is mean, sum or none, not {reduction!r}")
    check_same_rows("logits" if weight is None else "x", x.shape[:-1], "targets", targets.shape)
    if classes is None:
        classes = int(x.shape[-1] if weight is None else weight.shape[0])
    flat = targets.flatten()
    if ignore_index >= 0:
        flat = flat.masked_fill(flat == ignore_index, -1)
    if class_weights is not None:
        class_weights = class_weights.float()

    if weight is not None and trains(x, weight, bias):
        options = classes, smoothing, z_loss, autocast_type(weight), bias, class_weights
        losses = _linear_cross_entropy(as_rows(lowered(x)), weight, flat, *options)[0]
    else:
        logits = x if weight is None else linear(x, weight, bias)
        forward = _cross_entropy_training if trains(logits) else _cross_entropy
        constants = {"CLASSES": classes, "SMOOTHING": smoothing, "Z_LOSS": z_loss}
        losses = forward(as_rows(logits), flat, class_weights, **constants)[0]

    if reduction != "mean":
        return losses.view(targets.shape) if reduction == "none" else losses.sum(), None
    counts = flat >= 0
    if class_weights is not None:
        counts = class_weights[flat.clamp(0, classes - 1)].where(counts, 0)
    return losses.sum(), counts.sum()


def cross_entropy(
    logits: Tensor,
    targets: Tensor,
    *,
    class_weights: Tensor | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    classes: int | None = None,
) -> Tensor:
    """The classes are the last axis, whose columns from `classes` on are padding. The loss is float32.

    `class_weights` is PyTorch's `weight`: the mean is then over the sum of the targets' weights.
    """
    loss, divisor = _loss_and_divisor(
        logits, None, None, targets, class_weights, ignore_index, reduction, label_smoothing, z_loss, classes
    )
    return loss if divisor is None else loss / divisor


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    targets: Tensor,
    *,
    bias: Tensor | None = None,
    class_weights: Tensor | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    classes: int | None = None,
) -> Tensor:
    """`cross_entropy(linear(x, weight, bias), targets)`, whose gradient overwrites the logits."""
    loss, divisor = _loss_and_divisor(
        x, weight, bias, targets, class_weights, ignore_index, reduction, label_smoothing, z_loss, classes
    )
    return loss if divisor is None else loss / divisor
