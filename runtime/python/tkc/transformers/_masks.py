"""A model's attention mask, as the options of `ops.attention`. Nothing here reads a tensor on the host."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import masking_utils


class Mask(NamedTuple):
    """Stands for a mask of [batch, 1, queries, keys], which `transformers` also passes on as it is."""

    shape: tuple[int, ...]
    causal: bool
    window: int | tuple[int, int] | None
    key_mask: Tensor | None
    segments: Tensor | None
    offsets: Tensor | None
    ndim: int = 4


class WholeRows(NamedTuple):
    """As a model's `attention_mask`, it says that each row of the batch is one sequence without padding.

    Given None, `transformers` would look for packed sequences, and wait for the GPU to tell.
    """

    shape: tuple[int, ...]
    ndim: int = 4


def _segments(sees: Callable[..., Tensor], batch: int, length: int, device: Any) -> Tensor:
    """A packed sequence starts at each token that does not see the one before it."""
    rows, tokens = torch.arange(batch, device=device)[:, None], torch.arange(length, device=device)[None]
    starts = ~sees(rows, 0, tokens, (tokens - 1).clamp(min=0))
    return starts.expand(batch, length).cumsum(1, dtype=torch.int32)


def describe_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Tensor] = masking_utils.causal_mask_function,
    attention_mask: Tensor | Mask | WholeRows | None = None,
    local_size: int | None = None,
    device: Any = "cpu",
    **options: Any,
) -> Mask | Tensor:
    """Any but the causal, full, sliding and packed masks is written out, as a tensor of bools."""
    if isinstance(attention_mask, Mask):  # With a static cache, `generate` makes it before the model runs.
        return attention_mask
    padding = None if isinstance(attention_mask, WholeRows) else attention_mask

    # The parts of an `and_mask` are hidden from `torch.compile`, so the other arguments have to tell them.
    # Any part that a model or a user adds comes with `use_vmap`.
    kind, causal = mask_function.__name__, "allow_is_bidirectional_skip" not in options
    is_joined = (
        kind == "and_mask"
        and not options.get("use_vmap")
        and getattr(options.get("config"), "attention_chunk_size", None) is None
    )
    may_be_packed = (
        is_joined
        and causal
        and attention_mask is None
        and not options.get("allow_is_causal_skip")
        and q_length == kv_length
    )
    is_plain = kind == ("causal_mask_function" if causal else "bidirectional_mask_function")
    if not (is_plain or may_be_packed or (is_joined and local_size is not None)):
        options |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
        sizes = batch_size, q_length, kv_length, q_offset, kv_offset
        return masking_utils.sdpa_mask(*sizes, mask_function, padding, device=device, **options)

    if padding is not None:
        padding = masking_utils.prepare_padding_mask(padding, kv_length, kv_offset)
        padding = padding[:, kv_offset : kv_offset + kv_length].expand(batch_size, kv_length)
    # A static cache goes on to change its own count in place, so this is a copy.
    first = q_offset - kv_offset
    if isinstance(first, Tensor):
        offsets = first.int().repeat(batch_size)
    elif first == kv_length - q_length or (is_plain and not causal):
        offsets = None
    else:
        offsets = torch.full((batch_size,), first, dtype=torch.int32, device=device)
    return Mask(
        (batch_size, 1, q_length, kv_length),
        causal,
        local_size if causal or local_size is None else (local_size, local_size),
        padding,
        _segments(mask_function, batch_size, kv_length, device) if may_be_packed else None,
        offsets,
    )
