"""Runs the tests and the benchmarks on the GPU that is present, and keeps their output to send in."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))
import environment  # noqa: E402

BUILD_DIR = ROOT / os.environ.get("TKC_BUILD_DIR", "build")
TKC = BUILD_DIR / "bin" / "tkc"
Command = list[str | Path]


def make_steps(arch: str) -> dict[str, Command]:
    steps: dict[str, Command] = {
        "doctor": [TKC, "doctor"],
        "conformance": [
            sys.executable,
            "tests/conformance/run.py",
            f"--tkc={TKC}",
            "--on=gpu",
            "--all-choices",
        ],
        "pytest": [sys.executable, "-m", "pytest", "-q", "-m", "gpu", f"--build-dir={BUILD_DIR}"],
    }
    generated = [
        "0:1000",
        f"--tkc={TKC}",
        "--on=gpu",
        f"--jobs={os.cpu_count()}",
        f"--keep={BUILD_DIR}/report",
    ]
    steps["generated"] = [sys.executable, "tests/differential/fuzz.py", *generated]
    steps["generated-ranks"] = [*steps["generated"], "--across", "--jobs=2"]
    steps["one-rank"] = [sys.executable, "tests/benchmarks/ranks.py"]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=gpu", "--master-addr=127.0.0.1"]
    steps["ranks"] = [sys.executable, *torchrun, "tests/benchmarks/ranks.py"]
    for name in "gemm", "attention", "library", "rows":
        steps[name] = [sys.executable, f"tests/benchmarks/{name}.py", f"--tkc={TKC}", f"--arch={arch}"]
    for name in "fp8", "mxfp8", "nvfp4":
        steps[name] = [
            TKC,
            "bench",
            f"tests/conformance/scaled/{name}.tk",
            *(f"-D{side}=16384" for side in "MNK"),
        ]
    return steps


def count_gpus() -> int:
    import torch

    return torch.cuda.device_count()


def run(command: Command, log: Path, seconds: float) -> str:
    """A kernel that has never met this card may hang, so each step has a limit."""
    with log.open("w") as output:
        try:
            status = subprocess.run(
                command, stdout=output, stderr=subprocess.STDOUT, timeout=seconds
            ).returncode
        except subprocess.TimeoutExpired:
            return f"FAILED: no end after {seconds:g} s"
    return f"FAILED: exit {status}" if status else "passed"


def main() -> int:
    known = list(make_steps(""))
    parser = argparse.ArgumentParser(prog="./dev report", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"any of {', '.join(known)}")
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for each step")
    options = parser.parse_args()
    if unknown := [name for name in options.steps if name not in known]:
        parser.error(f"there is no step `{unknown[0]}`; choose from {', '.join(known)}")
    if not environment.has_gpu():
        print("error: this machine has no GPU; `./dev test` runs all that needs none", file=sys.stderr)
        return 1

    os.chdir(ROOT)
    explained = subprocess.check_output([TKC, "explain", "samples/matmul.tk", "--json"])
    arch = json.loads(explained)["kernels"][0]["arch"]
    folder = BUILD_DIR / "report"
    folder.mkdir(exist_ok=True)
    steps, sections, failed = make_steps(arch), [], False
    os.environ["PYTHONPATH"] = str(BUILD_DIR / "python")
    if count_gpus() < 2:
        known.remove("ranks")
    for name in options.steps or known:
        log = folder / f"{name}.log"
        verdict = run(steps[name], log, options.timeout)
        print(f"{name:<17}{verdict}", flush=True)
        failed |= verdict != "passed"
        sections.append(f"==== {name}, for {arch}: {verdict}\n{log.read_text(errors='replace')}")
    (folder / "report.txt").write_text("\n".join(sections))
    print(f"All the output is in {folder / 'report.txt'}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
