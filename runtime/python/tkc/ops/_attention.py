"""Attention. Masks are aligned bottom-right: the last query sees every key."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from .._kernels import library
from ._define import lowered, operator

_KERNELS = library("attention")
_attention = operator(_KERNELS.attention, _KERNELS.attention_backward)
_packed = operator(_KERNELS.attention_packed, _KERNELS.attention_packed_backward)
_varlen = operator(_KERNELS.attention_varlen, _KERNELS.attention_varlen_backward)


def bounded(window: int | None) -> int | None:
    """No sequence is longer than this, and a constant has at most 64 bits."""
    return None if window is None else min(window, 2**31 - 1)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    return_lse: bool = False,
) -> Any:
    """`q` is [batch, heads, queries, D]; `k` and `v` may have fewer heads, which groups of queries share.

    With `return_lse`, it also gives each query's log-sum-exp, as [batch, heads, queries].
    """
    o, lse = _attention(lowered(q), lowered(k), lowered(v), scale, CAUSAL=causal, WINDOW=bounded(window))
    return (o, lse) if return_lse else o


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
