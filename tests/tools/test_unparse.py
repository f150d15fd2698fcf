"""`--emit tk` prints IR as source. That must mean the same, and read as a person would write it."""

from __future__ import annotations

import dataclasses
import re
import subprocess
import textwrap

import numpy as np
import pytest

import fuzz
from run import HERE, find_programs, load_cases, parse_options, run_case, short_name

PROGRAMS = {short_name(each): each for each in find_programs([HERE / "language", HERE / "pitfalls"], "")}


def emit(tkc, *arguments, text=None):
    done = subprocess.run([tkc, *arguments, "--emit", "tk"], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def as_printed(tkc, folder, case):
    """The case for the printed kernel, whose constants are those that a run finds."""
    source = [case.program, *(["--kernel", case.kernel] if case.kernel else [])]
    command = [tkc, "run", *source, "--on", "ref", "--list-choices"]
    for name, array in case.inputs.items():
        np.save(folder / f"{name}.npy", np.ascontiguousarray(array))
        command += ["--in", f"{name}={folder}/{name}.npy"]
    command += [f"-D{name}={value}" for name, value in case.defines.items()]
    first = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[0]
    constants = dict(re.findall(r"(\w+)=(.*?)(?= \w+=|$)", first))
    header = re.search(rf"^kernel {case.kernel or ''}.*?\{{$", case.program.read_text(), re.M | re.S)[0]
    optional = [name for name in case.inputs if re.search(rf"\b{name}: [^:]*\] = None", header)]
    options = [f"-D{name}={value}" for name, value in (constants | dict.fromkeys(optional, "true")).items()]
    (folder / "printed.tk").write_text(emit(tkc, *source, *options))
    rest = {name: value for name, value in case.defines.items() if name not in constants}
    return dataclasses.replace(case, program=folder / "printed.tk", defines=rest)


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_conformance_program_passes_as_printed(tkc, tmp_path, program):
    options = parse_options([f"--tkc={tkc}", "--on=ref"])
    for case in {case.kernel: case for case in reversed(load_cases(PROGRAMS[program], 0))}.values():
        outcome = run_case(as_printed(tkc, tmp_path, case), options)
        assert not outcome.failure, f"{outcome.failure}\n{outcome.details}"


@pytest.mark.parametrize("seed", range(2000, 2016))
def test_a_generated_program_agrees_as_printed(tkc, seed):
    verdict = fuzz.try_seed(seed, fuzz.parse_options([str(seed), f"--tkc={tkc}", "--on=ref", "--printed"]))
    assert verdict.kind == "agrees", verdict.details


WELL_WRITTEN = {
    "product": """
        kernel matmul(a: bf16[M, K], b: bf16[N, K], scale: f32 = 0.5) -> (c: bf16[M, N]) {
          grid m in tiles(M, 128), n in reversed(tiles(N, 64)) with warps = 8 {
            var acc = zeros(f32[128, 64])
            for k in tiles(K, 64) with stages = 3 {
              acc += a[m, k] @ b[n, k].T
            }
            c[m, n] = where(n.cols <= m.rows, acc * scale, -inf)
          }
        }
    """,
    "views and gathers": """
        kernel pick(x: f32[T, 64], starts: i32[B + 1], order: i32[T], inout y: f32[T, 64]) {
          grid b in range(B) {
            let first = starts[b]
            let end = starts[b + 1]
            for t in reversed(tiles(end - first, 16)) {
              view x_part = x[first:end]
              atomic_add(y[load(order[t + 1], fill = -1), 0:32], x_part[t, 32:64])
            }
          }
        }
    """,
    "variables": """
        kernel settle(x: f32[N]) -> (y: f32[N] = 0.0) {
          grid n in tiles(N, 64) {
            var a = x[n]
            var b = zeros(f32[64])
            while sum(a) > 1.0 {
              if n.end < N {
                a *= 0.5
              }
              a, b = b, a
            }
            y[n] += a - (b - 1.0)
          }
        }
    """,
}


@pytest.mark.parametrize("name", WELL_WRITTEN)
def test_a_plain_program_is_printed_as_it_is(tkc, name):
    text = textwrap.dedent(WELL_WRITTEN[name]).lstrip()
    assert emit(tkc, "-", text=text) == text
