"""The inputs and expected results of spellings.py."""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path

import torch

from attention_rivals import compare
from gemm_rivals import check_against
from programs import Program
from race import DEVICE, MakeRival, Outputs, compiled_rival, normal


class Attention:
    def __init__(self, heads: int, n: int) -> None:
        self.qkv = [normal(heads, n, 128) * 0.125, normal(heads, n, 128), normal(heads, n, 128)]
        self.keep = torch.ones(n // 128, n // 128, dtype=torch.int32, device=DEVICE)
        self.outputs = Outputs(((heads, n, 128), torch.bfloat16))
        self.flops = 2 * heads * n * n * 128
        self.expected = torch.nn.functional.scaled_dot_product_attention(
            *(tensor[None] for tensor in self.qkv), is_causal=True, scale=math.log(2)
        ).float()

    def compiled(self, program: Program, library: Path | None) -> MakeRival:
        inputs = self.qkv + [self.keep] * ("keep:" in program.source.read_text())
        return partial(
            compiled_rival,
            program,
            library,
            inputs,
            self.outputs,
            lambda o: compare("o", o[0][None], self.expected),
        )


class Gemm:
    def __init__(self, m: int, k: int) -> None:
        self.x, self.b = normal(2, m, k), normal(k, k)
        self.outputs = Outputs(((m, k), torch.bfloat16))
        self.flops = 2 * m * k * k

    def compiled(self, program: Program, library: Path | None) -> MakeRival:
        a, depth = self.x[0], len(self.b) - 8 * (program.name == "gemm_mask")
        check = check_against(a[:, :depth].float() @ self.b[:, :depth].float().T)
        if program.name == "gemm_inplace":
            return partial(
                compiled_rival, program, library, [self.x, self.b], Outputs(), lambda _: check([self.x[1]])
            )
        inputs = [a, self.b] + [depth] * (program.name == "gemm_mask")
        return partial(compiled_rival, program, library, inputs, self.outputs, check)


CASES = {"attention": Attention, "gemm": Gemm}
