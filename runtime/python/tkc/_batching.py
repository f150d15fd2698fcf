"""The rule for `torch.vmap`. Nothing says which of a kernel's axes is a batch, so each sample is a call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._errors import ArgumentError


def _samples(value: Any, axis: int | None, size: int, is_written: bool) -> Sequence[Any]:
    if axis is None:
        return [value] * max(size, 1)
    batch = value.movedim(axis, 0)
    if size == 0:  # One sample is needed to learn the results' shapes.
        return [batch.new_zeros(batch.shape[1:])]
    if is_written:
        return [batch[index] for index in range(size)]
    # Samples that are interleaved would each need a slow variant of the kernel.
    samples: Sequence[Tensor] = (batch.contiguous() if axis else batch).unbind()
    return samples


def map_over_batch(
    name: str,
    function: Callable[..., Sequence[Tensor]],
    size: int,
    axes: Sequence[int | None],
    arguments: Sequence[Any],
    written: Sequence[int],
) -> tuple[Tensor, ...]:
    """The batch is each result's first axis. `written` has the positions of the arguments that change."""
    columns = []
    for position, (value, axis) in enumerate(zip(arguments, axes)):
        if position in written and value is not None and axis is None:
            raise ArgumentError(f"`{name}` writes a tensor that `vmap` shares among the samples")
        columns.append(_samples(value, axis, size, position in written))
    results = [function(*sample) for sample in zip(*columns)]
    return tuple(torch.stack(each)[:size] for each in zip(*results))
