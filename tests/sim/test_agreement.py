"""The same PTX and inputs give the same results on a card and in the simulator."""

import ctypes.util
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cuda_runtime import CudaError, Runtime
from probes import Outcome, module_of, symbol_of
from scalar_probes import scalar, scalar_probes
from tile_probes import tile_probes

FAMILIES = {"scalar": scalar_probes, "tile": tile_probes}
SHOWN = 4


def assemble(nvcc, folder, probes):
    """A cubin, so that a mistake in a probe does not wait for a GPU to be found."""
    source = folder / f"{symbol_of(probes[0])}.ptx"
    source.write_text(module_of(probes))
    cubin = source.with_suffix(".cubin")
    subprocess.run([nvcc, "-arch=sm_90a", "-cubin", source, "-o", cubin], check=True)
    return cubin.read_bytes()


def differences(probe, ours, theirs):
    """A report on the values that disagree, or "" if none does."""
    wrong = np.flatnonzero(~probe.agree(ours.values, theirs.values))
    if not wrong.size:
        return ""
    lines = [f"{probe.name}: {wrong.size} of {ours.values.size} differ"]
    for i in wrong[np.unique(np.linspace(0, wrong.size - 1, SHOWN).astype(int))]:
        sources = " ".join(f"{source:#x}" for source in ours.sources[i])
        lines.append(f"  [{i}] from {sources}: card {theirs.values[i]:#x}, simulator {ours.values[i]:#x}")
    return "\n".join(lines)


def compare(sim, card, batches):
    """Yields a report for each probe that disagrees. A batch is some probes and the card's code for them."""
    for batch, code in batches:
        simulated, real = sim.load(module_of(batch)), card.load(code)
        for probe in batch:
            ours = probe.run(sim, simulated, symbol_of(probe))
            try:
                theirs = probe.run(card, real, symbol_of(probe))
            except CudaError as error:
                yield f"{probe.name}: {error}; the card is unusable now, so later probes did not run"
                return
            if report := differences(probe, ours, theirs):
                yield report


@pytest.fixture
def card(nvcc):
    toolkit = nvcc.resolve().parents[1]
    found = [*sorted(toolkit.glob("lib*/libcudart.so*")), ctypes.util.find_library("cudart")]
    runtime = Runtime(found[0] or pytest.skip("needs libcudart"))
    major = ctypes.c_int()
    runtime.call("cudaDeviceGetAttribute", ctypes.byref(major), 75, 0)
    if major.value != 9:
        pytest.skip("needs an sm_90 card")
    return runtime


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_card_agrees(sim, card, nvcc, tmp_path, family):
    probes = FAMILIES[family]()
    batches = [probes[first : first + 32] for first in range(0, len(probes), 32)]
    with ThreadPoolExecutor() as pool:
        cubins = list(pool.map(lambda batch: assemble(nvcc, tmp_path, batch), batches))
    wrong = sorted(compare(sim, card, zip(batches, cubins)))
    if wrong:
        pytest.fail("\n".join([*wrong, f"{len(wrong)} of {len(probes)} probes disagree"]), pytrace=False)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_probes_assemble_and_repeat_their_results(sim, nvcc, tmp_path, family):
    probes = FAMILIES[family]()
    assert assemble(nvcc, tmp_path, probes).startswith(b"\x7fELF")
    assert not list(compare(sim, sim, [(probes, module_of(probes))]))


def test_report_names_instruction_and_inputs():
    sources = np.array([[1, 2], [0x3F800000, 0], [5, 6]], np.uint64)
    ours = Outcome(np.array([0x7FFFFFFF, 0x3F800000, 0], np.uint64), sources)
    theirs = Outcome(np.array([0x7FC00000, 0x3F800001, 0], np.uint64), sources)
    assert differences(scalar("add.rn.f32", "f32", "f32", "f32"), ours, theirs) == (
        "add.rn.f32: 1 of 3 differ\n  [1] from 0x3f800000 0x0: card 0x3f800001, simulator 0x3f800000"
    )
