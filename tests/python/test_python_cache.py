"""What the disk cache's key covers, and what the cache survives. Each call is a process of its own."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """import "factor.tk"
kernel scale<ADD = 0>(x: f32[N]) -> (y: f32[N]) {
  grid n in tiles(N, 32) { y[n] = x[n] * FACTOR + ADD }
}
"""
CALL = """
import os, signal, sys, numpy, tkc
folder, arch, length, add = sys.argv[1:]
os.chdir(folder)
kernel = tkc.load("scale.tk").scale
with tkc.simulate(arch):
    print(int(kernel(numpy.ones(int(length), "f4"), ADD=int(add))[-1]))
caught = int(open("/proc/self/status").read().split("SigCgt:")[1].split()[0], 16)
assert not caught >> signal.SIGTERM - 1 & 1, "tkc took over the process's signals"
"""


@pytest.fixture
def call(python, nvcc, tmp_path):
    """Gives the kernel's answer, and the number of entries after it."""
    source = tmp_path / "source"
    source.mkdir()
    (source / "scale.tk").write_text(PROGRAM)
    (source / "factor.tk").write_text("const FACTOR = 2")

    def run(arch="sm_90a", length=8, add=0, **variables):
        output = python("-c", CALL, source, arch, length, add, TKC_CACHE_DIR=tmp_path / "cache", **variables)
        return int(output), len(list(tmp_path.glob("cache/*.tkc-cache")))

    return run


def test_the_key(call, tmp_path):
    assert call() == (2, 1)
    assert call(length=100, UNRELATED="1") == (2, 1)
    assert call(add=1) == (3, 2)
    assert call(arch="sm_80") == (2, 3)
    (tmp_path / "source/factor.tk").write_text("const FACTOR = 5")
    assert call() == (5, 4)


def test_many_processes_and_damage(call, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        assert {answer for answer, _ in pool.map(lambda _: call(), range(3))} == {2}
    (entry,) = (tmp_path / "cache").iterdir()
    whole = entry.read_bytes()

    entry.write_bytes(whole[: len(whole) // 2])
    abandoned = entry.with_name(f"{entry.name}.1.tkc-partial")
    abandoned.write_bytes(whole[:100])
    os.utime(abandoned, (0, 0))
    assert call() == (2, 1)
    assert (entry.read_bytes(), abandoned.exists()) == (whole, False)
