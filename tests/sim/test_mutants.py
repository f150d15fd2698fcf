"""Takes working kernels, and breaks one wait, fence, count, phase or descriptor field at a time.

Each mutant names the source line to break, the edit, and what must come of it: a fault's name, a
wrong result, or nothing, for a stated reason.
"""

import re
from dataclasses import dataclass

import pytest

from cuda_runtime import CudaError
from hand_written import KERNELS, Attention, WrongResult, build, run_gemm
from mutation import (
    ARRIVE_TWICE,
    FIX_PHASE,
    FLIP_PHASE,
    SKIP_WAIT,
    change,
    drop,
    flip_descriptor,
    last_operand,
    mutate,
)

WRONG = "a wrong result"


@dataclass(frozen=True)
class Harmless:
    why: str


def gemm(variant):
    return lambda sim, library: run_gemm(sim, library, variant, 300, 392, 392)


def forward(sim, library):
    Attention(3, 333, 128, causal=False).run_forward(sim, library)


def backward(sim, library):
    Attention(2, 333, 128, causal=False).run_backward(sim, library)


PROGRAMS = {
    "cluster": ("gemm", "90a", gemm(0)),
    "ping-pong": ("gemm", "90a", gemm(1)),
    "plain": ("gemm", "90a", gemm(2)),
    "groups": ("ampere_gemm", "80", gemm(0)),
    "mbarriers": ("ampere_gemm", "80", gemm(1)),
    "forward": ("attention", "90a", forward),
    "backward": ("attention_backward", "90a", backward),
}

FULL, EMPTY = "bar_wait(full + 8 * at.stage", "// passes at once on the first lap"
INIT, EXPECT = "bar_init(full + 8 * s, 1)", "bar_arrive_expect(bar, T::STAGE_BYTES)"
RELEASE, MMA = "bar_arrive(empty + 8 * stage)", "WGMMA(64, UPTO30"
BUFFER_WAIT = "tma_store_wait_read<1>()"

# fmt: off
MUTANTS = [
    # The ring of a warp-specialised GEMM.
    ("plain", FULL, SKIP_WAIT, "unwritten-read"),
    ("plain", FULL, FLIP_PHASE, "unwritten-read"),
    ("plain", FULL, FIX_PHASE, "missing-wait"),
    ("plain", EMPTY, SKIP_WAIT, "arrival-count"),
    ("plain", EMPTY, FLIP_PHASE, "deadlock"),
    ("plain", RELEASE, drop("mbarrier.arrive"), "deadlock"),
    ("plain", RELEASE, ARRIVE_TWICE, "missing-wait"),
    ("plain", INIT, last_operand("mbarrier.init", 1), "missing-wait"),
    ("plain", INIT, last_operand("mbarrier.init", 8), "deadlock"),
    ("plain", INIT, drop("mbarrier.init"), "bad-barrier"),
    ("plain", EXPECT, last_operand("mbarrier.arrive", 24576 + 16), "byte-count"),
    ("plain", EXPECT, last_operand("mbarrier.arrive", 24576 - 16), "byte-count"),
    ("plain", EXPECT, last_operand("mbarrier.arrive", 16384), "missing-wait"),
    ("plain", EXPECT, drop("mbarrier.arrive"), "deadlock"),
    ("plain", "__syncthreads();", drop("bar.sync"), "bad-barrier"),
    ("plain", "griddepcontrol.wait", drop("griddepcontrol.wait"), "missing-wait"),
    ("plain", "setmaxnreg.inc", change("232", "240"), "register-budget"),
    ("plain", "setmaxnreg.dec", drop("setmaxnreg"), "register-budget"),
    ("plain", "fence.mbarrier_init", drop("fence"), Harmless("bar.sync is enough within a block")),
    # Its products.
    ("plain", "wgmma.fence", drop("wgmma.fence"), "missing-fence"),
    ("plain", "wgmma.commit_group", drop("wgmma.commit_group"), "missing-wait"),
    ("plain", "wgmma_wait<1>()", drop("wgmma.wait_group"), "missing-wait"),
    ("plain", "wgmma_wait<1>()", last_operand("wgmma.wait_group", 2), "missing-wait"),
    ("plain", "wgmma_wait<1>()", last_operand("wgmma.wait_group", 0), Harmless("it only waits longer")),
    ("plain", "      wgmma_wait<0>();", drop("wgmma.wait_group"), "register-race"),
    ("plain", MMA, flip_descriptor(3 << 62), "missing-wait"),
    ("plain", MMA, flip_descriptor(1 << 49), WRONG),
    ("plain", MMA, flip_descriptor(64 << 32), WRONG),
    ("plain", MMA, flip_descriptor(1 << 45), "out-of-bounds"),
    ("plain", MMA, flip_descriptor(128), WRONG),
    ("plain", MMA, flip_descriptor(1 << 16), Harmless("a tile one swizzle span wide never steps by LBO")),
    ("plain", MMA, last_operand("wgmma.mma_async", 0), "missing-wait"),
    ("plain", MMA, change(", p,", ", 1,"), WRONG),
    # Its stores.
    ("cluster", "fence.proxy.async", drop("fence.proxy"), "missing-fence"),
    ("cluster", BUFFER_WAIT, drop("cp.async.bulk.wait_group"), "missing-wait"),
    ("cluster", BUFFER_WAIT, last_operand("cp.async.bulk.wait_group", 2), "missing-wait"),
    ("cluster", "tma_store(map_c", drop("cp.async.bulk.commit_group"), "missing-wait"),
    ("cluster", "tma_store_wait_read<0>()", drop("cp.async.bulk.wait_group"), "early-exit"),
    # Its clusters.
    ("cluster", "fence.mbarrier_init", drop("fence"), "missing-fence"),
    ("cluster", "barrier.cluster.arrive", drop("barrier.cluster"), "bad-barrier"),
    ("cluster", "barrier.cluster.arrive", drop("barrier.cluster.arrive"), "deadlock"),
    ("cluster", "for (int s = 0; s < STAGES; ++s, at.next())", SKIP_WAIT, "early-exit"),
    ("cluster", "T::has(StreamB)>(b", last_operand("cp.async.bulk.tensor", 1), "byte-count"),
    ("cluster", "T::has(StreamB)>(b", last_operand("cp.async.bulk.tensor", 7), "bad-operand"),
    ("ping-pong", "bar_wait(turn", SKIP_WAIT, "missing-wait"),
    ("ping-pong", "bar_wait(turn", FLIP_PHASE, "deadlock"),
    ("ping-pong", "bar_arrive(turn", drop("mbarrier.arrive"), "deadlock"),
    # cp.async.
    ("groups", "cp.async.wait_group", drop("cp.async.wait_group"), "missing-wait"),
    ("groups", "cp.async.wait_group", last_operand("cp.async.wait_group", 2), "missing-wait"),
    ("groups", "cp.async.commit_group", drop("cp.async.commit_group"), "missing-wait"),
    ("groups", "      __syncthreads();", drop("bar.sync"), "unwritten-read"),
    ("groups", "load_tile(base", last_operand("cp.async.cg", 16), WRONG),
    ("mbarriers", "await_phase(full", SKIP_WAIT, "unwritten-read"),
    ("mbarriers", "await_phase(empty", SKIP_WAIT, "missing-wait"),
    ("mbarriers", "cp.async.mbarrier", change(".noinc", ""), "deadlock"),
    # Attention.
    ("forward", "mma_wait<!FIRST", drop("wgmma.wait_group"), "register-race"),
    ("forward", "DEVICE void retire_pv()", drop("wgmma.wait_group"), "register-race"),
    ("forward", "DEVICE void await_v", SKIP_WAIT, "missing-wait"),
    ("forward", "fence_async(), __syncwarp(), free_slot()", drop("fence.proxy"), "missing-fence"),
    ("forward", "bar_wait(sm.o_full(i)", SKIP_WAIT, "shared-race"),
    ("forward", "cp.async.bulk.wait_group.read", drop("cp.async.bulk.wait_group"), "missing-wait"),
    ("forward", "DEVICE void pass_turn()", drop("bar.arrive"), "deadlock"),
    ("forward", "DEVICE void take_turn()", last_operand("bar.sync", 384), "arrival-count"),
    ("backward", "DEVICE void await_ds", SKIP_WAIT, "shared-race"),
    ("backward", "bar_arrive_per_warp(sm.ds_full(t))", drop("fence.proxy"), "missing-fence"),
    ("backward", "mma_wait<2>()", last_operand("wgmma.wait_group", 3), "register-race"),
    ("backward", "mma_wait<1>(), bar_arrive_per_warp(sm.do_free", drop("wgmma.wait_group"), "shared-race"),
    ("backward", "bar_wait(sm.kv_free()", SKIP_WAIT, "shared-race"),
]
# fmt: on


def outcome_of(run, sim, library, seed):
    sim.reset(seed, sms=2)
    try:
        run(sim, library)
    except CudaError as error:
        assert re.match(r".*\.cu:\d+: error: ", str(error)), "the fault names no source line"
        return re.search(r"\[([a-z-]+)\]$", str(error), re.MULTILINE)[1]
    except WrongResult:
        return WRONG
    return None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "snippet", "edit", "expected"), MUTANTS, ids=[f"{i}-{m[0]}" for i, m in enumerate(MUTANTS)]
)
def test_mutant(sim, nvcc, tmp_path, program, snippet, edit, expected):
    name, arch, run = PROGRAMS[program]
    library = build(nvcc, sim, name, arch=arch)
    mutant = mutate(library, KERNELS / f"{name}.cu", snippet, edit, tmp_path / "mutant.so")
    outcomes = [outcome_of(run, sim, mutant, seed) for seed in range(3)]
    if isinstance(expected, Harmless):
        assert outcomes == [None] * 3, expected.why
    else:
        # The first symptom depends on the timing, but no timing may hide the fault.
        assert expected in outcomes
        assert None not in outcomes
