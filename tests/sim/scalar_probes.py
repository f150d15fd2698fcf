"""A probe for each form of the instructions that work on registers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from ctypes import c_void_p

import numpy as np

from cuda_runtime import Runtime
from probes import FLOAT_TYPES, Outcome, Probe, encode, float_agreement, generator_for, width_of

COUNT = 2048
INTEGERS = ("s16", "u16", "s32", "u32", "s64", "u64")
ROUNDINGS = ("rn", "rz", "rm", "rp")
EDGES = (0.0, -0.0, 1, -1, 0.5, 1.5, 2.5, -2.5, np.inf, -np.inf, np.nan, 448, 464, 57344, 61440, 65504, 65520)
RANGE_EDGES = (
    1e-40,
    -1e-40,
    3e-8,
    2.0**-10,
    3.4e38,
    127.5,
    255.5,
    2.0**31,
    -(2.0**31),
    2.0**32,
    2.0**63,
    1e300,
)


def make_inputs(rng: np.random.Generator, kind: str) -> np.ndarray:
    """`kind` is a type, perhaps with a domain: `u32:small`, `s32:nonzero` or `f32:mild`."""
    type_name, _, domain = kind.partition(":")
    element = type_name.removesuffix("x2")
    if type_name == "pred":
        return rng.integers(0, 2, COUNT, np.uint64)
    width = width_of(element)
    if element != type_name:
        low, high = (make_inputs(rng, f"{element}:{domain}") for _ in range(2))
        return low | high << np.uint64(width)
    if domain == "small":
        return rng.integers(0, 70, COUNT, np.uint64)
    mask = np.uint64(2**width - 1)
    raw = rng.integers(0, mask, COUNT, np.uint64, endpoint=True)
    if element in FLOAT_TYPES:
        if domain == "mild":
            return encode(rng.uniform(-3, 3, COUNT), element).astype(np.uint64)
        normal = encode(rng.standard_normal(COUNT) * 2.0 ** rng.integers(-12, 18, COUNT), element)
        ties = normal >> width * 3 // 8 << width * 3 // 8
        choices = [raw, normal, ties, encode(rng.choice(EDGES + RANGE_EDGES, COUNT), element)]
    else:
        edges = np.array([0, 1, 2, mask, mask >> 1, (mask >> 1) + 1, 127, 128, 255, 256], np.uint64)
        short = raw >> rng.integers(0, width, COUNT, np.uint64)
        choices = [raw, short, -short & mask, rng.choice(edges, COUNT)]
    values = np.choose(rng.integers(0, 4, COUNT), [choice.astype(np.uint64) for choice in choices])
    return np.maximum(values, 1) if domain == "nonzero" else values


def declare(name: str, kind: str) -> str:
    type_name = kind.partition(":")[0]
    return f".reg .pred {name};" if type_name == "pred" else f".reg .b{max(width_of(type_name), 16)} {name};"


def scalar(text: str, result: str, *sources: str, relative: float = 0, absolute: float = 0) -> Probe:
    """`text` is an opcode, or whole instructions that compute `d` from `a`, `b`, `c` and `e`.

    `[slot]` is the thread's own output. For instructions that use it, it starts as `a`, and `d` is unused.
    """
    names = "abce"[: len(sources)]
    code = text if " " in text else f"{text} d, {', '.join(names)}"
    lines = [
        ".reg .b64 from, slot, at; .reg .b32 i, j, k; .reg .pred p, q;",
        "ld.param.u64 from, [inputs]; ld.param.u64 slot, [outputs];",
        "mov.u32 i, %tid.x; mov.u32 j, %ctaid.x; mad.lo.u32 i, j, 256, i;",
        "mad.wide.u32 from, i, 32, from; mad.wide.u32 slot, i, 8, slot;",
    ]
    for index, (name, kind) in enumerate(zip(names, sources)):
        lines.append(declare(name, kind))
        if kind == "pred":
            lines.append(f"ld.global.u32 k, [from+{8 * index}]; setp.ne.u32 {name}, k, 0;")
        else:
            lines.append(
                f"ld.global.b{max(width_of(kind.partition(':')[0]), 16)} {name}, [from+{8 * index}];"
            )
    in_memory = "[slot]" in code
    lines += [declare("d", result), f"{code};"]
    if result == "pred":
        lines.append("selp.u32 k, 1, 0, d; st.global.u32 [slot], k;")
    elif not in_memory:
        lines.append(f"st.global.b{width_of(result)} [slot], d;")

    def run(runtime: Runtime, module: c_void_p, symbol: str) -> Outcome:
        rng = generator_for(text)
        inputs = np.zeros((COUNT, 4), np.uint64)
        for index, kind in enumerate(sources):
            inputs[:, index] = make_inputs(rng, kind)
        outputs = runtime.upload(inputs[:, 0] * np.uint64(in_memory))
        runtime.launch(module, symbol, [runtime.upload(inputs), outputs], COUNT // 256, 256)
        return Outcome(runtime.download(outputs), inputs[:, : len(sources)])

    probe = Probe(text, ".param .u64 inputs, .param .u64 outputs", "\n".join(lines), run)
    if result.removesuffix("x2") in FLOAT_TYPES:
        probe.agree = float_agreement(result, relative, absolute)
    return probe


def integer_probes() -> Iterator[Probe]:
    for t in INTEGERS:
        wide = f"{t[0]}{2 * width_of(t)}"
        yield from (scalar(f"{op}.{t}", t, t, t) for op in ("add", "sub", "mul.lo", "mul.hi", "min", "max"))
        yield from (scalar(f"{op}.{t}", t, t, t, t) for op in ("mad.lo", "mad.hi"))
        yield from (scalar(f"{op}.{t}", t, t, f"{t}:nonzero") for op in ("div", "rem"))
        yield from (scalar(f"setp.{op}.{t}", "pred", t, t) for op in ("eq", "lt", "ge"))
        yield scalar(f"shr.{t}", t, t, "u32:small")
        if t[0] == "s":
            yield from (scalar(f"{op}.{t}", t, t) for op in ("abs", "neg"))
        if width_of(t) < 64:
            yield scalar(f"mul.wide.{t}", wide, t, t)
            yield scalar(f"mad.wide.{t}", wide, t, t, wide)
        if width_of(t) > 16:
            yield scalar(f"bfe.{t}", t, t, "u32:small", "u32:small")
            yield from (scalar(f"{op}.{t}", "u32", t) for op in ("bfind", "bfind.shiftamt"))
    for t in ("b16", "b32", "b64"):
        yield from (scalar(f"{op}.{t}", t, t, t) for op in ("and", "or", "xor"))
        yield from (scalar(f"{op}.{t}", t, t) for op in ("not", "cnot"))
        yield scalar(f"shl.{t}", t, t, "u32:small")
        yield scalar(f"selp.{t}", t, t, t, "pred")
    for t in ("b32", "b64"):
        yield from (scalar(f"{op}.{t}", "u32", t) for op in ("popc", "clz"))
        yield scalar(f"brev.{t}", t, t)
        yield scalar(f"bfi.{t}", t, t, t, "u32:small", "u32:small")
    for op in ("add.sat.s32", "sub.sat.s32", "mul24.lo.s32", "mul24.hi.u32", "max.relu.s32", "min.s16x2"):
        yield scalar(op, "b32", "b32", "b32")
    for op in ("sad.s32", "dp4a.s32.u32", "dp2a.hi.u32.s32", "prmt.b32", "slct.b32.s32"):
        yield scalar(op, "b32", "b32", "b32", "b32")
    for mode in ("f4e", "b4e", "rc8", "ecl", "ecr", "rc16"):
        yield scalar(f"prmt.b32.{mode}", "b32", "b32", "b32", "b32")
    for mode in ("clamp", "wrap"):
        yield from (scalar(f"shf.{way}.{mode}.b32", "b32", "b32", "b32", "u32:small") for way in "lr")
        yield scalar(f"bmsk.{mode}.b32", "b32", "u32:small", "u32:small")
        yield scalar(f"szext.{mode}.s32", "b32", "b32", "u32:small")
    yield scalar("lop3.b32 d, a, b, c, 0x6c", "b32", "b32", "b32", "b32")
    yield scalar("add.cc.u32 k, a, b; addc.u32 d, c, 0", "b32", "b32", "b32", "b32")
    yield scalar("sub.cc.u64 at, a, b; subc.u64 d, c, 0", "b64", "b64", "b64", "b64")
    yield scalar("mad.lo.cc.u32 k, a, b, c; madc.hi.u32 d, a, b, 0", "b32", "b32", "b32", "b32")
    yield scalar("setp.lt.xor.s32 p|d, a, b, !c", "pred", "s32", "s32", "pred")
    yield scalar("mov.b64 {j, k}, a; mov.b64 d, {k, j}", "b64", "b64")


def float_probes() -> Iterator[Probe]:
    for t, r in itertools.product(("f32", "f64"), ROUNDINGS):
        yield from (scalar(f"{op}.{r}.{t}", t, t, t) for op in ("add", "sub", "mul", "div"))
        yield from (scalar(f"{op}.{r}.{t}", t, t) for op in ("sqrt", "rcp"))
        yield scalar(f"fma.{r}.{t}", t, t, t, t)
    for t in ("f16", "bf16", "f16x2", "bf16x2"):
        yield from (scalar(f"{op}.{t}", t, t, t) for op in ("add.rn", "sub.rn", "mul.rn", "min", "max.NaN"))
        yield from (scalar(f"{op}.{t}", t, t, t, t) for op in ("fma.rn", "fma.rn.relu"))
        yield from (scalar(f"{op}.{t}", t, t) for op in ("neg", "abs"))
        yield scalar(f"set.gtu.{t}.{t if t != 'bf16' else 'f32'}", t, *[t if t != "bf16" else "f32"] * 2)
        yield scalar(f"tanh.approx.{t}", t, f"{t}:mild", relative=2**-6, absolute=2**-9)
    for op in ("min", "max", "min.NaN", "max.NaN", "max.xorsign.abs", "add.rn.ftz", "add.rn.sat", "copysign"):
        yield scalar(f"{op}.f32", "f32", "f32", "f32")
    for t in ("f32", "f64"):
        yield from (scalar(f"{op}.{t}", t, t) for op in ("neg", "abs"))
        yield from (scalar(f"testp.{test}.{t}", "pred", t) for test in ("finite", "notanumber", "subnormal"))
    for t, op in itertools.product(("f16", "f32", "f64"), ("eq", "ne", "le", "neu", "ltu", "num", "nan")):
        yield scalar(f"setp.{op}.{t}", "pred", t, t)
    for op in ("ex2.approx", "ex2.approx.ftz", "rcp.approx.ftz", "rsqrt.approx", "sqrt.approx"):
        yield scalar(f"{op}.f32", "f32", "f32", relative=2**-20, absolute=2**-125)
    for op in ("sin", "cos", "lg2"):
        yield scalar(f"{op}.approx.f32", "f32", "f32:mild", relative=2**-20, absolute=2**-19)
    yield scalar("tanh.approx.f32", "f32", "f32:mild", relative=2**-10)
    for op in ("div.approx", "div.full"):
        yield scalar(f"{op}.f32", "f32", "f32:mild", "f32:mild", relative=2**-21)


def conversion_probes() -> Iterator[Probe]:
    integers = ("s8", "u8", *INTEGERS)
    for to, source in itertools.permutations(integers, 2):
        yield scalar(f"cvt.{to}.{source}", to, source)
        if width_of(to) <= width_of(source) or (source[0], to[0]) == ("s", "u"):
            yield scalar(f"cvt.sat.{to}.{source}", to, source)
    for integer, t in itertools.product(integers, ("f16", "bf16", "f32", "f64")):
        if t == "bf16" and width_of(integer) == 8:
            continue
        for r in ROUNDINGS if integer in ("s32", "u64") else ("rn", "rz"):
            yield scalar(f"cvt.{r}.{t}.{integer}", t, integer)
            yield scalar(f"cvt.{r}i.{integer}.{t}", integer, t)
    for r in ROUNDINGS:
        yield from (scalar(f"cvt.{r}i.{t}.{t}", t, t) for t in ("f16", "f32", "f64"))
        for to, source in (("f16", "f32"), ("bf16", "f32"), ("f32", "f64"), ("f16", "f64"), ("bf16", "f64")):
            yield scalar(f"cvt.{r}.{to}.{source}", to, source)
    for to, source in (("f32", "f16"), ("f32", "bf16"), ("f64", "f32"), ("f64", "f16")):
        yield scalar(f"cvt.{to}.{source}", to, source)
    for t, form in itertools.product(("f16x2", "bf16x2"), ("rn", "rz", "rn.relu", "rn.satfinite")):
        yield scalar(f"cvt.{form}.{t}.f32", t, "f32", "f32")
    for t in ("e4m3x2", "e5m2x2"):
        yield from (scalar(f"cvt.rn.satfinite{relu}.{t}.f32", t, "f32", "f32") for relu in ("", ".relu"))
        yield scalar(f"cvt.rn.satfinite.{t}.f16x2", t, "f16x2")
        yield scalar(f"cvt.rn.f16x2.{t}", "f16x2", t)
    yield from (scalar(f"cvt.{r}.tf32.f32", "f32", "f32") for r in ("rna", "rn", "rz", "rna.satfinite"))
    yield from (scalar(f"cvt.{form}.f32.f32", "f32", "f32") for form in ("sat", "ftz"))
    yield scalar("cvt.pack.sat.s8.s32.b32", "b32", "s32", "s32", "b32")
    yield scalar("cvt.pack.sat.u16.s32", "b32", "s32", "s32")


def collective_probes() -> Iterator[Probe]:
    for mode, limits in itertools.product(("up", "down", "bfly", "idx"), (0, 31, 0x1800, 0x181F)):
        shuffle = f"shfl.sync.{mode}.b32 k|p, a, b, {limits:#x}, -1"
        yield scalar(f"{shuffle}; selp.b32 j, 1, 0, p; mov.b64 d, {{k, j}}", "b64", "b32", "u32:small")
    for mode in ("all", "any", "uni"):
        yield scalar(f"setp.ne.u32 p, a, 3; vote.sync.{mode}.pred d, p, -1", "pred", "u32:small")
    yield scalar("vote.sync.ballot.b32 d, !a, -1", "b32", "pred")
    for op in ("add.s32", "min.s32", "max.u32", "and.b32", "or.b32", "xor.b32"):
        yield scalar(f"redux.sync.{op} d, a, -1", "b32", "b32")
    yield scalar("match.any.sync.b32 d, a, -1", "b32", "u32:small")
    yield scalar("elect.sync d|p, -1", "b32", "b32")
    yield scalar("bar.red.popc.u32 d, 0, a", "b32", "pred")


def atomic_probes() -> Iterator[Probe]:
    forms = "add.f32 add.f64 add.noftz.f16 add.noftz.bf16 add.noftz.f16x2 add.noftz.bf16x2 add.u32 add.u64"
    for form in f"{forms} min.s32 max.u32 min.s64 max.u64 and.b32 or.b64 xor.b32 inc.u32 dec.u32".split():
        t = form.split(".")[-1]
        yield scalar(f"red.global.{form} [slot], b", t, t, t)
    yield scalar("atom.global.cas.b32 d, [slot], b, c", "b32", "u32:small", "u32:small", "b32")
    yield scalar("atom.global.exch.b64 d, [slot], b", "b64", "b64", "b64")
    yield scalar("red.global.add.v2.f32 [slot], {b, c}", "f32x2", "f32x2:mild", "f32:mild", "f32:mild")


def scalar_probes() -> list[Probe]:
    families = (integer_probes, float_probes, conversion_probes, collective_probes, atomic_probes)
    return [probe for family in families for probe in family()]
