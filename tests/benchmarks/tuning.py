#!/usr/bin/env python3
"""Compares the compiler's own pick with the best that `tkc tune` finds, and times the tuning.

    tuning.py                                 the cases of gemm.py and attention.py
    tuning.py --shapes 4096 --passes          one GEMM shape
    tuning.py --shapes --passes forward --head-sizes 128 --lengths 4096

The cache starts empty, so the first case of each program pays for all its compilations. Nothing is saved.
The best is the fastest trial, even if it gains too little to be kept. The exit status is 1 if a candidate is
rejected.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import attention
import gemm
from programs import ROOT

# A name, tkc's arguments, and the extents of each case.
Group = tuple[str, list[str], list[dict[str, int]]]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tkc", default=ROOT / "build/bin/tkc", metavar="PATH")
    parser.add_argument("--shapes", type=gemm.parse_shape, nargs="*", default=gemm.SHAPES, metavar="MxNxK")
    parser.add_argument("--passes", nargs="*", choices=attention.KERNELS, default=list(attention.KERNELS))
    parser.add_argument("--head-sizes", nargs="+", type=int, default=[64, 128], metavar="D")
    parser.add_argument("--masks", nargs="+", choices=["full", "causal"], default=["full", "causal"])
    parser.add_argument("--lengths", nargs="+", type=int, default=[1024, 4096, 16384], metavar="N")
    parser.add_argument("--json", type=Path, help="a file for every trial")
    return parser.parse_args()


def groups(options: argparse.Namespace) -> Iterator[Group]:
    if options.shapes:
        yield "matmul", [str(gemm.PLAIN.source)], [dict(zip("MNK", shape)) for shape in options.shapes]
    for direction, d, mask in itertools.product(options.passes, options.head_sizes, options.masks):
        heads = max(attention.HIDDEN // d, 1)
        arguments = [str(ROOT / "stdlib/attention.tk"), "--kernel", attention.KERNELS[direction]]
        arguments += ["-DF=bf16", f"-DD={d}", f"-DCAUSAL={mask == 'causal'}", f"-DH={heads}", f"-DHK={heads}"]
        cases = [{"NQ": n, "NK": n, "B": max(attention.TOKENS // n, 1)} for n in options.lengths]
        yield f"{direction} D={d} {mask}", arguments, cases


def main() -> int:
    options = parse_options()
    speeds, reports, status = [], [], 0
    print(f"{'':52}{'untuned':>9}{'best':>9}{'speed':>7}{'timed':>7}{'s':>6}  kept")
    with tempfile.TemporaryDirectory() as cache:
        for name, arguments, cases in groups(options):
            texts = [",".join(f"{extent}={size}" for extent, size in case.items()) for case in cases]
            command = [
                options.tkc,
                "tune",
                *arguments,
                "--dry-run",
                "--json",
                *(f"--case={t}" for t in texts),
            ]
            variables = os.environ | {"TKC_CACHE_DIR": cache}
            with tempfile.TemporaryFile("w+") as log:
                with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=log) as tuner:
                    for text, line in zip(texts, tuner.stdout or []):
                        report = json.loads(line)
                        reports.append(report)
                        best = report["trials"][0]["us"]
                        speeds.append(best / report["untuned_us"])
                        kept = report["entry"]["choice"] | report["entry"]["hints"]
                        print(
                            f"{name:24}{text:28}{report['untuned_us']:9.1f}{best:9.1f}{speeds[-1]:7.3f}"
                            f"{len(report['trials']):7}{report['seconds']:6.1f} ",
                            *(f"{key}={value}" for key, value in kept.items()),
                            flush=True,
                        )
                        if options.json:
                            options.json.write_text(json.dumps(reports))
                log.seek(0)
                messages = log.read()
            if tuner.returncode != 0 or "[tune-" in messages:
                print(messages, file=sys.stderr)
                status = 1
    if speeds:
        mean = statistics.geometric_mean(speeds)
        print(f"\n{reports[0]['entry']['card']}, {os.cpu_count()} cores. Times are in microseconds.")
        print(
            f"Untuned, {len(speeds)} cases reach {mean:.3f} of the best speed; the worst, {min(speeds):.3f}."
        )
    return status


if __name__ == "__main__":
    sys.exit(main())
