"""The plots show what the tables say."""

import pytest

from plots import PAGE, Plot, draw, plots_of


def test_the_plots_are_fresh():
    drawn = {path: draw(plot) for path, plot in plots_of(PAGE.read_text(encoding="utf-8")).items()}
    stored = {f"plots/{path.name}": path.read_text(encoding="utf-8") for path in PAGE.parent.glob("plots/*")}
    assert drawn and stored == drawn, "run tests/benchmarks/plots.py"


def test_series_are_rows_or_columns():
    page = """| M | 1 | 2 |
|---|---|---|
| **N** | 3 | 4 |
| tkc | 0.5 | **2.0** |

![rows](plots/a.svg "tkc")

| D | Mask | Rival, GB/s | Ours | Ours |
|---|---|---|---|---|
| 64 | Full | 9 | 1.1 | 1.2 |
| | Causal | 9 | 1.3 | |

![columns](plots/b.svg "Ours#2")"""
    assert list(plots_of(page).values()) == [
        Plot("rows", ["1 x 3", "2 x 4"], {"tkc": [0.5, 2.0]}),
        Plot("columns", ["D = 64, Full", "D = 64, Causal"], {"Ours": [1.2, None]}),
    ]
    with pytest.raises(ValueError, match="lacks"):
        plots_of(page.replace("Ours#2", "Ours#3"))
