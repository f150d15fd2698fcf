#!/usr/bin/env python3
"""Breaks the synchronisation of lowered IR at random. What the verifier lets by must simulate cleanly."""

from __future__ import annotations

import argparse
import collections
import functools
import random
import re
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from lowered import PROGRAMS, SIZES, TARGETS, lower, run

STEP = re.compile(
    r"^ *(%[^=]* = )?(acquire|commit|receive|release|relay|drain|barrier|fence|await|copy_group|copy_wait"
    r"|tma_wait|take_turn|pass_turn|start|stop)\b"
)
ACCESS = re.compile(r"^ *(%\S+ = )?(read|write|copy|tma_load|tma_store|mma|issue|tmem_read|tmem_write)\b")
COUNT = re.compile(
    r"\b(?:arrivals|bytes|stages|pending|threads|offset|number|multicast|warps|columns|cluster|spread"
    r"|shared_bytes) = (\d+|\[[\d, ]+\])"
)
ROLE = re.compile(r"\b(math|loader|issuer|task\d)\b(?=[,} ])")
FLAG = re.compile(r"\b(async|first|leader|left_only|once|optional|pair|spread = \d+|threads = \d+)(, |(?=}))")
TRIP_COUNT = re.compile(r"\bfor (%[\w.]+).*\(%[\w.]+: (\w+)")
# The simulator's names for faults of synchronisation. Any other is a wrong address or operand.
FAULTS = re.compile(
    r"\[(\w+-race|unwritten-read|missing-wait|missing-fence|deadlock|byte-count|arrival-count|bad-barrier|early-exit"
    r"|bad-allocation|register-budget|divergent-warpgroup|instruction-limit)\]"
)
TIMINGS = 3  # The simulator's seed, modulo this, says when copies land.


class Mutator:
    """Each mutation edits the lines of the grids, or raises IndexError if it finds nothing to edit."""

    def __init__(self, text: str, rng: random.Random) -> None:
        self.lines, self.rng = text.splitlines(), rng
        self.first = next(i for i, line in enumerate(self.lines) if line.startswith("  grid "))

    def pick(self, pattern: re.Pattern[str]) -> tuple[int, re.Match[str]]:
        lines = list(enumerate(self.lines))[self.first :]
        return self.rng.choice([(i, match) for i, line in lines for match in pattern.finditer(line)])

    def replace(self, at: int, start: int, end: int, text: str) -> None:
        self.lines[at] = self.lines[at][:start] + text + self.lines[at][end:]

    def near(self, at: int) -> int:
        """Another step or access, up to three away."""
        marks = [i for i, line in enumerate(self.lines) if STEP.match(line) or ACCESS.match(line)]
        here = marks.index(at)
        return self.rng.choice(marks[max(here - 3, 0) : here] + marks[here + 1 : here + 4])

    def delete(self) -> None:
        at, match = self.pick(STEP)
        names = re.findall(r"%[\w.]+", self.lines.pop(at))
        if match[2] == "await" and match[1]:  # Its results are its first operands.
            count = match[1].count("%")
            for result, operand in zip(names[:count], names[count:]):
                use = re.compile(re.escape(result) + r"(?![\w.])")
                self.lines[at:] = [use.sub(operand, line) for line in self.lines[at:]]

    def duplicate(self) -> None:
        at, match = self.pick(STEP)
        results = re.sub("%", "%again_", match[1] or "")
        self.lines.insert(at + 1, results + self.lines[at][match.start(2) :])

    def move(self) -> None:
        at, _ = self.pick(self.rng.choice([STEP, STEP, ACCESS]))
        self.lines.insert(self.near(at), self.lines.pop(at))

    def swap(self) -> None:
        at, _ = self.pick(STEP)
        other = self.near(at)
        self.lines[at], self.lines[other] = self.lines[other], self.lines[at]

    def change_count(self) -> None:
        at, match = self.pick(COUNT)
        number = self.rng.choice(list(re.compile(r"\d+").finditer(self.lines[at], *match.span(1))))
        old = int(number[0])
        new = self.rng.choice([old + 1, old - 1, old * 2, old // 2, old + 1024, old - 1024, 0])
        self.replace(at, *number.span(), str(new if 0 <= new != old else old + 1))

    def change_role(self) -> None:
        at, match = self.pick(ROLE)
        others = [role for role in ("math", "loader", "issuer", "task0", "task1") if role != match[0]]
        self.replace(at, *match.span(), self.rng.choice(others))

    def drop_flag(self) -> None:
        at, match = self.pick(FLAG)
        self.replace(at, *match.span(), "")

    def change_trip_count(self) -> None:
        at, match = self.pick(TRIP_COUNT)
        self.replace(at, *match.span(1), "%mutated")
        self.lines[at:at] = [
            f"%mutation = const {self.rng.choice([1, 2, 3])} : {match[2]}",
            f"%mutated = {self.rng.choice(['add', 'sub', 'min', 'max'])} {match[1]}, %mutation : {match[2]}",
        ]


MUTATIONS: list[Callable[[Mutator], None]] = [
    *[Mutator.delete, Mutator.move, Mutator.change_count] * 3,
    *[Mutator.duplicate, Mutator.swap, Mutator.change_role, Mutator.drop_flag, Mutator.change_trip_count],
]


@dataclass(frozen=True)
class Verdict:
    """`kind` is "refused", "clean", "other fault" (not of synchronisation), "missed" or "crashed"."""

    kind: str
    details: str = ""

    @property
    def failed(self) -> bool:
        return self.kind in ("missed", "crashed")


@functools.cache
def finished_ir(tkc: Path, kernel: str, target: str) -> str:
    return list(lower(tkc, PROGRAMS, kernel, target)[1].values())[-1]


def judge(tkc: Path, file: Path, kernel: str, target: str) -> Verdict:
    sizes = [f"-D{size}" for size in SIZES[kernel].split()]
    for seed in range(TIMINGS):
        done = run(tkc, "run", file, "--arch", target, "--on=sim", "--sms=2", f"--seed={seed}", *sizes)
        if done.returncode == 0:
            continue
        error = f"{kernel} on {target}: " + "".join(done.stderr.splitlines()[:1])
        if done.returncode != 1:
            return Verdict("crashed", error)
        if "[ir-syntax]" in error:
            return Verdict("unreadable")
        if "[invalid-ir]" in error:
            return Verdict("refused", error)
        return Verdict("missed" if FAULTS.search(error) else "other fault", error)
    return Verdict("clean")


def try_seed(tkc: Path, seed: int, keep: Path | None = None) -> Verdict:
    """Draws mutants until one parses, since a name that is used before it is made tests nothing."""
    rng = random.Random(seed)
    kernel, target = rng.choice(list(SIZES)), rng.choice(TARGETS)
    with tempfile.TemporaryDirectory(prefix="tkc-mutant-") as folder:
        file = Path(folder) / f"{seed}.tkir"
        while True:
            original = finished_ir(tkc, kernel, target)
            mutator = Mutator(original, rng)
            try:
                rng.choice(MUTATIONS)(mutator)
            except IndexError:
                continue
            if mutator.lines == original.splitlines():
                continue
            file.write_text("\n".join(mutator.lines) + "\n")
            verdict = judge(tkc, file, kernel, target)
            if verdict.kind == "unreadable":
                continue
            if keep and verdict.kind not in ("refused", "clean"):
                keep.mkdir(parents=True, exist_ok=True)
                (keep / file.name).write_text(file.read_text())
                (keep / f"{seed}.original.tkir").write_text(original)
            return verdict


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", metavar="FIRST:STOP")
    parser.add_argument("--tkc", type=Path, default=Path("build/bin/tkc"), metavar="PATH")
    parser.add_argument("--jobs", type=int, default=1, help="mutants that run at once")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="saves each that the simulator stops")
    options = parser.parse_args()
    seeds = range(*map(int, options.seeds.split(":")))
    verdicts = []
    with ThreadPoolExecutor(options.jobs) as pool:
        for seed, verdict in zip(seeds, pool.map(lambda n: try_seed(options.tkc, n, options.keep), seeds)):
            verdicts.append(verdict)
            if verdict.kind not in ("refused", "clean"):
                print(f"{seed}: {verdict.kind}: {verdict.details}", flush=True)
    print(dict(collections.Counter(verdict.kind for verdict in verdicts)))
    return any(verdict.failed for verdict in verdicts)


if __name__ == "__main__":
    sys.exit(main())
