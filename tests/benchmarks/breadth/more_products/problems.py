"""More problems with products. Their programs were written before any of them was timed."""

import torch
import torch.nn.functional as F
from harness import F32_TOLERANCE, Case, bf16, f32, i8, on_each_backend, problem
from torch import Tensor


@problem("conv", small=(2, 64, 72, 81), large=(128, 256, 512, 729))
def conv1x1(batch: int, ci: int, co: int, pixels: int) -> Case:
    inputs = bf16(batch, ci, pixels), bf16(co, ci), bf16(co)
    return Case(inputs, lambda x, w, bias: F.relu(F.conv1d(x, w[..., None], bias)))


@problem("gemm", small=(2, 77, 64), large=(1536, 197, 64))
def scores(batch: int, n: int, d: int) -> Case:
    return Case((bf16(batch, n, d), bf16(batch, n, d)), lambda q, k: q @ k.mT * d**-0.5)


@problem("fused gemm", small=(72, 136, 128, 16), large=(4096, 4096, 4096, 16))
def lora(m: int, n: int, k: int, rank: int) -> Case:
    inputs = bf16(m, k), bf16(n, k), bf16(rank, k), bf16(n, rank)
    return Case(inputs, lambda x, w, down, up: x @ w.T + x @ down.T @ up.T)


@problem("fused gemm", small=(72, 70, 48), large=(8192, 8192, 128))
def distances(m: int, n: int, d: int) -> Case:
    return Case((f32(m, d), f32(n, d)), lambda a, b: torch.cdist(a, b), tolerance=F32_TOLERANCE)


@problem("fused gemm", small=(72, 200, 32), large=(65536, 1000, 32))
def nearest_code(m: int, codes: int, d: int) -> Case:
    return Case((bf16(m, d), bf16(codes, d)), lambda x, c: (x.float() @ c.float().T).amax(1), tf32=True)


@problem("attention", small=(1, 50, 2, 64), large=(128, 197, 12, 64))
def packed_attention(batch: int, n: int, heads: int, d: int) -> Case:
    def reference(qkv: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4)).transpose(1, 2)

    return Case((bf16(batch, n, 3, heads, d),), reference, eager=on_each_backend(reference))


@problem("fused gemm", small=(72, 136, 128), large=(16384, 4096, 1024))
def scattered_linear(m: int, n: int, k: int) -> Case:
    def reference(x: Tensor, w: Tensor, places: Tensor) -> Tensor:
        return x.new_empty(m, n).index_copy(0, places, x @ w.T)

    return Case((bf16(m, k), bf16(n, k), torch.randperm(m)), reference)


@problem("gemm", small=(4, 136, 256), large=(4, 14336, 4096))
def few_rows(m: int, n: int, k: int) -> Case:
    return Case((bf16(m, k), bf16(k, n)), lambda x, w: x @ w)


@problem("fused gemm", small=(72, 144, 256), large=(4096, 4096, 4096), differentiable=False)
def scaled_int8(m: int, n: int, k: int) -> Case:
    def reference(x: Tensor, w: Tensor, row_scales: Tensor, column_scales: Tensor) -> Tensor:
        return (torch._int_mm(x, w) * row_scales[:, None] * column_scales).bfloat16()

    return Case((i8(m, k), i8(k, n), f32(m), f32(n)), reference)


@problem("gemm", small=(5000, 40), large=(1 << 20, 96))
def gram(rows: int, d: int) -> Case:
    return Case((bf16(rows, d),), lambda x: (x.T @ x).float())
