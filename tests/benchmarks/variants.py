#!/usr/bin/env python3
"""Races variants of bf16 causal attention against PyTorch's compiled FlexAttention, forward.

    variants.py                       everything
    variants.py --cases window cap

    window          samples/attention/sliding_window.tk: the last 1024 keys
    cap             samples/attention/soft_cap.tk
    packed          samples/attention/variable_length.tk: sequences of 2900 to 5333 tokens
    d96, d256       stdlib/attention.tk with those head sizes; the others have 128

Every case has 16384 tokens and a hidden size of about 2048. Unless packed, a sequence has 4096 tokens.
race.py describes the method. The exit status is 1 if any result is wrong.
"""

from __future__ import annotations

import argparse
import sys
from dataclasses import dataclass

import programs
import tables
from programs import ROOT, Program

SAMPLES, LIBRARY = ROOT / "samples/attention", Program("tkc", ROOT / "stdlib/attention.tk")
HIDDEN = 2048


@dataclass(frozen=True)
class Variant:
    file: Program
    kernel: str
    head_size: int = 128
    lengths: tuple[int, ...] = (4096,) * 4
    packed: bool = False
    window: int | None = None
    cap: float | None = None

    @property
    def heads(self) -> int:
        return HIDDEN // self.head_size

    @property
    def from_library(self) -> bool:
        return self.file == LIBRARY

    @property
    def flops(self) -> int:
        """Of the scores that the mask keeps."""
        scores = sum(min(row + 1, self.window or n) for n in self.lengths for row in range(n))
        return 4 * scores * self.heads * self.head_size

    def racers(self, others: list[Program]) -> list[Program]:
        constants = {"F": "bf16", "CAUSAL": True} if self.from_library else {}
        found = (file.specialise(self.kernel, D=self.head_size, **constants) for file in others)
        return [program for program in found if program]


VARIANTS = {
    "window": Variant(Program("tkc", SAMPLES / "sliding_window.tk"), "sliding_window", window=1024),
    # Low enough that a kernel which ignored the cap would fail the check.
    "cap": Variant(Program("tkc", SAMPLES / "soft_cap.tk"), "soft_cap", cap=5.0),
    "packed": Variant(
        Program("tkc", SAMPLES / "variable_length.tk"),
        "variable_length",
        lengths=(2900, 5333, 3711, 4440),
        packed=True,
    ),
    "d96": Variant(LIBRARY, "attention", head_size=96),
    "d256": Variant(LIBRARY, "attention", head_size=256),
}
FLEX, FLEX_FAST_TANH = "FlexAttention", "FlexAttention, tanh.approx"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", nargs="+", choices=list(VARIANTS), default=list(VARIANTS))
    programs.add_options(parser)
    options = parser.parse_args()
    names = ["tkc", FLEX, FLEX_FAST_TANH, *(variant.name for variant in options.variants)]
    programs.require_distinct(parser, names)
    return options


def main() -> int:
    options = parse_options()
    racers = {
        name: VARIANTS[name].racers(
            ([] if options.only_variants else [VARIANTS[name].file]) + options.variants
        )
        for name in options.cases
    }
    libraries = programs.build_libraries([each for group in racers.values() for each in group], options)
    if options.build_only:
        return 0 if all(libraries.values()) else 1

    import race  # PyTorch is needed from here on.
    import variant_rivals

    race.require_gpu()
    machine = race.describe_machine()
    table = tables.Table("Variants of causal attention, forward", ("case",), FLEX)
    try:
        for name, group in racers.items():
            if not group:
                continue
            variant = VARIANTS[name]
            case = variant_rivals.Case(variant)
            entrants = {FLEX: case.flex(fast_tanh=False)}
            if variant.cap:
                entrants[FLEX_FAST_TANH] = case.flex(fast_tanh=True)
            entrants |= {program.name: case.compiled(program, libraries[program]) for program in group}
            measurements = race.race(entrants, case.outputs, options.rounds, launches=3, rest=1)
            table.columns.append(tables.Column((name,), variant.flops, measurements))
            print(f"{name}: {measurements}", file=sys.stderr, flush=True)  # Compiling a peer is slow.
    finally:
        status = tables.report(machine, [table], options.json)
    return status


if __name__ == "__main__":
    sys.exit(main())
