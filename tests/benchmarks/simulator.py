#!/usr/bin/env python3
"""Measures the simulator on hand-written kernels, with all of its checks on."""

from __future__ import annotations

import argparse
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "sim"))

import environment
from cuda_runtime import Simulator
from hand_written import Attention, build, run_gemm

GEMM_LIMIT_SECONDS = 3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, default=environment.DEFAULT_BUILD_DIR)
    arguments = parser.parse_args()
    nvcc = environment.find_tools(arguments.build_dir).nvcc or sys.exit("error: nvcc was not found")
    sim = Simulator(arguments.build_dir.resolve())
    hopper, ampere = build(nvcc, sim, "gemm"), build(nvcc, sim, "ampere_gemm", arch="80")
    forward, backward = build(nvcc, sim, "attention"), build(nvcc, sim, "attention_backward")
    attention = Attention(2, 512, 128, causal=False)

    def measure(name: str, run: Callable[[], None]) -> float:
        """The median over the three timings. It includes checking the result with NumPy."""
        times = []
        for seed in range(3):
            sim.reset(seed)
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{name:44}{statistics.median(times):7.2f} s{megabytes:7.0f} MB at the peak so far", flush=True)
        return statistics.median(times)

    seconds = measure("512^3 bf16 GEMM, TMA and wgmma", lambda: run_gemm(sim, hopper, 0, 512, 512, 512))
    measure("512^3 bf16 GEMM, cp.async and mma.sync", lambda: run_gemm(sim, ampere, 0, 512, 512, 512))
    measure("1024^3 bf16 GEMM, TMA and wgmma", lambda: run_gemm(sim, hopper, 0, 1024, 1024, 1024))
    measure("attention, 2 heads of 512 x 128, forward", lambda: attention.run_forward(sim, forward))
    measure("attention, 2 heads of 512 x 128, backward", lambda: attention.run_backward(sim, backward))
    if seconds > GEMM_LIMIT_SECONDS:
        print(f"error: the first GEMM must take at most {GEMM_LIMIT_SECONDS} s", file=sys.stderr)
    return int(seconds > GEMM_LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
