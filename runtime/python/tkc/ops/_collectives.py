"""The two ways in which the operators across ranks are carried out. Neither knows of autograd.

`Fused` calls the kernels of parallel.tk. `Collectives` gives the same results with `torch.distributed`, for a
group that shares no memory.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._groups import Group, group_of
from .._kernels import Kernels, library
from ._attention import attention
from ._linear import matmul

_kernels: weakref.WeakKeyDictionary[Group, Kernels] = weakref.WeakKeyDictionary()


def seen_keys(gathered: Tensor, rank: int, causal: bool) -> Tensor:
    """From [ranks, batch, heads, tokens, D] to the one sequence that this rank's queries may see."""
    return gathered[: rank + 1 if causal else None].movedim(0, 2).flatten(2, 3)


class Collectives:
    def __init__(self, group: dist.ProcessGroup | None) -> None:
        self.group, state = group, group_of(group)
        self.rank, self.ranks = state.rank, state.ranks

    def all_gather(self, x: Tensor) -> Tensor:
        gathered = x.new_empty(self.ranks * x.numel())
        dist.all_gather_into_tensor(gathered, x.reshape(-1).contiguous(), self.group)
        return gathered.view(self.ranks, *x.shape)

    def reduce_scatter(self, x: Tensor) -> Tensor:
        """The parts are summed here, so that they are rounded only once."""
        parts = x.new_empty(x.shape)
        dist.all_to_all_single(parts, x.contiguous(), group=self.group)
        narrow = x.is_floating_point() and x.element_size() < 4
        return parts.sum(0, dtype=torch.float32 if narrow else x.dtype).to(x.dtype)

    def all_reduce(self, x: Tensor) -> Tensor:
        share = -(x.numel() // -self.ranks)
        padded = torch.nn.functional.pad(x.reshape(-1), (0, self.ranks * share - x.numel()))
        sums = self.all_gather(self.reduce_scatter(padded.view(self.ranks, share)))
        return sums.flatten()[: x.numel()].view(x.shape)

    def all_gather_matmul(self, x: Tensor, weight: Tensor) -> Tensor:
        return matmul(self.all_gather(x).flatten(0, 1), weight.T).unflatten(0, (self.ranks, len(x)))

    def matmul_reduce_scatter(self, x: Tensor, weight: Tensor) -> Tensor:
        return self.reduce_scatter(matmul(x.flatten(0, 1), weight.T).unflatten(0, x.shape[:2]))

    def matmul_all_reduce(self, x: Tensor, weight: Tensor) -> Tensor:
        return self.all_reduce(matmul(x, weight.T))

    def ring_attention(self, q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None) -> Any:
        keys, values = (seen_keys(self.all_gather(each), self.rank, causal) for each in (k, v))
        return attention(q, keys, values, causal=causal, scale=scale, return_lse=True)

    def expert_places(self, experts: Tensor, per_rank: int, capacity: int) -> Any:
        count = self.ranks * per_rank
        chosen = self.all_gather(experts).flatten().long()
        chosen = chosen.where((chosen >= 0) & (chosen < count), count)
        ordered, order = chosen.sort(stable=True)
        firsts = torch.searchsorted(ordered, torch.arange(count + 1, device=chosen.device))
        owners = chosen // per_rank
        rows = order.argsort() - firsts[owners * per_rank]
        places = (owners * capacity + rows).where((chosen < count) & (rows < capacity), -1)
        own = firsts[self.rank * per_rank :][: per_rank + 1]
        return places.view(self.ranks, len(experts))[self.rank].int(), (own - own[0]).clamp(
            max=capacity
        ).int()

    def dispatch(self, x: Tensor, places: Tensor, capacity: int) -> Tensor:
        wanted = self.all_gather(places).flatten(0, 1).long() - self.rank * capacity
        rows = x.new_zeros(capacity + 1, x.shape[1])  # The last takes what is for other ranks.
        rows[wanted.where((wanted >= 0) & (wanted < capacity), capacity)] = self.all_gather(x).flatten(0, 1)[
            :, None
        ]
        return rows[:capacity]

    def combine(self, rows: Tensor, places: Tensor, weights: Tensor) -> Tensor:
        count = self.ranks * len(rows)
        padded = torch.nn.functional.pad(self.all_gather(rows).flatten(0, 1), (0, 0, 0, 1))
        picked = padded[places.long().where((places >= 0) & (places < count), count)]
        return (picked.float() * weights[..., None]).sum(1).to(rows.dtype)


class Fused(Collectives):
    def __init__(self, group: dist.ProcessGroup | None) -> None:
        super().__init__(group)
        state = group_of(group)
        if state not in _kernels:
            _kernels[state] = library("parallel", group=group or dist.group.WORLD)
        self.kernels: Any = _kernels[state]

    def all_gather(self, x: Tensor) -> Any:
        return self.kernels.all_gather(x.reshape(-1)).view(self.ranks, *x.shape)

    def reduce_scatter(self, x: Tensor) -> Any:
        return self.kernels.reduce_scatter(x.reshape(self.ranks, x[0].numel())).view(x.shape[1:])

    def all_reduce(self, x: Tensor) -> Any:
        return self.kernels.all_reduce(x.reshape(-1)).view(x.shape)

    def all_gather_matmul(self, x: Tensor, weight: Tensor) -> Any:
        return self.kernels.all_gather_matmul(x, weight)

    def matmul_reduce_scatter(self, x: Tensor, weight: Tensor) -> Any:
        return self.kernels.matmul_reduce_scatter(x, weight)

    def matmul_all_reduce(self, x: Tensor, weight: Tensor) -> Any:
        return self.kernels.matmul_all_reduce(x, weight)

    def ring_attention(self, q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None) -> Any:
        return self.kernels.ring_attention(q, k, v, scale, CAUSAL=causal)

    def expert_places(self, experts: Tensor, per_rank: int, capacity: int) -> Any:
        return self.kernels.expert_places(experts, capacity, E=per_rank)

    def dispatch(self, x: Tensor, places: Tensor, capacity: int) -> Any:
        return self.kernels.dispatch(x, places, C=capacity)

    def combine(self, rows: Tensor, places: Tensor, weights: Tensor) -> Any:
        return self.kernels.combine(rows, places, weights)


def carrier(group: dist.ProcessGroup | None, tensor: Tensor) -> Collectives:
    state = group_of(group)
    state.check()
    return Fused(group) if state.ranks == 1 or state.shares_memory(tensor.device) else Collectives(group)
