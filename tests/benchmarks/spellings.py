#!/usr/bin/env python3
"""Races other ways to write attention and a GEMM against the usual way, for the same work.

The programs are in spellings/. No block is skipped, no exit is taken, and a mask keeps all but the last
8 of K. race.py describes the method. The exit status is 1 if any result is wrong.
"""

from __future__ import annotations

import argparse
import sys

import programs
import tables
from programs import HERE, Program

SIZES = {
    "attention": (("H", "N"), [(256, 1024), (64, 4096), (16, 16384)]),
    "gemm": (("M", "N = K"), [(2048, 2048), (4096, 4096), (16384, 1024)]),
}


def spellings_of(family: str) -> list[Program]:
    paths = sorted(HERE.glob(f"spellings/{family}_*.tk"), key=lambda path: ("_base" not in path.stem, path))
    return [Program(path.stem, path, path.stem) for path in paths]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    programs.add_options(parser)
    options = parser.parse_args()
    libraries = programs.build_libraries([each for name in SIZES for each in spellings_of(name)], options)
    if options.build_only:
        return 0 if all(libraries.values()) else 1

    import race  # PyTorch is needed from here on.
    import spelling_cases

    race.require_gpu()
    results = []
    for family, (heading, sizes) in SIZES.items():
        table = tables.Table(f"Spellings of {family}", heading, f"{family}_base")
        for size in sizes:
            case = spelling_cases.CASES[family](*size)
            entrants = {each.name: case.compiled(each, libraries[each]) for each in spellings_of(family)}
            measurements = race.race(entrants, case.outputs, options.rounds, launches=3, rest=1)
            table.columns.append(tables.Column(size, case.flops, measurements))
        results.append(table)
    return tables.report(race.describe_machine(), results, options.json)


if __name__ == "__main__":
    sys.exit(main())
