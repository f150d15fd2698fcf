"""Attention over a cache of pages, [pages, page size, heads, D], for serving. Forward only.

Key `j` of sequence `b` is in slot `j % page size` of page `table[b, j // page size]`, and `lengths` counts
the new tokens too. Tables, lengths, positions and slots are int32. The scale of an FP8 cache is a
float32 tensor of shape [1].
"""

from __future__ import annotations

from typing import Any

from torch import Tensor

from .._errors import ArgumentError
from .._kernels import library
from ._attention import bounded
from ._define import lowered, operator, tile_rows

_paged_decode = operator(library("decode").paged_decode)
_mla_decode = operator(library("decode").mla_decode)
_paged_prefill = operator(library("prefill").paged_prefill)
_rotary_append = operator(library("rotary").rotary_append)


def _query(q: Tensor, cache: Tensor) -> Tensor:
    """Over an FP8 cache a query keeps its type, unless that is FP8 too. Otherwise it takes the cache's."""
    if cache.dtype.itemsize > 1:
        return q.to(cache.dtype)
    return lowered(q) if q.dtype.itemsize > 1 else q.bfloat16()


def _widened(sinks: Tensor | None) -> Tensor | None:
    return None if sinks is None else sinks.float()


def _count_tokens(q: Tensor) -> int:
    if q.dim() not in (3, 4) or (q.dim() == 4 and q.shape[1] == 0):
        raise ArgumentError(f"`q` is [batch, heads, D] or [batch, tokens, heads, D], not {tuple(q.shape)}")
    return 1 if q.dim() == 3 else int(q.shape[1])


def rotary_append(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cosines: Tensor,
    sines: Tensor,
    positions: Tensor,
    slots: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    *,
    interleaved: bool = False,
    q_gain: Tensor | None = None,
    k_gain: Tensor | None = None,
    eps: float = 1e-6,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> Tensor:
    """Turns `q` and `k`, [tokens, heads, D], writes `k` and `v` to the caches, and gives the turned `q`.

    A slot is `page * page size + place`, or -1 for padding. With a gain, each head first goes through an
    RMSNorm. The caches get `k / k_scale` and `v / v_scale`.
    """
    tensors = q, k, v, cosines, sines, positions, slots, k_cache, v_cache, q_gain, k_gain
    turned: Tensor = _rotary_append(*tensors, eps, k_scale, v_scale, INTERLEAVED=interleaved)
    return turned


def paged_decode(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    table: Tensor,
    lengths: Tensor,
    *,
    scale: float | None = None,
    window: int | None = None,
    cap: float | None = None,
    sinks: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """`q` is each sequence's last token, [batch, heads, D], or its last few, [batch, tokens, heads, D]."""
    tokens = _count_tokens(q)
    group = q.shape[-2] // max(k_cache.shape[-2], 1) if k_cache.dim() == 4 else 1
    rows = _query(q, k_cache) if q.dim() == 3 else _query(q, k_cache).flatten(0, 1)
    options = {"TOKENS": tokens, "WINDOW": bounded(window), "CAP": cap, "ROWS": tile_rows(tokens * group, 64)}
    o, lse = _paged_decode(
        rows, k_cache, v_cache, table, lengths, scale, _widened(sinks), k_scale, v_scale, **options
    )
    if q.dim() == 4:
        o, lse = o.view(q.shape), lse.view(q.shape[:-1])
    return (o, lse) if return_lse else o


def paged_prefill(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    table: Tensor,
    lengths: Tensor,
    starts: Tensor,
    *,
    scale: float | None = None,
    window: int | None = None,
    cap: float | None = None,
    sinks: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """`q` is [tokens, heads, D]. Those from `starts[b]` up to `starts[b + 1]` end sequence `b`."""
    tensors = _query(q, k_cache), k_cache, v_cache, table, lengths, starts
    o, lse = _paged_prefill(
        *tensors, scale, _widened(sinks), k_scale, v_scale, WINDOW=bounded(window), CAP=cap
    )
    return (o, lse) if return_lse else o


def mla_decode(
    q: Tensor,
    cache: Tensor,
    table: Tensor,
    lengths: Tensor,
    *,
    scale: float,
    latent: int = 512,
    window: int | None = None,
    cap: float | None = None,
    sinks: Tensor | None = None,
    cache_scale: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """All heads share the cache, [pages, page size, D], whose first `latent` columns are also the values.

    `q` is as for `paged_decode`, with the keys' projection absorbed. The model gives the `scale`.
    """
    tokens, rows = _count_tokens(q), _query(q, cache).flatten(1, -2)
    options = {"TOKENS": tokens, "WINDOW": bounded(window), "CAP": cap, "ROWS": tile_rows(rows.shape[1], 64)}
    o, lse = _mla_decode(
        rows, cache, table, lengths, scale, _widened(sinks), cache_scale, DV=latent, **options
    )
    o, lse = o.view(*q.shape[:-1], latent), lse.view(q.shape[:-1])
    return (o, lse) if return_lse else o
