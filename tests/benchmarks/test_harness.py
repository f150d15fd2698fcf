"""The parts of the benchmarks that need no GPU: variants, the cache of libraries, and the tables."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import pytest

import compile_time
import programs
from programs import CONFORMANCE, Program
from tables import Column, Measurement, Table

FORWARD = CONFORMANCE / "attention/forward.tk"


def test_a_variant_runs_only_the_cases_that_its_defines_allow() -> None:
    variant = programs.parse_variant(f"tall={FORWARD},D=64,CAUSAL=true")
    assert variant.specialise("attention", D=128) is None
    assert variant.specialise("attention_backward", D=64) is None
    defines = (("D", "64"), ("CAUSAL", "true"), ("F", "bf16"))
    assert variant.specialise("attention", D=64, CAUSAL=True, F="bf16") == Program(
        "tall", FORWARD, "attention", defines
    )


@pytest.mark.parametrize("text", ["tall", "tall=absent.tk", f"tall={FORWARD},D", f"tall={__file__}"])
def test_a_bad_variant_is_refused(text: str) -> None:
    with pytest.raises(argparse.ArgumentTypeError):
        programs.parse_variant(text)


def test_a_library_is_rebuilt_only_when_its_cuda_changes(tmp_path: Path) -> None:
    # Stands in for tkc: the CUDA is the source's first line, and each build adds a letter to the library.
    fake = tmp_path / "tkc"
    fake.write_text(
        '#!/bin/sh\nfor last; do :; done\ngrep -q kernel "$1" || exit 1\n'
        'case $last in *.so) printf x >>"$last" ;; *) head -n 1 "$1" ;; esac\n'
    )
    fake.chmod(0o755)
    parser = argparse.ArgumentParser()
    programs.add_options(parser)
    program = Program("a b", tmp_path / "program.tk", "k")

    def builds_after(source: str, *flags: str) -> int | None:
        program.source.write_text(source + "\n")
        options = parser.parse_args([f"--tkc={fake}", f"--libraries={tmp_path}/cache", *flags])
        library = programs.build_libraries([program, program], options)[program]
        return len(library.read_text()) if library else None

    assert builds_after("kernel one", "--no-build") is None
    assert builds_after("kernel one") == 1
    assert builds_after("kernel one\n# A comment.") == 1
    assert builds_after("kernel two", "--no-build") == 1
    assert builds_after("kernel two") == 2
    assert builds_after("broken") is None
    assert builds_after("broken", "--no-build") is None


def test_a_table_shows_ratios_and_withholds_the_mean_of_a_wrong_row() -> None:
    first = {"peer": Measurement(10), "ours": Measurement(5, choice="64"), "bad": Measurement(1, "NaN")}
    second = {"peer": Measurement(40), "ours": Measurement(80, choice="32"), "some": Measurement(20)}
    table = Table("Race", ("N",), "peer", [Column((1,), 4e9, first), Column((2,), 4e9, second)])
    assert [" ".join(line.split()) for line in str(table).splitlines()] == [
        "Race: speed over peer",
        "N 1 2 geomean least",
        "peer, TFLOP/s 400 100 200 100",
        "ours 2.000 0.500 1.000 0.500",
        "choice 64 32",
        "bad WRONG 10.000 - - -",
        "some - 2.000 2.000* 2.000",
        "!!! bad at 1: NaN",
    ]


def test_peak_memory_is_the_commands_own() -> None:
    ballast = b"x" * 200_000_000
    _, megabytes = compile_time.measure([sys.executable, "-c", "data = b'x' * 50_000_000"])
    assert 50 < megabytes < len(ballast) / 2e6
