#!/usr/bin/env python3
"""Runs conformance cases through `tkc run` and compares the results with NumPy's.

A program is a pair NAME.tk and NAME.py. NAME.py defines `cases(rng)`, which yields dicts:

    defines     constants and scalar parameters, passed as -D (optional)
    inputs      arrays by parameter name; floats are float32, exact in the parameter's type
    expected    arrays by result or `inout` name, from the mathematical definition in float64
    tolerance   the bound on ||out - expected|| / ||expected|| for each array; 0 means exact
    kernel      which kernel, if the file has several (optional)
    min_arch    the least `arch` that the pinned tiles fit; the interpreter runs them all (optional)

Infinities and NaNs must match in place. Integers must always match exactly.
"""

from __future__ import annotations

import argparse
import os
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

HERE = Path(__file__).resolve().parent


@dataclass
class Case:
    program: Path
    number: int
    inputs: dict[str, np.ndarray]
    expected: dict[str, np.ndarray]
    tolerance: float
    defines: dict[str, Any] = field(default_factory=dict)
    kernel: str | None = None
    min_arch: int = 0
    ranks: int | None = None

    def __post_init__(self) -> None:
        if not self.expected:
            raise ValueError(f"case {self.number} expects nothing")


@dataclass
class Outcome:
    name: str
    failure: str | None = None
    skip_reason: str | None = None
    details: str = ""


class CommandFailed(Exception):
    def __init__(self, reason: str, command: list[str], output: str) -> None:
        super().__init__(reason)
        self.details = f"{shlex.join(command)}\n{output}"


def short_name(program: Path) -> str:
    return f"{program.parent.name}/{program.stem}"


def find_programs(paths: list[Path], substring: str) -> list[Path]:
    """Folders without any NAME.py hold other kinds of test, and are passed over."""
    found = {path.resolve() for path in paths if not path.is_dir()}
    for path in filter(Path.is_dir, paths):
        found |= {tk.resolve() for tk in path.rglob("*.tk") if any(tk.parent.glob("*.py"))}
    return sorted(program for program in found if substring in short_name(program))


def load_cases(program: Path, seed: int) -> list[Case]:
    """Each program has its own generator, so its inputs do not depend on what else runs."""
    rng = np.random.default_rng([seed, zlib.crc32(program.stem.encode())])
    generate = runpy.run_path(str(program.with_suffix(".py")))["cases"]
    cases = [Case(program, number, **case) for number, case in enumerate(generate(rng))]
    if not cases:
        raise ValueError("it yields no cases")
    return cases


def applies(case: Case, options: argparse.Namespace) -> bool:
    digits = "".join(filter(str.isdigit, (options.arch or "sm_90a").replace("rubin", "107")))
    return options.on == "ref" or case.min_arch <= (int(digits) if digits in ("90", "100", "107") else 80)


def first_difference(wrong: np.ndarray, out: np.ndarray, expected: np.ndarray) -> str:
    at = tuple(int(i) for i in np.argwhere(wrong)[0])
    return f"{wrong.sum()} of {wrong.size} differ; {list(at)} is {out[at]}, not {expected[at]}"


def compare(out: np.ndarray, expected: np.ndarray, tolerance: float) -> str | None:
    """Says how `out` falls short, or returns None."""
    if out.shape != expected.shape:
        return f"shape {out.shape}, not {expected.shape}"
    same = (out == expected) | (np.isnan(out) & np.isnan(expected))
    if tolerance == 0 or expected.dtype.kind != "f":
        return None if same.all() else first_difference(~same, out, expected)
    finite = np.isfinite(out) & np.isfinite(expected)
    if not (same | finite).all():
        return first_difference(~(same | finite), out, expected)
    reference = expected[finite].astype(np.float64)
    error, norm = np.linalg.norm(out[finite] - reference), np.linalg.norm(reference)
    if error <= tolerance * norm:
        return None
    return f"relative error {error / norm if norm else np.inf:.3g}, above {tolerance:g}"


def command_for(case: Case, folder: Path, options: argparse.Namespace) -> list[str]:
    command = [options.tkc, "run", str(case.program)]
    for flag, value in ("--on", options.on), ("--arch", options.arch), ("--kernel", case.kernel):
        if value:
            command += [flag, value]
    if case.ranks:
        command += ["--ranks", str(case.ranks)]
    if options.seed:
        command += ["--seed", str(options.seed)]
    if options.assemble:
        command.append("--ptxas-report")
    for name, value in case.defines.items():
        command += ["-D", f"{name}={value}"]
    for name in case.inputs:
        command += ["--in", f"{name}={folder}/in_{name}.npy"]
    for name in case.expected:
        command += ["--out", f"{name}={folder}/out_{name}.npy"]
    return command


def execute(command: list[str], timeout: float) -> tuple[str, str]:
    """Gives the command's stdout and stderr. A time-out also ends its children."""
    try:
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, errors="replace", start_new_session=True
        )
    except OSError as error:
        raise CommandFailed(str(error), command, "") from error
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired as error:
        os.killpg(process.pid, signal.SIGKILL)
        output = "".join(process.communicate())
        raise CommandFailed(f"no result after {timeout:g} s", command, output) from error
    if process.returncode != 0:
        lines = (stdout + stderr).splitlines()
        errors = [line for line in lines if "error" in line.lower()] or lines[-1:] or ["no message"]
        raise CommandFailed(f"exit {process.returncode}: {errors[0].strip()}", command, stdout + stderr)
    return stdout, stderr


def list_choices(command: list[str], timeout: float) -> list[int]:
    """The numbers of the `tune` choices that fit the target."""
    command = [*command, "--list-choices"]
    listing, messages = execute(command, timeout)
    if choices := re.findall(r"^\s*(\d+)\b", listing, re.MULTILINE):
        return [int(choice) for choice in choices]
    raise CommandFailed("no tune choice is listed", command, listing + messages)


def check_command(case: Case, command: list[str], folder: Path, timeout: float) -> None:
    for stale in folder.glob("out_*.npy"):
        stale.unlink()
    output = "".join(execute(command, timeout))
    for tensor, expected in case.expected.items():
        try:
            failure = compare(np.load(folder / f"out_{tensor}.npy"), np.asarray(expected), case.tolerance)
        except (OSError, ValueError, EOFError, TypeError) as error:
            failure = str(error)
        if failure:
            raise CommandFailed(f"{tensor}: {failure}", command, output)


def run_case(case: Case, options: argparse.Namespace) -> Outcome:
    """With --all-choices, stops at the first choice that fails, so that its files can be kept."""
    outcome = Outcome(f"{short_name(case.program)}[{case.number}]")
    if not applies(case, options):
        outcome.skip_reason = f"its tiles need arch {case.min_arch}"
        return outcome
    folder = Path(tempfile.mkdtemp(prefix=f"tkc-{case.program.stem}-{case.number}-"))
    for tensor, array in case.inputs.items():
        np.save(folder / f"in_{tensor}.npy", np.ascontiguousarray(array))
    command = command_for(case, folder, options)
    pin: list[str] = []
    try:
        pins = [pin if options.choice is None else ["--choice", str(options.choice)]]
        if options.all_choices:
            pins = [["--choice", str(choice)] for choice in list_choices(command, options.timeout)]
        for pin in pins:
            check_command(case, [*options.prefix, *command, *pin], folder, options.timeout)
    except CommandFailed as error:
        outcome.failure = f"with {' '.join(pin)}: {error}" if pin else str(error)
        outcome.details = error.details
    if outcome.failure and options.keep:
        for tensor, array in case.expected.items():
            np.save(folder / f"expected_{tensor}.npy", array)
    else:
        shutil.rmtree(folder)
    return outcome


def write_junit(outcomes: list[Outcome], path: Path) -> None:
    suite = ElementTree.Element("testsuite", name="conformance")
    for outcome in outcomes:
        test = ElementTree.SubElement(suite, "testcase", name=outcome.name)
        for tag, message in ("failure", outcome.failure), ("skipped", outcome.skip_reason):
            if message:
                ElementTree.SubElement(test, tag, message=ascii(message)[1:-1])
    ElementTree.ElementTree(suite).write(path)


def parse_options(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("paths", nargs="*", type=Path, default=[HERE], metavar="DIR or NAME.tk")
    parser.add_argument("--tkc", default="build/bin/tkc", metavar="PATH")
    parser.add_argument("--on", choices=["ref", "sim", "gpu"])
    parser.add_argument("--arch", metavar="A")
    parser.add_argument("-j", type=int, default=os.cpu_count() or 1, metavar="N", dest="jobs")
    parser.add_argument("-k", default="", metavar="SUBSTRING", dest="substring")
    parser.add_argument("--seed", type=int, default=0, help="draws other inputs, and seeds the simulator")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each run of tkc")
    parser.add_argument("--all-choices", action="store_true", help="runs every `tune` choice that fits")
    parser.add_argument("--assemble", action="store_true", help="in the simulator, ptxas must accept it too")
    parser.add_argument("--choice", type=int, metavar="N", help="runs that `tune` choice")
    parser.add_argument(
        "--prefix",
        type=shlex.split,
        default=[],
        metavar="COMMAND",
        help="runs tkc under this, such as 'compute-sanitizer --error-exitcode 1'",
    )
    parser.add_argument(
        "--keep", action="store_true", help="keeps a failing case's files, and prints its command and output"
    )
    parser.add_argument("--max-cases", type=int, metavar="N", help="runs only each program's first N cases")
    parser.add_argument("--junit", type=Path, metavar="FILE", help="also writes the outcomes as JUnit XML")
    options = parser.parse_intermixed_args(arguments)
    for path in options.paths:
        if not path.exists():
            parser.error(f"{path} does not exist")
    return options


def main() -> int:
    options = parse_options()
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(HERE))  # For `import numerics`.

    outcomes: list[Outcome] = []

    def report(outcome: Outcome) -> None:
        outcomes.append(outcome)
        if outcome.failure:
            print(f"FAIL {outcome.name}: {outcome.failure}", flush=True)
            if options.keep:
                print(textwrap.indent(outcome.details.rstrip(), "    "), flush=True)
        elif outcome.skip_reason:
            print(f"SKIP {outcome.name}: {outcome.skip_reason}", flush=True)

    cases: list[Case] = []
    for program in find_programs(options.paths, options.substring):
        try:
            cases += load_cases(program, options.seed)[: options.max_cases]
        except Exception as error:  # A broken NAME.py is one failure, not the end of the run.
            report(Outcome(short_name(program), f"cannot load its cases: {error!r}"))

    with ThreadPoolExecutor(max(options.jobs, 1)) as pool:
        for outcome in pool.map(lambda case: run_case(case, options), cases):
            report(outcome)

    if options.junit:
        write_junit(outcomes, options.junit)
    ran = [outcome for outcome in outcomes if not outcome.skip_reason]
    passed = sum(not outcome.failure for outcome in ran)
    print(f"{passed} of {len(ran)} cases pass")
    return 0 if 0 < len(ran) == passed else 1


if __name__ == "__main__":
    sys.exit(main())
