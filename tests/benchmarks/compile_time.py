#!/usr/bin/env python3
"""Measures tkc itself: the time and peak memory from .tk to CUDA, and the interpreter's speed."""

from __future__ import annotations

import argparse
import os
import statistics
import sys
from pathlib import Path

from programs import CONFORMANCE, ROOT, BuildFailed, Program, run_tkc

ATTENTION = (("F", "bf16"), ("D", "128"), ("CAUSAL", "True"))
MATMUL = Program("matmul", CONFORMANCE / "gemm/matmul.tk", "matmul")
PROGRAMS = [
    MATMUL,
    Program("attention", CONFORMANCE / "attention/forward.tk", "attention", ATTENTION),
    Program("attention backward", CONFORMANCE / "attention/backward.tk", "attention_backward", ATTENTION),
]

# A child's peak memory starts from its parent's size, so a small process must stand between this one,
# which may hold PyTorch, and tkc.
MEASURE = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(time.perf_counter() - start, usage.ru_maxrss)
sys.exit(status != 0)
"""


def measure(command: list[str]) -> tuple[float, float]:
    """The whole process's wall-clock milliseconds, and its peak resident megabytes."""
    seconds, kibibytes = run_tkc([sys.executable, "-SIc", MEASURE, *command]).stdout.split()
    return 1000 * float(seconds), int(kibibytes) * 1024 / 1e6


def report(tkc: Path, arch: str, repeats: int, interpreter: bool) -> int:
    """Prints the medians, and gives the exit status."""
    if not tkc.is_file():
        print(f"{tkc} is missing; run ./dev build", file=sys.stderr)
        return 1
    commands = {f"{program.name} to CUDA": program.arguments(arch) for program in PROGRAMS}
    if interpreter:
        sizes = ["-D", "M=1024", "-D", "N=1024", "-D", "K=1024"]
        commands["1024^3 matmul, interpreted"] = ["run", str(MATMUL.source), "--on", "ref", *sizes]
    print(f"tkc for {arch}, with every tune choice, on {len(os.sched_getaffinity(0))} cores")
    status = 0
    for name, arguments in commands.items():
        try:
            runs = [measure([str(tkc), *arguments]) for _ in range(max(repeats, 1))]
        except BuildFailed as error:
            print(f"{name:<28}FAILED: {error}")
            status = 1
            continue
        milliseconds, megabytes = map(statistics.median, zip(*runs))
        print(f"{name:<28}{milliseconds:6.0f} ms {megabytes:5.0f} MB")
    return status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tkc", type=Path, default=ROOT / "build/bin/tkc", metavar="PATH")
    parser.add_argument("--arch", default="sm_90a")
    parser.add_argument("--repeats", type=int, default=5, metavar="N")
    options = parser.parse_args()
    return report(options.tkc, options.arch, options.repeats, interpreter=True)


if __name__ == "__main__":
    sys.exit(main())
