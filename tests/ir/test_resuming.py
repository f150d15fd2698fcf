"""Compiling goes on from the IR after any pass, and gives the same CUDA."""

import re
from pathlib import Path

import pytest
from lowered import PROGRAMS, SIZES, TARGETS, lower, run


def without_places(cuda: str) -> list[str]:
    """IR text keeps neither the lines of the source nor how it declared a tensor's extents."""
    cuda = re.sub(r"\w+\.tk(ir)?(:\d+)?", "PLACE", cuda)
    cuda = re.sub(r'(///.*: \w+|"\w+)\[[^]]*\]', r"\1[EXTENTS]", cuda)
    return [line for line in cuda.splitlines() if not line.lstrip().startswith("// PLACE")]


def check_every_pass(tkc: Path, source: Path, kernel: str, target: str, folder: Path) -> None:
    cuda, dumps = lower(tkc, source, kernel, target)
    assert len(dumps) > 40
    for name, text in dumps.items():
        (folder / "dump.tkir").write_text(text)
        resumed = run(tkc, folder / "dump.tkir", "--arch", target)
        assert resumed.returncode == 0, resumed.stderr
        assert without_places(resumed.stdout) == without_places(cuda), name


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kernel", SIZES)
def test_each_pass_is_a_place_to_resume(tkc: Path, tmp_path: Path, kernel: str, target: str) -> None:
    check_every_pass(tkc, PROGRAMS, kernel, target, tmp_path)


@pytest.mark.usefixtures("nvcc")
def test_imported_cuda_travels_with_the_ir(tkc: Path, source_dir: Path, tmp_path: Path) -> None:
    check_every_pass(tkc, source_dir / "tests/imports/programs/fused.tk", "fused", "sm_90a", tmp_path)
