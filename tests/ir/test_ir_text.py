"""The IR of real programs verifies, and reads back as it was printed."""

import re
import subprocess
from pathlib import Path

import pytest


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


@pytest.mark.parametrize(
    "program",
    ["gemm/matmul.tk", "attention/forward.tk -D F=bf16 -D D=128 -D CAUSAL=true", "gemm/split_k.tk"],
)
def test_the_ir_reads_back_after_every_pass(
    tkc: Path, source_dir: Path, tmp_path: Path, program: str
) -> None:
    command = [str(tkc), *program.split(), "--arch", "sm_90a", "--choice", "0", "--print-after", "all"]
    run = subprocess.run(
        command, cwd=source_dir / "tests" / "conformance", capture_output=True, text=True, check=True
    )
    dumps = re.findall(r"^(# [^\n]*)\n(kernel .*?^}$)", run.stderr, re.DOTALL | re.MULTILINE)
    assert any("lane[" in text for _, text in dumps)
    for title, text in dumps:
        (tmp_path / "kernel.tkir").write_text(text)
        again = emit_ir(tkc, tmp_path / "kernel.tkir")
        assert (again.stderr, again.stdout.strip()) == ("", text), title


def test_the_example_in_the_docs_is_as_tkc_prints_it(tkc: Path, source_dir: Path, tmp_path: Path) -> None:
    example = (source_dir / "docs" / "ir.md").read_text().split("```tkir\n")[1].split("```")[0]
    (tmp_path / "twice.tkir").write_text(example)
    assert emit_ir(tkc, tmp_path / "twice.tkir").stdout.strip() == example.strip()
