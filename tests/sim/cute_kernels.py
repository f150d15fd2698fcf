"""A GEMM in NVIDIA's CuTe DSL, where CUTLASS makes every layout, descriptor and barrier protocol.

It has the roles of NVIDIA's own: four warps for the epilogue, one for the MMAs and one for TMA. The
DSL takes its target from the environment when it is imported, so this runs as a program:

    CUTE_DSL_ARCH=sm_107a python3 cute_kernels.py CASE_AS_JSON OUTPUT.ptx [CASE_AS_JSON OUTPUT.ptx...]
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cutlass
from cutlass import cute, pipeline
from cutlass.cute.nvgpu import OperandMajorMode, cpasync, tcgen05
from cutlass.cute.runtime import make_ptr
from cutlass.utils import blackwell_helpers, blockscaled_layout, rubin_helpers

from tensor_cases import Case

TYPES = {
    "bf16": cutlass.BFloat16,
    "tf32": cutlass.TFloat32,
    "e4m3": cutlass.Float8E4M3FN,
    "e2m1": cutlass.Float4E2M1FN,
}
EPILOGUE_THREADS, MMA_WARP, TMA_WARP = 128, 4, 5
# The kernel learns the true extents from its tensor maps and from `steps`.
EXTENT = 4096


def scale_type(case: Case) -> Any:
    return cutlass.Float8E4M3FN if case.block == 16 else cutlass.Float8E8M0FNU


def make_mma(case: Case, paired: bool, m: int, n: int) -> Any:
    group = tcgen05.CtaGroup.TWO if paired else tcgen05.CtaGroup.ONE
    majors = [OperandMajorMode.MN if mn else OperandMajorMode.K for mn in (case.a_is_km, case.b_is_kn)]
    operands = (TYPES[case.a], TYPES[case.b], *majors)
    helpers, shape = blackwell_helpers, [m, n]
    if case.architecture == 107 and case.bits_of(case.a) <= 8:
        helpers, shape = rubin_helpers, [m, n, 512 // case.bits_of(case.a)]
    if case.block:
        return helpers.make_blockscaled_trivial_tiled_mma(
            *operands, scale_type(case), case.block, group, tuple(shape)
        )
    return helpers.make_trivial_tiled_mma(*operands, cutlass.Float32, group, tuple(shape))


def plan(case: Case) -> SimpleNamespace:
    """For A, B and then their scales: the MMA that divides it, its tile, and its ring's layout."""
    tile, blocks = (case.m, case.n, case.k), 2 if case.paired else 1
    mma = make_mma(case, case.paired, case.m, case.n)
    rings = [
        blackwell_helpers.make_smem_layout_a(mma, tile, TYPES[case.a], case.stages),
        blackwell_helpers.make_smem_layout_b(mma, tile, TYPES[case.b], case.stages),
    ]
    mmas, tiles, types = [mma, mma], [tile, tile], [TYPES[case.a], TYPES[case.b]]
    if case.block:
        rings.append(blockscaled_layout.make_smem_layout_sfa(mma, tile, case.block, case.stages))
        rings.append(blockscaled_layout.make_smem_layout_sfb(mma, tile, case.block, case.stages))
        # Each block of a pair needs the scales of all of B.
        whole = (case.m // blocks, cute.round_up(case.n, 128), case.k)
        mmas += [mma, make_mma(case, False, *whole[:2])]
        tiles += [tile, whole]
        types += [scale_type(case)] * 2
    cluster = cute.make_layout((blocks, 1, 1))
    return SimpleNamespace(
        mma=mma,
        blocks=blocks,
        mmas=mmas,
        tiles=tiles,
        types=types,
        rings=rings,
        slots=[cute.slice_(ring, (None, None, None, 0)) for ring in rings],
        clusters=[cute.tiled_divide(cluster, (each.thr_id.shape,)) for each in mmas],
    )


def make_loads(case: Case, pointers: Any) -> tuple[list[Any], list[Any]]:
    """The TMA atom of each operand, and its tensor of coordinates."""
    p, shape = plan(case), (EXTENT, EXTENT, 1)
    layouts = [
        cute.make_ordered_layout(shape, (0, 1, 2) if mn else (1, 0, 2)) for mn in (case.a_is_km, case.b_is_kn)
    ]
    if case.block:
        layouts += [blockscaled_layout.tile_atom_to_shape_SF(shape, case.block)] * 2
    h = blackwell_helpers
    choices = [h.cluster_shape_to_tma_atom_A, h.cluster_shape_to_tma_atom_B]
    choices += [h.cluster_shape_to_tma_atom_A, h.cluster_shape_to_tma_atom_SFB]
    made = [
        (cute.nvgpu.make_tiled_tma_atom_B if i % 2 else cute.nvgpu.make_tiled_tma_atom_A)(
            choices[i]((p.blocks, 1), p.mma.thr_id),
            cute.make_tensor(pointers[i], layout),
            p.slots[i],
            p.tiles[i],
            p.mmas[i],
            p.clusters[i].shape,
            internal_type=cutlass.Int16 if i >= 2 else None,
        )
        for i, layout in enumerate(layouts)
    ]
    return [atom for atom, _ in made], [tensor for _, tensor in made]


def allocate_rings(p: SimpleNamespace, allocator: Any) -> list[Any]:
    rings = [allocator.allocate_tensor(t, r.outer, 1024, r.inner) for t, r in zip(p.types[:2], p.rings)]
    return rings + [allocator.allocate_tensor(t, r, 128) for t, r in zip(p.types[2:], p.rings[2:])]


def partition_loads(p: SimpleNamespace, atoms: Any, tensors: Any, rings: Any, place: Any) -> list[Any]:
    """For each operand: its atom, the steps of its source, its slots, and its multicast mask."""
    loads, rank = [], cute.arch.block_idx_in_cluster()
    for i, atom in enumerate(atoms):
        is_b = i % 2
        cut = cute.slice_(p.tiles[i], (0, None, None) if is_b else (None, 0, None))
        tiles, mine = cute.local_tile(tensors[i], cut, (None, None, None)), p.mmas[i].get_slice(rank)
        share = mine.partition_B(tiles) if is_b else mine.partition_A(tiles)
        mode, where = 1 if is_b else 2, p.clusters[i].get_flat_coord(rank)
        sharers = cute.make_layout(cute.size(p.clusters[i], mode=[mode]))
        slots, steps = cpasync.tma_partition(
            atom, where[mode], sharers, cute.group_modes(rings[i], 0, 3), cute.group_modes(share, 0, 3)
        )
        if i >= 2:
            slots, steps = cute.filter_zeros(slots), cute.filter_zeros(steps)
        mask = cpasync.create_tma_multicast_mask(p.clusters[i], where, mode) if p.blocks > 1 else None
        loads.append((atom, steps[(None, place[is_b], None, 0)], slots, mask))
    return loads


def issue_loads(loads: Any, stage: Any) -> None:
    for atom, steps, slots, mask in loads:
        cute.copy(
            atom,
            steps[(None, stage.count)],
            slots[(None, stage.index)],
            tma_bar_ptr=stage.barrier,
            mcast_mask=mask,
        )


def in_four_copies(ring: Any) -> Any:
    """Repeats the rows, as the copy does. CuTe cannot infer that when an MMA takes two atoms."""
    rows, depth = (cute.get(ring.layout, mode=[0, i]) for i in range(2))
    rest = [cute.get(ring.layout, mode=[i]) for i in range(1, 4)]
    shape = (((rows.shape, 4), depth.shape), *(mode.shape for mode in rest))
    stride = (((rows.stride, 0), depth.stride), *(mode.stride for mode in rest))
    return cute.make_tensor(ring.iterator, cute.make_layout(shape, stride=stride))


def place_scales(case: Case, p: SimpleNamespace, rings: Any, total: Any) -> list[Any]:
    """For the scales of A and of B: their tensor after the accumulator, and the copy into it."""
    placed, column = [], tcgen05.find_tmem_tensor_col_offset(total)
    makers = (blockscaled_layout.make_tmem_layout_sfa, blockscaled_layout.make_tmem_layout_sfb)
    group = tcgen05.CtaGroup.TWO if case.paired else tcgen05.CtaGroup.ONE
    for make_layout, ring, slot in zip(makers, rings[2:], p.slots[2:]):
        pointer = cute.recast_ptr(total.iterator + column, dtype=scale_type(case))
        held = cute.make_tensor(pointer, make_layout(p.mma, p.tiles[0], case.block, slot))
        column += tcgen05.find_tmem_tensor_col_offset(held)
        atom = cute.make_copy_atom(tcgen05.Cp4x32x128bOp(group), scale_type(case))
        copy = tcgen05.make_s2t_copy(atom, cute.filter_zeros(held))
        source = copy.get_slice(0).partition_S(in_four_copies(cute.filter_zeros(ring)))
        target = copy.get_slice(0).partition_D(cute.filter_zeros(held))
        placed.append((held, copy, tcgen05.get_s2t_smem_desc_tensor(copy, source), target))
    return placed


def multiply_stage(mma: Any, total: Any, a: Any, b: Any, scales: Any, slot: Any, accumulates: Any) -> None:
    for _, copy, source, target in scales:
        cute.copy(copy, source[(None, None, None, None, slot)], target)
    for k in range(cute.size(a, mode=[2])):
        mma.set(tcgen05.Field.ACCUMULATE, accumulates if k == 0 else True)
        for field, (held, *_) in zip((tcgen05.Field.SFA, tcgen05.Field.SFB), scales):
            mma.set(field, held[(None, None, k)].iterator)
        cute.gemm(mma, total, a[(None, None, k, slot)], b[(None, None, k, slot)], total)


def write_result(case: Case, mma: Any, total: Any, c: Any, place: Any) -> None:
    tile = cute.local_tile(c, (case.m, case.n), place)
    share = mma.get_slice(cute.arch.block_idx_in_cluster()).partition_C(tile)
    atom = cute.make_copy_atom(tcgen05.Ld32x32bOp(tcgen05.Repetition.x32), cutlass.Float32)
    copy = tcgen05.make_tmem_copy(atom, total)
    mine = copy.get_slice(cute.arch.thread_idx()[0])
    target = mine.partition_D(share)
    values = cute.make_rmem_tensor(target.shape, cutlass.Float32)
    cute.copy(copy, mine.partition_S(total), values)
    cute.arch.fence_view_async_tmem_load()
    cute.autovec_copy(values, target)


@cute.kernel
def gemm(case: cutlass.Constexpr, atoms: Any, tensors: Any, c: Any, steps: cutlass.Int32) -> None:
    p = plan(case)
    warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
    leads = cute.arch.block_idx_in_cluster() == 0
    # The grid is a column of tiles.
    place = (cute.arch.block_idx()[0] // p.blocks, 0)

    allocator = cutlass.memory.SmemAllocator()
    barriers = allocator.allocate_array(cutlass.Int64, 2 * case.stages + 3)
    address = allocator.allocate_array(cutlass.Int32, 1)
    rings = allocate_rings(p, allocator)
    one = pipeline.CooperativeGroup(pipeline.Agent.Thread)
    producer, consumer = pipeline.PipelineTmaUmma.create(
        barrier_storage=barriers,
        num_stages=case.stages,
        producer_group=one,
        consumer_group=one,
        tx_count=p.blocks * sum(map(cute.size_in_bytes, p.types, p.slots)),
        cta_layout_vmnk=p.clusters[0],
    ).make_participants()
    summer, reader = pipeline.PipelineUmmaAsync.create(
        barrier_storage=barriers + 2 * case.stages,
        num_stages=1,
        producer_group=one,
        consumer_group=pipeline.CooperativeGroup(pipeline.Agent.Thread, EPILOGUE_THREADS * p.blocks),
        cta_layout_vmnk=p.clusters[0],
    ).make_participants()
    memory = cutlass.memory.TmemAllocator(
        address,
        barrier_for_retrieve=pipeline.NamedBarrier(barrier_id=1, num_threads=EPILOGUE_THREADS + 32),
        is_two_cta=case.paired,
        two_cta_tmem_dealloc_mbar_ptr=barriers + 2 * case.stages + 2,
        arch=f"sm_{case.architecture}",
    )
    if cutlass.const_expr(case.paired):
        cute.arch.cluster_arrive()
        cute.arch.cluster_wait()
    total_layout = p.mma.make_fragment_C(p.mma.partition_shape_C((case.m, case.n))).layout
    loads = partition_loads(p, atoms, tensors, rings, place)
    a, b = p.mma.make_fragment_A(rings[0]), p.mma.make_fragment_B(rings[1])

    if warp == TMA_WARP:
        is_empty = producer.try_acquire()
        for step in cutlass.range(steps, unroll=1):
            issue_loads(loads, producer.acquire_and_advance(is_empty))
            is_empty = cutlass.Boolean(True)
            if step + 1 < steps:
                is_empty = producer.try_acquire()
        producer.tail()

    if warp == MMA_WARP:
        memory.wait_for_alloc()
        total = cute.make_tensor(memory.retrieve_ptr(cutlass.Float32), total_layout)
        scales = place_scales(case, p, rings, total)
        if leads:
            result = summer.acquire_and_advance()
            is_full = consumer.try_wait()
            for step in cutlass.range(steps, unroll=1):
                stage = consumer.wait_and_advance(is_full)
                mma = make_mma(case, case.paired, case.m, case.n)
                multiply_stage(mma, total, a, b, scales, stage.index, step != 0)
                stage.release()
                is_full = cutlass.Boolean(True)
                if step + 1 < steps:
                    is_full = consumer.try_wait()
            result.commit()
            summer.tail()

    if warp < MMA_WARP:
        memory.allocate(576 if case.architecture == 107 else 512)
        memory.wait_for_alloc()
        total = cute.make_tensor(memory.retrieve_ptr(cutlass.Float32), total_layout)
        result = reader.wait_and_advance()
        write_result(
            case, p.mma, total, cute.make_tensor(c, cute.make_ordered_layout((EXTENT, case.n), (1, 0))), place
        )
        result.release()
        memory.relinquish_alloc_permit()
        cute.arch.barrier(barrier_id=2, number_of_threads=EPILOGUE_THREADS)
        memory.free(total.iterator)


@cute.jit
def launch(
    case: cutlass.Constexpr, pointers: Any, c: Any, tiles: cutlass.Int32, steps: cutlass.Int32
) -> None:
    blocks = 2 if case.paired else 1
    atoms, tensors = make_loads(case, pointers)
    gemm(case, atoms, tensors, c, steps).launch(
        grid=(tiles * blocks, 1, 1), block=(192, 1, 1), cluster=(blocks, 1, 1)
    )


def compile_gemm(case: Case) -> str:
    types = (TYPES[case.a], TYPES[case.b], scale_type(case), scale_type(case), cutlass.Float32)
    *pointers, c = (make_ptr(t, 0, cutlass.AddressSpace.gmem, assumed_align=32) for t in types)
    compiled = cute.compile[cute.KeepPTX](launch, case, pointers, c, cutlass.Int32(1), cutlass.Int32(1))
    return str(compiled.__ptx__)


if __name__ == "__main__":
    for fields, output in zip(sys.argv[1::2], sys.argv[2::2]):
        Path(output).write_text(compile_gemm(Case(**json.loads(fields))))
