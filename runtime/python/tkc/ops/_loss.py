"""Cross-entropy. A target that is no class, such as -100, adds no loss and does not count in the mean."""

from __future__ import annotations

from typing import Literal

import torch
from torch import Tensor

from .._errors import ArgumentError
from .._gradients import Gradients, Needs
from .._kernels import library
from ._define import as_rows, autocast_type, composite, copy_in, launch, lowered, operand, operator, trains
from ._linear import input_gradient, linear, weight_gradient

Reduction = Literal["mean", "sum", "none"]

_KERNELS = library("cross_entropy")
_cross_entropy = operator(_KERNELS.cross_entropy, _KERNELS.cross_entropy_backward)


def _head_gradients(
    x: Tensor, w: Tensor, slopes: Tensor, copy: Tensor, dloss: Tensor, needs: Needs
) -> Gradients:
    # Each row's factor goes on the narrow side of a product, which spares a pass over the slopes.
    # Memory is at its fullest here, so the weight's gradient is as narrow as the logits until they are gone.
    factors = dloss[:, None]
    return {
        "dx": (input_gradient(slopes, operand(w, copy)) * factors).to(x.dtype) if "x" in needs else None,
        "dw": weight_gradient(slopes, (x * factors).to(x.dtype)) if "w" in needs else None,
    }


@composite(["loss", "slopes", "copy"], _head_gradients)
def _linear_cross_entropy(
    x: Tensor, w: Tensor, targets: Tensor, classes: int, smoothing: float, z_loss: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    copy = copy_in(dtype, w)
    logits = launch(library("linear").linear, x, operand(w, copy))
    ones = targets.new_ones(targets.shape, dtype=torch.float32)
    options = {"CLASSES": int(classes), "SMOOTHING": smoothing, "Z_LOSS": z_loss}
    return launch(_KERNELS.cross_entropy_fused, logits, targets, ones, **options), logits, copy


def _reduce(losses: Tensor, targets: Tensor, classes: int, reduction: Reduction) -> Tensor:
    if reduction == "none":
        return losses.view(targets.shape)
    if reduction == "sum":
        return losses.sum()
    if reduction == "mean":
        return losses.sum() / ((targets >= 0) & (targets < classes)).sum()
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
    classes = logits.shape[-1] if classes is None else classes
    losses, _ = _cross_entropy(
        as_rows(logits), targets.flatten(), CLASSES=classes, SMOOTHING=label_smoothing, Z_LOSS=z_loss
    )
    return _reduce(losses, targets, classes, reduction)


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
    classes = weight.shape[0] if classes is None else classes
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
    return _reduce(losses, targets, classes, reduction)
