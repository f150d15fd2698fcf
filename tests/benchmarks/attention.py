#!/usr/bin/env python3
"""Races tkc's bf16 attention against PyTorch's SDPA, forward and backward, on twelve cases each.

    attention.py                              everything, against cuDNN
    attention.py --passes forward --head-sizes 128 --lengths 4096 --peers flash
    attention.py --variant tall=tests/conformance/attention/forward.tk,D=64,BM=192,BN=128

Every case has 16384 tokens and a hidden size of 2048. A variant runs the kernels `attention` and
`attention_backward`, whichever it has; if it gives D or CAUSAL, it runs only those cases.
race.py describes the method. The exit status is 1 if any result is wrong.
"""

from __future__ import annotations

import argparse
import itertools
import math
import sys

import programs
import tables
from programs import CONFORMANCE, ROOT, Program

TOKENS, HIDDEN = 16384, 2048
FLOPS_IN_A_SECOND = 600e12
KERNELS = {"forward": "attention", "backward": "attention_backward"}
STANDARD = [
    Program("tkc, plain", CONFORMANCE / "attention/forward.tk"),
    Program("tkc, plain", CONFORMANCE / "attention/backward.tk"),
    Program("tkc, library", ROOT / "stdlib/attention.tk"),
]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--passes", nargs="+", choices=list(KERNELS), default=list(KERNELS))
    parser.add_argument("--head-sizes", nargs="+", type=int, default=[64, 128], metavar="D")
    parser.add_argument("--masks", nargs="+", choices=["full", "causal"], default=["full", "causal"])
    parser.add_argument("--lengths", nargs="+", type=int, default=[1024, 4096, 16384], metavar="N")
    parser.add_argument("--peers", nargs="*", choices=["flash"], default=[], help="besides cuDNN")
    parser.add_argument(
        "--sustained",
        action="store_true",
        help="run each rival for a second on end, into the card's power limit",
    )
    programs.add_options(parser)
    options = parser.parse_args()
    if min(options.head_sizes + options.lengths) < 1:
        parser.error("head sizes and lengths start at 1")
    taken = {"cuDNN", "flash", *(program.name for program in STANDARD)}
    programs.require_distinct(parser, [*taken, *(variant.name for variant in options.variants)])
    return options


def main() -> int:
    options = parse_options()
    files = [] if options.only_variants else [program for program in STANDARD if program.source.exists()]
    racers = {
        (direction, d, mask): [
            program
            for file in files + options.variants
            if (program := file.specialise(KERNELS[direction], F="bf16", D=d, CAUSAL=mask == "causal"))
        ]
        for direction, d, mask in itertools.product(options.passes, options.head_sizes, options.masks)
    }
    libraries = programs.build_libraries(itertools.chain(*racers.values()), options)
    if options.build_only:
        return 0 if all(libraries.values()) else 1

    import attention_rivals  # PyTorch is needed from here on.
    import race

    race.require_gpu()
    machine = race.describe_machine()
    results = {
        name: tables.Table(f"Attention, {name}", ("D", "mask", "N"), "cuDNN") for name in options.passes
    }
    try:
        for ((direction, d, mask), group), n in itertools.product(racers.items(), options.lengths):
            if not group:
                continue
            kind = attention_rivals.Forward if direction == "forward" else attention_rivals.Backward
            case = kind((max(TOKENS // n, 1), max(HIDDEN // d, 1), n, d), causal=mask == "causal")
            entrants = {name: case.peer(name) for name in ["cuDNN", *options.peers]}
            entrants |= {program.name: case.compiled(program, libraries[program]) for program in group}
            launches, rest = (math.ceil(FLOPS_IN_A_SECOND / case.flops), 0) if options.sustained else (3, 1)
            measurements = race.race(entrants, case.outputs, options.rounds, launches, rest)
            results[direction].columns.append(tables.Column((d, mask, n), case.flops, measurements))
    finally:
        status = tables.report(machine, list(results.values()), options.json)
    return status


if __name__ == "__main__":
    sys.exit(main())
