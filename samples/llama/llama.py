"""The forward pass of Llama and Qwen over a cache of pages. Every kernel is .tk."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch import Tensor

import tkc
from tkc import ops

PAGE = 16
KERNELS, ONE_ROW = tkc.load(Path(__file__).with_name("llama.tk")), tkc.library("matvec")


def halves_of(table: Tensor | None) -> tuple[Tensor | None, ...]:
    return (None, None) if table is None else table.chunk(2, 1)


@dataclass
class Linear:
    """A weight matrix, with the RMSNorm before it if there is a `gain`."""

    weight: Tensor | ops.QuantizedWeight
    bias: Tensor | None = None
    gain: Tensor | None = None
    eps: float = 0.0

    def normed(self, x: Tensor) -> Tensor:
        return x if self.gain is None else ops.rms_norm(x, self.gain, eps=self.eps)

    def stored(self) -> tuple[Tensor, Tensor | None, Tensor | None, dict[str, Any]]:
        """The weights, their scales and their zero points, and the constants that name their format."""
        w = self.weight
        return (
            (w, None, None, {})
            if isinstance(w, Tensor)
            else (w.codes, w.scales, w.zero_points, w.constants())
        )

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        w, bias = self.weight, self.bias
        if len(x) == 1:
            codes, scales, zero_points, form = self.stored()
            tensors = x, codes, bias, residual, scales, zero_points, self.gain
            return ONE_ROW.matvec(*tensors, self.eps, CONSTANT=True, **form)
        if isinstance(w, ops.QuantizedWeight):
            return ops.quantized_linear(self.normed(x), w, bias, residual=residual, constant_weights=True)
        if residual is None:
            return ops.linear(self.normed(x), w, bias, constant_weights=True)
        return ops.linear_residual(self.normed(x), w, residual, bias, constant_weights=True)

    def swiglu(self, x: Tensor) -> Tensor:
        """The first half of the outputs gates the second."""
        if len(x) == 1:
            codes, scales, zero_points, form = self.stored()
            halves = [*halves_of(scales), *halves_of(zero_points)]
            return ONE_ROW.matvec_swiglu(
                x, *codes.chunk(2), *halves, self.gain, self.eps, CONSTANT=True, **form
            )
        if isinstance(self.weight, ops.QuantizedWeight):
            return KERNELS.gate(self(x).unflatten(1, (2, -1)))
        return ops.swiglu(self.normed(x), *self.weight.chunk(2), constant_weights=True)


@dataclass
class SummedLinear(Linear):
    """This rank's columns of a weight matrix. The ranks' products are summed; only the first has a bias."""

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        return ops.all_reduce(super().__call__(x, residual if dist.get_rank() == 0 else None))


@dataclass
class Layer:
    qkv: Linear
    out: Linear
    gate_up: Linear
    down: Linear
    q_gain: Tensor | None  # Qwen3 also has a norm for each head.
    k_gain: Tensor | None


@dataclass
class Batch:
    """New tokens, with the place of each, and the sequences that they end. All are int32."""

    tokens: Tensor
    positions: Tensor
    slots: Tensor
    table: Tensor
    lengths: Tensor
    starts: Tensor | None = None  # None if each sequence has one new token.


@dataclass
class Llama:
    config: Any  # As `transformers` reads it.
    embeddings: Tensor
    layers: list[Layer]
    head: Linear
    cosines: Tensor
    sines: Tensor
    ranks: int = 1  # Each has its share of the heads, with their cache, and of each MLP's hidden units.

    def new_cache(self, pages: int) -> Tensor:
        """The keys and the values of each layer."""
        page = PAGE, self.config.num_key_value_heads // self.ranks, 2 * self.cosines.shape[1]
        return self.embeddings.new_empty(len(self.layers), 2, pages, *page)

    def features(self, batch: Batch, cache: Tensor) -> Tensor:
        """Adds the tokens to the cache, and gives the rows of which `head` makes their logits."""
        x = KERNELS.take_rows(self.embeddings, batch.tokens)
        for layer, (keys, values) in zip(self.layers, cache):
            context = self.queries(layer, x, batch, keys, values), keys, values, batch.table, batch.lengths
            if batch.starts is None:
                attended = ops.paged_decode(*context)
            else:
                attended = ops.paged_prefill(*context, batch.starts)
            x = layer.out(attended.flatten(1), residual=x)
            x = layer.down(layer.gate_up.swiglu(x), residual=x)
        return x

    def queries(self, layer: Layer, x: Tensor, batch: Batch, keys: Tensor, values: Tensor) -> Tensor:
        """Also writes the new keys and values."""
        qkv, (key_heads, size) = layer.qkv, keys.shape[-2:]
        places = self.cosines, self.sines, batch.positions, batch.slots, keys, values
        if len(x) == 1 and layer.q_gain is None:
            *weights, form = qkv.stored()
            return KERNELS.project_token(x, qkv.gain, *weights, qkv.bias, qkv.eps, *places, **form)
        q, k, v = qkv(x).unflatten(1, (-1, size)).tensor_split((-2 * key_heads, -key_heads), 1)
        return ops.rotary_append(q, k, v, *places, q_gain=layer.q_gain, k_gain=layer.k_gain, eps=qkv.eps)
