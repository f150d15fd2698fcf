"""`print` and `assert` run in compiled code under --debug, and only then."""

from __future__ import annotations

import subprocess

import numpy as np
import pytest

PROGRAM = """kernel checked(x: i32[N]) -> (y: i32[N]) {
  grid n in tiles(N, 256) {
    let total = sum(x[n])
    print("tile", n.start, "sums to", total)
    if n.start == 0 { print("half bytes", i4(-1 - total), u4(x[:2])) }
    assert total < 1000, "the sum is too large"
    y[n] = x[n]
  }
}
"""


@pytest.fixture
def simulate(tkc, tmp_path):
    def run(value, *flags):
        (tmp_path / "checked.tk").write_text(PROGRAM)
        np.save(tmp_path / "x.npy", np.full(300, value, np.int32))
        command = [tkc, "run", "checked.tk", "--on=sim", "--in", "x=x.npy", *flags]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return result.returncode, result.stdout + result.stderr

    return run


def test_each_item_prints_once(simulate):
    status, output = simulate(2, "--debug")
    assert status == 0, output
    lines = sorted(line for line in output.splitlines() if line.startswith("tile"))
    assert lines == ["tile 0 sums to 512", "tile 256 sums to 88"]
    assert "half bytes -1 [2, 2]" in output


def test_a_failed_assert_gives_its_text_and_line(simulate):
    status, output = simulate(4, "--debug")
    assert status == 1, output
    assert "the sum is too large" in output and "checked.tk:6" in output


def test_both_are_dropped_without_the_flag(simulate):
    status, output = simulate(4)
    assert status == 0 and "sums to" not in output, output
