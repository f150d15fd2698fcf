#!/usr/bin/env python3
"""Races derived backward passes against their peers. It needs the Python package on PYTHONPATH.

    backward.py                      everything
    backward.py -k sequences gelu    the tables or cases that have these words

Each backward pass is timed alone, through autograd, and its gradients are checked. Processes first
compile side by side, and then take turns on the GPU. race.py describes the method. The exit status is 1 if
any result is wrong.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch._functorch.config

import race
import tables
from backward_cases import TABLES

Key = tuple[str, str]  # A table's title, and a case's name.


def share_turns(*given: object) -> None:
    global ALL_READY, TURN
    ALL_READY, TURN = given


def measure(keys: list[Key], rounds: int) -> dict[Key, dict[str, tables.Measurement]]:
    torch._functorch.config.donated_buffer = False  # Each graph's backward pass runs many times.
    try:
        entrants = {(title, name): TABLES[title].cases[name]() for title, name in keys}
        for each in entrants.values():
            race.race(each, race.Outputs(), rounds=1, launches=1, rest=0)
    finally:
        ALL_READY.wait()
    with TURN:
        return {
            key: race.race(each, race.Outputs(), rounds, launches=3, rest=1) for key, each in entrants.items()
        }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-k", nargs="+", default=[""], metavar="WORD")
    parser.add_argument("--jobs", type=int, default=min(16, os.cpu_count() or 1))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    everything = [(title, name) for title, table in TABLES.items() for name in table.cases]
    keys = [key for key in everything if any(word in " ".join(key) for word in options.k)]
    if not keys or options.jobs < 1:
        parser.error("no case matches" if not keys else "--jobs starts at 1")
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # A process that has opened the driver cannot fork.
    race.require_gpu()

    jobs, context = min(options.jobs, len(keys)), multiprocessing.get_context("fork")
    with ProcessPoolExecutor(jobs, context, share_turns, (context.Barrier(jobs), context.Lock())) as pool:
        shares = [pool.submit(measure, keys[job::jobs], options.rounds) for job in range(jobs)]
        found = {key: each for share in shares for key, each in share.result().items()}
    results = {
        title: tables.Table(title, ("case",), table.peer, unit="us") for title, table in TABLES.items()
    }
    for title, name in keys:
        results[title].columns.append(tables.Column((name,), 0, found[title, name]))
    return tables.report(race.describe_machine(), list(results.values()), options.json)


if __name__ == "__main__":
    sys.exit(main())
