#!/usr/bin/env python3
"""What a call from Python costs the host, beside Triton: cold, with an empty disk cache, and warm."""

from __future__ import annotations

import argparse
import functools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import race
from programs import ROOT

sys.path.append(str(ROOT / "build/python"))
import launch_rivals
import tkc

ADD = """
kernel add(x: bf16[N], y: bf16[N]) -> (out: bf16[N]) {
  grid n in tiles(N, 1024) { out[n] = x[n] + y[n] }
}
"""
CALLS_IN_A_BATCH = 100  # Too few to fill the driver's queue, so that no call waits for the GPU.
Call = Callable[[], Any]


def first_call(call: Call, expected: Tensor) -> float:
    """In milliseconds, until the result is there."""
    start = time.perf_counter()
    result = call()
    torch.cuda.synchronize()
    elapsed = time.perf_counter() - start
    torch.testing.assert_close(
        result[0] if isinstance(result, tuple) else result, expected, atol=0.05, rtol=0.02
    )
    return 1e3 * elapsed


def warm_calls(rivals: list[Call], rounds: int) -> list[float]:
    """The median microseconds of each."""
    times: list[list[float]] = [[] for _ in rivals]
    for _ in range(rounds):
        for call, own in zip(rivals, times):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS_IN_A_BATCH):
                call()
            own.append(1e6 * (time.perf_counter() - start) / CALLS_IN_A_BATCH)
    return list(map(statistics.median, times))


def show(case: str, unit: str, ours: float, theirs: float) -> None:
    print(f"| {case} | {ours:.1f} {unit} | {theirs:.1f} {unit} | {ours / theirs:.2f} |", flush=True)


def measure(rounds: int) -> None:
    x, a, q = race.normal(4096), race.normal(512, 512), race.normal(1, 4, 256, 128)
    y, b, k, v = map(torch.randn_like, (x, a, q, q))
    out, c, o, lse = *map(torch.empty_like, (x, a, q)), torch.empty(q.shape[:-1], device="cuda")
    # Each is read on its first call, which is timed.
    add = functools.cache(lambda: tkc.compile(ADD).add)
    matmul = functools.cache(lambda: tkc.load(ROOT / "samples/matmul.tk").matmul)
    attention = functools.cache(lambda: tkc.library("attention").attention)

    # The sum goes first, and so also pays for starting each compiler.
    cases: dict[str, tuple[Call, Call, Tensor]] = {
        "Sum": (lambda: add()(x, y), lambda: launch_rivals.add(x, y), x + y),
        "GEMM": (lambda: matmul()(a, b), lambda: launch_rivals.matmul(a, b), a @ b.T),
        "Attention": (
            lambda: attention()(q, k, v, CAUSAL=True),
            lambda: launch_rivals.attention(q, k, v),
            F.scaled_dot_product_attention(q, k, v, is_causal=True),
        ),
    }
    in_place: dict[str, list[Call]] = {
        "Sum": [lambda: add()(x, y, out=out), lambda: launch_rivals.add(x, y, out)],
        "GEMM": [lambda: matmul()(a, b, c=c), lambda: launch_rivals.matmul(a, b, c)],
        "Attention": [
            lambda: attention()(q, k, v, CAUSAL=True, o=o, lse=lse),
            lambda: launch_rivals.attention(q, k, v, o, lse),
        ],
    }
    torch.cuda.synchronize()
    print(f"{race.describe_machine()}, Triton {launch_rivals.triton.__version__}\n")
    print("| Call | tkc | Triton | Ratio |\n|---|---|---|---|")
    for name, (ours, theirs, expected) in cases.items():
        show(f"{name}, cold", "ms", first_call(ours, expected), first_call(theirs, expected))
    for name, rivals in in_place.items():
        show(f"{name}, warm", "us", *warm_calls(rivals, rounds))
    for name, (ours, theirs, _) in cases.items():
        show(f"{name}, warm, allocating its results", "us", *warm_calls([ours, theirs], rounds))

    # No two calls have the same length, so tkc has to plan each of them.
    whole = race.normal(16 * rounds * CALLS_IN_A_BATCH)
    views = [whole[:length] for length in range(len(whole), 0, -16)]
    changing = [functools.partial(on_next, function, iter(views)) for function in (add(), launch_rivals.add)]
    show("Sum, on a new shape each time", "us", *warm_calls(list(changing), rounds))


def on_next(function: Callable[[Tensor, Tensor], Tensor], tensors: Iterator[Tensor]) -> Tensor:
    x = next(tensors)
    return function(x, x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=31)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU, and a PyTorch built for CUDA")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TKC_CACHE_DIR=f"{folder}/tkc", TRITON_CACHE_DIR=f"{folder}/triton")
        measure(options.rounds)


if __name__ == "__main__":
    main()
