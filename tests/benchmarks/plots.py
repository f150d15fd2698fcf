"""Draws speeds over a rival as dots, beside a line at 1."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

COLOURS = ["#c2410c", "#2563a8", "#3f7d3a", "#7c3aed"]
MARKERS = "osD^"


@dataclass
class Plot:
    title: str
    rows: list[str]
    series: dict[str, list[list[float]]]  # For each row, its dots.

    @property
    def stamp(self) -> str:
        """Marks the file. Its bytes vary with the version of matplotlib, so they cannot be compared."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:16]

    def is_drawn_in(self, path: Path) -> bool:
        return path.exists() and self.stamp in path.read_text(encoding="utf-8")

    def draw(self, path: Path) -> None:
        import matplotlib  # Only drawing needs it.
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 1.1 + 0.24 * len(self.rows)), layout="constrained")
        axes = figure.subplots()
        axes.axvline(1, color="#222222", linewidth=1)
        for place, (name, rows) in enumerate(self.series.items()):
            shift = 0.15 * (place - (len(self.series) - 1) / 2)  # Equal figures would hide each other.
            speeds, heights = zip(*((speed, row + shift) for row, dots in enumerate(rows) for speed in dots))
            axes.plot(speeds, heights, MARKERS[place], color=COLOURS[place], markersize=5, label=name)
        axes.set_yticks(range(len(self.rows)), self.rows, fontsize=9)
        axes.set_ylim(len(self.rows) - 0.5, -0.5)
        axes.set_xlabel(self.title)
        axes.grid(color="#e3e6ea")
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        if len(self.series) > 1:
            figure.legend(loc="outside upper right", ncols=len(self.series), frameon=False)
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": self.stamp}):
            figure.savefig(path, metadata={"Date": None, "Creator": None, "Identifier": self.stamp})
