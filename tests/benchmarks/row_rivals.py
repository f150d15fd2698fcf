"""The workloads of rows.py: each one's tensors, its definition in PyTorch, and how to call our kernels."""

from __future__ import annotations

import functools
import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import race
from programs import Program
from race import DEVICE, MakeRival, Outputs, Rival, normal
from tables import Measurement

TOLERANCE, LAUNCHES, REST = 1e-2, 6, 1.0
EPS, DROPOUT = 1e-5, 0.1
HEADS, KV_HEADS, HEAD_SIZE, TOKENS = 32, 8, 128, 4096


@dataclass
class Call:
    arguments: Sequence[Any]  # Parameters, then results.
    results: Sequence[Tensor]  # Those that the definition gives.
    restore: Callable[[], object] | None = None  # Puts back an input that the kernel overwrites.


@dataclass
class Workload:
    bytes: int
    inputs: Sequence[Tensor]
    define: Callable[..., Sequence[Tensor]]
    call: Callable[..., Call]  # From the name of the table's row, and tensors for the results.
    # Where `define` draws at random: what is expected, given the draws that the results show.
    expect: Callable[..., Sequence[Tensor]] | None = None

    @functools.cached_property
    def expected(self) -> Sequence[Tensor]:
        return self.define(*self.inputs)

    @functools.cached_property
    def outputs(self) -> Outputs:
        return Outputs(*((result.shape, result.dtype) for result in self.expected))

    def check(self, results: Sequence[Tensor]) -> str | None:
        for index, wanted in enumerate(self.expect(*results) if self.expect else self.expected):
            error = float(torch.dist(results[index].float(), wanted.float()) / wanted.float().norm())
            if not error <= TOLERANCE:
                return f"result {index} has relative error {error:.3g}"
        return None

    def rival(self, program: Program, library: Path | None) -> MakeRival:
        def make() -> Rival:
            call = self.call(program.name, *self.outputs.tensors)

            def check(_: Sequence[Tensor]) -> str | None:
                if call.restore:
                    call.restore()
                    rival.launch()
                return self.check(call.results)

            rival = race.compiled_rival(program, library, call.arguments, Outputs(), check)
            return rival

        return make

    def copy(self) -> Rival:
        source = normal(self.bytes // 4)
        target = torch.empty_like(source)
        return Rival(lambda: [target.copy_(source)], lambda _: None if target.equal(source) else "it differs")

    def peer(self) -> Rival:
        torch.compiler.reset()  # Each shape gets its own kernels, however many came before.
        compiled = torch.compile(self.define, dynamic=False)
        return Rival(lambda: compiled(*self.inputs), self.check)

    def race(self, ours: dict[str, MakeRival], with_peer: bool, rounds: int) -> dict[str, Measurement]:
        peers = {"torch.compile": self.peer} if with_peer else {}
        return race.race({"copy": self.copy} | ours | peers, self.outputs, rounds, LAUNCHES, REST)


def rows_of(megabytes: int, width: int) -> Tensor:
    return normal((megabytes << 20) // (2 * width), width)


def per_row(x: Tensor) -> Tensor:
    return torch.empty(len(x), device=DEVICE)


def softmax(megabytes: int, width: int) -> Workload:
    x = rows_of(megabytes, width)
    return Workload(2 * x.nbytes, [x], lambda x: [x.softmax(-1)], lambda _, y: Call([x, y], [y]))


def softmax_backward(megabytes: int, width: int) -> Workload:
    y, dy = rows_of(megabytes, width).softmax(-1), rows_of(megabytes, width)

    def define(y: Tensor, dy: Tensor) -> list[Tensor]:
        return [(y * (dy - (y.float() * dy).sum(-1, keepdim=True))).to(y.dtype)]

    return Workload(3 * y.nbytes, [y, dy], define, lambda _, dx: Call([y, dy, dx], [dx]))


def layer_norm(megabytes: int, width: int) -> Workload:
    x, weight, bias = rows_of(megabytes, width), normal(width), normal(width)

    def call(row: str, y: Tensor) -> Call:
        scalars = [EPS] if row == "plain" else [0.0, EPS]
        return Call([x, weight, bias, *scalars, y, per_row(x), per_row(x)], [y])

    def define(x: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
        return [functional.layer_norm(x, (width,), weight, bias, EPS)]

    return Workload(2 * x.nbytes, [x, weight, bias], define, call)


def rms_norm(megabytes: int, width: int) -> Workload:
    x, weight = rows_of(megabytes, width), normal(width)
    return Workload(
        2 * x.nbytes,
        [x, weight],
        lambda x, weight: [functional.rms_norm(x, (width,), weight, EPS)],
        lambda _, y: Call([x, weight, 0.0, EPS, y, per_row(x)], [y]),
    )


def layer_norm_with_dropout(megabytes: int, width: int) -> Workload:
    x, residual = rows_of(megabytes, width), rows_of(megabytes, width)
    weight, bias, seed = normal(width), normal(width), torch.tensor([7], device=DEVICE)

    def define(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
        z = residual + functional.dropout(x, DROPOUT)
        return [z, functional.layer_norm(z, (width,), weight, bias, EPS)]

    def expect(z: Tensor, _: Tensor) -> list[Tensor]:
        whole = residual + x / (1 - DROPOUT)
        dropped = (z - residual).abs() < (z - whole).abs()
        if abs(float(dropped.float().mean()) - DROPOUT) < 0.005:
            whole = torch.where(dropped, residual, whole)
        else:
            whole.fill_(torch.nan)
        return [whole, functional.layer_norm(whole, (width,), weight, bias, EPS)]

    def call(_: str, z: Tensor, y: Tensor) -> Call:
        return Call([x, weight, bias, residual, z, seed, DROPOUT, EPS, y, per_row(x), per_row(x)], [z, y])

    return Workload(4 * x.nbytes, [x, residual, weight, bias], define, call, expect)


def norm_backward(centred: bool, megabytes: int, width: int) -> Workload:
    x, dy, weight = rows_of(megabytes, width), rows_of(megabytes, width), normal(width)
    mu = x.float().mean(-1) * centred
    rstd = ((x - mu[:, None]).square().mean(-1) + EPS).rsqrt()

    def define(x: Tensor, dy: Tensor, weight: Tensor) -> list[Tensor]:
        leaves = [t.float().requires_grad_() for t in (x, weight, weight)[: 2 + centred]]
        norm: Callable[..., Tensor] = functional.layer_norm if centred else functional.rms_norm
        gradients = torch.autograd.grad(norm(leaves[0], (width,), *leaves[1:], eps=EPS), leaves, dy.float())
        return [gradient.to(x.dtype) for gradient in gradients]

    def call(row: str, dx: Tensor, *sums: Tensor) -> Call:
        results = [dx, *(tensor.float() if row == "plain" else tensor for tensor in sums)]
        saved = [mu, rstd] if centred else [rstd]
        return Call([x, dy, weight, *saved, *([] if row == "plain" else [0.0]), *results], results)

    return Workload(3 * x.nbytes, [x, dy, weight], define, call)


def labelled(megabytes: int, width: int) -> tuple[Tensor, Tensor]:
    logits = rows_of(megabytes, width)
    return logits, torch.randint(width, (len(logits),), device=DEVICE)


def losses(logits: Tensor, targets: Tensor) -> list[Tensor]:
    return [functional.cross_entropy(logits.float(), targets, reduction="none")]


def loss_gradient(logits: Tensor, targets: Tensor, dloss: Tensor) -> list[Tensor]:
    leaf = logits.float().requires_grad_()
    return [torch.autograd.grad(losses(leaf, targets), leaf, dloss)[0].to(logits.dtype)]


def cross_entropy(megabytes: int, width: int) -> Workload:
    logits, targets = labelled(megabytes, width)

    def call(_: str, loss: Tensor) -> Call:
        return Call([logits, targets, loss, per_row(logits)], [loss])

    return Workload(logits.nbytes, [logits, targets], losses, call)


def cross_entropy_backward(megabytes: int, width: int) -> Workload:
    logits, targets = labelled(megabytes, width)
    lse, dloss = logits.float().logsumexp(-1), per_row(logits).normal_()

    def call(_: str, dlogits: Tensor) -> Call:
        return Call([logits, targets, lse, dloss, dlogits], [dlogits])

    return Workload(2 * logits.nbytes, [logits, targets, dloss], loss_gradient, call)


def cross_entropy_fused(megabytes: int, width: int) -> Workload:
    logits, targets = labelled(megabytes, width)
    dloss, overwritten = per_row(logits).normal_(), logits.clone()

    def define(logits: Tensor, targets: Tensor, dloss: Tensor) -> list[Tensor]:
        return loss_gradient(logits, targets, dloss) + losses(logits, targets)

    def call(_: str, __: Tensor, loss: Tensor) -> Call:
        return Call(
            [overwritten, targets, dloss, loss], [overwritten, loss], lambda: overwritten.copy_(logits)
        )

    return Workload(2 * logits.nbytes, [logits, targets, dloss], define, call)


def rotary(megabytes: int, d: int) -> Workload:
    x = rows_of(megabytes, d).view(-1, HEADS, TOKENS // 2, d)
    exponents = torch.arange(d // 2, device=DEVICE) / (d // 2)
    angles = torch.arange(x.shape[2], device=DEVICE)[:, None] * 10000**-exponents
    cosines, sines, overwritten = angles.cos(), angles.sin(), x.clone()

    def define(x: Tensor, cosines: Tensor, sines: Tensor) -> list[Tensor]:
        low, high = x.chunk(2, -1)
        return [torch.cat((low * cosines - high * sines, high * cosines + low * sines), -1).to(x.dtype)]

    def call(row: str, y: Tensor) -> Call:
        if row == "plain":
            return Call([overwritten, cosines, sines], [overwritten], lambda: overwritten.copy_(x))
        return Call([x, cosines, sines, y], [y])

    return Workload(2 * x.nbytes, [x, cosines, sines], define, call)


def paged_decode(batch: int, length: int, page: int) -> Workload:
    pages = batch * length // page
    q, k, v = normal(batch, HEADS, HEAD_SIZE), *(normal(pages, page, KV_HEADS, HEAD_SIZE) for _ in range(2))
    table = torch.randperm(pages, dtype=torch.int32, device=DEVICE).view(batch, -1)
    lengths = torch.full((batch,), length, dtype=torch.int32, device=DEVICE)

    def define(q: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
        keys, values = (cache[table].flatten(1, 2).transpose(1, 2).float() for cache in (k, v))
        scores = q.float().view(batch, KV_HEADS, -1, HEAD_SIZE) @ keys.mT * HEAD_SIZE**-0.5
        return [(scores.softmax(-1) @ values).view_as(q).to(q.dtype)]

    def call(row: str, o: Tensor) -> Call:
        lse = [] if row == "plain" else [torch.empty(batch, HEADS, device=DEVICE)]
        return Call([q, k, v, table, lengths, None, o, *lse], [o])

    return Workload(k.nbytes + v.nbytes, [q, k, v], define, call)


WORKLOADS: dict[str, Callable[..., Workload]] = {
    "softmax": softmax,
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "layer_norm_with_dropout": layer_norm_with_dropout,
    "cross_entropy": cross_entropy,
    "softmax_backward": softmax_backward,
    "layer_norm_backward": functools.partial(norm_backward, True),
    "rms_norm_backward": functools.partial(norm_backward, False),
    "cross_entropy_backward": cross_entropy_backward,
    "cross_entropy_fused": cross_entropy_fused,
    "rotary": rotary,
    "paged_decode": paged_decode,
}


def compile_peer(case: tuple[str, tuple[int, ...]]) -> None:
    WORKLOADS[case[0]](*case[1]).peer().launch()


def compile_peers(cases: Sequence[tuple[str, tuple[int, ...]]]) -> None:
    """Fills torch.compile's cache on every core, since it takes seconds for each shape."""
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # Or each worker starts a pool of its own.
    workers = len(os.sched_getaffinity(0))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(compile_peer, cases))
