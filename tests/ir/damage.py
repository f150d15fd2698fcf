#!/usr/bin/env python3
"""Edits IR text at random, at every level. tkc must answer with CUDA or an error, and never crash."""

from __future__ import annotations

import argparse
import collections
import functools
import random
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lowered import PROGRAMS, SIZES, TARGETS, lower, run

FIELD = re.compile(r"(?<=[{ ])[a-z_]+( = (\[[^]]*\]|[\w |-]+))?(, |(?=}))")
NUMBER = re.compile(r"(?<=[ \[])-?\d+")
VALUE = re.compile(r"%[\w.+-]+")
EDGES = [0, -1, 1, 2, 3, 7, 64, 1000, 2**31 - 1, 2**40]


@functools.cache
def dumps_of(tkc: Path, kernel: str, target: str) -> dict[str, str]:
    return lower(tkc, PROGRAMS, kernel, target)[1]


def damage(text: str, other: str, rng: random.Random) -> str:
    """One edit, of the schedule, the host or a grid. Fields and ops may come from `other`."""
    lines = text.splitlines(keepends=True)
    body = next(i for i, line in enumerate(lines) if line.endswith("{\n"))
    at = rng.randrange(body + 1) if rng.random() < 0.3 else rng.randrange(body, len(lines))
    line = lines[at]

    def replace(pattern: re.Pattern[str], new: str) -> str:
        found = list(pattern.finditer(line))
        start, end = rng.choice(found).span() if found else (0, 0)
        return line[:start] + new + line[end:] if found else line

    in_schedule = at < body
    fields = [m[0].removesuffix(", ") for m in FIELD.finditer(other.split("] {\n")[0 if in_schedule else -1])]
    field = rng.choice(fields or ["wrap"])
    earlier = VALUE.findall("".join(lines[max(at - 12, 0) : at])) or ["%0"]
    lines[at] = rng.choice(
        [
            "",
            line * 2,
            replace(FIELD, ""),
            replace(NUMBER, str(rng.choice(EDGES))),
            replace(NUMBER, str(rng.choice(EDGES))),
            replace(VALUE, rng.choice(earlier)),
            replace(re.compile(r"{(?!\n)"), f"{{{field}, "),
            replace(re.compile(r"(?<=after )\S+"), re.findall(r"after (\S+)", other)[0]),
        ]
    )
    return "".join(lines)


def try_seed(tkc: Path, seed: int, keep: Path | None = None) -> str:
    """Gives "compiled", "refused", or how tkc failed."""
    rng = random.Random(seed)
    kernel, target = rng.choice(list(SIZES)), rng.choice(TARGETS)
    name, text = rng.choice(list(dumps_of(tkc, kernel, target).items()))
    other = rng.choice(list(dumps_of(tkc, rng.choice(list(SIZES)), rng.choice(TARGETS)).values()))
    while (damaged := damage(text, other, rng)) == text:
        pass
    with tempfile.TemporaryDirectory(prefix="tkc-damage-") as folder:
        file = Path(folder) / "damaged.tkir"
        file.write_text(damaged)
        try:
            done = run(tkc, file, "--arch", target, timeout=10)
            if done.returncode in (0, 1) and "out of memory" not in done.stderr:
                return "refused" if done.returncode else "compiled"
            problem = f"exit {done.returncode}: {done.stderr[:200].splitlines()[:1]}"
        except subprocess.TimeoutExpired:
            problem = "no answer"
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
        (keep / f"{seed}.tkir").write_text(damaged)
        (keep / f"{seed}.original.tkir").write_text(text)
    return f"{kernel} on {target} after {name}: {problem}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", metavar="FIRST:STOP")
    parser.add_argument("--tkc", type=Path, default=Path("build/bin/tkc"), metavar="PATH")
    parser.add_argument("--jobs", type=int, default=1, help="edits that run at once")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="saves each failure")
    options = parser.parse_args()
    seeds = range(*map(int, options.seeds.split(":")))
    counts = collections.Counter[str]()
    with ThreadPoolExecutor(options.jobs) as pool:
        for seed, outcome in zip(seeds, pool.map(lambda n: try_seed(options.tkc, n, options.keep), seeds)):
            failed = outcome not in ("compiled", "refused")
            counts["failed" if failed else outcome] += 1
            if failed:
                print(f"{seed}: {outcome}", flush=True)
    print(dict(counts))
    return counts["failed"] > 0


if __name__ == "__main__":
    sys.exit(main())
