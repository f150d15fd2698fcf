#!/usr/bin/env python3
"""Times a training step of Llama-3.2-1B's shapes in `transformers`: stock with SDPA, and accelerated by tkc.

A step is the forward and the backward pass, in bf16, with no optimiser. All rivals start from the same random
weights and tokens. Each has a process of its own: they compile side by side, and are then timed in turn.
"""

from __future__ import annotations

import argparse
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch

from serving_cases import LLAMA_1B

NAMES = ["stock", "tkc", "stock compiled", "tkc compiled"]
LOSS_TOLERANCE, GRADIENT_TOLERANCE = 0.002, 0.05
SMALL = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
SMALL |= {"num_key_value_heads": 2}


@dataclass
class Outcome:
    step_seconds: float
    host_seconds: float
    peak_bytes: int
    loss: float
    gradient: list[float]  # Of the first norm's weight, which has passed through every layer.
    kernel_microseconds: dict[str, float]


def make_model(name: str, options: argparse.Namespace) -> Any:
    from transformers import AutoModelForCausalLM, LlamaConfig

    import tkc.transformers

    shapes = LLAMA_1B | {"num_hidden_layers": options.layers} | (SMALL if options.device == "cpu" else {})
    config = LlamaConfig(**shapes, max_position_embeddings=options.length)
    with torch.device(options.device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="sdpa")
    return tkc.transformers.accelerate(model) if "tkc" in name else model


def compete(name: str, options: argparse.Namespace, ready: Any, turn: Any) -> Outcome:
    try:
        torch.manual_seed(0)
        model = make_model(name, options).train()
        tokens = torch.randint(
            model.config.vocab_size, (options.batch, options.length), device=options.device
        )
        batch = {"input_ids": tokens, "labels": tokens}
        if options.padded:
            batch["attention_mask"] = torch.ones_like(tokens)
            batch["attention_mask"][0, -options.length // 8 :] = 0
            batch["labels"] = tokens.where(batch["attention_mask"].bool(), -100)
        forward = torch.compile(model) if "compiled" in name else model

        def step() -> torch.Tensor:
            model.zero_grad()
            loss = forward(**batch).loss
            loss.backward()
            return loss.detach()

        step()
        synchronize(options)
        torch.cuda.empty_cache()  # The others need room too.
    except BaseException:
        ready.abort()
        raise
    ready.wait()
    with turn:
        loss = step()
        gradient = model.model.layers[0].input_layernorm.weight.grad.tolist()
        return Outcome(*measure(step, options), loss.item(), gradient, profile(step, options))


def synchronize(options: argparse.Namespace) -> None:
    if options.device == "cuda":
        torch.cuda.synchronize()


def measure(step: Any, options: argparse.Namespace) -> tuple[float, float, int]:
    """The medians of a step's time and of the host's part in it, and the peak of memory."""
    if options.device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    wholes, hosts = [], []
    for _ in range(options.steps):
        synchronize(options)
        start = time.perf_counter()
        step()
        hosts.append(time.perf_counter() - start)
        synchronize(options)
        wholes.append(time.perf_counter() - start)
    peak = torch.cuda.max_memory_allocated() if options.device == "cuda" else 0
    return statistics.median(wholes), statistics.median(hosts), peak


def profile(step: Any, options: argparse.Namespace) -> dict[str, float]:
    if not options.profile or options.device != "cuda":
        return {}
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        step()
        synchronize(options)
    times = sorted(((each.device_time_total, each.key) for each in profiler.key_averages()), reverse=True)
    return {name: microseconds for microseconds, name in times[: options.profile]}


def report(outcomes: dict[str, Outcome], options: argparse.Namespace) -> bool:
    """Gives whether every rival's loss and gradient agree with those of the first."""
    device = torch.cuda.get_device_name() if options.device == "cuda" else "CPU, small shapes"
    shape = f"{options.layers} layers; {options.batch} x {options.length}"
    print(f"{device}; PyTorch {torch.__version__}; {shape}\n")
    print("| | Step, ms | Host, ms | Peak GiB | Loss | Gradient's error |\n" + "|---" * 6 + "|")
    first, agree = next(iter(outcomes.values())), True
    for name, each in outcomes.items():
        found, expected = torch.tensor([each.gradient, first.gradient])
        error = float((found - expected).norm() / expected.norm())
        agree &= abs(each.loss / first.loss - 1) < LOSS_TOLERANCE and error < GRADIENT_TOLERANCE
        print(
            f"| {name} | {1e3 * each.step_seconds:.2f} | {1e3 * each.host_seconds:.1f} "
            f"| {each.peak_bytes / 2**30:.2f} | {each.loss:.4f} | {error:.2%} |"
        )
    for peer, name in NAMES[:2], NAMES[2:]:
        if (ours := outcomes.get(name)) and (theirs := outcomes.get(peer)):
            memory = (
                f", in {ours.peak_bytes / theirs.peak_bytes:.3f} of the memory" if ours.peak_bytes else ""
            )
            print(
                f"\n{name} is {theirs.step_seconds / ours.step_seconds:.3f} times as fast as {peer}{memory}"
            )
    for name, each in outcomes.items():
        if each.kernel_microseconds:
            print(f"\n{name}: microseconds in a step")
        for kernel, microseconds in each.kernel_microseconds.items():
            print(f"{microseconds:8.0f}  {kernel[:110]}")
    return agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--layers", type=int, default=LLAMA_1B["num_hidden_layers"])
    add("--length", type=int, default=4096)
    add("--batch", type=int, default=1)
    add("--steps", type=int, default=10)
    add("--padded", action="store_true", help="passes a mask, which hides the end of the first sequence")
    add("--no-compile", action="store_true", help="leaves out the pair under torch.compile")
    add("--profile", type=int, default=0, metavar="N", help="lists each rival's N longest kernels")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="the CPU only tries the benchmark out")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU, and a PyTorch built for CUDA")

    names, context = NAMES[:2] if options.no_compile else NAMES, multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(names), context) as pool:
        ready, turn = manager.Barrier(len(names)), manager.Lock()
        running = {name: pool.submit(compete, name, options, ready, turn) for name in names}
        for name, each in running.items():
            if failure := each.exception():
                print(f"FAILED: {name}: {failure.__cause__ or failure}", file=sys.stderr)
    if any(each.exception() for each in running.values()):
        return 1
    return 0 if report({name: each.result() for name, each in running.items()}, options) else 1


if __name__ == "__main__":
    sys.exit(main())
