#!/usr/bin/env python3
"""Races the library's sequence models and special products against their peers.

    library.py                              everything
    library.py --suites based fp8 --variant mine=based2.tk

    based, hedgehog, mamba2             ThunderKittens' times, as recorded on an H200
    linear_attention, gated_deltanet    flash-linear-attention, which `pip install fla-core` gives
    fft_conv                            torch.fft, in f32 since it has no bf16
    fp8                                 cuBLASLt
    fp8_block, grouped_fp8              DeepGEMM 2.6.1's speeds, as recorded on an H200
    fp8_attention                       FlashAttention-3's speeds, likewise
    grouped                             a dense cuBLAS product of the same work
    linear                              PyTorch, on the products of a GPT-2 MLP

"plain" is the program in tests/conformance. race.py describes the method. The exit status is 1 if any result
is wrong.
"""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import programs
import tables
from programs import CONFORMANCE, ROOT, Program

STDLIB, SEQUENCES = ROOT / "stdlib", CONFORMANCE / "sequence"
KITTENS, FLA = "ThunderKittens", "flash-linear-attention"


@dataclass(frozen=True)
class Contest:
    """One column of a table. `sizes` go to the function in library_cases.py that has the kernel's name."""

    kernel: str
    sizes: tuple[int, ...]
    constants: Mapping[str, object] = field(default_factory=dict)
    recorded: float | None = None  # The peer's microseconds, if it is not run.


@dataclass(frozen=True)
class Suite:
    file: str
    heading: tuple[str, ...]
    peer: str
    contests: list[Contest]
    plain: Path | None = None

    def racers(self, contest: Contest, options: argparse.Namespace) -> list[Program]:
        files = [Program("tkc", STDLIB / self.file), *([Program("plain", self.plain)] if self.plain else [])]
        racers = []
        for file in ([] if options.only_variants else files) + options.variants:
            typed = {"F": "bf16"} if f"kernel {contest.kernel}<F" in file.source.read_text() else {}
            racers.append(file.specialise(contest.kernel, **typed, **contest.constants))
        return [program for program in racers if program]


def recorded(kernel: str, file: str, microseconds: tuple[float, ...], **constants: object) -> Suite:
    lengths = zip((1024, 4096, 16384), microseconds)
    contests = [Contest(kernel, (16, 16, n), constants, time) for n, time in lengths]
    return Suite(file, ("B", "H", "N"), KITTENS, contests, SEQUENCES / f"{kernel}.tk")


def recurrences(kernel: str, *shapes: tuple[int, int, int, int, int]) -> Suite:
    contests = [Contest(kernel, shape, {"D": shape[-1], "DV": shape[-1]}) for shape in shapes]
    return Suite(f"{kernel}.tk", ("B", "N", "HK", "H", "D"), FLA, contests)


def product(kernel: str, sizes: tuple[int, ...], teraflops: float) -> Contest:
    return Contest(kernel, sizes, recorded=2 * math.prod(sizes[-3:]) / teraflops / 1e6)


def fp8_attention(d: int, causal: bool, teraflops: float) -> Contest:
    work = (2 if causal else 4) * TOKENS**2 * 2048
    return Contest("fp8_attention", (d, causal, TOKENS), {"D": d, "CAUSAL": causal}, work / teraflops / 1e6)


TOKENS, WIDTH = 16384, 768
CUBES = 4096, 8192
# DeepGEMM's TFLOP/s on each shape.
DEEPGEMM = {
    (4096, 4096, 4096): 1354,
    (8192, 8192, 8192): 1450,
    (4096, 7168, 16384): 1469,
    (4096, 7168, 2048): 1293,
    (128, 7168, 16384): 658,
    (64, 4096, 7168): 234,
}
GROUPED = {(8, 32768, 4096, 7168): 1395, (32, 65536, 7168, 2048): 1310, (64, 131072, 2048, 2048): 1297}
GROUPED_HEADING = "experts", "rows", "N", "K"
SUITES = {
    "based": recorded("based", "based.tk", (72.5, 271, 1055)),
    "hedgehog": recorded("hedgehog", "hedgehog.tk", (227, 896, 3575)),
    "mamba2": recorded("mamba2", "linear_attention.tk", (41.6, 152, 572), P=64, S=64),
    "linear_attention": recurrences("linear_attention", (8, 4096, 32, 32, 64), (8, 4096, 16, 16, 128)),
    "gated_deltanet": recurrences("gated_deltanet", (1, 8192, 16, 64, 128), (8, 4096, 16, 64, 128)),
    "fft_conv": Suite(
        "fft_conv.tk",
        ("B", "H", "N"),
        "torch.fft",
        [Contest("fft_conv", (16, 1024, n), {"R": n // 64}) for n in (1024, 4096)],
    ),
    "fp8": Suite(
        "quantized.tk",
        ("M = N = K", "fast sums"),
        "cuBLASLt",
        [Contest("fp8_matmul", (n, fast), {"FAST_ACCUM": fast}) for fast in (False, True) for n in CUBES],
    ),
    "fp8_block": Suite(
        "quantized.tk",
        ("M", "N", "K"),
        "DeepGEMM",
        [product("fp8_block_matmul", shape, speed) for shape, speed in DEEPGEMM.items()],
    ),
    "grouped": Suite(
        "grouped.tk", GROUPED_HEADING, "dense cuBLAS", [Contest("grouped_matmul", shape) for shape in GROUPED]
    ),
    "grouped_fp8": Suite(
        "grouped.tk",
        GROUPED_HEADING,
        "DeepGEMM",
        [product("grouped_fp8_block_matmul", shape, speed) for shape, speed in GROUPED.items()],
    ),
    "fp8_attention": Suite(
        "fp8_attention.tk",
        ("D", "causal", "N"),
        "FlashAttention-3",
        [
            fp8_attention(*case)
            for case in ((64, False, 674), (64, True, 605), (128, False, 943), (128, True, 1012))
        ],
    ),
    "linear": Suite(
        "linear.tk",
        ("M", "N", "K"),
        "PyTorch",
        [
            Contest("linear_training", (TOKENS, 4 * WIDTH, WIDTH), {"ACTIVATION": "gelu_tanh", "bias": True}),
            Contest("linear_residual", (TOKENS, WIDTH, 4 * WIDTH), {"R": "bf16", "bias": True}),
            Contest(
                "linear_input_gradient",
                (TOKENS, WIDTH, 4 * WIDTH),
                {"SLOPE": "gelu_tanh_slope", "sums": True},
            ),
            Contest("linear_weight_gradient", (TOKENS, 4 * WIDTH, WIDTH)),
            Contest("linear_weight_gradient", (TOKENS, WIDTH, WIDTH)),
        ],
    ),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--suites", nargs="+", choices=list(SUITES), default=list(SUITES))
    programs.add_options(parser)
    options = parser.parse_args()
    programs.require_distinct(parser, ["tkc", "plain", *(variant.name for variant in options.variants)])
    return options


def main() -> int:
    options = parse_options()
    suites = {name: SUITES[name] for name in options.suites}
    everyone = [
        each for s in suites.values() for contest in s.contests for each in s.racers(contest, options)
    ]
    libraries = programs.build_libraries(everyone, options)
    if options.build_only:
        return 0 if all(libraries.values()) else 1

    import library_cases  # PyTorch is needed from here on.
    import race

    race.require_gpu()
    machine, results = race.describe_machine(), []
    try:
        for name, suite in suites.items():
            results.append(tables.Table(name, ("kernel", *suite.heading), suite.peer, unit="us"))
            for contest in suite.contests:
                case = getattr(library_cases, contest.kernel)(*contest.sizes)
                own = {p.name: case.compiled(p, libraries[p]) for p in suite.racers(contest, options)}
                names = case.other_peers if contest.recorded else [suite.peer, *case.other_peers]
                peers = dict(zip(names, case.peers))
                measurements = race.race(peers | own, case.outputs, options.rounds, launches=4, rest=2)
                if contest.recorded:
                    measurements[suite.peer] = tables.Measurement(contest.recorded)
                results[-1].columns.append(tables.Column((contest.kernel, *contest.sizes), 0, measurements))
            print(f"{name} is done", file=sys.stderr, flush=True)  # Compiling a peer is slow.
    finally:
        status = tables.report(machine, results, options.json)
    return status


if __name__ == "__main__":
    sys.exit(main())
