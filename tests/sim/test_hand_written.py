"""Kernels that tkc did not make give the right answers, with no false alarm."""

import pytest

from hand_written import Attention, build, run_gemm

every_timing = pytest.mark.parametrize("seed", [0, 1, 2], ids=["late", "early", "random"])

# Switches that change the synchronisation, as opposed to the defaults.
OTHER_FORWARD = ("-DONLY_D=64", "-DOVERLAP=2", "-DP_IN_REGS=0", "-DRESCALE=1", "-DTILE_M=128", "-DTILE_N=64")
OTHER_BACKWARD = ("-DONLY_D=64", "-DBULK_DQ=1", "-DDEFER_DQ=0")


@every_timing
@pytest.mark.parametrize("variant", range(6))
@pytest.mark.parametrize("shape", [(1, 8, 8), (520, 392, 328)], ids=["tiny", "ragged"])
def test_gemm(sim, nvcc, seed, variant, shape):
    sim.reset(seed)
    run_gemm(sim, build(nvcc, sim, "gemm"), variant, *shape)


@every_timing
@pytest.mark.parametrize("variant", [0, 1], ids=["groups", "mbarriers"])
def test_ampere_gemm(sim, nvcc, seed, variant):
    sim.reset(seed)
    run_gemm(sim, build(nvcc, sim, "ampere_gemm", arch="80"), variant, 150, 136, 328)


@every_timing
@pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
@pytest.mark.parametrize(("flags", "d"), [((), 64), ((), 128), (OTHER_FORWARD, 64)])
@pytest.mark.slow
def test_attention_forward(sim, nvcc, seed, causal, flags, d):
    sim.reset(seed, sms=2)
    Attention(3, 333, d, causal).run_forward(sim, build(nvcc, sim, "attention", flags))


@every_timing
@pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
@pytest.mark.parametrize(("flags", "d"), [((), 64), ((), 128), (OTHER_BACKWARD, 64)])
@pytest.mark.slow
def test_attention_backward(sim, nvcc, seed, causal, flags, d):
    sim.reset(seed, sms=2)
    Attention(2, 333, d, causal).run_backward(sim, build(nvcc, sim, "attention_backward", flags))
