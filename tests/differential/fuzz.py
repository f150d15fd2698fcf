#!/usr/bin/env python3
"""Runs generated programs compiled and in the interpreter. Their results must be equal."""

from __future__ import annotations

import argparse
import collections
import functools
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

sys.path += [str(Path(__file__).resolve().parents[1] / folder) for folder in ("", "conformance")]

import environment
from across import generate_across
from draft import Tensor
from generator import generate
from reducer import reduce

INTEGERS = {f"{sign[0]}{bits}": f"{sign}{bits}" for sign in ("int", "uint") for bits in (8, 16, 32, 64)}
INTEGERS |= {"bool": "bool", "i4": "int8", "u4": "uint8"}
OUTGROWN = re.compile(r"error: .*\[out-of-(shared-memory|tensor-memory|registers)\]")
UNDERIVABLE = re.compile(r"error: .*\[no-gradient\]")


@dataclass(frozen=True)
class Verdict:
    """`kind` is "agrees", "compiles", a fair refusal ("outgrown", "underivable"), or how it failed."""

    kind: str
    details: str = ""

    @property
    def failed(self) -> bool:
        return self.kind not in ("agrees", "compiles", "outgrown", "underivable")


def target_of(seed: int, options: argparse.Namespace) -> str:
    return str(random.Random(-seed).choice(options.arch.split(","))) if options.arch else options.on


class Trial:
    """One seed's inputs and options, on which its program and reductions of it are run."""

    def __init__(self, seed: int, folder: Path, options: argparse.Namespace) -> None:
        self.text, tensors, ranks = generate_across(seed) if options.across else (*generate(seed), 0)
        self.ranks = ["--ranks", str(ranks)] if ranks else []
        self.tensors: list[Tensor] = tensors
        self.seed, self.folder, self.options = seed, folder, options
        self.target = ["--arch", target_of(seed, options)] if options.arch else []
        self.target += ["--variant", "general"] if seed % 7 == 0 else []
        self.flags = ["--on", options.on, *self.target]
        if options.on == "sim":  # With few SMs, each one takes several items.
            self.flags += ["--seed", str(seed % 3), "--sms", "4" if seed % 5 == 0 else "2"]
        rng = np.random.default_rng(seed)
        for tensor in tensors:
            values = rng.choice(tensor.values, tensor.shape)
            np.save(folder / f"{tensor.name}.npy", values.astype(INTEGERS.get(tensor.dtype, "float32")))

    def run(
        self, tensors: list[Tensor], flags: list[str], label: str, program: str = "program.tk"
    ) -> tuple[int, str]:
        command = ["run", program, *flags]
        for tensor in tensors:
            command += ["--in", f"{tensor.name}={tensor.name}.npy"] * (tensor.role != "result")
            command += ["--out", f"{tensor.name}={label}_{tensor.name}.npy"] * (tensor.role != "in")
        return self.tkc(command, label)

    def tkc(self, arguments: list[str], label: str) -> tuple[int, str]:
        command = [str(Path(self.options.tkc).resolve()), *arguments, *self.ranks]
        command += ["--kernel", "generated"] * ("kernel negate" in self.text)
        (self.folder / f"{label}.sh").write_text(shlex.join(command) + ' "$@"\n')
        try:
            done = subprocess.run(
                command, cwd=self.folder, capture_output=True, text=True, timeout=self.options.timeout
            )
        except subprocess.TimeoutExpired:
            return 1, "error: timed out"
        return done.returncode, done.stderr

    def judge(self, text: str) -> Verdict:
        (self.folder / "program.tk").write_text(text)
        if self.options.compile_only:
            status, messages = self.tkc(["program.tk", "-o", "program.cu", *self.target], "found")
            return refusal(status, messages) if status else Verdict("compiles")
        tensors = [tensor for tensor in self.tensors if f" {tensor.name}:" in text]
        status, messages = self.run(tensors, ["--on", "ref"], "expected")
        if status:
            return Verdict("invalid", first_error(messages))
        if self.options.grad:
            return self.judge_gradients(tensors)
        program = "printed.tk" if self.options.printed else "program.tk"
        if self.options.printed:
            status, messages = self.tkc(["program.tk", "-o", program], "print")
        if not status:
            status, messages = self.run(tensors, self.flags, "found", program)
        if not status and self.options.assemble:
            status, messages = self.tkc(["program.tk", "-o", "program.cubin", *self.target], "assemble")
        if status:
            return refusal(status, messages)
        for name in (tensor.name for tensor in tensors if tensor.role != "in"):
            found, expected = (
                np.load(self.folder / f"{label}_{name}.npy") for label in ("found", "expected")
            )
            if len(wrong := np.argwhere(found != expected)):
                at = tuple(int(index) for index in wrong[0])
                return Verdict(
                    "differs", f"{name}{list(at)} is {found[at]}, not {expected[at]} ({len(wrong)})"
                )
        return Verdict("agrees")

    def judge_gradients(self, tensors: list[Tensor]) -> Verdict:
        import derivatives  # It imports PyTorch.

        inputs = {
            each.name: np.load(self.folder / f"{each.name}.npy") for each in tensors if each.role != "result"
        }
        flags = self.flags + ["--deterministic"] * (self.seed % 3 == 0)
        try:
            derivatives.check_gradients(Path(self.options.tkc).resolve(), self.folder, inputs, flags)
        except derivatives.Unsupported as unsupported:
            return Verdict("underivable", str(unsupported))
        except derivatives.Failure as failure:
            if failure.status == 1 and UNDERIVABLE.search(str(failure)):
                return Verdict("underivable")
            return (
                refusal(failure.status, str(failure)) if failure.status else Verdict("differs", str(failure))
            )
        return Verdict("agrees")


def first_error(messages: str) -> str:
    lines = messages.splitlines()
    return next((line for line in lines if re.search("error|Assert", line)), "".join(lines[:1]))[:300]


def refusal(status: int, messages: str) -> Verdict:
    outgrown = status == 1 and OUTGROWN.search(messages)
    return Verdict("outgrown" if outgrown else f"exit {status}", first_error(messages))


def try_seed(seed: int, options: argparse.Namespace) -> Verdict:
    with tempfile.TemporaryDirectory(prefix="tkc-fuzz-") as folder:
        trial = Trial(seed, Path(folder), options)
        verdict = trial.judge(trial.text)
        if verdict.failed and options.reduce:
            trial.judge(reduce(trial.text, lambda text: trial.judge(text).kind == verdict.kind))
        if verdict.failed and options.keep:
            shutil.copytree(folder, options.keep / str(seed), dirs_exist_ok=True)
    return verdict


def parse_options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="+", metavar="SEED or FIRST:STOP")
    parser.add_argument("--tkc", default="build/bin/tkc", metavar="PATH")
    parser.add_argument(
        "--on", choices=["sim", "gpu", "ref"], default="sim", help="ref is for --grad and --printed"
    )
    parser.add_argument("--printed", action="store_true", help="runs what `--emit tk` makes of the program")
    parser.add_argument("--grad", action="store_true", help="checks derived gradients against forward mode")
    parser.add_argument("--arch", metavar="A[,B...]", help="each seed picks one")
    parser.add_argument("--across", action="store_true", help="writes programs for several ranks")
    parser.add_argument("--jobs", type=int, default=1, help="programs that run at once")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each run of tkc")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="saves each failure in DIR/SEED")
    parser.add_argument("--assemble", action="store_true", help="also has ptxas accept the simulated code")
    parser.add_argument("--compile-only", action="store_true", help="stops at CUDA C++, which is much faster")
    parser.add_argument("--reduce", action="store_true", help="shrinks a failing program before saving it")
    return parser.parse_args(arguments)


def main() -> int:
    options = parse_options(sys.argv[1:])
    os.environ.update(environment.POISONED_HEAP)
    ranges = (text.partition(":") for text in options.seeds)
    seeds = [seed for first, _, stop in ranges for seed in range(int(first), int(stop or int(first) + 1))]
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    failed = False
    with ProcessPoolExecutor(options.jobs) as pool:
        for seed, verdict in zip(seeds, pool.map(functools.partial(try_seed, options=options), seeds)):
            counts[target_of(seed, options)][verdict.kind] += 1
            failed |= verdict.failed
            if verdict.details:
                print(f"{seed} on {target_of(seed, options)}: {verdict.kind}: {verdict.details}", flush=True)
    for target, kinds in sorted(counts.items()):
        print(f"{target}:", ", ".join(f"{count} {kind}" for kind, count in kinds.most_common()))
    return failed


if __name__ == "__main__":
    sys.exit(main())
