"""The sample's GPT in plain PyTorch, as nanoGPT has it, on the same weights."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor

from model import GPT


def plain_loss(model: GPT, tokens: Tensor, targets: Tensor) -> Tensor:
    batch, length = tokens.shape
    x = model.wte(tokens) + model.wpe.weight[:length]
    for block in model.h:
        qkv = block.attn.c_attn(block.ln_1(x)).split(model.config.width, dim=2)
        q, k, v = (each.view(batch, length, model.config.heads, -1).transpose(1, 2) for each in qkv)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + block.attn.c_proj(mixed.transpose(1, 2).reshape(batch, length, -1))
        x = x + block.mlp.c_proj(F.gelu(block.mlp.c_fc(block.ln_2(x)), approximate="tanh"))
    logits = F.linear(model.ln_f(x), model.wte.weight)[..., : model.config.vocabulary]
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())
