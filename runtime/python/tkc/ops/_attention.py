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
_paged_decode = operator(library("decode").paged_decode)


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

    With `return_lse`, it also gives each query's log-sum-exp, which has no gradient.
    """
    o, lse = _attention(lowered(q), lowered(k), lowered(v), scale, CAUSAL=causal, WINDOW=window)
    return (o, lse) if return_lse else o


def attention_packed(
    qkv: Tensor, *, causal: bool = False, window: int | None = None, scale: float | None = None
) -> Tensor:
    """From one projection's output, [batch, tokens, 3, heads, D], to [batch, tokens, heads, D]."""
    o: Tensor = _packed(lowered(qkv), scale, CAUSAL=causal, WINDOW=window)[0]
    return o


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
) -> Tensor:
    """Sequences end to end, as [tokens, heads, D]. The starts are int32, from 0 to the number of tokens."""
    o: Tensor = _varlen(
        lowered(q), lowered(k), lowered(v), q_starts, k_starts, scale, CAUSAL=causal, WINDOW=window
    )[0]
    return o


def paged_decode(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, table: Tensor, lengths: Tensor, *, scale: float | None = None
) -> Tensor:
    """One query for each sequence, against a cache of [pages, page size, heads, D]. Forward only."""
    o: Tensor = _paged_decode(q.to(k_cache.dtype), k_cache, v_cache, table, lengths, scale)[0]
    return o
