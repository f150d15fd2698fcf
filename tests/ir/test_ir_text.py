"""The IR of real programs verifies, and reads back as it was printed."""

import subprocess
from pathlib import Path


def emit_ir(tkc: Path, source: Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([tkc, source, "--arch", "sm_90a", "--emit", "ir"], capture_output=True, text=True)


def test_conformance_programs_read_back(tkc: Path, source_dir: Path, tmp_path: Path) -> None:
    checked = 0
    for program in sorted((source_dir / "tests" / "conformance").glob("*/*.tk")):
        printed = emit_ir(tkc, program)
        if printed.returncode != 0:
            assert "-D" in printed.stderr, "only a constant with no default may stop it"
            continue
        (tmp_path / "kernel.tkir").write_text(printed.stdout)
        again = emit_ir(tkc, tmp_path / "kernel.tkir")
        assert (again.stderr, again.stdout) == ("", printed.stdout), program
        checked += 1
    assert checked >= 25


def test_the_example_in_the_docs_is_as_tkc_prints_it(tkc: Path, source_dir: Path, tmp_path: Path) -> None:
    example = (source_dir / "docs" / "ir.md").read_text().split("```\n")[1]
    (tmp_path / "twice.tkir").write_text(example)
    assert emit_ir(tkc, tmp_path / "twice.tkir").stdout.strip() == example.strip()
