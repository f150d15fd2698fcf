"""Times rival kernels on the GPU, and checks everything that they compute.

Each launch is timed by its own pair of events, after L2 has been flushed, with the host queued ahead so
that its costs stay out. The card's clock follows its power draw, so rivals take turns in shuffled rounds,
and rest after each batch. A batch starts on poisoned outputs. The result is the median.
"""

from __future__ import annotations

import functools
import math
import random
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

import shared_library
from programs import Program
from tables import Measurement

DEVICE = "cuda"
FLUSH_BYTES = 256 << 20
GUARD_ELEMENTS = 1 << 16
LEAST_HEAD_START, MOST_HEAD_START = 3_000_000, 48_000_000  # GPU cycles.

# Says what is wrong with a rival's results, or gives None.
Check = Callable[[Sequence[Tensor]], str | None]


class Outputs:
    """Tensors for results, each followed by a guard that nothing may write."""

    def __init__(self, *layouts: tuple[Sequence[int], torch.dtype]) -> None:
        self.buffers = [
            torch.empty(math.prod(shape) + GUARD_ELEMENTS, dtype=dtype, device=DEVICE)
            for shape, dtype in layouts
        ]
        self.tensors = [
            buffer[:-GUARD_ELEMENTS].view(*shape) for buffer, (shape, _) in zip(self.buffers, layouts)
        ]

    def poison(self) -> None:
        for buffer in self.buffers:
            buffer.fill_(math.nan)

    def guards_are_intact(self) -> bool:
        return all(buffer[-GUARD_ELEMENTS:].isnan().all() for buffer in self.buffers)


@dataclass
class Rival:
    launch: Callable[[], Sequence[Tensor]]  # Queues the work, and gives its results.
    check: Check
    choice: str = ""
    workspace: Tensor | None = None  # Held for as long as `launch` may use its address.


# Called once, so that a rival which cannot be set up is one failed cell.
MakeRival = Callable[[], Rival]


def describe_machine() -> str:
    card = torch.cuda.get_device_properties(0)
    return (
        f"{card.name}, {card.multi_processor_count} SMs; PyTorch {torch.__version__}, "
        f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
    )


def require_gpu() -> None:
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU, and a PyTorch built for CUDA; --build-only needs neither")


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(*shape, dtype=dtype, device=DEVICE)


def compiled_rival(
    program: Program, library: Path | None, inputs: Sequence[Tensor | float], outputs: Outputs, check: Check
) -> Rival:
    if not library:
        raise RuntimeError("it was not built")
    kernel = shared_library.load(library, program.kernel)
    arguments = [*inputs, *outputs.tensors]
    plan = kernel(*arguments, plan_only=True)
    # From PyTorch's allocator, like the peers' own workspace.
    workspace = torch.empty(plan.workspace_bytes, dtype=torch.uint8, device=DEVICE)
    call = kernel.bind(
        *arguments, workspace=(workspace.data_ptr(), len(workspace)) if len(workspace) else None
    )

    def launch() -> Sequence[Tensor]:
        call()
        return outputs.tensors

    constants = re.findall(r"(\w+)=([^,\s]+)", plan.constants)
    choice = "x".join(value for name, value in constants if name not in dict(program.defines))
    return Rival(launch, check, f"general {choice}" if plan.general else choice, workspace)


@functools.cache
def flush_buffer() -> Tensor:
    return torch.empty(FLUSH_BYTES, dtype=torch.int8, device=DEVICE)


def time_batch(rival: Rival, launches: int, head_start: int) -> tuple[list[float], Sequence[Tensor], bool]:
    """Gives each launch's microseconds, the last one's results, and whether the host stayed ahead."""
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(launches)]
    flush, ahead = flush_buffer(), True
    torch.cuda._sleep(head_start)
    for start, end in events:
        flush.zero_()
        start.record()
        results = rival.launch()
        end.record()
        ahead = ahead and not start.query()
    torch.cuda.synchronize()
    return [1000 * start.elapsed_time(end) for start, end in events], results, ahead


def race(
    entrants: dict[str, MakeRival], outputs: Outputs, rounds: int, launches: int, rest: float
) -> dict[str, Measurement]:
    """After a batch of `launches`, the card idles `rest` times as long as they ran."""
    measurements = {name: Measurement() for name in entrants}
    rivals: dict[str, Rival] = {}
    for name, make in entrants.items():
        try:
            rival = make()
            rival.launch()  # Loads or compiles it.
        except Exception as error:
            measurements[name].fault = " ".join(str(error).split())[:300] or type(error).__name__
            continue
        try:
            torch.cuda.synchronize()
        except RuntimeError as error:  # A fault on the GPU ends the context, and so the run.
            raise RuntimeError(f"{name} faulted on the GPU") from error
        rivals[name], measurements[name].choice = rival, rival.choice

    times: dict[str, list[float]] = {name: [] for name in rivals}
    head_starts = dict.fromkeys(rivals, LEAST_HEAD_START)
    for _ in range(max(rounds, 1)):
        for name in random.sample(list(rivals), len(rivals)):
            outputs.poison()
            while True:
                batch, results, ahead = time_batch(rivals[name], launches, head_starts[name])
                if ahead or head_starts[name] >= MOST_HEAD_START:
                    break
                head_starts[name] *= 2
            times[name] += batch
            fault = (
                rivals[name].check(results) if outputs.guards_are_intact() else "it wrote past a result's end"
            )
            measurements[name].fault = measurements[name].fault or fault
            time.sleep(rest * sum(batch) / 1e6)

    for name in rivals:
        measurements[name].microseconds = statistics.median(times[name])
        if head_starts[name] >= MOST_HEAD_START:
            print(f"note: {name} holds up the host, so its times may include the host's", file=sys.stderr)
    return measurements
