"""Products in Gluon, whose layouts and descriptors for tcgen05 owe nothing to tkc or to CUTLASS."""

from __future__ import annotations

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.language.nvidia import blackwell, rubin
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from tensor_cases import Case

TYPES = {"bf16": "bf16", "f16": "fp16", "tf32": "fp32", "e4m3": "fp8e4nv", "e5m2": "fp8e5", "s8": "i8"}


@gluon.jit
def offsets(ROWS: gl.constexpr, COLUMNS: gl.constexpr, layout: gl.constexpr) -> gl.tensor:
    rows = gl.arange(0, ROWS, gl.SliceLayout(1, layout))
    return rows[:, None] * COLUMNS + gl.arange(0, COLUMNS, gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def load_scales(
    pointer: gl.tensor, ROWS: gl.constexpr, COUNT: gl.constexpr, layout: gl.constexpr
) -> blackwell.tensor_memory_descriptor:
    scales = blackwell.allocate_tensor_memory(pointer.dtype.element_ty, [ROWS, COUNT], layout)
    scales.store(gl.load(pointer + offsets(ROWS, COUNT, scales.get_reg_layout())))
    return scales


@gluon.jit
def product(
    a: tma.tensor_descriptor,
    b: tma.tensor_descriptor,
    a_scales: gl.tensor,
    b_scales: gl.tensor,
    c: gl.tensor,
    M: gl.constexpr,
    N: gl.constexpr,
    SCALES: gl.constexpr,
    A_TYPE: gl.constexpr,
    B_TYPE: gl.constexpr,
    A_IS_KM: gl.constexpr,
    B_IS_KN: gl.constexpr,
    A_LAYOUT: gl.constexpr,
    D_LAYOUT: gl.constexpr,
    SCALE_LAYOUT: gl.constexpr,
    LOAD_SHAPE: gl.constexpr,
) -> None:
    left = gl.allocate_shared_memory(a.dtype, a.block_shape, a.layout)
    right = gl.allocate_shared_memory(b.dtype, b.block_shape, b.layout)
    barrier = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(barrier, count=1)
    mbarrier.expect(barrier, a.block_type.nbytes + b.block_type.nbytes)
    tma.async_load(a, [0, 0], barrier, left)
    tma.async_load(b, [0, 0], barrier, right)
    mbarrier.wait(barrier, 0)
    if A_IS_KM:
        left = left.permute((1, 0))
    if not B_IS_KN:
        right = right.permute((1, 0))
    if A_LAYOUT is not None:
        held = blackwell.allocate_tensor_memory(a.dtype, left.shape, A_LAYOUT)
        held.store(left.load(held.get_reg_layout(instr_variant=LOAD_SHAPE)))
        left = held

    total = blackwell.allocate_tensor_memory(c.dtype.element_ty, [M, N], D_LAYOUT)
    if SCALES:
        a_held = load_scales(a_scales, M, SCALES, SCALE_LAYOUT)
        b_held = load_scales(b_scales, N, SCALES, SCALE_LAYOUT)
        blackwell.tcgen05_mma_scaled(
            left, right, total, a_held, b_held, A_TYPE, B_TYPE, use_acc=False, mbarriers=[barrier]
        )
    else:
        blackwell.tcgen05_mma(left, right, total, use_acc=False, mbarriers=[barrier])
    mbarrier.wait(barrier, 1)
    mbarrier.invalidate(barrier)
    layout: gl.constexpr = total.get_reg_layout(instr_variant=LOAD_SHAPE)
    gl.store(c + offsets(M, N, layout), total.load(layout))


def descriptor_type(case: Case, element: str, rows: int, mn_major: bool) -> str:
    packed = element == "e2m1"
    shape = [case.k, rows] if mn_major else [rows, case.k >> packed]
    padded = packed and case.a != case.b
    layout = gl.NVMMASharedLayout(case.swizzle, max(case.bits_of(element), 8), fp4_padded=padded)
    return f"tensordesc<{TYPES.get(element, 'u8')}{shape},{layout!r}>".replace(", ", ",")


def compile_product(case: Case) -> CompiledKernel:
    """One tile of the case, with all of K in shared memory."""
    card = rubin if case.architecture == 107 else blackwell
    a_columns = case.k >> (case.a == "e2m1")
    constants = {
        "M": case.m,
        "N": case.n,
        "SCALES": case.k // case.block if case.block else 0,
        "A_TYPE": case.a,
        "B_TYPE": case.b,
        "A_IS_KM": case.a_is_km,
        "B_IS_KN": case.b_is_kn,
        "A_LAYOUT": blackwell.TensorMemoryLayout((case.m, a_columns), 1) if case.a_in_tensor_memory else None,
        "D_LAYOUT": blackwell.TensorMemoryLayout((case.m, case.n), 2 if case.d == "f16" else 1),
        "SCALE_LAYOUT": card.TensorMemoryScalesLayout(),
        "LOAD_SHAPE": case.load_shape,
    }
    signature = {
        "a": descriptor_type(case, case.a, case.m, case.a_is_km),
        "b": descriptor_type(case, case.b, case.n, case.b_is_kn),
        **dict.fromkeys(("a_scales", "b_scales"), "*fp8e4nv" if case.block == 16 else "*u8"),
        "c": {"f32": "*fp32", "f16": "*fp16", "s32": "*i32"}[case.d],
        **dict.fromkeys(constants, "constexpr"),
    }
    aligned = {(index,): [["tt.divisibility", 16]] for index in (2, 3, 4)}
    source = GluonASTSource(product, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", case.architecture, 32), {"num_warps": 4})
