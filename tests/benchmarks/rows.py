#!/usr/bin/env python3
"""Races the library's memory-bound kernels against a copy of as many bytes, and against torch.compile.

    rows.py                                   everything
    rows.py --kernels softmax layer_norm_backward --widths 768 4096 --megabytes 64 --peers
    rows.py --kernels softmax --variant mine=my_softmax.tk

The rows named `plain` are the programs of tests/conformance, which have no tuning. A kernel's bytes are its
large inputs read once and its large results written once. race.py describes the method.
"""

from __future__ import annotations

import argparse
import sys
from dataclasses import dataclass

import programs
import tables
from programs import CONFORMANCE, ROOT, Program

WIDTHS = [1024, 4096, 16384, 32768]
# The table's title, and the file and kernel that it times.
ROW_KERNELS = {
    "softmax": ("softmax", "softmax"),
    "layer_norm": ("norm", "layer_norm"),
    "rms_norm": ("norm", "rms_norm"),
    "layer_norm_with_dropout": ("norm", "layer_norm"),
    "cross_entropy": ("cross_entropy", "cross_entropy"),
    "softmax_backward": ("softmax", "softmax_backward"),
    "layer_norm_backward": ("norm", "layer_norm_backward"),
    "rms_norm_backward": ("norm", "rms_norm_backward"),
    "cross_entropy_backward": ("cross_entropy", "cross_entropy_backward"),
    "cross_entropy_fused": ("cross_entropy", "cross_entropy_fused"),
}
VOCABULARY = 50304
HEAD_SIZES = [64, 128]
DECODES = [(batch, length, page) for batch, length in [(64, 4096), (1, 131072)] for page in (1, 16, 64)]
KERNELS = [*ROW_KERNELS, "rotary", "paged_decode"]
# The forward kernels, whose definitions torch.compile is given.
COMPILED = ["softmax", "layer_norm", "rms_norm", "layer_norm_with_dropout", "cross_entropy", "rotary"]


@dataclass(frozen=True)
class Case:
    """One column of a table. `sizes` are the arguments of the workload of that name in row_rivals.py."""

    name: str
    sizes: tuple[int, ...]
    programs: tuple[Program, ...]


def program(row: str, file: str, kernel: str, **constants: object) -> Program:
    source = (CONFORMANCE if row == "plain" else ROOT / "stdlib") / f"{file}.tk"
    return Program(row, source, kernel, tuple((name, str(value)) for name, value in constants.items()))


def row_programs(name: str, width: int) -> tuple[Program, ...]:
    file, kernel = ROW_KERNELS[name]
    element = "Z" if file == "norm" and name.endswith("backward") else "F"
    constants = {element: "bf16", {"softmax": "N", "norm": "D", "cross_entropy": "V"}[file]: width}
    given = {"layer_norm": ["bias"], "layer_norm_with_dropout": ["bias", "residual", "z", "seed"]}
    ours = program("tkc", file, kernel, **constants, **dict.fromkeys(given.get(name, []), "true"))
    plain = {
        "softmax": program("plain", "rows/softmax", "softmax_narrow", F="bf16", N=width),
        "layer_norm": program("plain", "rows/layernorm", "layernorm", F="bf16", D=width, bias="true"),
        "layer_norm_backward": program(
            "plain", "rows/layernorm_backward", "layernorm_backward", F="bf16", D=width
        ),
        "cross_entropy": program("plain", "rows/cross_entropy", "cross_entropy", F="bf16"),
    }
    return (ours, plain[name]) if name in plain else (ours,)


def cases_of(name: str, options: argparse.Namespace) -> list[Case]:
    cases = []
    if name == "paged_decode":
        for batch, length, page in DECODES:
            constants = {"F": "bf16", "D": 128, "PAGE": page}
            plain = program("plain", "attention/paged_decode", name, **constants, SPLITS=max(4, 128 // batch))
            cases.append(
                Case(name, (batch, length, page), (program("tkc", "decode", name, **constants), plain))
            )
        return cases
    for megabytes in options.megabytes:
        if name == "rotary":
            for d in HEAD_SIZES:
                constants = {"F": "bf16", "D": d, "PAIRS": d // 2}
                racers = (
                    program("tkc", name, name, **constants),
                    program("plain", "rows/rotary", name, **constants),
                )
                cases.append(Case(name, (megabytes, d), racers))
            continue
        for width in options.widths or WIDTHS + ([VOCABULARY] if "entropy" in name else []):
            cases.append(Case(name, (megabytes, width), row_programs(name, width)))
    return cases


def with_variants(case: Case, variants: list[Program]) -> Case:
    ours = case.programs[0]
    extra = [variant.specialise(ours.kernel, **dict(ours.defines)) for variant in variants]
    return Case(case.name, case.sizes, (*case.programs, *filter(None, extra)))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=KERNELS, metavar="NAME")
    parser.add_argument("--widths", type=int, nargs="+", metavar="N")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[64, 512], help="of each large tensor")
    parser.add_argument("--peers", nargs="*", choices=["torch.compile"], default=["torch.compile"])
    programs.add_options(parser)
    options = parser.parse_args()
    names = ["copy", "torch.compile", "tkc", "plain", *(variant.name for variant in options.variants)]
    programs.require_distinct(parser, names)
    return options


def main() -> int:
    options = parse_options()
    cases = [case for name in options.kernels for case in cases_of(name, options)]
    cases = [with_variants(case, options.variants) for case in cases]
    if options.only_variants:
        standard = ("tkc", "plain")
        cases = [Case(c.name, c.sizes, tuple(p for p in c.programs if p.name not in standard)) for c in cases]
    libraries = programs.build_libraries([racer for case in cases for racer in case.programs], options)
    if options.build_only:
        return 0 if all(libraries.values()) else 1

    import race  # PyTorch is needed from here on.
    import row_rivals

    race.require_gpu()
    compiled = COMPILED if options.peers else []
    row_rivals.compile_peers([(case.name, case.sizes) for case in cases if case.name in compiled])
    headings = {"paged_decode": ("batch", "length", "page"), "rotary": ("MB", "head size")}
    results = {
        name: tables.Table(name, headings.get(name, ("MB", "width")), "copy", unit="GB/s")
        for name in options.kernels
    }
    try:
        for case in cases:
            workload = row_rivals.WORKLOADS[case.name](*case.sizes)
            entrants = {racer.name: workload.rival(racer, libraries[racer]) for racer in case.programs}
            measurements = workload.race(entrants, case.name in compiled, options.rounds)
            results[case.name].columns.append(tables.Column(case.sizes, 1000 * workload.bytes, measurements))
    finally:
        status = tables.report(race.describe_machine(), list(results.values()), options.json)
    return status


if __name__ == "__main__":
    sys.exit(main())
