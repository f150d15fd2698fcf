"""c = a b' in Triton, as a peer: persistent, with TMA loads and stores, and an L2-friendly order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor


@dataclass(frozen=True)
class Config:
    rows: int
    columns: int
    stages: int
    warps: int
    depth: int = 64


CONFIGS = [
    Config(128, 256, stages=4, warps=8),
    Config(128, 128, stages=5, warps=8),
    Config(64, 128, stages=6, warps=4),
]
BAND_ROWS = 8  # Tiles are walked in columns of this height, so that neighbours share operands.


@triton.jit(do_not_specialize=["row_tiles", "column_tiles", "steps"])
def matmul_kernel(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    c: tl.tensor_descriptor,
    row_tiles: int,
    column_tiles: int,
    steps: int,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    BAND: tl.constexpr,
) -> None:
    for tile in tl.range(tl.program_id(0), row_tiles * column_tiles, tl.num_programs(0), flatten=True):
        first = tile // (BAND * column_tiles) * BAND
        height = tl.minimum(BAND, row_tiles - first)
        place = tile - first * column_tiles
        m = (first + place % height) * BM
        n = place // height * BN
        acc = tl.zeros((BM, BN), tl.float32)
        for step in range(steps):
            acc = tl.dot(a.load([m, step * BK]), b.load([n, step * BK]).T, acc)
        # Storing by halves leaves shared memory for one more stage.
        left, right = acc.reshape(BM, 2, BN // 2).permute(0, 2, 1).split()
        c.store([m, n], left.to(tl.bfloat16))
        c.store([m, n + BN // 2], right.to(tl.bfloat16))


def prepare(a: Tensor, b: Tensor, c: Tensor, config: Config) -> Callable[[], list[Tensor]]:
    bm, bn, bk = config.rows, config.columns, config.depth
    boxes = (a, [bm, bk]), (b, [bn, bk]), (c, [bm, bn // 2])
    descriptors = [TensorDescriptor.from_tensor(tensor, box) for tensor, box in boxes]
    counts = [triton.cdiv(size, tile) for size, tile in zip((*c.shape, a.shape[1]), (bm, bn, bk))]
    grid = (min(counts[0] * counts[1], torch.cuda.get_device_properties(0).multi_processor_count),)

    def launch() -> list[Tensor]:
        matmul_kernel[grid](
            *descriptors, *counts, bm, bn, bk, BAND_ROWS, num_stages=config.stages, num_warps=config.warps
        )
        return [c]

    return launch
