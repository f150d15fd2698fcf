"""Runs `tkc explain`, and pastes the hints that it prints back into the program."""

from __future__ import annotations

import json
import re
import subprocess
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def output_of(tkc: Path, *arguments: str | Path) -> str:
    done = subprocess.run([tkc, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def explain(tkc: Path, program: Path, *options: str) -> Json:
    (kernel,) = json.loads(output_of(tkc, "explain", program, "--json", *options))["kernels"]
    return dict(kernel)


def line_with(grid: Json, text: str) -> Json:
    (line,) = (line for line in grid["lines"] if text in line["text"])
    return dict(line)


def is_continued(code: str) -> bool:
    unclosed = sum(map(code.count, "([")) > sum(map(code.count, ")]"))
    return unclosed or re.search(r"([-+*/@,=&|]|\b(and|or|else))$", code) is not None


def paste_hints(kernel: Json, program: Path) -> str:
    """The program, with the printed hints in place of its own on each line that has some."""
    hints: dict[int, dict[str, str]] = {}
    for line in (line for grid in kernel["grids"] for line in grid["lines"]):
        if line["hints"] and line["file"] == str(program):
            hints.setdefault(line["line"] - 1, {}).update({h["name"]: h["value"] for h in line["hints"]})
    lines = [line.split("#")[0].rstrip() for line in program.read_text().splitlines()]
    for first, values in hints.items():
        last = first
        while is_continued(" ".join(lines[first : last + 1])) or lines[last + 1].lstrip().startswith("with "):
            last += 1
        statement, brace, rest = " ".join(lines[first : last + 1]).partition("{")
        statement, _, own = statement.partition(" with ")
        kept = dict(re.findall(r"(\w+) = ((?:\([^)]*\)|[^,])+)", own)) | values
        pasted = ", ".join(f"{name} = {value}" for name, value in kept.items())
        lines[first : last + 1] = [f"{statement} with {pasted} {brace}{rest}", *[""] * (last - first)]
    return "\n".join(lines) + "\n"
