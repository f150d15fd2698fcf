"""Every diagnostic of the parser and the checker is in the manual, and has a test."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path


def text_of(paths: Iterable[Path]) -> str:
    return "".join(
        path.read_text(encoding="utf-8") for path in paths if path.suffix in (".cpp", ".py", ".tk")
    )


def test_ids_are_documented_and_tested(source_dir: Path) -> None:
    code = text_of(
        path for folder in ("syntax", "check") for path in (source_dir / "compiler" / folder).iterdir()
    )
    ids = set(re.findall(r'"([a-z]+(?:-[a-z]+)+|syntax|recursion|redeclared)"', code))
    manual = (source_dir / "docs" / "diagnostics.md").read_text(encoding="utf-8")
    folders = "lit/syntax", "lit/check", "unit/check", "language"
    tests = text_of(path for folder in folders for path in (source_dir / "tests" / folder).iterdir())
    assert ids
    assert {name for name in ids if f"`{name}`" not in manual} == set()
    assert {name for name in ids if f"[{name}]" not in tests and f'("{name}",' not in tests} == set()
