#!/usr/bin/env python3
"""Times the kernels across ranks. It needs the `tkc` package on its path.

    ranks.py                                 on one GPU
    torchrun --nproc-per-node gpu ranks.py   against NCCL and PyTorch's fused operators

On one GPU, each fused product runs with one rank against the plain one. Then all-gather with a product runs
against a peer whose slice lies in pinned host memory, which stands in for a slow link. The exit status is 1
if any result is wrong.
"""

from __future__ import annotations

import os
import statistics
import sys
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor

import tables
import tkc
from race import describe_machine, normal, require_gpu
from tables import Column, Measurement, Table
from tkc import _native, ops

Calls = dict[str, Callable[[], Tensor]]


def measure(calls: Calls, expected: Tensor | None) -> dict[str, Measurement]:
    """They take turns in a fixed order, which all ranks must share."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    measurements = {name: Measurement() for name in calls}
    for _ in range(7):
        for name, call in calls.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            torch.cuda._sleep(20_000_000)  # The card cools, and the host gets ahead.
            call()
            start.record()
            result = [call() for _ in range(4)][-1]
            end.record()
            end.synchronize()
            times[name].append(250 * start.elapsed_time(end))
            if expected is not None and not agrees(result, expected):
                measurements[name].fault = "its result is wrong"
    for name, measurement in measurements.items():
        measurement.microseconds = statistics.median(times[name])
    return measurements


def agrees(result: Tensor, expected: Tensor) -> bool:
    return bool((result.reshape(expected.shape).float() - expected).norm() <= 2e-2 * expected.float().norm())


def one_rank(side: int) -> Column:
    kernels, x, w = tkc.library("parallel"), normal(side, side), normal(side, side)
    calls: Calls = {
        "matmul": lambda: ops.matmul(x, w.T),
        "all_gather_matmul": lambda: kernels.all_gather_matmul(x, w),
        "matmul_reduce_scatter": lambda: kernels.matmul_reduce_scatter(x[None], w),
        "matmul_all_reduce": lambda: kernels.matmul_all_reduce(x, w),
    }
    return Column((side,), 2 * side**3, measure(calls, x @ w.T))


class SlowPeer:
    """Stands for the call of rank 0 of two. Rank 1 never runs: its inbox lies one word into rank 0's, so that
    what rank 0 sends to it comes back as its answer."""

    def __init__(self, peer: Tensor) -> None:
        self.peer = peer
        self.state = torch.zeros(8192, dtype=torch.uint8, device="cuda")
        self.failure = torch.zeros((), dtype=torch.int32, pin_memory=True)

    def place(self) -> tuple[int, int]:
        return 0, 2

    def memory(self, size: int) -> tuple[tuple[int, ...], int, float]:
        return (self.state.data_ptr(), self.state.data_ptr() + 8), self.failure.data_ptr(), 1.0

    def slices(self, tensor: Tensor) -> tuple[int, ...]:
        return tensor.data_ptr(), self.peer.data_ptr()

    def call(self, kernel: str, own: Tensor, *others: Tensor) -> Tensor:
        handle = tkc.library("parallel")[kernel]._handle
        result: Tensor = _native.call_in_group(handle, (own[None], *others), {}, self)
        return result


def slow_peer(m: int, n: int, k: int) -> Column:
    x, w = normal(2, m, k), normal(n, k)
    peer, copy = SlowPeer(x[1].cpu().pin_memory()), torch.empty_like(x[1])
    alone: Calls = {
        "the copy alone": lambda: copy.copy_(peer.peer, non_blocking=True),
        "the product alone": lambda: ops.matmul(x.view(-1, k), w.T),
    }
    fused: Calls = {"all_gather_matmul": lambda: peer.call("all_gather_matmul", x[0], w)}
    return Column((m, n, k), 4 * m * n * k, measure(fused, x @ w.T) | measure(alone, None))


def against_peers(m: int, n: int, k: int) -> dict[str, Column]:
    """The two products of an MLP with `m` tokens, whose width `n` is cut among the ranks."""
    ranks, name, fused = dist.get_world_size(), dist.group.WORLD.group_name, torch.ops.symm_mem
    x, up, h, down = (
        normal(m // ranks, k),
        normal(n // ranks, k),
        normal(m, n // ranks),
        normal(k, n // ranks),
    )

    def gathered(part: Tensor) -> Tensor:
        whole = part.new_empty(m, k)
        dist.all_gather_into_tensor(whole, part)
        return whole

    def scattered(whole: Tensor) -> Tensor:
        part = whole.new_empty(m // ranks, k)
        dist.reduce_scatter_tensor(part, whole)
        return part

    def reduced(whole: Tensor) -> Tensor:
        dist.all_reduce(whole)
        return whole

    contests: dict[str, Calls] = {
        "all_gather_matmul": {
            "NCCL": lambda: gathered(x) @ up.T,
            "PyTorch, fused": lambda: fused.fused_all_gather_matmul(x, [up.T], 0, name)[1][0],
            "tkc": lambda: ops.all_gather_matmul(x, up),
        },
        "matmul_reduce_scatter": {
            "NCCL": lambda: scattered(h @ down.T),
            "PyTorch, fused": lambda: fused.fused_matmul_reduce_scatter(h, down.T, "sum", 0, name),
            "tkc": lambda: ops.matmul_reduce_scatter(h, down),
        },
        "matmul_all_reduce": {
            "NCCL": lambda: reduced(h @ down.T),
            "tkc": lambda: ops.matmul_all_reduce(h, down),
        },
        "all_reduce": {"NCCL": lambda: reduced(x.clone()), "tkc": lambda: ops.all_reduce(x)},
    }
    return {title: Column((m, n, k), 0, measure(calls, calls["NCCL"]())) for title, calls in contests.items()}


def main() -> int:
    require_gpu()
    if "RANK" not in os.environ:
        alone = Table("One rank", ("M = N = K",), "matmul", [one_rank(side) for side in (4096, 8192)])
        columns = [slow_peer(8192, n, 4096) for n in (4096, 6144, 8192)]
        slow = Table("A peer in host memory", ("M", "N", "K"), "all_gather_matmul", columns, "us")
        return tables.report(describe_machine(), [alone, slow], None)

    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    ranks = dist.get_world_size()
    results = [against_peers(tokens * ranks, 3584 * ranks, 8192) for tokens in (16, 256, 2048)]
    made = [
        Table(f"{title}, {ranks} ranks", ("M", "N", "K"), "NCCL", [each[title] for each in results], "us")
        for title in results[0]
    ]
    status = tables.report(describe_machine(), made, None) if dist.get_rank() == 0 else 0
    dist.destroy_process_group()
    return status


if __name__ == "__main__":
    sys.exit(main())
