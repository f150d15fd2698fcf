"""Cross-entropy. A negative target, such as -100, adds no loss and does not count in the mean.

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

Reduction = Literal["mean", "sum", "none"]

_KERNELS, _LINEAR = library("cross_entropy"), library("linear")
_cross_entropy = operator(_KERNELS.cross_entropy, _KERNELS.cross_entropy_backward)
_cross_entropy_training = operator(_KERNELS.cross_entropy_training, _KERNELS.cross_entropy_backward)


@composite()
def _head_backward(
    x: Tensor, w: Tensor, slopes: Tensor, units: Tensor, dloss: Tensor, needs_dx: bool, needs_dw: bool
) -> tuple[Tensor, Tensor]:
    """Memory is at its fullest here, so `dw` is as narrow as the logits until they are gone."""
    factors, largest, weighted = launch(_KERNELS.cross_entropy_factors, x, units, dloss)
    dx = launch(_LINEAR.linear_input_gradient, slopes, w, factors=factors) if needs_dx else None
    dw = launch(_LINEAR.linear_weight_gradient, slopes, weighted, largest) if needs_dw else None
    return or_empty(dx, x), or_empty(dw, x)


def _head_gradients(
    x: Tensor, w: Tensor, slopes: Tensor, units: Tensor, copy: Tensor, dloss: Tensor, needs: Needs
) -> Gradients:
    dx, dw = _head_backward(x, operand(w, copy), slopes, units, dloss, "x" in needs, "w" in needs)
    return {"dx": dx, "dw": dw}


@composite(["loss", "slopes", "units", "copy"], _head_gradients)
def _linear_cross_entropy(
    x: Tensor, w: Tensor, targets: Tensor, classes: int, smoothing: float, z_loss: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    copy = copy_in(dtype, w)
    logits = launch(_LINEAR.linear, x, operand(w, copy))
    options = {"CLASSES": int(classes), "SMOOTHING": smoothing, "Z_LOSS": z_loss}
    loss, units = launch(_KERNELS.cross_entropy_slopes, logits, targets, **options)
    return loss, logits, units, copy


def _reduce(losses: Tensor, targets: Tensor, reduction: Reduction) -> Tensor:
    if reduction == "none":
        return losses.view(targets.shape)
    if reduction == "sum":
        return losses.sum()
    if reduction == "mean":
        return losses.sum() / (targets >= 0).sum()
    raise ArgumentError(f"`reduction` is mean, sum or none, not {reduction!r}")


def cross_entropy(
    logits: Tensor,
    targets: Tensor,
    *,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    classes: int | None = None,
) -> Tensor:
    """The classes are the last axis, whose columns from `classes` on are padding. The loss is float32."""
    check_same_rows("logits", logits.shape[:-1], "targets", targets.shape)
    classes = int(logits.shape[-1]) if classes is None else classes
    forward = _cross_entropy_training if trains(logits) else _cross_entropy
    losses = forward(
        as_rows(logits), targets.flatten(), CLASSES=classes, SMOOTHING=label_smoothing, Z_LOSS=z_loss
    )[0]
    return _reduce(losses, targets, reduction)


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    targets: Tensor,
    *,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    classes: int | None = None,
) -> Tensor:
    """`cross_entropy(linear(x, weight), targets)`, with one tensor for both the logits and their gradient."""
    check_same_rows("x", x.shape[:-1], "targets", targets.shape)
    classes = int(weight.shape[0]) if classes is None else classes
    if not trains(x, weight):
        return cross_entropy(
            linear(x, weight),
            targets,
            reduction=reduction,
            label_smoothing=label_smoothing,
            z_loss=z_loss,
            classes=classes,
        )
    options = classes, label_smoothing, z_loss, autocast_type(weight)
    losses = _linear_cross_entropy(as_rows(lowered(x)), weight, targets.flatten(), *options)[0]
    return _reduce(losses, targets, reduction)
