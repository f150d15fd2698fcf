"""The data of one attention case, and the rivals that compute it.

The expected values, for every head, come from PyTorch's FlashAttention-2.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from programs import Program
from race import MakeRival, Outputs, Rival, compiled_rival, normal

Shape = tuple[int, int, int, int]  # Batch, heads, tokens, head size.
BACKENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}

# Two sound bf16 kernels each stand about 2.5e-3 from the truth.
WHOLE_TOLERANCE, BLOCK_TOLERANCE, LSE_TOLERANCE = 1e-2, 4e-2, 5e-3
# Single rows are too noisy to judge: the first few of a causal dq nearly cancel.
BLOCK_ROWS = 16


def block_norms(tensor: Tensor) -> Tensor:
    rows = tensor.norm(dim=-1, dtype=torch.float32)
    padded = torch.nn.functional.pad(rows, (0, -rows.shape[-1] % BLOCK_ROWS))
    return padded.unflatten(-1, (-1, BLOCK_ROWS)).norm(dim=-1)


def compare(name: str, result: Tensor, expected: Tensor) -> str | None:
    """The comparisons are written so that NaN fails them."""
    miss = result.detach().float() - expected
    if name == "lse":
        worst = float(miss.abs().max())
        return None if worst <= LSE_TOLERANCE else f"lse is off by {worst:.2g}"
    misses, norms = block_norms(miss), block_norms(expected)
    errors = misses / (norms + 0.1 * norms.mean())
    whole, worst = float(misses.norm() / norms.norm()), float(errors.max())
    if whole <= WHOLE_TOLERANCE and worst <= BLOCK_TOLERANCE:
        return None
    batch, head, block = (int(index) for index in torch.unravel_index(errors.argmax(), errors.shape))
    place = f"[{batch}, {head}, {block * BLOCK_ROWS}:{(block + 1) * BLOCK_ROWS}]"
    return f"{name} has relative error {whole:.2g}, and {worst:.2g} in {place}"


class Case(abc.ABC):
    inputs: list[Tensor]
    expected: dict[str, Tensor]
    outputs: Outputs

    def __init__(self, shape: Shape, causal: bool) -> None:
        self.causal, self.scale = causal, shape[3] ** -0.5
        self.flops = 4 * math.prod(shape) * shape[2] / (2 if causal else 1)
        self.qkv = [normal(*shape) for _ in range(3)]
        # With these, the peers write the log-sum-exp too.
        self.leaves = [tensor.detach().requires_grad_() for tensor in self.qkv]
        o, lse = torch.ops.aten._scaled_dot_product_flash_attention(*self.qkv, is_causal=causal)[:2]
        self.o, self.lse = o.contiguous(), lse.contiguous()

    def sdpa(self, backend: str) -> Tensor:
        with sdpa_kernel(BACKENDS[backend]):
            return torch.nn.functional.scaled_dot_product_attention(*self.leaves, is_causal=self.causal)

    def check(self, results: Sequence[Tensor]) -> str | None:
        faults = [compare(name, result, self.expected[name]) for name, result in zip(self.expected, results)]
        return "; ".join(filter(None, faults)) or None

    def compiled(self, program: Program, library: Path | None) -> MakeRival:
        return partial(compiled_rival, program, library, [*self.inputs, self.scale], self.outputs, self.check)

    def peer(self, backend: str) -> MakeRival:
        return partial(self.make_peer, backend)

    @abc.abstractmethod
    def make_peer(self, backend: str) -> Rival: ...


class Forward(Case):
    def __init__(self, shape: Shape, causal: bool) -> None:
        super().__init__(shape, causal)
        self.inputs = self.qkv
        self.expected = {"o": self.o, "lse": self.lse}
        self.outputs = Outputs((shape, torch.bfloat16), (shape[:3], torch.float32))

    def make_peer(self, backend: str) -> Rival:
        return Rival(lambda: [self.sdpa(backend)], self.check)


class Backward(Case):
    def __init__(self, shape: Shape, causal: bool) -> None:
        super().__init__(shape, causal)
        self.flops *= 2.5
        self.dout = normal(*shape)
        self.inputs = [*self.qkv, self.o, self.lse, self.dout]
        self.expected = dict(zip(("dq", "dk", "dv"), self.make_peer("flash").launch()))
        self.outputs = Outputs(*[(shape, torch.bfloat16)] * 3)

    def make_peer(self, backend: str) -> Rival:
        out = self.sdpa(backend)
        return Rival(lambda: torch.autograd.grad(out, self.leaves, self.dout, retain_graph=True), self.check)
