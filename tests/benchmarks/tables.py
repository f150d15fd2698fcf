"""Measurements, and their tables: a column for each case, a row for each rival."""

from __future__ import annotations

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Measurement:
    microseconds: float | None = None  # None if it could not run.
    fault: str | None = None  # Why it could not run, or how its result is wrong.
    choice: str = ""  # The tile sizes that it picked.


@dataclass
class Column:
    heading: tuple[object, ...]
    flops: float
    measurements: dict[str, Measurement]


@dataclass
class Table:
    title: str
    heading: tuple[str, ...]  # The name of each line of the columns' headings.
    baseline: str  # The row that is shown in TFLOP/s. The others are shown as speed over it.
    columns: list[Column] = field(default_factory=list)
    unit: str = "TFLOP/s"  # Of the baseline: "us", or a column's `flops` over those, in millions.

    def faults(self) -> list[str]:
        return [
            f"{name} at {' '.join(map(str, column.heading))}: {measurement.fault}"
            for column in self.columns
            for name, measurement in column.measurements.items()
            if measurement.fault
        ]

    def score(self, column: Column, name: str) -> float | None:
        own, baseline = (
            column.measurements.get(row, Measurement()).microseconds for row in (name, self.baseline)
        )
        if not own or not baseline:
            return None
        if name != self.baseline:
            return baseline / own
        return own if self.unit == "us" else column.flops / own / 1e6

    def row(self, name: str) -> list[str]:
        """The summary is left out if any result is wrong, and starred if it lacks some cases."""
        style = "{:.0f}" if name == self.baseline else "{:.3f}"
        cells, scores, sound = [], [], True
        for column in self.columns:
            score, fault = self.score(column, name), column.measurements.get(name, Measurement()).fault
            if score is None:
                cells.append("FAILED" if fault else "-")
            else:
                cells.append(("WRONG " if fault else "") + style.format(score))
                scores.append(score)
            sound = sound and not fault
        summary = ["-", "-"]
        if sound and scores:
            star = "*" if len(scores) < len(self.columns) else ""
            summary = [style.format(statistics.geometric_mean(scores)) + star, style.format(min(scores))]
        return [f"{name}, {self.unit}" if name == self.baseline else name, *cells, *summary]

    def choices(self, name: str) -> list[str]:
        return [column.measurements.get(name, Measurement()).choice for column in self.columns]

    def __str__(self) -> str:
        rows = [
            [label, *(str(column.heading[line]) for column in self.columns), "", ""]
            for line, label in enumerate(self.heading)
        ]
        rows[-1][-2:] = "geomean", "least"
        names = [self.baseline, *(name for column in self.columns for name in column.measurements)]
        for name in dict.fromkeys(names):
            rows.append(self.row(name))
            if any(choices := self.choices(name)):
                rows.append(["  choice", *choices, "", ""])
        widths = [max(map(len, cells)) for cells in zip(*rows)]
        lines = [
            "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
            for label, *cells in rows
        ]
        return "\n".join(
            [
                f"{self.title}: speed over {self.baseline}",
                *lines,
                *(f"!!! {fault}" for fault in self.faults()),
            ]
        )


def report(machine: str, tables: list[Table], json_file: Path | None) -> int:
    """Prints the tables, and gives the benchmark's exit status."""
    tables = [table for table in tables if table.columns]
    print(machine, *tables, sep="\n\n", flush=True)
    if json_file:
        json_file.write_text(json.dumps({"machine": machine, "tables": list(map(asdict, tables))}, indent=1))
    return 1 if any(table.faults() for table in tables) else 0
