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


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
def test_fp4_in_shared_memory_stays_packed_or_unpacked(tkc: Path, tmp_path: Path, target: str) -> None:
    (tmp_path / "fp4.tk").write_text("""
kernel fp4(a: e2m1[M, K], a_scales: e4m3[M, K // 16] blocked, b: e2m1[N, K],
           b_scales: e4m3[N, K // 16] blocked) -> (c: f32[M, N]) {
  grid m in tiles(M, 128), n in tiles(N, 128) {
    var acc = zeros(f32[128, 128])
    for k in tiles(K, 128) {
      acc += scaled(a[m, k], a_scales[m, k // 16]) @ scaled(b[n, k], b_scales[n, k // 16]).T
    }
    c[m, n] = acc
  }
}""")
    check_every_pass(tkc, tmp_path / "fp4.tk", "fp4", target, tmp_path)


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
def test_sorts_lookups_and_packed_arithmetic_resume(tkc: Path, tmp_path: Path, target: str) -> None:
    (tmp_path / "route.tk").write_text("""
kernel route(x: bf16[M, 64], w: i4[64, 64], table: f32[64]) -> (y: f32[M, 4]) {
  grid m in tiles(M, 64) {
    let _, experts = topk(x[m] @ ((bf16(w[:]) + 3) * 0.5).T, 4)
    y[m] = table[:][experts]
  }
}""")
    check_every_pass(tkc, tmp_path / "route.tk", "route", target, tmp_path)
