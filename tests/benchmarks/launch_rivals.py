"""Triton kernels for launch.py, with plain pointers and no autotuner: the quickest to compile and launch."""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def add_kernel(x: tl.tensor, y: tl.tensor, out: tl.tensor, n: int, BLOCK: tl.constexpr) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


@triton.jit
def matmul_kernel(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, M: int, N: int, K: int, TILE: tl.constexpr, DEPTH: tl.constexpr
) -> None:
    m = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    n = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    acc = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, DEPTH):
        k = start + tl.arange(0, DEPTH)
        left = tl.load(a + m * K + k[None, :], (m < M) & (k[None, :] < K), 0)
        right = tl.load(b + n * K + k[:, None], (n < N) & (k[:, None] < K), 0)
        acc = tl.dot(left, right, acc)
    tl.store(c + m * N + n, acc, (m < M) & (n < N))


@triton.jit
def attention_kernel(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, o: tl.tensor, lse: tl.tensor,
    qb: int, qh: int, qn: int, kb: int, kh: int, kn: int, vb: int, vh: int, vn: int,
    H: int, N: int, gain: float, D: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Causal FlashAttention as it is usually written: strided inputs, and a mask only on the diagonal."""
    first, h, b = tl.program_id(0) * TILE, tl.program_id(1), tl.program_id(2)
    m, d = first + tl.arange(0, TILE), tl.arange(0, D)[None, :]
    queries = tl.load(q + b * qb + h * qh + m[:, None] * qn + d, m[:, None] < N, 0)
    keys, values = k + b * kb + h * kh + d, v + b * vb + h * vh + d
    peak, total = tl.full([TILE], -1e30, tl.float32), tl.zeros([TILE], tl.float32)
    acc = tl.zeros([TILE, D], tl.float32)
    for masked in tl.static_range(2):
        for start in range(first * masked, tl.minimum(first + TILE * masked, N), TILE):
            n = start + tl.arange(0, TILE)
            scores = tl.dot(queries, tl.load(keys + n[:, None] * kn, n[:, None] < N, 0).T) * gain
            if masked:
                scores = tl.where(n[None, :] <= m[:, None], scores, -1e30)
            new_peak = tl.maximum(peak, tl.max(scores, 1))
            p, fade = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
            tile = tl.load(values + n[:, None] * vn, n[:, None] < N, 0)
            acc = tl.dot(p.to(tl.bfloat16), tile, acc * fade[:, None])
            peak, total = new_peak, total * fade + tl.sum(p, 1)
    rows = (b * H + h) * N + m
    tl.store(o + rows[:, None] * D + d, acc / total[:, None], m[:, None] < N)
    tl.store(lse + rows, (peak + tl.log2(total)) * 0.6931471805599453, m < N)


def add(x: Tensor, y: Tensor, out: Tensor | None = None) -> Tensor:
    out = x.new_empty(x.shape) if out is None else out
    n = x.numel()
    add_kernel[((n + 1023) // 1024,)](x, y, out, n, 1024)
    return out


def matmul(a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    (m, k), n = a.shape, b.shape[0]
    c = a.new_empty((m, n)) if c is None else c
    matmul_kernel[((m + 127) // 128, (n + 127) // 128)](a, b, c, m, n, k, 128, 64, num_warps=8)
    return c


def attention(
    q: Tensor, k: Tensor, v: Tensor, o: Tensor | None = None, lse: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    batch, heads, length, width = q.shape
    if o is None or lse is None:
        o, lse = q.new_empty(q.shape), q.new_empty((batch, heads, length), dtype=torch.float32)
    strides = *q.stride()[:3], *k.stride()[:3], *v.stride()[:3]
    sizes = heads, length, 1.4426950408889634 * width**-0.5, width, 128
    attention_kernel[((length + 127) // 128, heads, batch)](
        q, k, v, o, lse, *strides, *sizes, num_warps=8, num_stages=2
    )
    return o, lse
