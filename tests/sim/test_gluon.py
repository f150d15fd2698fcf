"""Gluon's tcgen05 products give NumPy's answers, with no false alarm."""

from typing import Any

import numpy as np
import pytest

from hand_written import expect_close
from tensor_cases import Case, operands_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")]

FP8: dict[str, Any] = {"a": "e4m3", "b": "e4m3"}
FP4: dict[str, Any] = {"a": "e2m1", "b": "e2m1"}
# Each with the number of MMAs, which shows the K step that Triton chose.
CASES = [
    (Case(n=256), 4),
    (Case(a_is_km=True, b_is_kn=True, load_shape="16x256b"), 4),
    (Case(a_is_km=True, swizzle=64, n=32, load_shape="16x128b"), 4),
    (Case(b_is_kn=True, swizzle=32, n=32, load_shape="16x64b"), 4),
    (Case(m=64, n=32), 4),
    (Case(a="f16", b="f16", d="f16", n=32), 4),
    (Case(a="tf32", b="tf32", n=32, k=32), 4),
    (Case(a="s8", b="s8", d="s32", n=32, k=128), 4),
    (Case(a="e5m2", b="e4m3", b_is_kn=True, k=128), 4),
    (Case(a_in_tensor_memory=True, b_is_kn=True, n=64), 4),
    (Case(a_in_tensor_memory=True, n=32, load_shape="16x256b"), 4),
    (Case(**FP8, block=32, k=128), 4),
    (Case(a="e4m3", b="e2m1", block=32, k=128), 4),
    (Case(**FP4, block=32, k=256), 4),
    (Case(**FP4, block=16, n=256, k=256), 4),
    (Case(107, n=32), 4),
    (Case(107, **FP8, k=128, b_is_kn=True), 2),
    (Case(107, **FP8, k=128, n=32, a_in_tensor_memory=True), 2),
    (Case(107, **FP8, block=32, k=128), 2),
    (Case(107, **FP4, block=32, k=256), 2),
    (Case(107, **FP4, block=16, k=256), 2),
    (Case(107, **FP4, block=16, n=256, k=256), 2),
]


@pytest.mark.parametrize(("case", "mmas"), CASES, ids=str)
def test_product(sim, build_dir, monkeypatch, case, mmas):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(build_dir / "sim-tests" / "triton"))
    monkeypatch.setenv("TKSIM_ARCH", str(case.architecture))
    monkeypatch.setenv("TKSIM_CHECK_TENSOR_FENCES", "0")
    pytest.importorskip("triton")
    from gluon_kernels import compile_product
    from test_triton import descriptor_arguments

    kernel = compile_product(case)
    facts = kernel.metadata
    a, b = operands_of(case, case.m, case.n, case.k)
    for seed in range(3):
        sim.reset(seed)
        arguments = []
        for operand, layout in zip((a, b), facts.tensordesc_meta):
            arguments += descriptor_arguments(sim, sim.upload(operand.stored), layout)
        c = sim.upload(np.full((case.m, case.n), -1, {"f32": "f4", "f16": "f2", "s32": "i4"}[case.d]))
        arguments += [sim.upload(a.scales), sim.upload(b.scales), c, np.uint64(0), np.uint64(0)]
        sim.launch(sim.load(kernel.asm["ptx"]), facts.name, arguments, 1, 128, facts.shared)
        expect_close("c", sim.download(c), a.values @ b.values.T, 2e-3 if case.d == "f16" else 1e-6)
        assert sim.count("tcgen05.mma") == mmas
