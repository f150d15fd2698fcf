#!/usr/bin/env python3
"""Draws the plots of docs/benchmarks.md from its tables, so that each figure stands once.

A plot is an image that follows a table:

    ![Speed over cuBLAS](plots/gemm.svg "tkc; Triton")

Its title names the series: rows of the table by how they start, or else columns. `Library#2` is the second
of that name. Each cell of a series that starts with a number is a speed over the rival, and becomes a dot.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape

PAGE = Path(__file__).resolve().parents[2] / "docs" / "benchmarks.md"
COLOURS = ["#c2410c", "#2563a8", "#3f7d3a", "#7c3aed"]
WIDTH, ROW, CHARACTER = 720, 18, 7

Table = list[list[str]]


@dataclass
class Plot:
    title: str
    cases: list[str]
    series: dict[str, list[float | None]]


def plain(cell: str) -> str:
    return re.sub(r"\]\(.*?\)|[*`\[]", "", cell).strip()


def number_in(cell: str) -> float | None:
    found = re.match(r"\d+(\.\d+)?", plain(cell))
    return float(found[0]) if found else None


def position(heads: list[str], name: str) -> int | None:
    start, _, nth = name.partition("#")
    matches = [index for index, head in enumerate(heads) if plain(head).startswith(start)]
    return matches[int(nth or 1) - 1] if len(matches) >= int(nth or 1) else None


def by_rows(title: str, table: Table, rows: list[int]) -> Plot:
    """The cases are named by the header, and by the rows of whole numbers whose heads are bold."""
    naming = [table[0], *(row for row in table[1:] if row[0].startswith("**") and "." not in row[1])]
    cases = [" x ".join(filter(None, map(plain, column))) for column in list(zip(*naming))[1:]]
    return Plot(title, cases, {plain(table[row][0]): [*map(number_in, table[row][1:])] for row in rows})


def by_columns(title: str, table: Table, columns: list[int]) -> Plot:
    """The columns before the first figure, but `Peer`, name the cases. An empty cell repeats upwards."""
    heads = table[0]
    width = min(
        *columns, *(i for i, head in enumerate(heads) if re.search(r"/s\b|\b[umµ]s\b", head)), len(heads)
    )
    cases: list[str] = []
    above = [""] * width
    for row in table[1:]:
        first = next(index for index, cell in enumerate(row) if cell)
        above = above[:first] + row[first:width]
        named = [(plain(head), plain(cell)) for head, cell in zip(heads, above) if cell and head != "Peer"]
        cases.append(", ".join(f"{head} = {cell}" if cell.isdecimal() else cell for head, cell in named))
    return Plot(title, cases, {plain(heads[i]): [number_in(row[i]) for row in table[1:]] for i in columns})


def read_plot(title: str, table: Table, names: list[str]) -> Plot:
    for heads, read in (([row[0] for row in table], by_rows), (table[0], by_columns)):
        found = [index for name in names if (index := position(heads, name))]
        if len(found) == len(names):
            return read(title, table, found)
    raise ValueError(f"the table above `{title}` lacks one of {names}")


def draw(plot: Plot) -> str:
    values = [value for column in plot.series.values() for value in column if value is not None]
    least, most = min(*values, 1), max(*values, 1)
    step = next(step for step in (0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 100) if most - least <= 8 * step)
    ticks = range(math.ceil(least / step - 1.001), math.floor(most / step + 1.001) + 1)
    left, top = 20 + CHARACTER * max(map(len, plot.cases)), 40
    bottom = top + ROW * len(plot.cases)

    def x(value: float) -> str:
        return f"{left + (value / step - ticks[0]) / (len(ticks) - 1) * (WIDTH - 20 - left):.0f}"

    parts = [f'<rect width="{WIDTH}" height="{bottom + 26}" fill="#fff"/>']
    parts.append(f'<text x="10" y="20" font-weight="bold">{escape(plot.title)}</text>')
    for tick in ticks:
        parts.append(f'<path d="M{x(tick * step)} {top}V{bottom}" stroke="#e3e6ea"/>')
        parts.append(
            f'<text x="{x(tick * step)}" y="{bottom + 16}" text-anchor="middle">{tick * step:g}</text>'
        )
    parts.append(f'<path d="M{x(1)} {top}V{bottom}" stroke="#222"/>')
    for row, case in enumerate(plot.cases):
        parts.append(
            f'<text x="{left - 10:.0f}" y="{top + ROW * row + 13}" text-anchor="end">{escape(case)}</text>'
        )
    key = "".join(
        f'<tspan fill="{c}" dx="14">● {escape(name)}</tspan>' for name, c in zip(plot.series, COLOURS)
    )
    parts.append(f'<text x="{WIDTH - 20}" y="20" text-anchor="end">{key}</text>')
    for colour, column in reversed(list(zip(COLOURS, plot.series.values()))):
        dots = [(x(value), top + ROW * row + 9) for row, value in enumerate(column) if value is not None]
        stems = "".join(f"M{x(1)} {y}H{at}" for at, y in dots)
        parts.append(f'<path d="{stems}" stroke="{colour}" opacity=".4"/>')
        parts += [f'<circle cx="{at}" cy="{y}" r="4" fill="{colour}"/>' for at, y in dots]
    size = f'width="{WIDTH}" height="{bottom + 26}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def plots_of(text: str) -> dict[str, Plot]:
    """By the path of each, from the page's folder."""
    plots: dict[str, Plot] = {}
    table: Table = []
    for paragraph in text.split("\n\n"):
        if paragraph.startswith("|"):
            rows = [line for line in paragraph.splitlines() if not line.startswith("|---")]
            table = [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows]
        for title, path, names in re.findall(r'!\[(.*?)\]\((plots/\S+) "(.*?)"\)', paragraph):
            plots[path] = read_plot(title, table, names.split("; "))
    return plots


def main() -> None:
    plots = plots_of(PAGE.read_text(encoding="utf-8"))
    for old in PAGE.parent.glob("plots/*.svg"):
        old.unlink()
    (PAGE.parent / "plots").mkdir(exist_ok=True)
    for path, plot in plots.items():
        (PAGE.parent / path).write_text(draw(plot), encoding="utf-8")


if __name__ == "__main__":
    main()
