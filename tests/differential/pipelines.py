"""Grids close to GEMM and attention, which reach multicast, turns, rotation and late stores."""

from __future__ import annotations

from draft import SMALL, TOTAL, Draft, Shape, Tile
from expressions import chained, elementwise, product
from places import condition, integer, window
from statements import GridWriter

FLAGS = ("pair", "wide_steps", "collector", "loader", "persistent", "dynamic", "one_ring")
# Elements, scales, the elements along K that share one, and the rows that do.
SCALED = [("e4m3", "e8m0", 32, 1), ("e2m1", "e8m0", 32, 1), ("e2m1", "e4m3", 16, 1), ("e4m3", "f32", 128, 64)]


class PipelineWriter(GridWriter):
    def write(self) -> None:
        draft = self.draft
        draft.extents = [
            draft.pick(64, 128, 128, 128, 256),
            draft.pick(64, 64, 128),
            draft.pick(32, 64, 64, 48),
        ]
        draft.quirks = draft.pick(0, 0, 0.2)
        ranges = [self.grid_range(), self.grid_range()]
        clusters = ((2, 1), (1, 2), (2, 1), (1, 2), (4, 1), (1, 4), (2, 2), (2, 4))
        hints = draft.hints(
            0.4, warps=(8, 8, 8, 12), cluster=clusters, ctas=(1,), early_release=(True,), parts=(True,)
        )
        hints = hints or draft.hints(0.15, **dict.fromkeys(FLAGS, (True, False)))
        if draft.chance(0.25):
            hints = f"{hints + ',' if hints else ' with'} shares = {draft.pick(2, 2, 3, 4, 8)}"
        with draft.block(f"grid {', '.join(ranges)}{hints}", *self.variables):
            self.recurrence()
        draft.readable += [output.tensor for output in self.outputs]

    def recurrence(self) -> None:
        draft, shape = self.draft, tuple(self.draft.extents[:2])
        sums = [Tile(draft.name("a"), "f32", shape, TOTAL, mutable=True) for _ in range(draft.pick(1, 1, 2))]
        for x in sums:
            draft.line(f"var {x.name} = zeros(f32{list(shape)})")
        draft.scope.tiles += sums
        self.loops(sums)
        for x in sums:
            self.store(elementwise(draft, shape, "f32", 0) if draft.chance(0.2) else x)

    def loops(self, variables: list[Tile]) -> None:
        """One or two. The second often repeats the first one's choices, and so its kinds of tile."""
        draft = self.draft
        count, repeats = draft.pick(1, 1, 2), draft.chance(0.7)
        start = draft.random.getstate()
        for _ in range(count):
            if repeats:
                draft.random.setstate(start)
            self.loop(variables)

    def body(self, variables: list[Tile]) -> None:
        draft = self.draft
        if draft.chance(0.12):
            (super().body if draft.depth > 3 else draft.pick(super().body, self.loop, self.branch))(variables)
            return
        rule = draft.pick(product, chained, self.of_loads, self.of_loads, self.of_scaled_loads)
        start, unrolled = draft.random.getstate(), rule == self.of_loads and draft.depth == 3
        for x in variables * (5 if unrolled and draft.chance(0.2) else 1):
            if unrolled:
                draft.random.setstate(start)
            with self.maybe_skipped(variables, 0.12):  # The loads, the product and the sum.
                term = rule(draft, x.shape, "f32", 0)
                with self.maybe_skipped(variables, 0.04):  # Only the sum.
                    if term.bound < TOTAL // 256:
                        draft.line(f"{x.name} += {term.name}")
            self.maybe_jump(variables, 0.03)

    def of_loads(self, draft: Draft, shape: Shape, dtype: str, depth: int) -> Tile:
        """Each operand follows one grid variable, so that neighbouring items share the other."""
        inner, kind, names = draft.extents[2], draft.pick("bf16", "f16", "bf16", "e4m3", "tf32"), []
        for side, (variable, extent) in enumerate(zip(self.variables, shape)):
            order = draft.pick(1, 1, -1)
            axes = [(variable, extent), (draft.scope.counters[-1], inner)][::order]
            widens = kind in ("bf16", "f16") and draft.chance(0.15)
            stored = draft.pick("e4m3", "i8") if widens else kind
            tensor = draft.tensor(
                stored, [size * counter.count - draft.pick(0, 16) for counter, size in axes], "in"
            )
            name = window(draft, tensor.name, tensor.shape) if draft.chance(0.08) else tensor.name
            shift = f" + {integer(draft)} * {draft.pick(1, 4, -4)}" if draft.chance(0.08) else ""
            text = f"{name}[{', '.join(counter.span(size) for counter, size in axes)}{shift}]"
            text = f"{kind}({text})" if widens else text
            wanted = (inner, extent) if side else (extent, inner)
            names.append(draft.let(text + ".T" * (side == (order > 0)), kind, wanted, SMALL).name)
        text = f"fast_matmul({', '.join(names)})" if draft.chance(0.2) else " @ ".join(names)
        if draft.chance(0.08):  # The loads run in every iteration, and the product only in some.
            text += f" if {condition(draft)} else 0"
        return draft.let(text, dtype, shape, SMALL * SMALL * inner)

    def of_scaled_loads(self, draft: Draft, shape: Shape, dtype: str, depth: int) -> Tile:
        kind, scale_kind, block, rows = draft.pick(*SCALED)
        inner, trip, operands = 256 if kind == "e2m1" else 128, draft.scope.counters[-1], []
        for variable, extent in zip(self.variables, shape):
            height = draft.pick(1, rows)
            sizes = [extent * variable.count - draft.pick(0, 0, 64), inner * trip.count]
            elements = draft.tensor(kind, sizes, "in")
            scales = draft.tensor(scale_kind, [sizes[0] // height, sizes[1] // block], "in")
            scales.blocked = scale_kind != "f32" and (scale_kind == "e4m3" or draft.chance(0.8))
            draft.readable.remove(scales)
            down, across = variable.span(extent), trip.span(inner)
            place = f"{scales.name}[{down} // {height}, {across} // {block}]"
            operands.append(f"scaled({elements.name}[{down}, {across}], {place})")
        return draft.let(" @ ".join(operands) + ".T", dtype, shape, 4 * SMALL * SMALL * inner)
