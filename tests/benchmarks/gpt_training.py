"""What one rival of gpt.py does, in a process of its own."""

from __future__ import annotations

import argparse
import collections
import faulthandler
import functools
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from programs import ROOT

sys.path += [str(ROOT / "samples/gpt"), str(ROOT / "build/python")]
import train
from gpt_rival import plain_loss
from model import GPT, Config

SIZES = train.SIZES
VOCABULARY = 50304  # Rounded up, as in nanoGPT, so that PyTorch too has aligned logits.


@dataclass
class Outcome:
    losses: list[float]
    step_seconds: float
    host_seconds: float  # To queue a step on an idle GPU. It holds training back if it is the longer.
    peak_bytes: int
    kernel_microseconds: dict[str, float]


def read_words(files: list[Path], vocabulary: int) -> torch.Tensor:
    """A token for each word or mark, which needs no download."""
    words = re.findall(r" ?\w+|\s+|.", "".join(path.read_text() for path in files))
    ranks = {word: rank for rank, (word, _) in enumerate(collections.Counter(words).most_common())}
    return torch.tensor([min(ranks[word], vocabulary - 1) for word in words])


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


class Training:
    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name, self.options = name, options
        self.on_gpu = options.device == "cuda"
        config = Config(256 if options.size == "tiny" else VOCABULARY, *SIZES[options.size])
        torch.manual_seed(0)
        with torch.device(options.device):
            model = GPT(config)
        loss_of = model if name.startswith("tkc") else functools.partial(plain_loss, model)
        self.loss_of = torch.compile(loss_of, fullgraph=True) if name.endswith("compiled") else loss_of
        self.optimizer = train.make_optimizer(model)
        tokens = read_words(options.text, config.vocabulary).to(options.device)
        self.batches = train.batches(tokens, options.batch, config.context, seed=0)
        self.losses: list[torch.Tensor] = []

    def step(self) -> None:
        steps = self.options.steps
        rate = train.learning_rate(min(len(self.losses), steps), steps, 6e-4)
        self.losses.append(train.train_step(self.loss_of, self.optimizer, next(self.batches), rate))

    def idle_at(self) -> float:
        """Waits for the GPU, and gives the time."""
        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    def advance_to(self, steps: int) -> float:
        """Gives the seconds of a step."""
        count, start = steps - len(self.losses), self.idle_at()
        for _ in range(count):
            self.step()
        seconds = (self.idle_at() - start) / max(count, 1)
        print(
            f"{time.time() - self.options.started:4.0f} s  {self.name}: step {steps}, "
            f"loss {float(self.losses[-1]):.3f}, {1e3 * seconds:.2f} ms each",
            file=sys.stderr,
            flush=True,
        )
        return seconds

    def host_seconds(self) -> float:
        start = self.idle_at()
        self.step()
        return time.perf_counter() - start

    def finish(self) -> Outcome:
        steps = self.options.steps
        if self.on_gpu:
            torch.cuda.reset_peak_memory_stats()  # Compiling is not counted.
        self.advance_to(steps // 5)
        seconds = self.advance_to(steps)
        return Outcome(
            torch.stack(self.losses).tolist(),
            seconds,
            statistics.median(self.host_seconds() for _ in range(5)),
            torch.cuda.max_memory_allocated() if self.on_gpu else 0,
            profile(self.step) if self.options.profile and self.on_gpu else {},
        )


def compete(name: str, options: argparse.Namespace, referee: Connection) -> None:
    faulthandler.enable()
    faulthandler.dump_traceback_later(options.patience, exit=True)  # Shows where it is stuck.
    training = Training(name, options)
    training.advance_to(2)
    torch.cuda.empty_cache()
    faulthandler.cancel_dump_traceback_later()
    referee.send("ready")
    referee.recv()
    faulthandler.dump_traceback_later(options.patience, exit=True)
    referee.send(training.finish())
