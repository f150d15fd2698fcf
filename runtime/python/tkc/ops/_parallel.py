"""Operators that the ranks of a process group call together. `group` is that of all processes by default."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.distributed import ProcessGroup

from .._errors import ArgumentError, GradientError
from .._kernels import library
from ._collectives import Collectives, carrier, seen_keys
from ._define import as_rows, like_rows, lowered, trains
from ._linear import matmul

P = ParamSpec("P")
R = TypeVar("R")


def _uncompiled(function: Callable[P, R]) -> Callable[P, R]:
    """`torch.compiler.disable`, without the seconds that importing the compiler takes."""
    hidden = torch._disable_dynamo(function)

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        return (hidden if "torch._dynamo" in sys.modules else function)(*arguments, **keywords)

    return call


class _AllReduce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, ranks: Collectives) -> Tensor:
        return ranks.all_reduce(x).detach()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        return dy, None


class _Product(torch.autograd.Function):
    """`name` is the method of `ranks` that computes it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, ranks: Collectives, name: str) -> Any:
        ctx.save_for_backward(x, weight)
        ctx.ranks, ctx.name = ranks, name
        return getattr(ranks, name)(x, weight).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> Any:
        (x, weight), ranks = ctx.saved_tensors, ctx.ranks
        needs_x, needs_weight = ctx.needs_input_grad[:2]
        if ctx.name == "all_gather_matmul":
            # Gathering x again saves holding every rank's rows until now.
            dx = ranks.matmul_reduce_scatter(dy.contiguous(), weight.T) if needs_x else None
            x = ranks.all_gather(x) if needs_weight else x
        else:
            dy = ranks.all_gather(dy) if ctx.name == "matmul_reduce_scatter" else dy
            dx = matmul(as_rows(dy), weight).view(x.shape) if needs_x else None
        return dx, matmul(as_rows(dy).T, as_rows(x)) if needs_weight else None, None, None


class _RingAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, ranks: Collectives, causal: bool, scale: float | None
    ) -> Any:
        o, lse = ranks.ring_attention(q, k, v, causal, scale)
        ctx.save_for_backward(q, k, v, o, lse)
        ctx.ranks, ctx.causal, ctx.scale = ranks, causal, scale
        return o

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dout: Tensor) -> Any:
        (q, k, v, o, lse), ranks = ctx.saved_tensors, ctx.ranks
        keys, values = (seen_keys(ranks.all_gather(each), ranks.rank, ctx.causal) for each in (k, v))
        backward = library("attention").attention_backward
        dq, dkeys, dvalues = backward(q, keys, values, o, lse, dout, ctx.scale, CAUSAL=ctx.causal)

        def send_home(gradient: Tensor) -> Any:
            parts = gradient.new_zeros(ranks.ranks, *k.shape)
            seen = ranks.rank + 1 if ctx.causal else ranks.ranks
            parts[:seen] = gradient.unflatten(2, (seen, k.shape[2])).movedim(2, 0)
            return ranks.reduce_scatter(parts)

        return dq, send_home(dkeys), send_home(dvalues), None, None, None


def _product(name: str, x: Tensor, weight: Tensor, ranks: Collectives) -> Tensor:
    if weight.dim() != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ArgumentError(
            f"`{name}` needs a weight of shape [N, {x.shape[-1]}], but it has {tuple(weight.shape)}"
        )
    y: Tensor = _Product.apply(lowered(x), lowered(weight), ranks, name)
    return y


def _forward_only(name: str, *tensors: Tensor) -> None:
    if trains(*tensors):
        raise GradientError(f"`{name}` has no gradient; call it under `torch.no_grad()`")


@_uncompiled
def all_reduce(x: Tensor, *, group: ProcessGroup | None = None) -> Tensor:
    """The sum of each rank's `x`.

    Its gradient is that of the result, as in tensor parallelism, where all ranks go on to the same loss.
    """
    y: Tensor = _AllReduce.apply(x, carrier(group, x))
    return y


@_uncompiled
def all_gather_matmul(x: Tensor, weight: Tensor, *, group: ProcessGroup | None = None) -> Tensor:
    """`linear(cat(each rank's x), weight)`, with the ranks along the first axis."""
    if x.dim() < 2:
        raise ArgumentError(f"`x` must have at least two axes, but has shape {tuple(x.shape)}")
    ranks = carrier(group, x)
    y = _product("all_gather_matmul", as_rows(x), weight, ranks)
    return y.view(ranks.ranks * len(x), *x.shape[1:-1], len(weight))


@_uncompiled
def matmul_reduce_scatter(x: Tensor, weight: Tensor, *, group: ProcessGroup | None = None) -> Tensor:
    """This rank's share, along the first axis, of the sum of each rank's `linear(x, weight)`."""
    ranks = carrier(group, x)
    if x.dim() < 2 or len(x) % ranks.ranks:
        raise ArgumentError(
            f"the first axis of `x` must divide among {ranks.ranks} ranks, but it has shape {tuple(x.shape)}"
        )
    rows = as_rows(x)
    y = _product(
        "matmul_reduce_scatter", rows.unflatten(0, (ranks.ranks, len(rows) // ranks.ranks)), weight, ranks
    )
    return y.view(len(x) // ranks.ranks, *x.shape[1:-1], len(weight))


@_uncompiled
def matmul_all_reduce(x: Tensor, weight: Tensor, *, group: ProcessGroup | None = None) -> Tensor:
    """`all_reduce(linear(x, weight))`"""
    return like_rows(_product("matmul_all_reduce", as_rows(x), weight, carrier(group, x)), x)


@_uncompiled
def ring_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    group: ProcessGroup | None = None,
) -> Tensor:
    """`attention` over a sequence that is cut into equal runs of tokens, one for each rank in order."""
    if not q.dim() == k.dim() == 4 or q.shape[2] != k.shape[2]:
        raise ArgumentError(
            f"`q` and `k` must be [batch, heads, tokens, D] with as many tokens, not {tuple(q.shape)} and "
            f"{tuple(k.shape)}"
        )
    o: Tensor = _RingAttention.apply(lowered(q), lowered(k), lowered(v), carrier(group, q), causal, scale)
    return o


@_uncompiled
def expert_dispatch(
    x: Tensor, experts: Tensor, *, experts_per_rank: int, capacity: int, group: ProcessGroup | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Sends each token, a row of `x`, to the ranks of the experts that its row of `experts` names.

    Gives this rank's `capacity` rows and their `starts`, as `grouped_matmul` takes them; and each choice's
    place, for `expert_combine`. A choice that finds no room, or names no expert, is dropped. Forward only.
    """
    _forward_only("expert_dispatch", x)
    if x.dim() != 2 or experts.dim() != 2 or len(experts) != len(x) or experts.is_floating_point():
        raise ArgumentError(
            f"`x` must be [tokens, K] and `experts` integers of [tokens, choices], not {tuple(x.shape)} and "
            f"{tuple(experts.shape)}"
        )
    if experts_per_rank < 1 or capacity < 0:
        raise ArgumentError("`experts_per_rank` must be positive, and `capacity` may not be negative")
    ranks = carrier(group, x)
    places, starts = ranks.expert_places(experts.flatten().int(), experts_per_rank, capacity)
    places = places.view(experts.shape)
    return ranks.dispatch(x, places, capacity), starts, places


@_uncompiled
def expert_combine(
    rows: Tensor, places: Tensor, weights: Tensor, *, group: ProcessGroup | None = None
) -> Tensor:
    """Brings each token's rows back from the experts' ranks, and sums them with `weights`. Forward only."""
    _forward_only("expert_combine", rows, weights)
    if rows.dim() != 2 or places.dim() != 2 or weights.shape != places.shape:
        raise ArgumentError(
            "`rows` must be a matrix, and `weights` have the shape of `places`; they have "
            f"{tuple(rows.shape)}, {tuple(weights.shape)} and {tuple(places.shape)}"
        )
    return carrier(group, rows).combine(rows, places, weights.float())
