"""The sequence models that can take the place of attention. Their cost grows only with the length."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tkc import ops

MODELS = "linear_attention", "mamba2", "gated_deltanet", "gla", "kda"
CONV_WIDTH = 4
GATE_BIAS = -4.0  # A gate's softplus starts near 0.02, so a state lasts some 50 tokens.


class Recurrence(nn.Module):
    """A projection, a short convolution, one of `MODELS`, a norm of each head, and a projection."""

    def __init__(self, kind: str, width: int, heads: int) -> None:
        super().__init__()
        self.kind, self.heads = kind, heads
        self.c_attn, self.c_proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.conv = nn.Parameter(torch.empty(3 * width, CONV_WIDTH).uniform_(-0.5, 0.5))
        self.gates = nn.Linear(width, width if kind in ("gla", "kda") else heads)
        self.rates = nn.Linear(width, heads) if kind in ("gated_deltanet", "kda") else None
        self.norm = nn.Parameter(torch.ones(width // heads))

    def forward(self, x: Tensor, length: int) -> Tensor:
        def projected(layer: nn.Linear) -> Tensor:
            return ops.linear(x, layer.weight, layer.bias).view(x.shape[0] // length, length, -1)

        qkv = ops.causal_conv(projected(self.c_attn), self.conv, activation="silu")
        q, k, v = qkv.unflatten(-1, (3, self.heads, -1)).unbind(2)
        step = F.softplus(projected(self.gates).float() + GATE_BIAS)
        if self.kind in ("gla", "kda"):
            step = step.view(k.shape)

        if self.kind == "mamba2":
            mixed, _ = ops.mamba2(v, step, step.new_full([self.heads], -1), q, k)
        elif self.rates is None:
            mixed, _ = getattr(ops, self.kind)(q, k, v, -step)
        else:  # The delta rule needs keys of unit length.
            beta = projected(self.rates).float().sigmoid()
            mixed, _ = getattr(ops, self.kind)(q, F.normalize(k, dim=-1), v, -step, beta)
        return ops.linear(ops.rms_norm(mixed, self.norm).view_as(x), self.c_proj.weight, self.c_proj.bias)
