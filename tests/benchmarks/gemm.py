#!/usr/bin/env python3
"""Races tkc's bf16 matmul against cuBLAS and Triton on nine shapes, and two of its variations against itself.

    gemm.py                                   everything
    gemm.py --shapes 4096 128x8192x8192 --peers --no-variations
    gemm.py --variant wide=tests/conformance/gemm/matmul.tk,BM=128,BN=256,BK=64

race.py describes the method. The exit status is 1 if any result is wrong.
"""

from __future__ import annotations

import argparse
import re
import sys

import compile_time
import programs
import tables
from programs import CONFORMANCE, Program

Shape = tuple[int, int, int]  # M, N, K
SHAPES: list[Shape] = [
    (1024, 1024, 1024),
    (2048, 2048, 2048),
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (4096, 14336, 4096),
    (4096, 4096, 14336),
    (8192, 8192, 512),
    (128, 8192, 8192),
    (4000, 4008, 4016),
]
VARIATION_SHAPE = (4096, 4096, 4096)

PLAIN = Program("tkc", CONFORMANCE / "gemm/matmul.tk", "matmul")
GELU = Program(
    "bias, GELU", CONFORMANCE / "gemm/linear.tk", "linear", (("ACTIVATION", "gelu"), ("bias", "true"))
)
KN = Program("B as [K, N]", CONFORMANCE / "gemm/matmul_kn.tk", "matmul_kn", (("F", "bf16"),))


def parse_shape(text: str) -> Shape:
    if not re.fullmatch(r"[1-9]\d*((x[1-9]\d*){2})?", text):
        raise argparse.ArgumentTypeError(f"`{text}` is neither MxNxK nor one number for all three")
    m, n, k = (list(map(int, text.split("x"))) * 3)[:3]
    return m, n, k


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--shapes", type=parse_shape, nargs="*", default=SHAPES, metavar="MxNxK")
    parser.add_argument("--peers", nargs="*", choices=["triton"], default=["triton"], help="besides cuBLAS")
    parser.add_argument("--no-variations", action="store_true", help="leaves out GELU, and B as [K, N]")
    parser.add_argument("--no-compile-time", action="store_true", help="leaves out compile_time.py's table")
    programs.add_options(parser)
    options = parser.parse_args()
    programs.require_distinct(
        parser, ["cuBLAS", "Triton", PLAIN.name, *(variant.name for variant in options.variants)]
    )
    return options


def main() -> int:
    options = parse_options()
    racers = [] if options.only_variants else [PLAIN]
    racers += [
        variant.specialise("matmul") or variant.specialise(variant.kernels()[0])
        for variant in options.variants
    ]
    variations = [] if options.no_variations or options.only_variants else [GELU, KN]
    libraries = programs.build_libraries(racers + variations, options)
    if options.build_only:
        return 0 if all(libraries.values()) else 1

    import gemm_rivals  # PyTorch is needed from here on.
    import race

    race.require_gpu()
    machine = race.describe_machine()
    by_shape = tables.Table("bf16 matmul", ("M", "N", "K"), "cuBLAS")
    by_variation = tables.Table("Variations", ("M", "N", "K"), PLAIN.name)
    try:
        for shape in options.shapes:
            product = gemm_rivals.Product(shape, libraries)
            entrants = {"cuBLAS": product.cublas} | {racer.name: product.plain(racer) for racer in racers}
            if "triton" in options.peers:
                entrants["Triton"] = product.triton
            by_shape.columns.append(product.race(entrants, options.rounds))
        if variations:
            product = gemm_rivals.Product(VARIATION_SHAPE, libraries)
            entrants = {
                PLAIN.name: product.plain(PLAIN),
                GELU.name: product.with_gelu(GELU),
                KN.name: product.with_b_transposed(KN),
            }
            by_variation.columns.append(product.race(entrants, options.rounds))
    finally:
        status = tables.report(machine, [by_shape, by_variation], options.json)
    if not options.no_compile_time and not options.no_build:
        print()
        status |= compile_time.report(options.tkc, options.arch, repeats=3, interpreter=False)
    return status


if __name__ == "__main__":
    sys.exit(main())
