"""The manual's pages, and the fenced examples in them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from environment import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(.*)\n((?:.*\n)*?)```$", re.MULTILINE)


@dataclass(frozen=True)
class Example:
    page: Path
    line: int
    language: str
    text: str

    @property
    def place(self) -> str:
        return f"{self.page.name}:{self.line}"

    @property
    def file_name(self) -> str | None:
        """An example whose first line is a comment with a file's name is that file."""
        named = re.match(r"(?:#|//) ([\w.]+\.(?:tk|cuh|cu|cpp|py))\n", self.text)
        return named[1] if named else None

    def commands(self) -> list[tuple[str, list[str]]]:
        """Each shell command, with the lines that it is shown to print."""
        lines = self.text.replace("\\\n", " ").splitlines()
        if self.language == "sh":
            return [(line, []) for line in lines if line.strip() and not line.startswith("#")]
        commands: list[tuple[str, list[str]]] = []
        for line in lines:
            if line.startswith("$ "):
                commands.append((line[2:], []))
            else:
                commands[-1][1].append(line)
        return commands


def examples_in(page: Path) -> list[Example]:
    text = page.read_text(encoding="utf-8")
    return [
        Example(page, text.count("\n", 0, fence.start()) + 1, fence[1], fence[2])
        for fence in FENCE.finditer(text)
    ]


def first_missing(shown: list[str], printed: str) -> str | None:
    """The shown lines must be printed in that order. `...` is any text, and blanks do not count.

    Estimates and sizes move with each change to the planner, so any number stands for any other.
    """

    def plain(line: str) -> str:
        return " ".join(re.sub(r"\d+(\.\d+)?", "0", line).split())

    rest = map(plain, printed.splitlines())
    for line in filter(str.strip, shown):
        pattern = ".*".join(re.escape(part.strip()) for part in plain(line).split("..."))
        if pattern != ".*" and not any(re.fullmatch(pattern, candidate) for candidate in rest):
            return line
    return None
