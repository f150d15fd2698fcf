"""Tiles of a wanted shape and type. Each rule names its operands first, with `let`."""

from __future__ import annotations

import math
from collections.abc import Callable

from arithmetic import DETOURS
from draft import EXACT, SMALL, STORAGE, TERM, TOTAL, Draft, Shape, Tile
from places import along, condition, index_mask, integer, load

LARGEST = 128 * 256  # Elements in an operand, so that most programs fit the target.
OPERANDS = {"bf16": 8.0, "f16": 3, "tf32": 1.5, "f32": 1, "e4m3": 1.5, "e5m2": 0.5, "i8": 1.5}
NUMBERS = {"f32": 6.0, "i32": 2, "bf16": 2, "f16": 1, "i64": 0.4, "i16": 0.3, "i8": 0.4}


def convert(draft: Draft, x: Tile, dtype: str, bound: int) -> Tile:
    """`x` as `dtype`. A value that may exceed the bound is folded into the small integers."""
    if x.bound > min(bound, EXACT[dtype]):
        wide = f"f32({x.name})" if x.dtype in STORAGE else x.name
        folded = draft.pick(f"i32({wide}) % 7 - 3", f"(i32({wide}) & 3) - 1")
        return draft.let(f"{dtype}({folded})", dtype, x.shape, SMALL)
    return x if x.dtype == dtype else draft.let(f"{dtype}({x.name})", dtype, x.shape, x.bound)


def tile(draft: Draft, shape: Shape, dtype: str, depth: int, bound: int = TERM) -> Tile:
    known = [x for x in draft.scope.tiles if x.shape == shape]
    if known and draft.chance(0.5 if depth <= 0 else 0.15):
        return convert(draft, draft.pick(*known, *(x for x in known if x.mutable)), dtype, bound)
    if depth <= 0 or math.prod(shape) > LARGEST:
        if len(shape) == 2 and draft.chance(0.05):
            x = load(draft, draft.pick((1, *shape), (shape[0], 1, shape[1])), dtype)
            return draft.let(f"reshape({x.name}, {shape})", dtype, shape, x.bound)
        if len(shape) > 1 and draft.chance(0.25):
            return transposed(draft, shape, dtype, 0)
        return load(draft, shape, dtype)
    return convert(
        draft, draft.weighted(RULES | draft.more_rules)(draft, shape, dtype, depth - 1), dtype, bound
    )


def number(draft: Draft, dtype: str) -> str:
    """A type for arithmetic: usually the wanted one."""
    return dtype if dtype in NUMBERS and draft.chance(0.7) else draft.weighted(NUMBERS)


def resized(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def narrower(draft: Draft, shape: Shape) -> Shape:
    """A shape that broadcasts to `shape`."""
    return resized(shape, draft.random.randrange(len(shape)), 1) if draft.chance(0.5) else shape


def product(draft: Draft, shape: Shape, dtype: str, depth: int) -> Tile:
    if len(shape) not in (2, 3) or (len(shape) == 3 and shape[0] > 4):
        return elementwise(draft, shape, dtype, depth)
    kind, inner = draft.weighted(OPERANDS), draft.extent()
    other = draft.pick("e4m3", "e5m2") if kind in STORAGE else kind
    a = tile(draft, (*shape[:-1], inner), kind, draft.pick(0, depth), SMALL if kind in STORAGE else 256)
    b = tile(draft, (*shape[:-2], inner, shape[-1]), other, draft.pick(0, 0, depth), SMALL)
    hints = draft.hints(0.06, swap=(True, False), split=((1, 2), (2, 1), (1, 1), (3, 1)), late=(True, False))
    result = "i32" if kind == "i8" else "f32"
    return draft.let(f"{a.name} @ {b.name}{hints}", result, shape, a.bound * b.bound * inner)


def chained(draft: Draft, shape: Shape, dtype: str, depth: int) -> Tile:
    """As in attention: a product, work on its result, and a product of that."""
    if len(shape) != 2:
        return product(draft, shape, dtype, depth)
    kind, middle = draft.pick("bf16", "bf16", "f16", "tf32"), draft.extent()
    first = product(draft, (shape[0], middle), kind, 0)
    if draft.chance(0.4):
        text = f"where({index_mask(draft, first.shape)}, {first.name}, -2)"
        first = draft.let(text, first.dtype, first.shape, first.bound)
    if draft.chance(0.4):
        text = f"{first.name} - amax({first.name}, {draft.pick(1, 1, 0)})"
        first = draft.let(text, first.dtype, first.shape, 2 * first.bound)
    a, b = convert(draft, first, kind, SMALL), tile(draft, (middle, shape[1]), kind, 0, SMALL)
    text = f"{a.name} @ {b.name}" + draft.hints(0.4, late=(True,))
    return draft.let(text, "f32", shape, SMALL * SMALL * middle)


def block_scaled(draft: Draft, shape: Shape, dtype: str, depth: int) -> Tile:
    blocks = tuple(
        extent // draft.pick(*(n for n in (1, 3, 8, 16, 32) if extent % n == 0)) for extent in shape
    )
    x = tile(draft, shape, draft.pick("e4m3", "e2m1"), depth, SMALL)
    scales = tile(draft, blocks, draft.pick("e4m3", "f32"), 0, SMALL)
    return draft.let(f"scaled({x.name}, {scales.name})", "f32", shape, SMALL * SMALL)


def elementwise(draft: Draft, shape: Shape, dtype: str, depth: int) -> Tile:
    dtype = number(draft, dtype)
    limit = min(TERM, EXACT[dtype] // 4)
    a = tile(draft, shape, dtype, depth, limit)
    b = tile(draft, narrower(draft, shape), dtype, draft.pick(0, depth), limit)
    x, y, larger = a.name, b.name, max(a.bound, b.bound)
    forms = [(f"{x} + {y}", 2 * larger), (f"{y} - {x}", 2 * larger), (f"max({x}, {y})", larger)]
    forms += [(f"where({x} > {y}, {y}, -{x})", larger), (f"abs({x}) + {dtype}({integer(draft)})", larger + 7)]
    forms += [(f"where({index_mask(draft, shape)}, {x}, {draft.pick(y, '0', '-1')})", larger + 1)] * 2
    forms += [(f"{x} if {condition(draft)} else {x} + {y}", 2 * larger)]
    if a.bound * b.bound <= EXACT[dtype]:
        forms += [(f"{x} * {y}", a.bound * b.bound)] * 2
    if len(shape) == 2:
        forms += [(f"{draft.pick('tril', 'triu')}({x}, {draft.pick(0, 0, -1, 5)})", larger)]
    text, bound = draft.pick(*forms)
    return draft.let(text, dtype, shape, bound)


def detour(draft: Draft, shape: Shape, dtype: str, depth: int) -> Tile:
    return draft.weighted(DETOURS)(draft, tile(draft, shape, draft.pick("f32", "i32"), depth))


def reduced(draft: Draft, shape: Shape, dtype: str, depth: int) -> Tile:
    """Reduces an axis to extent 1, and combines that with the operand or spreads it."""
    units = [axis for axis, extent in enumerate(shape) if extent == 1]
    axis = draft.pick(*(units or range(len(shape))))
    whole = resized(shape, axis, draft.extent()) if units else shape
    if math.prod(whole) > LARGEST:
        return load(draft, shape, dtype)
    x = tile(draft, whole, number(draft, dtype), depth, min(TERM, TOTAL // whole[axis]))
    wide = "f32" if "f" in x.dtype else "i64" if x.dtype == "i64" else "i32"
    text, kind, bound = draft.pick(
        (f"sum({x.name}, {axis})", wide, x.bound * whole[axis]),
        (f"sum({x.name}, {axis})", wide, x.bound * whole[axis]),
        (f"{draft.pick('amax', 'amin')}({x.name}, {axis})", x.dtype, x.bound),
        (f"argmax({x.name}, {axis})", "i32", whole[axis]),
        (f"i32({draft.pick('any', 'all')}({x.name} > {draft.pick(-3, 2)}, {axis}))", "i32", 1),
        (f"{wide}(sum({x.name}, {axis})) + {wide}(amin({x.name}))", wide, x.bound * (whole[axis] + 1)),
    )
    result = draft.let(text, kind, resized(shape, axis, 1), bound)
    if units:
        return result
    if draft.chance(0.2):
        return draft.let(f"broadcast_to({result.name}, {shape})", kind, shape, bound)
    return draft.let(f"f32({x.name}) - f32({result.name})", "f32", shape, bound + x.bound)


def scanned(draft: Draft, shape: Shape, dtype: str, depth: int) -> Tile:
    axis = draft.random.randrange(len(shape))
    x = tile(draft, shape, draft.pick("f32", "i32"), depth, min(TERM, TOTAL // shape[axis]))
    tail = f"{x.name}, {axis}, reverse = {draft.chance(0.4)})"
    if draft.chance(0.25):
        signs = f"{x.dtype}(where({x.name} > 1, -1, 1))"
        text = f"scan(compose, ({signs}, {x.name}), {axis}, reverse = {draft.chance(0.4)})[1]"
        return draft.let(text, x.dtype, shape, x.bound * shape[axis])
    text = draft.pick(f"cumsum({tail}", f"scan(max, {tail}", f"scan(last_positive, {tail}")
    return draft.let(text, x.dtype, shape, x.bound * shape[axis])


def transposed(draft: Draft, shape: Shape, dtype: str, depth: int) -> Tile:
    axes = list(range(len(shape)))
    while len(axes) > 1 and axes == sorted(axes):
        draft.random.shuffle(axes)
    before = tuple(shape[axes.index(axis)] for axis in range(len(shape)))
    x = tile(draft, before, dtype, depth) if depth else load(draft, before, dtype)
    return draft.let(f"permute({x.name}, {tuple(axes)})", dtype, shape, x.bound)


def part(draft: Draft, shape: Shape, axis: int, extent: int) -> tuple[str, int]:
    """Indices that take `extent` elements along the axis, and the least extent that they need."""
    start, step = draft.pick(0, 0, 1, 8, extent), draft.pick(1, 1, 1, 2, 3)
    stop = start + (extent - 1) * step + 1
    return ", ".join([":"] * axis + [f"{start}:{stop}:{step}"]), stop


def sliced(draft: Draft, shape: Shape, dtype: str, depth: int) -> Tile:
    axis = draft.random.randrange(len(shape))
    if len(shape) < 4 and draft.chance(0.3):
        extent = draft.extent() if len(shape) == 1 else draft.pick(2, 3)
        indices = ", ".join([":"] * axis + [str(draft.random.randrange(extent))])
        whole = (*shape[:axis], extent, *shape[axis:])
    else:
        indices, least = part(draft, shape, axis, shape[axis])
        fitting = [extent for extent in (*draft.extents, 2 * shape[axis]) if extent >= least]
        whole = resized(shape, axis, draft.pick(least, *fitting))
    if math.prod(whole) > LARGEST:
        return load(draft, shape, dtype)
    x = tile(draft, whole, dtype, depth)
    return draft.let(f"{x.name}[{indices}]", dtype, shape, x.bound)


def joined(draft: Draft, shape: Shape, dtype: str, depth: int) -> Tile:
    axis = draft.random.randrange(len(shape))
    if shape[axis] == 1:
        return load(draft, shape, dtype)
    first = draft.pick(shape[axis] // 2, draft.random.randrange(1, shape[axis]))
    a = tile(draft, resized(shape, axis, first), dtype, depth)
    b = tile(draft, resized(shape, axis, shape[axis] - first), dtype, draft.pick(0, depth))
    return draft.let(f"concat(({a.name}, {b.name}), {axis})", dtype, shape, max(a.bound, b.bound))


def reshaped(draft: Draft, shape: Shape, dtype: str, depth: int) -> Tile:
    rest, before = math.prod(shape), []
    for _ in range(draft.pick(0, 1, 1, 2)):
        before.append(draft.pick(*(factor for factor in range(1, 129) if rest % factor == 0)))
        rest //= before[-1]
    if max(rest, *shape) > 1024:
        return load(draft, shape, dtype)
    x = tile(draft, (*before, rest), dtype, depth)
    return draft.let(f"reshape({x.name}, {shape})", dtype, shape, x.bound)


def spread(draft: Draft, shape: Shape, dtype: str, depth: int) -> Tile:
    """An outer sum of a vector and positions."""
    axis, other = draft.random.randrange(len(shape)), draft.random.randrange(len(shape))
    x = tile(draft, (shape[axis],), "f32", depth)
    positions = along(f"arange({shape[other]})", other, len(shape))
    text = f"broadcast_to({along(x.name, axis, len(shape))} + {positions} % 3, {shape})"
    return draft.let(text, "f32", shape, x.bound + 2)


RULES: dict[Callable[[Draft, Shape, str, int], Tile], float] = {
    product: 6,
    chained: 1.5,
    block_scaled: 0.4,
    elementwise: 5,
    detour: 2.5,
    reduced: 3,
    scanned: 1,
    transposed: 1.5,
    sliced: 1.5,
    joined: 1,
    reshaped: 1,
    spread: 0.7,
}
