"""Shrinks a generated program while it keeps failing in the same way."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

NAME = re.compile(r"\b[vwat]\d+\b")
DEFINITION = re.compile(r"\s*(?:let|view|var|temp|inout)?\s*([vwt]\d+)(?::| =)|\s*var (a\d+) =")


def without_unused(lines: list[str]) -> list[str]:
    """Drops the definitions and parameters that nothing names."""
    kept: list[str] = []
    used: set[str] = set()
    for line in reversed(lines):
        definition = DEFINITION.match(line)
        if not definition or (definition[1] or definition[2]) in used:
            kept.append(line)
            used.update(NAME.findall(line))
    return kept[::-1]


def simpler(lines: list[str], at: int) -> Iterator[list[str]]:
    """The programs in which the statement at that line is gone or plainer."""
    line, before = lines[at], lines[:at]
    indent = line[: len(line) - len(line.lstrip())]
    if len(indent) < 2 or line.endswith((",", "}", ") -> (", "= 0) {")):
        return
    if line.endswith("{"):
        end = lines.index(indent + "}", at)
        yield before + lines[end + 1 :]
    elif value := re.fullmatch(r"(\s*let v\d+ = ).*  # (\w+\[.*\])", line):
        yield [*before, f"{value[1]}full({value[2]}, 1)", *lines[at + 1 :]]
    elif not DEFINITION.match(line):
        yield before + lines[at + 1 :]
    if " with " in line:
        yield [*before, re.sub(r" with [^{#]*?(?= \{|  #|$)", "", line), *lines[at + 1 :]]


def reduce(text: str, still_fails: Callable[[str], bool]) -> str:
    """One sweep for whole blocks, then one for single lines, each from the last line to the first."""
    lines = text.splitlines()
    for blocks in True, False:
        from_end = 1
        while from_end < len(lines):
            at = len(lines) - 1 - from_end
            from_end += 1
            if lines[at].endswith("{") != blocks:
                continue
            for candidate in map(without_unused, simpler(lines, at)):
                if still_fails("\n".join(candidate) + "\n"):
                    from_end = max(1, len(candidate) - at)
                    lines = candidate
                    break
    return "\n".join(lines) + "\n"
