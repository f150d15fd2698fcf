#!/usr/bin/env python3
"""Trains GPT-2 124M with the sample's kernels and in plain PyTorch, each eagerly and under torch.compile.

All four start from the same weights and see the same batches. Each has a process of its own, so that they
compile side by side and their peak memory is their own. For timing, they take turns on the GPU,
which they need to themselves, with about 60 GiB for all four.
"""

from __future__ import annotations

import argparse
import collections
import faulthandler
import functools
import json
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from threading import Barrier

import torch

from programs import ROOT

sys.path += [str(ROOT / "samples/gpt"), str(ROOT / "build/python")]
import train
from gpt_rival import plain_loss
from model import GPT, Config

NAMES = ["PyTorch", "tkc", "PyTorch compiled", "tkc compiled"]
VOCABULARY = 50304  # Rounded up, as in nanoGPT, so that PyTorch too has aligned logits.
STEPS_IN_A_TURN = 8
# The curves are compared as means of this many steps, which may differ by this share.
WINDOW, TOLERANCE = 10, 0.02


@dataclass
class Outcome:
    losses: list[float]
    step_seconds: float
    peak_bytes: int
    kernel_microseconds: dict[str, float] = field(default_factory=dict)


def read_words(files: list[Path]) -> torch.Tensor:
    """A token for each word or mark, which needs no download."""
    words = re.findall(r" ?\w+|\s+|.", "".join(path.read_text() for path in files))
    ranks = {word: rank for rank, (word, _) in enumerate(collections.Counter(words).most_common())}
    return torch.tensor([min(ranks[word], VOCABULARY - 1) for word in words])


def profile(step: Callable[[], object], steps: int = 2) -> dict[str, float]:
    """A kernel that starts early waits for the one before it, and counts only from that one's end."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
    kernels = [event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    times: dict[str, float] = collections.defaultdict(float)
    end = 0.0
    for kernel in sorted(kernels, key=lambda event: event.time_range.end):
        times[kernel.name] += (kernel.time_range.end - max(kernel.time_range.start, end)) / steps
        end = kernel.time_range.end
    return dict(sorted(times.items(), key=lambda item: -item[1]))


def compete(index: int, options: argparse.Namespace, together: Barrier, folder: Path) -> None:
    faulthandler.dump_traceback_later(options.patience, exit=True)  # Shows where it is stuck.
    outcome = measure(options.rivals[index], options, together)
    (folder / str(index)).write_text(json.dumps(asdict(outcome)))


def measure(name: str, options: argparse.Namespace, together: Barrier) -> Outcome:
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = GPT(Config(VOCABULARY))
    loss_of = model if name.startswith("tkc") else functools.partial(plain_loss, model)
    loss_of = torch.compile(loss_of, fullgraph=True) if name.endswith("compiled") else loss_of
    optimizer = train.make_optimizer(model)
    batches = train.batches(read_words(options.text).cuda(), options.batch, model.config.context, seed=0)
    losses: list[torch.Tensor] = []

    def step() -> None:
        rate = train.learning_rate(min(len(losses), options.steps), options.steps, 6e-4)
        losses.append(train.train_step(loss_of, optimizer, next(batches), rate))

    step()
    step()
    torch.cuda.synchronize()
    print(f"{name} is ready after {time.time() - options.started:.0f} s", file=sys.stderr, flush=True)
    torch.cuda.reset_peak_memory_stats()  # Compiling is not counted.
    while len(losses) < options.steps and not name.endswith("compiled"):
        step()
    torch.cuda.synchronize()

    seconds, kernels = [], {}
    for whose in options.rivals * options.rounds:
        together.wait()
        if whose != name:
            continue
        step()  # The host gets ahead of the GPU, as it is in a long run.
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(STEPS_IN_A_TURN):
            step()
        end.record()
        end.synchronize()
        seconds.append(start.elapsed_time(end) / 1000 / STEPS_IN_A_TURN)
        if options.profile and len(seconds) == options.rounds:
            kernels = profile(step)
    curve = torch.stack(losses[: options.steps]).tolist()
    return Outcome(curve, statistics.median(seconds), torch.cuda.max_memory_allocated(), kernels)


def largest_gap(ours: list[float], theirs: list[float]) -> float:
    """Between the two curves, as a share of the second."""
    count = min(len(ours), len(theirs))
    sums = torch.tensor([ours[:count], theirs[:count]]).unfold(1, min(WINDOW, count), 1).sum(2)
    return float((sums[0] / sums[1] - 1).abs().max())


def report(outcomes: dict[str, Outcome], options: argparse.Namespace) -> bool:
    """Gives whether all the curves agree with the first."""
    first = next(iter(outcomes.values()))
    print(f"{torch.cuda.get_device_name()}; PyTorch {torch.__version__}; batches of {options.batch} x 1024\n")
    print(
        "| | Tokens/s | Speed | Peak GiB | Steps | First loss | Last loss | Largest gap |\n"
        + "|---" * 8
        + "|"
    )
    for name, each in outcomes.items():
        print(
            f"| {name} | {options.batch * 1024 / each.step_seconds:,.0f} "
            f"| {first.step_seconds / each.step_seconds:.3f} "
            f"| {each.peak_bytes / 2**30:.2f} | {len(each.losses)} | {each.losses[0]:.3f} "
            f"| {statistics.mean(each.losses[-WINDOW:]):.3f} | {largest_gap(each.losses, first.losses):.2%} |"
        )
    for name, each in outcomes.items():
        if each.kernel_microseconds:
            print(f"\n{name}: microseconds in a step, {sum(each.kernel_microseconds.values()):.0f} in all")
        for kernel, microseconds in list(each.kernel_microseconds.items())[: options.profile]:
            print(f"{microseconds:8.0f}  {kernel[:90]}")
    return all(largest_gap(each.losses, first.losses) < TOLERANCE for each in outcomes.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    sources = sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("compiler/**/*.cpp")])
    parser.add_argument(
        "--text", type=Path, nargs="+", default=sources, help="default: tkc's docs and sources"
    )
    parser.add_argument("--rivals", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--steps", type=int, default=200, help="of the eager loss curves")
    parser.add_argument("--patience", type=float, default=600, help="seconds, after which a rival is stuck")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--profile", type=int, default=0, metavar="N", help="lists each rival's N longest kernels"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="for the curves and all measurements")
    options = parser.parse_args(namespace=argparse.Namespace(started=time.time()))
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU, and a PyTorch built for CUDA")

    together = torch.multiprocessing.get_context("spawn").Barrier(len(options.rivals))
    with tempfile.TemporaryDirectory() as folder:
        # If one fails, this stops the others and says why.
        torch.multiprocessing.spawn(compete, (options, together, Path(folder)), len(options.rivals))
        outcomes = {
            name: Outcome(**json.loads(Path(folder, str(index)).read_text()))
            for index, name in enumerate(options.rivals)
        }
    if options.json:
        options.json.write_text(json.dumps({name: asdict(each) for name, each in outcomes.items()}))
    return 0 if report(outcomes, options) else 1


if __name__ == "__main__":
    sys.exit(main())
