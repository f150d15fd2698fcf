"""GPT-2. Its attention, layer norms, linear layers, MLP and loss are .tk kernels, forward and backward."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from recurrent import Recurrence
from tkc import ops


@dataclass(frozen=True)
class Config:
    """The defaults are those of GPT-2 124M."""

    vocabulary: int = 50257
    context: int = 1024
    layers: int = 12
    heads: int = 12
    width: int = 768
    mixer: str = "attention"  # Or one of `recurrent.MODELS`.


# The `nn` modules below only hold the weights, under the names that GPT-2's checkpoints use.


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.c_attn = nn.Linear(config.width, 3 * config.width)
        self.c_proj = nn.Linear(config.width, config.width)

    def forward(self, x: Tensor, length: int) -> Tensor:
        qkv = ops.linear(x, self.c_attn.weight, self.c_attn.bias)
        mixed = ops.attention_packed(qkv.view(x.shape[0] // length, length, 3, self.heads, -1), causal=True)
        return ops.linear(mixed.view_as(x), self.c_proj.weight, self.c_proj.bias)


class MLP(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.c_fc = nn.Linear(config.width, 4 * config.width)
        self.c_proj = nn.Linear(4 * config.width, config.width)

    def forward(self, x: Tensor) -> Tensor:
        up, down = self.c_fc, self.c_proj
        return ops.mlp(x, up.weight, up.bias, down.weight, down.bias, activation="gelu_tanh")


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        attends = config.mixer == "attention"
        self.ln_1 = nn.LayerNorm(config.width)
        self.attn = Attention(config) if attends else Recurrence(config.mixer, config.width, config.heads)
        self.ln_2, self.mlp = nn.LayerNorm(config.width), MLP(config)

    def forward(self, update: Tensor, stream: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """A layer's update joins the residual stream in the next layer's norm, which reads both anyway."""
        x, stream = ops.add_layer_norm(update, stream, self.ln_1.weight, self.ln_1.bias)
        x, stream = ops.add_layer_norm(self.attn(x, length), stream, self.ln_2.weight, self.ln_2.bias)
        return self.mlp(x), stream


class GPT(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        # Products are fast on aligned rows, so the logits have some columns that are no token.
        self.wte = nn.Embedding(-(-config.vocabulary // 128) * 128, config.width)
        self.wpe = nn.Embedding(config.context, config.width)
        self.h = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.ln_f = nn.LayerNorm(config.width)
        for name, module in self.named_modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                additions = 2 * config.layers if name.endswith("c_proj") else 1
                nn.init.normal_(module.weight, std=0.02 * additions**-0.5)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def features(self, tokens: Tensor) -> Tensor:
        """From [batch, length] to [batch, length, width]. In between, each token is a row of one matrix."""
        batch, length = tokens.shape
        update, stream = self.wte(tokens.flatten()), self.wpe.weight[:length].repeat(batch, 1)
        for block in self.h:
            update, stream = block(update, stream, length)
        x, _ = ops.add_layer_norm(update, stream, self.ln_f.weight, self.ln_f.bias)
        return x.view(batch, length, -1)

    def logits(self, features: Tensor) -> Tensor:
        return ops.linear(features, self.wte.weight)[..., : self.config.vocabulary]

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        """The mean loss of predicting `targets`. Both are [batch, length]."""
        features = self.features(tokens)
        return ops.linear_cross_entropy(features, self.wte.weight, targets, classes=self.config.vocabulary)

    @torch.no_grad()
    def generate(self, prompt: list[int], count: int, temperature: float, top_k: int) -> Iterator[int]:
        """Yields `count` tokens that continue `prompt`. At temperature 0, each is the likeliest."""
        tokens, device = list(prompt), self.wte.weight.device
        for _ in range(count):
            window = torch.tensor([tokens[-self.config.context :]], device=device)
            with mixed_precision(device):
                logits = self.logits(self.features(window)[:, -1])[0].float()
            best, choices = logits.topk(min(top_k, len(logits)))
            pick = torch.multinomial((best / temperature).softmax(0), 1) if temperature > 0 else 0
            tokens.append(int(choices[pick]))
            yield tokens[-1]


def mixed_precision(device: torch.device) -> torch.autocast:
    """Products take bf16. The weights, the residual stream and all sums stay float32."""
    return torch.autocast(device.type, torch.bfloat16)
