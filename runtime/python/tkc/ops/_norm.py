"""LayerNorm and RMSNorm along the last axis, alone or fused with the addition to a residual stream."""

from __future__ import annotations

import torch
from torch import Tensor

from .._gradients import Gradients, Needs
from .._kernels import library
from ._define import as_rows, autocast_type, check_same_rows, composite, launch, like_rows
from ._sharding import sharded

_KERNELS = library("norm")


def _normalise(
    x: Tensor, weight: Tensor, bias: Tensor | None, centred: bool, **options: object
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives y, the means and the inverse deviations. An operator's results cannot be None, only empty."""
    if centred:
        y, mu, rstd = launch(_KERNELS.layer_norm, x, weight, bias, **options)
        return y, mu, rstd
    y, rstd = launch(_KERNELS.rms_norm, x, weight, **options)
    return y, rstd.new_empty(0), rstd


@composite()
def _norm_backward(
    z: Tensor,
    dy: Tensor,
    weight: Tensor,
    mu: Tensor | None,
    rstd: Tensor,
    dz_in: Tensor | None,
    seed: Tensor | None,
    dropout: float,
    dx_type: torch.dtype | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    dx = dy.new_empty(0 if dx_type is None else dy.shape, dtype=dx_type)
    options = {"dz_in": dz_in, "dx": None if dx_type is None else dx, "seed": seed, "dropout": dropout}
    if mu is None:
        dz, dweight = launch(_KERNELS.rms_norm_backward, z, dy, weight, rstd, **options)
        return dz, dx, dweight, dweight.new_empty(0)
    dz, dweight, dbias = launch(_KERNELS.layer_norm_backward, z, dy, weight, mu, rstd, **options)
    return dz, dx, dweight, dbias


def _norm_gradients(
    x: Tensor, weight: Tensor, centred: bool, mu: Tensor, rstd: Tensor, dy: Tensor
) -> Gradients:
    dx, _, dweight, dbias = _norm_backward(
        x, dy, weight, mu if centred else None, rstd, None, None, 0.0, None
    )
    return {"dx": dx, "dweight": dweight, "dbias": dbias}


def _add_norm_gradients(
    z: Tensor,
    weight: Tensor,
    centred: bool,
    mu: Tensor,
    rstd: Tensor,
    seed: Tensor | None,
    dropout: float,
    dy: Tensor,
    needs: Needs,
    dz: Tensor | None = None,
) -> Gradients:
    x_type = needs.get("x", z.dtype)
    dx_type = x_type if seed is not None or x_type != z.dtype else None  # Otherwise it is the residual's.
    means = mu if centred else None
    dresidual, dx, dweight, dbias = _norm_backward(z, dy, weight, means, rstd, dz, seed, dropout, dx_type)
    return {
        "dx": dresidual if dx_type is None else dx,
        "dresidual": dresidual,
        "dweight": dweight,
        "dbias": dbias,
    }


@composite(["y", "mu", "rstd"], _norm_gradients)
def _norm(
    x: Tensor, weight: Tensor, bias: Tensor | None, centred: bool, eps: float | None, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    return _normalise(x, weight, bias, centred, eps=eps, Y=dtype)


@composite(["y", "z", "mu", "rstd"], _add_norm_gradients)
def _add_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    centred: bool,
    eps: float | None,
    seed: Tensor | None,
    dropout: float,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    z = residual.new_empty(residual.shape)
    y, mu, rstd = _normalise(
        x, weight, bias, centred, residual=residual, z=z, seed=seed, dropout=dropout, eps=eps, Y=dtype
    )
    return y, z, mu, rstd


def _add_and_normalise(
    x: Tensor,
    residual: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    centred: bool,
    eps: float | None,
    dropout: float,
) -> tuple[Tensor, Tensor]:
    check_same_rows("x", x.shape[:-1], "residual", residual.shape[:-1])
    # Drawn on the device, so that PyTorch's generator rules it, in a CUDA graph too.
    seed = torch.randint(1 << 62, (1,), device=x.device) if dropout else None
    y, z, _, _ = _add_norm(
        as_rows(x), as_rows(residual), weight, bias, centred, eps, seed, dropout, autocast_type(x)
    )
    return like_rows(y, x), like_rows(z, x)


@sharded("*D", x="*D", weight="D", bias="D")
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, eps: float = 1e-5) -> Tensor:
    """Under autocast, the result has the type that the next product wants. The sums are always float32."""
    return like_rows(_norm(as_rows(x), weight, bias, True, eps, autocast_type(x))[0], x)


@sharded("*D", x="*D", weight="D")
def rms_norm(x: Tensor, weight: Tensor, *, eps: float | None = None) -> Tensor:
    """As `layer_norm`, without the mean and the bias. As in PyTorch, `eps` defaults to that of float32."""
    return like_rows(_norm(as_rows(x), weight, None, False, eps, autocast_type(x))[0], x)


@sharded("*D", "*D", x="*D", residual="*D", weight="D", bias="D")
def add_layer_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    dropout: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """With `z = residual + dropout(x)`, gives `layer_norm(z)`, and `z` in the residual's type."""
    return _add_and_normalise(x, residual, weight, bias, True, eps, dropout)


@sharded("*D", "*D", x="*D", residual="*D", weight="D")
def add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor, *, eps: float | None = None, dropout: float = 0.0
) -> tuple[Tensor, Tensor]:
    """As `add_layer_norm`, with `rms_norm` and its `eps`."""
    return _add_and_normalise(x, residual, weight, None, False, eps, dropout)
