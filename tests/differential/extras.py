"""Sorts, run-time indices into tiles, steps, 4-bit integers, calls of kernels and counted ranges."""

from __future__ import annotations

import math
from collections.abc import Callable

from draft import SMALL, Draft, Shape, Tile
from expressions import LARGEST, narrower, number, resized, tile
from places import integer, load, source
from statements import GridWriter

KERNEL = """kernel negate<F>(x: F[R, C], rows: i32) -> (y: F[R, C] = 1) {
  grid r in tiles(min(R, rows), 8), c in tiles(C, 64) { y[r, c] = -x[r, c] }
}
"""


def longer(draft: Draft, shape: Shape, axis: int) -> Shape:
    """The shape with another extent along the axis, if that is not too large."""
    other = resized(shape, axis, draft.extent())
    return other if math.prod(other) <= LARGEST // 4 else shape


def ordered(draft: Draft, shape: Shape, dtype: str, depth: int) -> Tile:
    axis, down = draft.random.randrange(len(shape)), draft.chance(0.5)
    whole = max(shape, longer(draft, shape, axis)) if draft.chance(0.5) else shape
    if math.prod(whole) > LARGEST // 4:
        return load(draft, shape, dtype)
    x, indices = tile(draft, whole, number(draft, dtype), depth), draft.chance(0.5)
    text = f"topk({x.name}, {shape[axis]}, {axis}, {down})[{int(indices)}]"
    if whole == shape and draft.chance(0.8):
        text = f"{'argsort' if indices else 'sort'}({x.name}, {axis}, {down})"
    return draft.let(text, "i32" if indices else x.dtype, shape, whole[axis] if indices else x.bound)


def picked(draft: Draft, shape: Shape, dtype: str, depth: int) -> Tile:
    axis = draft.random.randrange(len(shape))
    whole, before = longer(draft, shape, axis), ":, " * axis
    if math.prod(whole) > LARGEST // 2:
        return load(draft, shape, dtype)
    x, kind = tile(draft, whole, dtype, depth), draft.pick("gather", "tile", "span", "scalar")
    if kind == "gather":
        index = tile(draft, resized(narrower(draft, shape), axis, shape[axis]), "i32", 0, SMALL)
        text = f"gather({x.name}, {axis}, {index.name} * {draft.pick(1, 5)} + {integer(draft)})"
    elif kind == "tile":
        index = tile(draft, (shape[axis],), draft.pick("i32", "i64", "i8"), 0, SMALL)
        text = f"{x.name}[{before}{index.name} + arange({shape[axis]})]"
    elif kind == "span":
        text = f"{x.name}[{before}span({integer(draft)} - 2, {shape[axis]}, {draft.pick(1, 2)})]"
    else:
        text = f"broadcast_to({x.name}[{before}None, {integer(draft)} - 1], {shape})"
    return draft.let(text, dtype, shape, x.bound)


def stepped(draft: Draft, shape: Shape, dtype: str, _: int) -> Tile:
    steps = [draft.pick(1, 2, 2, 3) for _ in shape]
    spans = [f"span({integer(draft)} - 1, {size}, {step})" for size, step in zip(shape, steps)]
    tensor = source(draft, dtype, tuple(size * step for size, step in zip(shape, steps)))
    return draft.let(f"{tensor.name}[{', '.join(spans)}]", dtype, shape, SMALL)


def quantised(draft: Draft, shape: Shape, _: str, depth: int) -> Tile:
    """Codes that are stored in 4 bits, or cut from wider integers, widened and shifted."""
    wide, ratio = draft.pick(("i8", 2), ("i16", 4), ("i32", 8))
    if shape[-1] % ratio == 0 and draft.chance(0.5):
        words = tile(draft, (*shape[:-1], shape[-1] // ratio), wide, depth)
        text = f"bitcast({words.name}, {draft.pick('i4', 'u4')})"
    else:
        text = tile(draft, shape, "i4", depth).name
    real = draft.pick("bf16", "f16", "f32")
    return draft.let(f"{real}({text}) - {draft.pick(0, 8)}", real, shape, 16)


def widened(draft: Draft, shape: Shape, dtype: str, depth: int) -> Tile:
    if math.prod(shape) > LARGEST // 2:
        return load(draft, shape, dtype)
    narrow = tile(draft, (*shape[:-1], 2 * shape[-1]), "i8", depth)
    return draft.let(f"bitcast({narrow.name}, i16) % 100", "i16", shape, 100)


RULES: dict[Callable[[Draft, Shape, str, int], Tile], float] = {
    ordered: 4,
    picked: 4,
    stepped: 2,
    quantised: 3,
    widened: 1,
}


def call_kernel(draft: Draft) -> None:
    """Later grids may read its result."""
    x = draft.tensor(draft.pick("f32", "bf16"), (draft.pick(40, 200), draft.pick(64, 130)), "in")
    y = draft.tensor(x.dtype, x.shape, "temp")
    y.extents = x.extents
    call = f"negate({x.name}, {draft.pick('two', '1000')}"
    draft.line(draft.pick(f"{call}, y = {y.name})", f"negate({call}), 24, y = {y.name})"))
    draft.readable.append(y)


class CountedGridWriter(GridWriter):
    """Its ranges read what an earlier grid wrote."""

    def write(self) -> None:
        draft = self.draft
        self.counts = draft.tensor("i32", (8,), "temp").name
        given = draft.tensor("i32", (8,), "in").name
        draft.line(f"grid _ in range(1) {{ {self.counts}[0:8] = abs({given}[0:8]) + 1 }}")
        super().write()

    def grid_range(self) -> str:
        index = self.variables[0].ordinal if self.variables else "0"
        counter, text = self.counter(self.draft.pick(2, 3), f"{self.counts}[{index}]")
        self.variables.append(counter)
        return text
