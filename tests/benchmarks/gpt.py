#!/usr/bin/env python3
"""Trains GPT-2 124M with the sample's kernels and in plain PyTorch, each eagerly and under torch.compile.

All four start from the same weights and see the same batches. Each has a process of its own. They compile
side by side if the GPU has room, and give their memory back; then each trains alone, and ends.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import statistics
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from gpt_training import SIZES, Outcome, compete
from programs import ROOT

NAMES = ["PyTorch", "tkc", "PyTorch compiled", "tkc compiled"]
ROOM_FOR_ONE = 17 * 2**30  # Bytes; eager PyTorch needs the most.
# The curves are compared as means of this many steps, which may differ by this share.
WINDOW, TOLERANCE = 10, 0.02


class Rival:
    """Its process says when it is ready, waits for its turn, and then sends its outcome."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        context = multiprocessing.get_context("spawn")
        self.name, self.options = name, options
        self.pipe, other_end = context.Pipe()
        # No daemon, since torch.compile starts processes of its own.
        self.process = context.Process(target=compete, args=(name, options, other_end))
        self.process.start()
        other_end.close()
        self.deadline = time.monotonic() + options.patience

    def receive(self) -> Any:
        """None if it has failed or is stuck. It then has shown where, and is ended."""
        try:
            if self.pipe.poll(max(self.deadline + 10 - time.monotonic(), 0)):
                return self.pipe.recv()
        except (EOFError, ConnectionError):
            pass
        print(f"FAILED: {self.name} ended or stalled", file=sys.stderr, flush=True)
        self.stop()
        return None

    def train(self) -> Outcome | None:
        self.deadline = time.monotonic() + self.options.patience
        self.pipe.send("go")
        outcome: Outcome | None = self.receive()
        self.process.join(10)
        self.stop()
        return outcome

    def stop(self) -> None:
        self.process.kill()
        self.process.join(10)


def run_rivals(options: argparse.Namespace) -> dict[str, Outcome]:
    names, outcomes = options.rivals, {}
    together = (
        max(torch.cuda.mem_get_info()[0] // ROOM_FOR_ONE, 1) if options.device == "cuda" else len(names)
    )
    for first in range(0, len(names), together):
        rivals = [Rival(name, options) for name in names[first : first + together]]
        try:
            for rival in [each for each in rivals if each.receive()]:
                if outcome := rival.train():
                    outcomes[rival.name] = outcome
        finally:
            for rival in rivals:
                rival.stop()
    return outcomes


def largest_gap(ours: list[float], theirs: list[float]) -> float:
    """Between the two curves, as a share of the second."""
    sums = torch.tensor([ours, theirs]).unfold(1, min(WINDOW, len(ours)), 1).sum(2)
    return float((sums[0] / sums[1] - 1).abs().max())


def report(outcomes: dict[str, Outcome], options: argparse.Namespace) -> bool:
    """Gives whether all the curves agree with the first."""
    first, length = next(iter(outcomes.values())), SIZES[options.size][0]
    device = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    print(f"{device}; PyTorch {torch.__version__}; {options.steps} batches of {options.batch} x {length}\n")
    print("| | Tokens/s | Step, ms | Host, ms | Peak GiB | First loss | Last loss | Largest gap |")
    print("|---" * 8 + "|")
    for name, each in outcomes.items():
        print(
            f"| {name} | {options.batch * length / each.step_seconds:,.0f} | {1e3 * each.step_seconds:.2f} "
            f"| {1e3 * each.host_seconds:.1f} | {each.peak_bytes / 2**30:.2f} | {each.losses[0]:.3f} "
            f"| {statistics.mean(each.losses[-WINDOW:]):.3f} | {largest_gap(each.losses, first.losses):.2%} |"
        )
    for peer, name in NAMES[:2], NAMES[2:]:
        if (ours := outcomes.get(name)) and (theirs := outcomes.get(peer)):
            memory = (
                f", in {ours.peak_bytes / theirs.peak_bytes:.3f} of its memory" if ours.peak_bytes else ""
            )
            print(f"\n{name} has {theirs.step_seconds / ours.step_seconds:.3f} of {peer}'s speed{memory}")
    for name, each in outcomes.items():
        if each.kernel_microseconds:
            print(f"\n{name}: microseconds in a step, {sum(each.kernel_microseconds.values()):.0f} in all")
        for kernel, microseconds in list(each.kernel_microseconds.items())[: options.profile]:
            print(f"{microseconds:8.0f}  {kernel[:90]}")
    return all(largest_gap(each.losses, first.losses) < TOLERANCE for each in outcomes.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    sources = sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("compiler/**/*.cpp")])
    add("--text", type=Path, nargs="+", default=sources, help="default: tkc's docs and sources")
    add("--rivals", nargs="+", choices=NAMES, default=NAMES)
    add("--size", choices=SIZES, default="gpt2")
    add("--batch", type=int, default=16)
    add("--steps", type=int, default=200, help="at least 10; the last four fifths are timed")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="the CPU only tries the benchmark out")
    add("--patience", type=float, default=300, help="seconds to compile, and to train, before one is stuck")
    add("--profile", type=int, default=0, metavar="N", help="lists each rival's N longest kernels")
    add("--json", type=Path, metavar="FILE", help="for the curves and all measurements")
    options = parser.parse_args(namespace=argparse.Namespace(started=time.time()))
    if options.steps < 10:
        parser.error("--steps must be at least 10")
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU, and a PyTorch built for CUDA")

    outcomes = run_rivals(options)
    if options.json:
        options.json.write_text(json.dumps({name: asdict(each) for name, each in outcomes.items()}))
    return 0 if outcomes and report(outcomes, options) and len(outcomes) == len(options.rivals) else 1


if __name__ == "__main__":
    sys.exit(main())
