"""Several ranks from the command line and from C++."""

import subprocess
from pathlib import Path

import pytest

from driver.command import Cli

SUM = """kernel sum_ranks(x: f32[ranks, N] across) -> (y: f32[N]) {
  temp parts: f32[ranks, ranks, N] across
  grid r in range(ranks), n in tiles(N, 32) {
    parts[r, rank, n] = x[rank, n]
  }
  grid n in tiles(N, 32) {
    y[None, n] = colsum(parts[rank, span(0, ranks), n])
  }
}
"""
RUN = "run sum.tk --ranks 2 -D N=40"


@pytest.fixture(autouse=True)
def program(cli: Cli) -> None:
    Path("sum.tk").write_text(SUM)


def test_check(cli: Cli, on: str) -> None:
    assert "check: y ok" in cli(f"{RUN} --on {on} --check")


@pytest.mark.usefixtures("nvcc")
def test_ranks_share_a_card_unless_each_can_have_one(mocked: Cli) -> None:
    assert "card=1" not in mocked(RUN)
    assert "card=1" in mocked(RUN, MOCK_CARDS="2")
    assert "at most 16 ranks" in mocked("run sum.tk --ranks 17 -D N=40", status=2)
    assert "cannot reach" in mocked(RUN, status=1, MOCK_CARDS="2", MOCK_PEER_ACCESS="217")


@pytest.mark.slow
def test_from_cpp(cli: Cli, on: str, nvcc: Path, cxx: Path, build_dir: Path) -> None:
    toolkit = nvcc.resolve().parents[1]
    runtime = build_dir / "lib/libtksim.so" if on == "sim" else max(toolkit.glob("lib*/libcudart.so*"))
    cli("sum.tk --ranks 2 --variant general -o sum.o --arch sm_90a --nvcc-option=-no-compress")
    cli("headers .")
    flags = [
        "-std=c++17",
        "-Wall",
        "-Werror",
        "-I.",
        "-isystem",
        toolkit / "include",
        f"-DON_CARD={on == 'gpu':d}",
    ]
    source = Path(__file__).with_name("RanksCaller.cpp")
    subprocess.run(
        [cxx, *flags, source, "sum.o", runtime, f"-Wl,-rpath,{runtime.parent}", "-o", "caller"], check=True
    )
    absent = "rank 1 did not make the call in time"
    expected = ["compiled for 2 ranks", "ok", absent, absent, "there are 4096", "cannot reach x on rank 1"]
    expected += ["ok", "ok", "3", "3"] * (on == "gpu")
    lines = subprocess.check_output(["./caller"], text=True, timeout=60).splitlines()
    assert len(lines) == len(expected) and all(map(str.__contains__, lines, expected)), lines
