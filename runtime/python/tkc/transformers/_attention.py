"""`ops.attention`, as `transformers` calls an attention implementation."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from .. import ops
from .._errors import ArgumentError
from ._masks import Mask

IMPLEMENTATION = "tkc"


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Mask | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    is_causal: bool | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **rest: Any,
) -> tuple[Tensor, None]:
    """From [batch, heads, tokens, D] to [batch, tokens, heads, D]. A mask overrides what the layer says."""
    if rest.get("output_attentions"):
        raise ArgumentError('tkc never stores the weights; `output_attentions` needs the "eager" attention')
    mask, bias = attention_mask, position_bias
    masks: dict[str, Any] = {}
    if mask is None:
        causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        masks = {"causal": causal, "window": sliding_window}
    elif isinstance(mask, Mask):
        masks = {"causal": mask.causal, "window": mask.window, "offsets": mask.offsets}
        masks |= {"key_mask": mask.key_mask, "segments": mask.segments}
    elif mask.dtype == torch.bool:
        bias = torch.where(mask, query.new_zeros(()) if bias is None else bias, -torch.inf)
    else:
        bias = mask if bias is None else mask + bias
    output = ops.attention(
        query, key, value, scale=scaling, cap=softcap, bias=bias, sinks=s_aux, dropout=dropout, **masks
    )
    return output.transpose(1, 2).contiguous(), None
