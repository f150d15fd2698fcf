"""CuTe DSL's pipelined GEMMs give NumPy's answers, and changes to their PTX are caught."""

import re
from typing import Any

import pytest

from cuda_runtime import CudaError
from cute_gemm import HOW_TO_INSTALL, compile_cases, dsl_version, run_gemm
from hand_written import WrongResult
from tensor_cases import Case

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not dsl_version(), reason=HOW_TO_INSTALL)]

PAIR: dict[str, Any] = {"paired": True, "m": 256}
MXFP8: dict[str, Any] = {"a": "e4m3", "b": "e4m3", "k": 128, "block": 32}
NVFP4: dict[str, Any] = {"a": "e2m1", "b": "e2m1", "k": 256, "block": 16}
BF16_PAIR = Case(**PAIR, n=256)
# Eight stages put some of B, and all the scales, above 256 KiB.
OVERSIZED = Case(107, **PAIR, **NVFP4, n=256, stages=8)
CASES = [
    Case(),
    BF16_PAIR,
    Case(**PAIR, a_is_km=True, b_is_kn=True),
    Case(paired=True),
    Case(a="tf32", b="tf32", k=32, a_is_km=True, b_is_kn=True),
    Case(**PAIR, **MXFP8, n=256),
    Case(**PAIR, **NVFP4, n=256),
    Case(107, **PAIR, n=256, stages=9),
    Case(107, **PAIR, a="e4m3", b="e4m3", n=256, k=128, b_is_kn=True),
    Case(107, **PAIR, **MXFP8, n=256),
    Case(107, **NVFP4, n=64),
    Case(107, **PAIR, **NVFP4, n=192),
    OVERSIZED,
]


@pytest.fixture(scope="module")
def compiled(build_dir):
    return compile_cases(CASES, build_dir)


def run(sim, monkeypatch, case, ptx, seed):
    monkeypatch.setenv("TKSIM_ARCH", str(case.architecture))
    monkeypatch.setenv("TKSIM_CHECK_TENSOR_FENCES", "0")
    sim.reset(seed)
    run_gemm(sim, case, ptx, tiles=2, steps=case.stages + 2)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_gemm(sim, monkeypatch, compiled, case):
    for seed in range(3):
        run(sim, monkeypatch, case, compiled[case], seed)


WRONG = "elements of c are wrong"
RELEASE = r"(tcgen05\.commit\S*arrive::one)(\S* \s*\[%r\d+\+\d+\])"
# The case, a pattern, what replaces its matches, and what the report must hold.
MUTANTS = {
    "bytes counted in the wrong block": (BF16_PAIR, r"(cp\.async\S*)\.cta_group::2", r"\1", "bad-barrier"),
    "a stage released to one block": (BF16_PAIR, RELEASE + r", %rs\d+", r"\1\2, 1", "byte-count"),
    "a stage released when only A is read": (
        OVERSIZED,
        RELEASE,
        r"\1.sync_restrict::shared::read::mma::a\2",
        "missing-wait",
    ),
    "no wait for the loads": (BF16_PAIR, r"tcgen05\.wait::ld\S*;", "", "tensor-race"),
    "never freed": (BF16_PAIR, r"tcgen05\.dealloc[^;]*;", "", "bad-allocation"),
    "freed as not exclusive": (OVERSIZED, r"dealloc\.exclusive", "dealloc", "bad-allocation"),
    "the narrow K bit": (OVERSIZED, str(0x10400488), str(0x10400480), "tensor-race"),
    "14 bits of address": (OVERSIZED, f", {0x7FC0};", f", {0x3FC0};", f"missing-wait|{WRONG}"),
    "no scales copied": (OVERSIZED, r"tcgen05\.cp\S*\s*\[%r\d+\+300\][^;]*;", "", "unwritten-read"),
}


@pytest.mark.parametrize("name", MUTANTS)
def test_mutant_is_caught(sim, monkeypatch, compiled, name):
    case, pattern, replacement, report = MUTANTS[name]
    ptx, changes = re.subn(pattern, replacement, compiled[case])
    assert changes
    for seed in range(3):
        with pytest.raises((CudaError, WrongResult), match=report):
            run(sim, monkeypatch, case, ptx, seed)
