"""Runs the linters and the tests on a finished build, and counts the outcomes. ./dev calls this."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))
import environment  # noqa: E402

BUILD_DIR = environment.DEFAULT_BUILD_DIR.resolve()
JOBS = int(os.environ.get("TKC_JOBS", len(os.sched_getaffinity(0))))
PYTHON = sys.executable
Command = Sequence[str | Path]


@dataclass
class Tally:
    passed: int = 0
    skipped: int = 0
    failures: list[str] = field(default_factory=list)

    def __add__(self, other: Tally) -> Tally:
        return Tally(self.passed + other.passed, self.skipped + other.skipped, self.failures + other.failures)

    def __str__(self) -> str:
        return f"{self.passed} passed, {len(self.failures)} failed, {self.skipped} skipped"


def verdict(name: str, succeeded: bool) -> Tally:
    return Tally(passed=1) if succeeded else Tally(failures=[name])


def succeeds(command: Command) -> bool:
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL).returncode == 0
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}")
        return False


def run_suite(command: Command, report_option: str) -> Tally:
    """Runs a test program, and counts what it writes as JUnit XML when given `report_option`FILE."""
    tally = Tally()
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.xml"
        succeeded = succeeds([*command, f"{report_option}{report}"])
        for case in ElementTree.parse(report).iter("testcase") if report.exists() else []:
            if case.find("failure") is not None or case.find("error") is not None:
                tally.failures.append(f"{case.get('classname', '')} {case.get('name')}".strip())
            elif case.find("skipped") is not None or case.get("result") in ("skipped", "suppressed"):
                tally.skipped += 1
            else:
                tally.passed += 1
    # A crash leaves no report, and a suite that finds no test has lost them.
    if not tally.failures and (not succeeded or tally.passed + tally.skipped == 0):
        tally.failures.append(f"{Path(command[0]).name} did not run to its end")
    return tally


def sources(*suffixes: str) -> list[Path]:
    folders = "compiler", "runtime", "samples", "tests"
    return sorted(path for name in folders for path in (ROOT / name).rglob("*") if path.suffix in suffixes)


def llvm_tool(name: str) -> str:
    return shutil.which(name, path=os.environ.get("TKC_LLVM_BIN")) or name


def clang_format(*options: str) -> bool:
    return succeeds([llvm_tool("clang-format"), *options, *sources(".cpp", ".h", ".cu", ".cuh")])


def tidy_commands(scratch: Path) -> dict[str, Command]:
    """The build's own commands for C++, and a device-side parse for CUDA, which it does not compile."""
    tidy = [llvm_tool("clang-tidy"), "--quiet", f"--config-file={ROOT}/.clang-tidy"]
    built = {Path(entry["file"]) for entry in json.loads((BUILD_DIR / "compile_commands.json").read_text())}
    commands: dict[str, Command] = {
        str(path.relative_to(ROOT)): [*tidy, "-p", BUILD_DIR, path]
        for path in sources(".cpp")
        if path in built
    }

    nvcc = environment.find_tools(BUILD_DIR).nvcc
    if not nvcc:
        sys.exit("clang-tidy needs the CUDA toolkit's headers; run ./dev lint")
    include = ROOT / "runtime" / "include"
    headers = scratch / "headers.cu"
    headers.write_text("".join(f'#include "{path}"\n' for path in sorted(include.rglob("*.cuh"))))
    # Clang's CUDA prelude includes this header of cuRAND's, which need not be installed.
    # It also lacks nvcc's min and max for host code.
    (scratch / "curand_mtgp32_kernel.h").write_text("int min(int, int), max(int, int);\n")
    flags = ["-xcuda", "-std=c++17", "--cuda-device-only", "-nocudalib", "-Wno-unknown-cuda-version"]
    flags += ["-Xclang", "-target-sdk-version=12.8"]  # Selects the current way to launch kernels.
    flags += [f"--cuda-path={nvcc.resolve().parents[1]}", f"-I{include}", f"-I{scratch}"]
    for arch in "sm_80", "sm_90a", "sm_100a":
        commands[f"runtime headers for {arch}"] = [*tidy, headers, "--", *flags, f"--offload-arch={arch}"]
    for path in sources(".cu"):
        commands[str(path.relative_to(ROOT))] = [*tidy, path, "--", *flags, "--offload-arch=sm_90a"]
    return commands


def clang_tidy() -> Tally:
    def check(name: str, command: Command) -> str | None:
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
        if result.returncode == 0:
            return None
        print(result.stdout, end="")
        return name

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(JOBS) as pool:
        commands = tidy_commands(Path(scratch))
        faulty = [name for name in pool.map(check, commands, commands.values()) if name]
    return verdict(", ".join(faulty), not faulty)


def unit_tests() -> Tally:
    folders = sorted({path.parent.name for path in (ROOT / "tests" / "unit").glob("*/*.cpp")})
    programs = [BUILD_DIR / "bin" / f"tkc_{folder}_tests" for folder in folders]
    tallies = [run_suite([program, "--gtest_brief=1"], "--gtest_output=xml:") for program in programs]
    return sum(tallies, Tally())


def lit_tests() -> Tally:
    lit: Command = [
        Path(PYTHON).with_name("lit"),
        "-sv",
        "--no-progress-bar",
        "--show-unsupported",
        f"-j{JOBS}",
    ]
    return run_suite([*lit, f"-Dbuild_dir={BUILD_DIR}", "tests/lit"], "--xunit-xml-output=")


def python_tests(*options: str) -> Tally:
    pytest: Command = [
        Path(PYTHON).with_name("pytest"),
        "-q",
        f"--numprocesses={JOBS}",
        f"--build-dir={BUILD_DIR}",
    ]
    return run_suite([*pytest, *options], "--junitxml=")


def conformance(*options: str) -> Tally:
    runner = [PYTHON, "tests/conformance/run.py", f"--tkc={BUILD_DIR}/bin/tkc", f"-j{JOBS}"]
    return run_suite([*runner, *options], "--junit=")


def conformance_on_gpu(*options: str) -> Tally:
    if environment.has_gpu():
        return conformance("--on=gpu", *options)
    print("SKIP: this machine has no GPU")
    return Tally(skipped=1)


KIN = ["sm_86", "sm_89", "sm_120a"]  # They have the matrix instruction of sm_80.


def make_steps(quick: bool) -> dict[str, Callable[[], Tally]]:
    def tool(*arguments: str) -> Tally:
        return verdict(" ".join(arguments), succeeds([PYTHON, "-m", *arguments]))

    compiled = (
        ["--max-cases=1", "tests/conformance/gemm", "tests/conformance/attention"]
        if quick
        else ["--all-choices"]
    )

    def simulate(arch: str, *options: str) -> Tally:
        return conformance("--on=sim", f"--arch={arch}", "--assemble", *(compiled if quick else options))

    return {
        "clang-format": lambda: verdict("run ./dev format", clang_format("--dry-run", "--Werror")),
        "ruff": lambda: tool("ruff", "check") + tool("ruff", "format", "--check"),
        "mypy": lambda: tool("mypy"),
        "unit": unit_tests,
        "lit": lit_tests,
        "pytest": lambda: python_tests("-m", "not slow") if quick else python_tests(),
        "ref": lambda: conformance("--on=ref"),
        "sim": lambda: conformance("--on=sim", "--arch=sm_90a", *compiled),
        "sim80": lambda: simulate("sm_80"),
        "sim100": lambda: simulate("sm_100a"),
        "sim107": lambda: simulate("sm_107a"),
        "kin": lambda: sum((simulate(arch, "--max-cases=1") for arch in ([] if quick else KIN)), Tally()),
        "gpu": lambda: conformance_on_gpu(*compiled) + conformance_on_gpu("--arch=sm_80", *compiled),
        "clang-tidy": clang_tidy,
    }


LINTERS = ["clang-format", "ruff", "mypy", "clang-tidy"]


def main() -> int:
    known = list(make_steps(quick=False))
    parser = argparse.ArgumentParser(prog="./dev test")
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"lint, or any of {', '.join(known)}")
    parser.add_argument("--quick", action="store_true", help="leaves out clang-tidy and the slow tests")
    parser.add_argument("--reformat", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.chdir(ROOT)
    if options.reformat:
        return 0 if clang_format("-i") and succeeds([PYTHON, "-m", "ruff", "format"]) else 1

    names = [name for step in options.steps for name in (LINTERS if step == "lint" else [step])]
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no step `{unknown[0]}`; choose from lint, {', '.join(known)}")
    names = names or [name for name in known if not (options.quick and name == "clang-tidy")]

    # The tests neither depend on nor fill the user's cache of compiled kernels.
    os.environ["XDG_CACHE_HOME"] = str(BUILD_DIR / "tests" / "cache")
    steps, total, summary = make_steps(options.quick), Tally(), []
    for name in names:
        print(f"\n==== {name}", flush=True)
        start = time.monotonic()
        tally = steps[name]()
        sys.stdout.flush()
        summary.append(f"{name:<13}{time.monotonic() - start:5.0f} s   {tally}")
        summary += [f"    FAILED {failure}" for failure in tally.failures]
        total += tally
    print("\n==== summary", *summary, "", total, sep="\n")
    return 1 if total.failures else 0


if __name__ == "__main__":
    sys.exit(main())
