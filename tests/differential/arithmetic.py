"""Rules that pass a tile through numbers that are not small integers, and come back exactly."""

from __future__ import annotations

from draft import SMALL, Draft, Tile
from places import index_mask, integer, load

# On 1, 2 and 3, four times each of these is far from a tie, so any accuracy rounds it alike.
MATHS = ["exp", "expm1", "log", "log2", "log1p", "sqrt", "rsqrt", "tanh", "fast_tanh", "erf", "sin", "cos"]
MATHS += ["silu", "softplus", "gelu", "gelu_tanh"]


def maths(draft: Draft, x: Tile) -> Tile:
    argument = f"f32(i32({x.name}) % 3 + 1)"
    rounding = draft.pick("floor", "ceil", "round")
    text, bound = draft.pick(
        (f"round({draft.pick(*MATHS)}({argument}) * 4)", 81),
        (f"round(7 / {argument} ** 2)", 7),
        (f"{rounding}(f32({x.name}) * {draft.pick(0.25, 0.5, -0.5)})", x.bound),
        (f"f32({draft.pick('bf16', 'f16', 'tf32', 'e4m3', 'e5m2')}({argument} * 1237 + 5))", 4096),
        (f"floor(rand(u64(two), i32({x.name}) + {x.bound}) * 4)", SMALL),
    )
    return draft.let(text, "f32", x.shape, bound)


def not_finite(draft: Draft, x: Tile) -> Tile:
    """Puts infinities or NaNs in, lets them spread, and counts them."""
    axis, special = draft.random.randrange(len(x.shape)), draft.pick("nan", "inf", "-inf")
    kind = draft.pick("f32", "f32", "bf16", "f16")
    y = f"{kind}(where({index_mask(draft, x.shape)} & ({x.name} > 1), {special}, f32(i32({x.name}) % 4)))"
    spread = f"{draft.pick('amax', 'amin', 'sum', 'cumsum')}({y}, {axis})"
    z = draft.pick(f"(f32({y}) - {spread})", f"max(f32({y}), {spread})", f"({y} * 0)")
    return draft.let(f"where(isnan({z}), 2, clamp(f32({z}), -3.0, 3.0))", "f32", x.shape, SMALL)


def bits(draft: Draft, x: Tile) -> Tile:
    kind = draft.pick("u8", "u16", "u32", "u32", "u64")
    a, b, count = f"{kind}(i32({x.name}))", load(draft, x.shape, kind).name, f"u8({integer(draft)})"
    half = draft.pick("bf16", "f16")
    text = draft.pick(
        f"{a} * 77 + {b}",
        f"{b} - {a}",
        f"({a} << {count}) ^ {b}",
        f"~{a} >> {count} | {b}",
        f"{a} // ({b} + 1)",
        f"max({a}, {b})",
        f"bitcast({half}(i32({x.name}) % 100 + 1), u16)",
        f"bitcast(f32(i32({x.name}) | 1), u32) >> 20",
    )
    return draft.let(f"i32(({text}) % 7) - 3", "i32", x.shape, SMALL)


def divided(draft: Draft, x: Tile) -> Tile:
    kind = draft.pick("i32", "i32", "i64")
    a, b = f"{kind}({x.name})", load(draft, x.shape, kind).name
    divisor = draft.pick(f"({b} | 1)", f"({integer(draft)} * 2 - 5)", "3", "-4", "8")
    text = draft.pick(f"{a} // {divisor}", f"{a} % {divisor}", f"cdiv({a}, {divisor})", f"{a} >> abs({b})")
    return draft.let(text, kind, x.shape, x.bound + 9)


def logic(draft: Draft, x: Tile) -> Tile:
    flags, mask = load(draft, x.shape, "bool").name, index_mask(draft, x.shape)
    test = f"(({x.name} > 0) {draft.pick('&', '|', '^')} ~{flags}) {draft.pick('&', '|', '^')} {mask}"
    text = draft.pick(f"i32({test})", f"({test}) * 2 - 1", f"where({test}, {integer(draft)}, -1)")
    return draft.let(f"i32({text})", "i32", x.shape, 7)


DETOURS = {maths: 3.0, not_finite: 1, bits: 2, divided: 1.5, logic: 1}
