"""The inputs and expected results of spellings.py."""

from __future__ import annotations

import math
from functools import partial

import torch

from race import DEVICE, Outputs, compiled_rival, normal


def mismatch(found, expected):
    error = (found.float() - expected.float()).norm() / expected.float().norm()
    return None if error < 0.01 else f"its relative error is {error:.3g}"


class Attention:
    def __init__(self, heads, n):
        self.qkv = [normal(heads, n, 128) * 0.125, normal(heads, n, 128), normal(heads, n, 128)]
        self.keep = torch.ones(n // 128, n // 128, dtype=torch.int32, device=DEVICE)
        self.outputs = Outputs(((heads, n, 128), torch.bfloat16))
        self.flops = 2 * heads * n * n * 128
        self.expected = torch.nn.functional.scaled_dot_product_attention(
            *(tensor[None] for tensor in self.qkv), is_causal=True, scale=math.log(2)
        )[0]

    def compiled(self, program, library):
        inputs = self.qkv + [self.keep] * ("keep:" in program.source.read_text())
        check = lambda results: mismatch(results[0], self.expected)
        return partial(compiled_rival, program, library, inputs, self.outputs, check)


class Gemm:
    def __init__(self, m, k):
        self.x, self.b = normal(2, m, k), normal(k, k)
        self.outputs = Outputs(((m, k), torch.bfloat16))
        self.flops = 2 * m * k * k

    def compiled(self, program, library):
        a, depth = self.x[0], len(self.b)
        inputs, outputs = [a, self.b], self.outputs
        if program.name == "gemm_mask":
            depth -= 8
            inputs.append(depth)
        if program.name == "gemm_inplace":
            inputs, outputs = [self.x, self.b], Outputs()
        expected = a[:, :depth] @ self.b[:, :depth].T
        check = lambda results: mismatch(results[0] if results else self.x[1], expected)
        return partial(compiled_rival, program, library, inputs, outputs, check)


CASES = {"attention": Attention, "gemm": Gemm}
