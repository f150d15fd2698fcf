"""The build's check that each folder of the compiler uses only those that its table allows."""

import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("folder", "header", "allowed"),
    [
        ("passes", "support/Shape.h", True),
        ("passes", "llvm/ADT/DenseMap.h", True),
        ("passes", "codegen/Device.h", False),
        ("passes", "../codegen/Device.h", False),
        ("sim", "layout/Layout.h", False),
        ("launch", "driver/Session.h", False),
    ],
)
def test_a_breach_fails(
    source_dir: Path, build_dir: Path, tmp_path: Path, folder: str, header: str, allowed: bool
) -> None:
    table = build_dir / "compiler/Layers.cmake"
    if not shutil.which("cmake") or not table.exists():
        pytest.skip("needs CMake and its build folder")
    (tmp_path / folder / "inner").mkdir(parents=True)
    (tmp_path / folder / "inner/New.h").write_text(f'#include "{header}"\n')
    script = source_dir / "compiler/CheckLayering.cmake"
    done = subprocess.run(
        ["cmake", f"-DROOT={tmp_path}", f"-DTABLE={table}", "-P", script], capture_output=True, text=True
    )
    assert (done.returncode == 0) == allowed
    assert allowed or f"{folder}/inner/New.h" in done.stderr
