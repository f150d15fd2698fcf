"""Probes of the matrix instructions and the asynchronous copies.

Each starts from given bytes in shared memory and registers, and returns all that it may change. So
none needs to know a layout, and a wrong one in the simulator cannot hide.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from ctypes import c_void_p
from dataclasses import dataclass

import numpy as np

from cuda_runtime import Runtime
from probes import Outcome, Probe, encode, float_agreement, generator_for, width_of

THREADS, REGISTERS, SHARED_BYTES = 128, 32, 16384
PARAMETERS = ".param .u64 image, .param .u64 state, .param .u64 tensor, .param .align 64 .b8 map[128]"
TO_SHARED = "shared::cluster.global.mbarrier::complete_tx::bytes"
FENCE = "fence.proxy.async; bar.sync 0;"


def registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"r{first + i}" for i in range(count)) + "}"


def surround(code: str) -> str:
    """Loads shared memory at `base` from `image` and `r0`... from `state`, and stores them back."""
    chunks = range(0, SHARED_BYTES, 16 * THREADS)
    words = "{w0, w1, w2, w3}"
    return "\n".join(
        [
            f".reg .b32 r<{REGISTERS}>, w<4>, thread, base, own, bar, at; .reg .b64 g, s, t, m, da, db;",
            ".reg .pred first, p;",
            "mov.u32 thread, %tid.x; setp.eq.u32 first, thread, 0;",
            f"mov.u32 base, memory; mad.lo.u32 own, thread, 16, base; add.u32 bar, base, {SHARED_BYTES};",
            "ld.param.u64 g, [image]; mad.wide.u32 g, thread, 16, g; ld.param.u64 t, [tensor];",
            f"ld.param.u64 s, [state]; mad.wide.u32 s, thread, {4 * REGISTERS}, s;",
            "mov.u64 m, map; cvta.param.u64 m, m; @first mbarrier.init.shared.b64 [bar], 1;",
            *(f"ld.global.v4.b32 {words}, [g+{i}]; st.shared.v4.b32 [own+{i}], {words};" for i in chunks),
            *(f"ld.global.v4.b32 {registers(i, 4)}, [s+{4 * i}];" for i in range(0, REGISTERS, 4)),
            *(FENCE, code, "bar.sync 0;"),
            *(f"ld.shared.v4.b32 {words}, [own+{i}]; st.global.v4.b32 [g+{i}], {words};" for i in chunks),
            *(f"st.global.v4.b32 [s+{4 * i}], {registers(i, 4)};" for i in range(0, REGISTERS, 4)),
        ]
    )


def random_words(rng: np.random.Generator, element: str, count: int) -> np.ndarray:
    return encode(rng.standard_normal(count * 32 // width_of(element)), element).view(np.uint32)


@dataclass(frozen=True)
class Map:
    extents: Sequence[int]
    stride_bytes: Sequence[int]
    box: Sequence[int]
    swizzle_bytes: int = 16
    steps: Sequence[int] = (1, 1, 1, 1, 1)


def tile(name: str, code: str, shared: Sequence[str], state: Sequence[str], view: Map | None = None) -> Probe:
    """`shared` and `state` give the element types of equal parts of shared memory and the registers.

    The values are the registers, then shared memory, then the tensor, as 32-bit words.
    """

    def run(runtime: Runtime, module: c_void_p, symbol: str) -> Outcome:
        rng = generator_for(name)
        image = np.concatenate([random_words(rng, t, SHARED_BYTES // 4 // len(shared)) for t in shared])
        columns = [
            random_words(rng, t, THREADS * REGISTERS // len(state)).reshape(THREADS, -1) for t in state
        ]
        arrays = np.hstack(columns), image, random_words(rng, shared[0], 16384)
        values, memory, tensor = buffers = [runtime.upload(array) for array in arrays]
        encoded = np.zeros(128, np.uint8)
        if view:
            encoded = runtime.tensor_map(
                shared[0],
                tensor.address,
                view.extents,
                view.stride_bytes,
                view.box,
                view.swizzle_bytes,
                view.steps,
            )
        runtime.launch(module, symbol, [memory, values, tensor, encoded], 1, THREADS, SHARED_BYTES + 8)
        after = np.concatenate([runtime.download(buffer).ravel() for buffer in buffers])
        return Outcome(after, np.concatenate([array.ravel() for array in arrays])[:, None])

    return Probe(name, PARAMETERS, surround(code), run)


def descriptor(register: str, offset: int, span: int, leading: int = 2048, stride: int = 1024) -> str:
    fields = (16, 128, 64, 32).index(span) << 62 | stride >> 4 << 32 | leading >> 4 << 16
    return (
        f"add.u32 at, base, {offset}; bfe.u32 at, at, 4, 14; cvt.u64.u32 {register}, at;"
        f"or.b64 {register}, {register}, {fields:#x};"
    )


def wgmma(d: str, a: str, b: str, span: int, transposed: bool = False, a_in_registers: bool = False) -> Probe:
    """D is r0..., A is r16... or the first half of shared memory, and B is the second half."""
    opcode = f"wgmma.mma_async.sync.aligned.m64n32k{256 // width_of(a)}.{d}.{a}.{b}"
    options = "" if d == "s32" else ", 1, -1" if span == 64 else ", 1, 1"
    if width_of(a) == 16:
        options += f", {int(transposed)}" * (1 if a_in_registers else 2)
    layout = {"leading": 256, "stride": 512} if span == 16 else {"leading": 16 * span, "stride": 8 * span}
    second_slice = 32 * (span > 32 and not transposed)
    left = registers(16, 4) if a_in_registers else "da"
    code = f"""
        {descriptor("da", 0, span, **layout)} {descriptor("db", 8192 + second_slice, span, **layout)}
        wgmma.fence.sync.aligned;
        {opcode} {registers(0, width_of(d) // 2)}, {left}, db, 1{options};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
    name = f"{opcode} swizzle {span}" + " transposed" * transposed + " A in registers" * a_in_registers
    probe = tile(name, code, [a, b], [d, a])
    if d == "f16":
        probe.agree = float_agreement("f16x2", 2**-9, 2**-6)
    return probe


def mma(d: str, a: str, b: str, k: int) -> Probe:
    """C and D are r0..., A is r16..., and B is r24..."""
    opcode = f"mma.sync.aligned.m16n8k{k}.row.col.{d}.{a}.{b}.{d}"
    c, count = registers(0, width_of(d) // 8), k * width_of(a) // 128
    code = f"{opcode} {c}, {registers(16, 2 * count)}, {registers(24, count)}, {c};"
    probe = tile(opcode, code, [a], [d, d, a, b])
    if d == "f16":
        probe.agree = float_agreement("f16x2", 2**-9, 2**-6)
    elif d == "f32" and width_of(a) == 8:
        probe.agree = float_agreement("f32", 2**-20, 2**-17)  # The card runs it as two f16 products.
    return probe


PRODUCT_TYPES = (
    *(("f32", t, t) for t in ("bf16", "f16", "tf32", "e4m3", "e5m2")),
    *(("f32", "e4m3", "e5m2"), ("f16", "f16", "f16"), ("s32", "s8", "s8"), ("s32", "u8", "s8")),
)


def matrix_probes() -> Iterator[Probe]:
    for d, a, b in PRODUCT_TYPES:
        yield wgmma(d, a, b, 128)
        yield wgmma(d, a, b, 64, a_in_registers=True)
        yield mma(d, a, b, 256 // width_of(a))
    yield from (mma("f32", "bf16", "bf16", 8), mma("f32", "tf32", "tf32", 4), mma("s32", "s8", "u8", 16))
    yield from (wgmma("f32", "bf16", "bf16", span) for span in (16, 32, 64))
    yield from (wgmma("f32", "bf16", "bf16", span, transposed=True) for span in (16, 32, 64, 128))
    rows = "mad.lo.u32 at, thread, 80, base;"
    for count, trans in itertools.product((1, 2, 4), ("", ".trans")):
        form = f"sync.aligned.m8n8.x{count}{trans}.shared.b16"
        yield tile(
            f"ldmatrix.{form}", f"{rows} ldmatrix.{form} {registers(0, count)}, [at];", ["f16"], ["f16"]
        )
        yield tile(
            f"stmatrix.{form}", f"{rows} stmatrix.{form} [at], {registers(0, count)};", ["f16"], ["f16"]
        )
    yield tile("movmatrix", "movmatrix.sync.aligned.m8n8.trans.b16 r0, r1;", ["f16"], ["f16"])


def await_bytes(count: int) -> str:
    """Gives up at last, so that a card that counts otherwise shows a difference and does not hang."""
    return f"""@first mbarrier.arrive.expect_tx.shared.b64 _, [bar], {count}; mov.u32 at, 0;
        SPIN: mbarrier.try_wait.parity.shared.b64 p, [bar], 0; add.u32 at, at, 1;
        setp.lt.and.u32 p, at, 10000, !p; @p bra SPIN;"""


def tma(action: str, element: str, view: Map, corner: Sequence[int], offset: int = 0) -> Probe:
    """`action` is "load", "store", or the operation of a reduce."""
    form = f"async.bulk.tensor.{len(corner)}d"
    box = f"[m, {{{', '.join(map(str, corner))}}}]"
    if action == "load":
        elements = int(np.prod([-(-side // step) for side, step in zip(view.box, view.steps)]))
        code = f"@first cp.{form}.{TO_SHARED} [base+{offset}], {box}, [bar];"
        code += await_bytes(elements * width_of(element) // 8)
    else:
        opcode = f"cp.{form}.global.shared::cta"
        if action != "store":
            opcode = f"cp.reduce.{form}.global.shared::cta.{action}"
        code = f"@first {opcode}.bulk_group {box}, [base+{offset}];"
        code += "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
    return tile(
        f"TMA {action} {element} {view} at {corner}, shared + {offset}", code, [element], ["u32"], view
    )


def ragged(action: str, first_row: int, length: int, row: int) -> Probe:
    """Rows `row`... of the view `first_row : first_row + length`, clipped by an address that wraps."""
    view = Map((64, 2**30, 2**31 - 1, 2**31 - 1), (128, 128, 2**34 - 128), (64, 16, 1, 1), 128)
    return tma(action, "bf16", view, (0, 2**30 - length + row, first_row + length, 2**30))


def copy_probes() -> Iterator[Probe]:
    for span, action in itertools.product((16, 32, 64, 128), ("load", "store")):
        view = Map((200, 50), (416,), (span // 2, 24), span)
        yield tma(action, "bf16", view, (8, 3))
        yield tma(action, "bf16", view, (192, 40), offset=384)
    padded = Map((99, 50), (416,), (32, 16), 128)
    yield from (tma("load", "bf16", padded, corner) for corner in ((-8, -3), (80, 0), (104, 70)))
    yield tma("store", "bf16", Map((99, 50), (416,), (64, 16), 128), (64, 0))
    yield tma("load", "f32", Map((40, 50), (160,), (8, 15), steps=(1, 2)), (4, 39))
    yield tma("load", "tf32", Map((40, 50), (160,), (8, 16)), (4, 1))
    for rank, action in itertools.product((1, 3, 4, 5), ("load", "store")):
        view = Map((48, 5, 4, 3, 3)[:rank], (64, 512, 2048, 8192)[: rank - 1], (32, 3, 2, 2, 2)[:rank])
        yield tma(action, "u8", view, (32, 3, 1, 2, 0)[:rank])
    for action, element in (("add", "f32"), ("add", "bf16"), ("add", "f16"), ("min", "s32"), ("max", "bf16")):
        yield tma(action, element, Map((40, 50), (160,), (16, 16)), (32, 40))
    for action in ("load", "store", "add"):
        yield from (ragged(action, 7, 21, row) for row in (0, 16, 21))

    bulk = f"@first cp.async.bulk.{TO_SHARED} [base+48], [t+32], 400, [bar];"
    yield tile("cp.async.bulk", bulk + await_bytes(400), ["u32"], ["u32"])
    bulk = "@first cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [t+32], [base+48], 400;"
    yield tile(
        "cp.reduce.async.bulk",
        f"{bulk} cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;",
        ["f32"],
        ["u32"],
    )
    for size in (4, 8, 16):
        code = f"""rem.u32 at, thread, {size + 1}; mad.wide.u32 t, thread, 32, t;
            cp.async.ca.shared.global [own], [t], {size}, at; cp.async.wait_all;"""
        yield tile(f"cp.async of {size} bytes, with zero fill", code, ["u32"], ["u32"])


def tile_probes() -> list[Probe]:
    return [*matrix_probes(), *copy_probes()]
