#!/usr/bin/env python3
"""Races the operators for serving, and a whole decode step of samples/llama, against their peers.

    serving.py                              everything
    serving.py --suites linear weights

Each rival is a CUDA graph, as it would be in a server. A product's graph goes through more weights than L2
holds, and its time is that of one product. Rivals take turns, and the result is the median. The exit status
is 1 if any result is wrong. It needs the `tkc` package, as with PYTHONPATH=build/python.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import race
import tables
from serving_cases import SUITES, Contest, Entrant


def compile_all(contests: list[Contest]) -> None:
    """Each file of the library compiles in a thread of its own. PyTorch's compiler has this one."""
    entrants = [(name, each) for contest in contests for name, each in contest.entrants.items()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        pending = [pool.submit(each.launch, 0) for name, each in entrants if name.startswith("tkc")]
        for name, each in entrants:
            if not name.startswith("tkc"):
                each.launch(0)
        for result in pending:
            result.result()


def fault_of(entrant: Entrant, found: torch.Tensor) -> str | None:
    expected = entrant.expected().float()
    error = float((found.float() - expected).norm() / expected.norm())
    return None if error <= entrant.tolerance else f"its error is {error:.3g} of the norm"


def measure(contest: Contest, rounds: int) -> dict[str, tables.Measurement]:
    graphs, results, times = {}, {}, {name: [] for name in contest.entrants}
    for name, entrant in contest.entrants.items():
        graphs[name] = graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(
            torch.cuda.Stream()
        ):  # `torch.cuda.graph` would also empty the allocator's cache.
            graph.capture_begin()
            results[name] = [entrant.launch(number) for number in range(contest.launches)][0]  # noqa: RUF015
            graph.capture_end()
    for _ in range(rounds):
        for name, graph in graphs.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            graph.replay()  # The host queues the next meanwhile.
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times[name].append(1000 * start.elapsed_time(end) / contest.launches)
            time.sleep(contest.rest * start.elapsed_time(end) / 500)
    return {
        name: tables.Measurement(statistics.median(times[name]), fault_of(entrant, results[name]))
        for name, entrant in contest.entrants.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--suites", nargs="+", choices=list(SUITES), default=list(SUITES))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also writes the measurements there")
    options = parser.parse_args()
    race.require_gpu()
    suites = {name: list(SUITES[name].contests()) for name in options.suites}
    compile_all([contest for contests in suites.values() for contest in contests])
    results = []
    for name, contests in suites.items():
        columns = [tables.Column(each.heading, 0, measure(each, options.rounds)) for each in contests]
        results.append(
            tables.Table(name, SUITES[name].heading, next(iter(contests[0].entrants)), columns, "us")
        )
    return tables.report(race.describe_machine(), results, options.json)


if __name__ == "__main__":
    sys.exit(main())
