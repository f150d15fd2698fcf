"""One of several processes that run the operators across ranks, and compare them with their definitions.

torchrun --nproc-per-node 2 two_ranks.py cuda
RANK=0 WORLD_SIZE=2 python two_ranks.py cpu file:///tmp/store
"""

from __future__ import annotations

import os
import sys

import pytest
import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symmetric_memory
import torch.nn.functional as F

import tkc
from tkc import ops

DEVICE = sys.argv[1]
RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def normal(*shape):
    """Every process draws the same."""
    return torch.randn(shape).bfloat16().to(DEVICE)


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert (found.float() - expected).norm() <= 1e-2 * expected.norm()


def compare(operator, definition, *inputs, one_loss=False):
    """The inputs, and the result of `definition`, have an axis for the ranks."""
    own = [each[RANK].clone().requires_grad_() for each in inputs]
    whole = [each.float().requires_grad_() for each in inputs]
    found, expected = operator(*own), definition(*whole)
    gradient = normal(*expected.shape)
    assert_close(found, expected if one_loss else expected[RANK])
    found.backward(gradient if one_loss else gradient[RANK])
    expected.backward(gradient.float())
    for part, each in zip(own, whole):
        assert_close(part.grad, each.grad[RANK])


def products():
    x, w = normal(RANKS, 12 * RANKS, 40), normal(RANKS, 24, 40)
    compare(ops.all_reduce, lambda x: x.sum(0), x[:, :5, :3], one_loss=True)
    assert ops.all_reduce(torch.tensor(2**40 + 1, device=DEVICE)).item() == RANKS * (2**40 + 1)
    compare(ops.all_gather_matmul, lambda x, w: x.flatten(0, 1) @ w.mT, x, w)
    compare(ops.matmul_reduce_scatter, lambda x, w: (x @ w.mT).sum(0).unflatten(0, (RANKS, -1)), x, w)
    compare(ops.matmul_all_reduce, lambda x, w: (x @ w.mT).sum(0), x, w, one_loss=True)
    with pytest.raises(tkc.ArgumentError, match=r"needs a weight of shape \[N, 40\]"):
        ops.all_gather_matmul(x[0], w[0].T)


def attention():
    def definition(*parts):
        whole = (each.movedim(0, 2).flatten(2, 3) for each in parts)
        o = F.scaled_dot_product_attention(*whole, is_causal=True, enable_gqa=True)
        return o.unflatten(2, (RANKS, -1)).movedim(2, 0)

    inputs = (normal(RANKS, 1, heads, 20, 64) for heads in (2, 1, 1))
    compare(lambda q, k, v: ops.ring_attention(q, k, v, causal=True), definition, *inputs)


def experts():
    """Expert e multiplies by e + 1."""
    x, weights = normal(RANKS, 9, 16)[RANK], normal(RANKS, 9, 2)[RANK]
    chosen = torch.randint(-1, 3 * RANKS, (RANKS, 9, 2))[RANK].to(DEVICE)
    rows, starts, places = ops.expert_dispatch(x, chosen, experts_per_rank=3, capacity=18 * RANKS)
    for expert in range(3):
        rows[starts[expert] : starts[expert + 1]] *= 3 * RANK + expert + 1
    expected = x.float() * (weights.float() * (chosen + 1)).sum(1, keepdim=True)
    assert_close(ops.expert_combine(rows, places, weights), expected)
    with pytest.raises(tkc.GradientError, match="has no gradient"):
        ops.expert_combine(rows, places, weights.requires_grad_())


def graphs():
    """Each replay has new values, in a tensor that is symmetric and so is not copied."""
    x = symmetric_memory.empty(4096, dtype=torch.float32, device=DEVICE)
    step, wrong = torch.zeros(2, device=DEVICE)

    def call():
        x.copy_(step.add_(1) * (RANK + 1))
        wrong.add_((ops.all_reduce(x) != step * sum(range(RANKS + 1))).sum())

    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    for _ in range(1000):
        graph.replay()
    assert (step.item(), wrong.item()) == (1001, 0)
    tkc.group_of().check()


def failures():
    for message, lengths in (
        ("made another call", (8, 16)),
        ("rank 1 did not make the call in time", (8, None)),
    ):
        group = dist.new_group([0, 1])
        if RANK < 2:
            ops.all_reduce(torch.ones(8, device=DEVICE), group=group)
            torch.cuda.synchronize()
            tkc.group_of(group).timeout = 2
            if length := lengths[RANK]:
                ops.all_reduce(torch.ones(length, device=DEVICE), group=group)
                torch.cuda.synchronize()
                with pytest.raises(tkc.GroupError, match=message):
                    ops.all_reduce(torch.ones(length, device=DEVICE), group=group)
        dist.barrier()


def no_shared_memory():
    with pytest.raises(tkc.GroupError, match="the group shares none: its tensors are on the CPU"):
        tkc.library("parallel", group=dist.group.WORLD).all_reduce(torch.ones(8))


if DEVICE == "cuda":
    torch.cuda.set_device(RANK % torch.cuda.device_count())
dist.init_process_group("gloo", init_method=[*sys.argv, "env://"][2], rank=RANK, world_size=RANKS)
torch.manual_seed(0)
tkc.group_of().timeout = 60
assert tkc.group_of().shares_memory(torch.device(DEVICE)) == (DEVICE == "cuda")
for part in products, experts, *((graphs, failures) if DEVICE == "cuda" else (no_shared_memory,)), attention:
    part()
    print(f"rank {RANK}: {part.__name__} passed", flush=True)
dist.destroy_process_group()
