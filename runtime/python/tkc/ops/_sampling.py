"""Drawing tokens."""

from __future__ import annotations

import torch
from torch import Tensor

from .._errors import ArgumentError
from .._kernels import library
from ._define import operator

_sample = operator(library("sampling").sample)


def sample(
    logits: Tensor,
    seeds: Tensor,
    *,
    temperature: Tensor | float = 1.0,
    top_k: Tensor | int = 0,
    top_p: Tensor | float = 1.0,
) -> Tensor:
    """An int32 token for each row of `logits`, which follows from that row's int64 seed.

    It is drawn from the `top_k` likeliest, and then the fewest of those that hold `top_p` of their
    probability. A `top_k` of 0 keeps all, and a temperature of 0 takes the likeliest. A setting may be a
    tensor, with one for each row. A row gives -1 if such a setting is out of range, or if its largest logit
    is NaN or infinite.
    """
    if not isinstance(temperature, Tensor) and not 0 <= temperature < torch.inf:
        raise ArgumentError(f"`temperature` must be finite and not negative, but is {temperature}")
    if not isinstance(top_k, Tensor) and not 0 <= top_k < 2**31:
        raise ArgumentError(f"`top_k` must be from 0 to 2^31 - 1, but is {top_k}")
    if not isinstance(top_p, Tensor) and not 0 < top_p <= 1:
        raise ArgumentError(f"`top_p` must be above 0 and at most 1, but is {top_p}")

    def for_each_row(setting: Tensor | float, neutral: float, dtype: torch.dtype) -> Tensor | None:
        if isinstance(setting, Tensor):
            return setting.to(dtype)
        return None if setting == neutral else seeds.new_full(seeds.shape, setting, dtype=dtype)

    tokens: Tensor = _sample(
        logits,
        seeds,
        for_each_row(temperature, 1, torch.float32),
        for_each_row(top_k, 0, torch.int32),
        for_each_row(top_p, 1, torch.float32),
    )
    return tokens
