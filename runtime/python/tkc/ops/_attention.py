"""Attention. Masks are aligned bottom-right: the last query sees every key."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._errors import ArgumentError
from .._kernels import library
from ._define import derived_operator, lowered, operator
from ._sharding import sharded

Window = int | tuple[int | None, int | None] | None

_KERNELS = library("attention")
_attention = operator(_KERNELS.attention, _KERNELS.attention_backward)
_packed = operator(_KERNELS.attention_packed, _KERNELS.attention_packed_backward)
_varlen = operator(_KERNELS.attention_varlen, _KERNELS.attention_varlen_backward)
_general = derived_operator(library("general_attention").general_attention)


def bounded(window: Any) -> int | None:
    """No sequence is longer than this, and a constant has at most 64 bits."""
    return None if window is None else min(window, 2**31 - 1)


def _sides(causal: bool, window: Window) -> tuple[int | None, int | None]:
    """How many keys a query sees before its position, and after it."""
    if isinstance(window, tuple | list):
        if len(window) != 2 or any(side is not None and side < 0 for side in window):
            raise ArgumentError(f"`window` has two sides, each None or at least 0, but is {window}")
        before, after = window
    elif window is not None and window < 1:
        raise ArgumentError(f"`window` must be positive, but is {window}")
    else:
        before = after = None if window is None else window - 1
    return bounded(before), 0 if causal else bounded(after)


def _broadcast_bias(bias: Tensor, q: Tensor, k: Tensor) -> Tensor:
    """The kernel itself shares a bias among sequences and heads, so its gradient is no larger than it is."""
    scores = (*q.shape[:-1], k.shape[-2])
    if bias.dim() > 4 or any(own != 1 and own != full for own, full in zip(bias.shape[::-1], scores[::-1])):
        raise ArgumentError(f"`bias` has the shape {tuple(bias.shape)}, but the scores have {scores}")
    if not bias.is_floating_point():
        raise ArgumentError(f"`bias` is added to the scores, so it must hold floats, not {bias.dtype}")
    return bias[(None,) * (4 - bias.dim())].expand(-1, -1, *scores[-2:])


def _padding(key_mask: Tensor, k: Tensor) -> Tensor:
    """What the kernel adds to each key's scores, in rows that start at multiples of 16 bytes."""
    batch, length = k.shape[0], k.shape[2]
    if key_mask.dtype != torch.bool or key_mask.shape != (batch, length):
        raise ArgumentError(
            f"`key_mask` must be bools of the shape {(batch, length)}, but is {key_mask.dtype} of the shape "
            f"{tuple(key_mask.shape)}"
        )
    rows = key_mask.new_full((batch, (length + 3) // 4 * 4), -torch.inf, dtype=torch.float32)
    return rows[:, :length].masked_fill_(key_mask, 0)


@sharded(
    "*hQV",
    "*hQ",
    q="*hQD",
    k="*h?KD",
    v="*h?KV",
    key_mask="*K",
    segments="*K",
    offsets="*",
    bias="*?h?QK",
    sinks="h",
)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    window: Window = None,
    scale: float | None = None,
    key_mask: Tensor | None = None,
    segments: Tensor | None = None,
    offsets: Tensor | None = None,
    bias: Tensor | None = None,
    cap: float | None = None,
    sinks: Tensor | None = None,
    dropout: float = 0.0,
    return_lse: bool = False,
) -> Any:
    """`q` is [batch, heads, queries, D]; `k` and `v` may have fewer heads, which groups of queries share.

    A query sees the keys that are fewer than `window` places from it, or with a pair, at most so many before
    and after it. `key_mask`, bool [batch, keys], is false for padding. With `segments`, int32 [batch, keys],
    it sees only its own segment. `offsets`, int32 [batch], has the position of each sequence's first query
    among its keys. A score s becomes `cap * tanh(s / cap) + bias`. `sinks` has one more score for each head.

    With `return_lse`, it also gives each query's log-sum-exp, as [batch, heads, queries].
    """
    q, k, v = lowered(q), lowered(k), lowered(v)
    has_masks = key_mask is not None or segments is not None or offsets is not None
    has_other_scores = bias is not None or cap is not None or sinks is not None or dropout != 0
    has_other_window = isinstance(window, tuple | list) or (window is not None and not causal)
    has_other_width = q.ndim == v.ndim == 4 and q.shape[3] != v.shape[3]
    if not (has_masks or has_other_scores or has_other_window or has_other_width):
        o, lse = _attention(q, k, v, scale, CAUSAL=causal, WINDOW=bounded(window))
        return (o, lse) if return_lse else o

    if not q.dim() == k.dim() == 4:
        raise ArgumentError(
            f"`q` and `k` must be [batch, heads, tokens, D], not {tuple(q.shape)} and {tuple(k.shape)}"
        )
    before, after = _sides(causal, window)
    padding = None if key_mask is None else _padding(key_mask, k)
    bias = None if bias is None else _broadcast_bias(bias, q, k)
    sinks = None if sinks is None else sinks.float()
    # Drawn on the device, so that PyTorch's generator rules them, in a CUDA graph too.
    seeds = (
        torch.randint(-(2**31), 2**31, q.shape[:3], dtype=torch.int32, device=q.device) if dropout else None
    )
    options = padding, segments, offsets, bias, sinks, seeds, dropout
    o, lse = _general(q, k, v, scale, *options, BEFORE=before, AFTER=after, CAP=cap)
    return (o, lse) if return_lse else o


@sharded("*NhD", "*hN", qkv="*NPhD")
def attention_packed(
    qkv: Tensor,
    *,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    return_lse: bool = False,
) -> Any:
    """From one projection's output, [batch, tokens, 3, heads, D], to [batch, tokens, heads, D].

    With `return_lse`, it also gives each query's log-sum-exp, as [batch, heads, tokens].
    """
    o, lse = _packed(lowered(qkv), scale, CAUSAL=causal, WINDOW=bounded(window))
    return (o, lse) if return_lse else o


@sharded("QhD", "hQ", q="QhD", k="KhD", v="KhD", q_starts="S", k_starts="S")
def attention_varlen(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_starts: Tensor,
    k_starts: Tensor,
    *,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    return_lse: bool = False,
) -> Any:
    """Sequences end to end, as [tokens, heads, D]. The starts are int32, and tokens outside them give zeros.

    With `return_lse`, it also gives each query's log-sum-exp, as [heads, tokens].
    """
    o, lse = _varlen(
        lowered(q), lowered(k), lowered(v), q_starts, k_starts, scale, CAUSAL=causal, WINDOW=bounded(window)
    )
    return (o, lse) if return_lse else o
