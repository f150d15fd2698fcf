"""The manual and the lit tests keep up with the passes and their diagnostics."""

from __future__ import annotations

import re

from environment import ROOT

COMPILER, TESTS = ROOT / "compiler", ROOT / "tests/lit/passes"
MIDDLE_END = ("analysis", "transform", "schedule", "lower", "passes")


def text_of(paths):
    return "".join(path.read_text(encoding="utf-8") for path in paths)


def test_each_pass_is_documented_in_order():
    names = re.findall(r'^    \{"([a-z-]+)", \w+,', text_of([COMPILER / "passes/Pipeline.cpp"]), re.MULTILINE)
    rows = re.findall(r"^\| `([a-z-]+)` \|", text_of([ROOT / "docs/architecture.md"]), re.MULTILINE)
    assert names and [row for row in rows if row in names] == names


def test_each_diagnostic_is_documented_and_tested():
    sources = text_of(path for folder in MIDDLE_END for path in (COMPILER / folder).rglob("*.cpp"))
    ids = set(re.findall(r'(?:error|warning|remark)\(\s*[^,"]+,\s*"([a-z-]+)"', sources))
    manual = text_of([ROOT / "docs/diagnostics.md", ROOT / "docs/explain.md"])
    tests = text_of(TESTS.rglob("*.*"))
    assert ids
    assert {name for name in ids if f"`{name}`" not in manual or f"[{name}]" not in tests} == set()


def test_the_readme_lists_each_page_once():
    listed = re.findall(r"^\| \[.*\]\(docs/(\S+)\)", text_of([ROOT / "README.md"]), re.MULTILINE)
    assert sorted(listed) == sorted(path.name for path in (ROOT / "docs").glob("*.md"))
