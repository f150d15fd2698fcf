"""Matmuls in Triton, whose PTX owes nothing to tkc or to nvcc."""

from __future__ import annotations

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel


@triton.jit
def matmul(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    c: tl.tensor_descriptor,
    m: int,
    n: int,
    k: int,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    B_IS_KN: tl.constexpr,
) -> None:
    columns = tl.cdiv(n, TILE)
    for tile in range(tl.program_id(0), tl.cdiv(m, TILE) * columns, tl.num_programs(0)):
        row, column = tile // columns * TILE, tile % columns * TILE
        total = tl.zeros((TILE, TILE), c.dtype)
        for step in range(0, k, DEPTH):
            right = b.load([step, column]) if B_IS_KN else b.load([column, step]).T
            total = tl.dot(a.load([row, step]), right, total, out_dtype=c.dtype)
        c.store([row, column], total)


def compile_matmul(element: str, result: str, tile: int, depth: int, b_is_kn: bool) -> CompiledKernel:
    """For sm_90, which needs no GPU."""
    constants = {"TILE": tile, "DEPTH": depth, "B_IS_KN": b_is_kn}
    signature = {
        "a": f"tensordesc<{element}[{tile},{depth}]>",
        "b": f"tensordesc<{element}[{depth},{tile}]>"
        if b_is_kn
        else f"tensordesc<{element}[{tile},{depth}]>",
        "c": f"tensordesc<{result}[{tile},{tile}]>",
        **dict.fromkeys("mnk", "i32"),
        **dict.fromkeys(constants, "constexpr"),
    }
    options = {"num_warps": tile // 16, "num_stages": 3, "enable_fp_fusion": True}
    return triton.compile(ASTSource(matmul, signature, constants), GPUTarget("cuda", 90, 32), options)
