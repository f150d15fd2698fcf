"""Triton kernels for launch.py, with plain pointers and no autotuner: the quickest to compile and launch."""

from __future__ import annotations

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
    q: tl.tensor, k: tl.tensor, v: tl.tensor, o: tl.tensor, N: int, D: tl.constexpr, TILE: tl.constexpr
) -> None:
    """Causal, for a length that TILE divides."""
    columns = tl.program_id(1) * N * D + tl.arange(0, D)[None, :]
    m = tl.program_id(0) * TILE + tl.arange(0, TILE)
    queries = tl.load(q + m[:, None] * D + columns)
    peak, total = tl.full([TILE], -1e30, tl.float32), tl.zeros([TILE], tl.float32)
    acc = tl.zeros([TILE, D], tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * TILE, TILE):
        n = start + tl.arange(0, TILE)
        scores = tl.dot(queries, tl.load(k + n[:, None] * D + columns).T) * D**-0.5
        scores = tl.where(n[None, :] <= m[:, None], scores, -1e30)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        p, fade = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        acc = tl.dot(p.to(tl.bfloat16), tl.load(v + n[:, None] * D + columns), acc * fade[:, None])
        peak, total = new_peak, total * fade + tl.sum(p, 1)
    tl.store(o + m[:, None] * D + columns, acc / total[:, None])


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


def attention(q: Tensor, k: Tensor, v: Tensor, o: Tensor | None = None) -> Tensor:
    batch, heads, length, width = q.shape
    o = q.new_empty(q.shape) if o is None else o
    attention_kernel[(length // 128, batch * heads)](
        q, k, v, o, length, width, 128, num_warps=8, num_stages=2
    )
    return o
