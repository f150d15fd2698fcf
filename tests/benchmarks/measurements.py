"""Reads the files in docs/measurements. docs/development.md describes their format."""

from __future__ import annotations

import csv
import re
import statistics
from dataclasses import dataclass
from pathlib import Path

SETTINGS = {"machine", "command", "labels", "cases", "means", "group by", "plot", "headline"}


@dataclass
class Measurements:
    """One table. Figures stay text, so that each is shown with the digits that it was recorded with."""

    name: str
    settings: dict[str, list[str]]
    heading: list[str]
    cases: list[list[str]]

    def setting(self, key: str, default: str = "") -> str:
        return self.settings.get(key, [default])[0]

    @property
    def label_count(self) -> int:
        return int(self.setting("labels", "1"))

    def position(self, series: str) -> int:
        if self.heading.count(series) != 1:
            raise ValueError(f"{self.name}.csv needs one series `{series}`, and has {self.heading}")
        return self.heading.index(series)

    def label(self, case: list[str]) -> str:
        """A bare number gets its name: `D = 64, Causal`."""
        named = zip(self.heading[: self.label_count], case)
        return ", ".join(f"{name} = {cell}" if cell.isdecimal() else cell for name, cell in named if cell)

    def groups(self) -> dict[str, list[list[str]]]:
        groups: dict[str, list[list[str]]] = {}
        for case in self.cases:
            groups.setdefault(case[self.position(self.setting("group by"))], []).append(case)
        return groups

    def figures(self, series: str, cases: list[list[str]]) -> list[str]:
        return [cell for case in cases if (cell := case[self.position(series)])]

    def mean(self, series: str, cases: list[list[str]]) -> str:
        figures = self.figures(series, cases)
        if not figures:
            raise ValueError(f"{self.name}.csv has no figure of `{series}` for a mean or a headline")
        decimals = max(len(figure.partition(".")[2]) for figure in figures)
        return f"{statistics.geometric_mean(map(float, figures)):.{decimals}f}"


def names_in(text: str) -> list[str]:
    return [name.strip() for name in text.split(";") if name.strip()]


def read(path: Path) -> Measurements:
    lines = [line for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]
    settings: dict[str, list[str]] = {}
    for key, value in re.findall(r"^# (.*?): (.*)$", "\n".join(lines), re.MULTILINE):
        settings.setdefault(key, []).append(value)
    if wrong := (set(settings) - SETTINGS) | ({"machine"} - set(settings)):
        raise ValueError(f"{path.name} lacks these settings, or misspells them: {sorted(wrong)}")
    rows = list(csv.reader((line for line in lines if not line.startswith("#")), skipinitialspace=True))
    if ragged := [row for row in rows if len(row) != len(rows[0])]:
        raise ValueError(f"{path.name} has {len(rows[0])} columns, but not in {ragged[0]}")
    heading, *cases = transposed(rows) if settings.get("cases") == ["across"] else rows
    return Measurements(path.stem, settings, heading, cases)


def transposed(rows: list[list[str]]) -> list[list[str]]:
    return [list(column) for column in zip(*rows)]
