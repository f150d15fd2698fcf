"""Triton's TMA matmuls give the right answers, with no false alarm."""

import numpy as np
import pytest

from hand_written import expect_close
from probes import decode, encode, width_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")]

M, N, K = 200, 264, 592
TRITON_TYPES = {"bf16": "bf16", "f16": "fp16", "tf32": "fp32", "e4m3": "fp8e4nv", "e5m2": "fp8e5", "s8": "i8"}


def descriptor_arguments(sim, buffer, layout):
    """Triton passes a tensor map, then the extents and strides. `layout` is the box that it chose."""
    rows, columns = buffer.like.shape
    size = buffer.like.itemsize
    box, span = layout["block_size"][::-1], 16 << layout["swizzle"]
    element, extent = ("padded u4", 2 * columns) if layout["fp4_padded"] else (f"u{8 * size}", columns)
    encoded = sim.tensor_map(element, buffer.address, (extent, rows), (columns * size,), box, span)
    return [encoded, np.int32(rows), np.int32(columns), np.int64(columns), np.int64(1)]


@pytest.mark.parametrize(
    ("element", "tile", "depth", "b_is_kn", "tolerance"),
    [
        ("bf16", 128, 64, True, 1e-5),
        ("f16", 64, 32, False, 1e-5),
        ("tf32", 64, 32, False, 1e-5),
        ("e4m3", 128, 128, False, 2e-3),
        ("e5m2", 64, 32, False, 2e-3),
        ("s8", 64, 64, False, 0),
    ],
)
def test_matmul(sim, build_dir, monkeypatch, element, tile, depth, b_is_kn, tolerance):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(build_dir / "sim-tests" / "triton"))
    pytest.importorskip("triton")
    from triton_kernels import compile_matmul

    result, dtype = ("i32", np.int32) if element == "s8" else ("fp32", np.float32)
    kernel = compile_matmul(TRITON_TYPES[element], result, tile, depth, b_is_kn)
    ptx, facts = kernel.asm["ptx"], kernel.metadata
    assert "wgmma.mma_async" in ptx
    assert "cp.async.bulk.tensor" in ptx

    rng = np.random.default_rng(width_of(element))
    a, b = (encode(rng.standard_normal((rows, K)), element) for rows in (M, N))
    for seed in range(3):
        sim.reset(seed)
        buffers = [sim.upload(x) for x in (a, b.T if b_is_kn else b, np.full((M, N), -1, dtype))]
        arguments = [
            x for pair in zip(buffers, facts.tensordesc_meta) for x in descriptor_arguments(sim, *pair)
        ]
        unused_scratch = [np.uint64(0)] * 2
        arguments += [np.int32(M), np.int32(N), np.int32(K), *unused_scratch]
        sim.launch(sim.load(ptx), facts.name, arguments, 3, 32 * facts.num_warps, facts.shared)
        expect_close("c", sim.download(buffers[2]), decode(a, element) @ decode(b, element).T, tolerance)
