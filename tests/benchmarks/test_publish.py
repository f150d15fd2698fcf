"""The manual shows what the files in docs/measurements say."""

import pytest

from publish import ROOT, outputs, publish, stale

SPEEDS = """# machine: an H100
# command: race.py
# labels: 2
# means: tkc
# headline: Products | {tkc: gemm} times the peer
Family, Program, tkc
gemm, small, 0.50
gemm, large, 8.00
rows, softmax, 0.25
"""


@pytest.fixture
def root(tmp_path):
    (tmp_path / "docs/measurements").mkdir(parents=True)
    (tmp_path / "docs/plots").mkdir()
    (tmp_path / "README.md").write_text("<!-- measured: headlines -->\n<!-- end -->\n")
    (tmp_path / "docs/page.md").write_text("Before.\n<!-- measured: speeds -->\nOld.\n<!-- end -->\nAfter.\n")
    return tmp_path


def record(root, text):
    (root / "docs/measurements/speeds.csv").write_text(text)


def test_the_manual_is_up_to_date():
    assert stale(ROOT) == [], "run tests/benchmarks/publish.py"


@pytest.mark.parametrize(
    "text, rows",
    [
        (
            SPEEDS,
            "| gemm | small | 0.50 |\n| | large | 8.00 |\n| rows | softmax | 0.25 |\n"
            "| **Mean** | | **1.00** |",
        ),
        (
            "# group by: Family\n" + SPEEDS,
            "| gemm | 2 | 2.00 | 0.50 (small) |\n| rows | 1 | 0.25 | 0.25 (softmax) |\n"
            "| **All** | 3 | 1.00 | 0.25 (softmax) |",
        ),
        (
            SPEEDS.split("Family")[0] + "# cases: across\nFamily, gemm, gemm\nN, 1, 2\ntkc, 0.50, 8.00\n",
            "| **N** | **1** | **2** | |\n| tkc | 0.50 | 8.00 | **2.00** |",
        ),
    ],
    ids=["down", "grouped", "across"],
)
def test_tables_and_headlines_follow_the_file(root, text, rows):
    record(root, text)
    publish(root)
    page = (root / "docs/page.md").read_text()
    assert rows in page and "on an H100 by `race.py`" in page
    assert "Old." not in page and page.startswith("Before.") and page.endswith("After.\n")
    assert "| Products | 2.00 times the peer | H100 |" in (root / "README.md").read_text()


@pytest.mark.slow
def test_a_new_figure_makes_its_page_headline_and_plot_stale(root):
    pytest.importorskip("matplotlib")
    record(root, "# plot: Speed | tkc\n" + SPEEDS)
    publish(root)
    assert stale(root) == [] and "gemm, large" in (root / "docs/plots/speeds.svg").read_text()
    record(root, "# plot: Speed | tkc\n" + SPEEDS.replace("8.00", "2.00"))
    assert [path.name for path in stale(root)] == ["README.md", "page.md", "speeds.svg"]


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("# machine", "# card", "lacks these settings"),
        ("means: tkc", "means: tk", "needs one series `tk`"),
        ("tkc: gemm", "tkc: conv", "no figure"),
        ("small, ", "", "has 3 columns"),
    ],
)
def test_a_mistake_in_a_file_is_refused(root, old, new, message):
    record(root, SPEEDS.replace(old, new))
    with pytest.raises(ValueError, match=message):
        outputs(root)


def test_a_table_needs_its_file(root):
    with pytest.raises(ValueError, match="one file, and one place"):
        outputs(root)
