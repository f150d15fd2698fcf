#!/usr/bin/env python3
"""Makes the manual's tables, its plots and the README's headlines from the files in docs/measurements.

In a page, it rewrites what stands between `<!-- measured: NAME -->` and `<!-- end -->`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from measurements import Measurements, names_in, read, transposed
from plots import Plot

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"<!-- measured: (\S+) -->\n.*?<!-- end -->", re.DOTALL)


def markdown(rows: list[list[str]]) -> str:
    lines = ["|" + "".join(f" {cell} |" if cell else " |" for cell in row) for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def bold(cell: str) -> str:
    return cell and f"**{cell}**"


def every_case(table: Measurements) -> list[list[str]]:
    rows = [table.heading, *table.cases]
    if table.setting("means"):
        means = {series: table.mean(series, table.cases) for series in names_in(table.setting("means"))}
        rows.append([bold("Mean"), *(bold(means.get(series, "")) for series in table.heading[1:])])
    if table.setting("cases") == "across":
        first, *rest = transposed(rows)
        labels = table.label_count - 1
        return [first, *([*map(bold, row)] for row in rest[:labels]), *rest[labels:]]
    # A label that repeats the one above it is left out, as far as the first that differs.
    for index, (above, case) in enumerate(zip(table.cases, table.cases[1:]), start=2):
        same = next((at for at in range(table.label_count) if above[at] != case[at]), 0)
        rows[index] = [""] * same + case[same:]
    return rows


def each_group(table: Measurements) -> list[list[str]]:
    """The slowest case stands beside each mean, which would hide it."""
    means, key = names_in(table.setting("means")), table.setting("group by")
    speed = table.position(means[0])
    rows = [[key, "Cases", *(f"{series}, mean" for series in means), "Slowest"]]
    for group, cases in {**table.groups(), bold("All"): table.cases}.items():
        slowest = min((case for case in cases if case[speed]), key=lambda case: float(case[speed]))
        name = ", ".join(
            cell for head, cell in zip(table.heading[: table.label_count], slowest) if head != key
        )
        figures = [table.mean(series, cases) for series in means]
        rows.append([group, str(len(cases)), *figures, f"{slowest[speed]} ({name})"])
    return rows


def plots_of(table: Measurements) -> Iterator[tuple[str, Plot]]:
    rows = (
        table.groups() if table.setting("group by") else {table.label(case): [case] for case in table.cases}
    )
    for number, setting in enumerate(table.settings.get("plot", []), start=1):
        title, _, names = setting.partition(" | ")
        series = {
            name: [[*map(float, table.figures(name, cases))] for cases in rows.values()]
            for name in names_in(names)
        }
        path = f"plots/{table.name}{f'-{number}' if number > 1 else ''}.svg"
        yield path, Plot(title, [row.replace("`", "") for row in rows], series)


def block_of(table: Measurements) -> str:
    rows = each_group(table) if table.setting("group by") else every_case(table)
    source = f"[Measured](measurements/{table.name}.csv) on {table.setting('machine')}"
    command = f" by `{table.setting('command')}`" if table.setting("command") else ""
    images = [f"![{plot.title}]({path})" for path, plot in plots_of(table)]
    return "\n\n".join([markdown(rows), f"{source}{command}.", *images])


def headlines_of(table: Measurements) -> Iterator[list[str]]:
    """`{SERIES}` is the mean of all cases, and `{SERIES: TEXT}` that of those with TEXT in their labels."""

    def figure(field: re.Match[str]) -> str:
        series, _, text = field[1].partition(": ")
        return table.mean(series, [case for case in table.cases if text in table.label(case)])

    for headline in table.settings.get("headline", []):
        card = re.search(r"\b[A-Z]+\d+\b", table.setting("machine"))
        yield [*re.sub(r"\{(.*?)\}", figure, headline).split(" | "), card[0] if card else ""]


def outputs(root: Path) -> tuple[dict[Path, str], dict[Path, Plot]]:
    """What each page should say, and what each plot should show."""
    pages = {
        path: path.read_text(encoding="utf-8")
        for path in [root / "README.md", *sorted(root.glob("docs/*.md"))]
    }
    shown = [name for text in pages.values() for name in BLOCK.findall(text) if name != "headlines"]
    stored = [path.stem for path in root.glob("docs/measurements/*.csv")]
    if odd := {name for name in shown + stored if (shown.count(name), stored.count(name)) != (1, 1)}:
        raise ValueError(f"each table needs one file, and one place in a page: {sorted(odd)}")
    tables = [read(root / f"docs/measurements/{name}.csv") for name in shown]
    blocks = {table.name: block_of(table) for table in tables}
    headlines = [row for table in tables for row in headlines_of(table)]
    blocks["headlines"] = markdown([["Program", "Speed", "Card"], *headlines])

    def fill(block: re.Match[str]) -> str:
        return f"<!-- measured: {block[1]} -->\n{blocks[block[1]]}\n\n<!-- end -->"

    plots = {root / "docs" / path: plot for table in tables for path, plot in plots_of(table)}
    return {path: BLOCK.sub(fill, text) for path, text in pages.items()}, plots


def stale(root: Path) -> list[Path]:
    pages, plots = outputs(root)
    return [
        *(path for path, text in pages.items() if path.read_text(encoding="utf-8") != text),
        *(path for path, plot in plots.items() if not plot.is_drawn_in(path)),
        *(path for path in root.glob("docs/plots/*.svg") if path not in plots),
    ]


def publish(root: Path) -> None:
    pages, plots = outputs(root)
    for path in stale(root):
        if path in pages:
            path.write_text(pages[path], encoding="utf-8")
        elif path in plots:
            plots[path].draw(path)
        else:
            path.unlink()
        print(path.relative_to(root))


if __name__ == "__main__":
    publish(ROOT)
