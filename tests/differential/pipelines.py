"""Grids close to GEMM and attention, which reach multicast, turns, rotation and late stores."""

from __future__ import annotations

from draft import SMALL, TOTAL, Draft, Shape, Tile
from expressions import chained, elementwise, product
from statements import GridWriter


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
        hints = draft.hints(0.4, warps=(8, 8, 8, 12), cluster=clusters, ctas=(1,), early_release=(True,))
        with draft.block(f"grid {', '.join(ranges)}{hints}", *self.variables):
            self.recurrence()
        draft.readable += [output.tensor for output in self.outputs]

    def recurrence(self) -> None:
        draft, shape = self.draft, tuple(self.draft.extents[:2])
        sums = [Tile(draft.name("a"), "f32", shape, TOTAL, mutable=True) for _ in range(draft.pick(1, 1, 2))]
        for x in sums:
            draft.line(f"var {x.name} = zeros(f32{list(shape)})")
        draft.scope.tiles += sums
        for _ in range(draft.pick(1, 1, 1, 2)):
            self.loop(sums)
        for x in sums:
            self.store(elementwise(draft, shape, "f32", 0) if draft.chance(0.2) else x)

    def body(self, variables: list[Tile]) -> None:
        draft = self.draft
        if draft.chance(0.12):
            (super().body if draft.depth > 3 else draft.pick(super().body, self.loop, self.branch))(variables)
            return
        rule = draft.pick(product, chained, self.of_loads, self.of_loads)
        for x in variables:
            term = rule(draft, x.shape, "f32", 0)
            if term.bound < TOTAL // 256:
                draft.line(f"{x.name} += {term.name}")

    def of_loads(self, draft: Draft, shape: Shape, dtype: str, depth: int) -> Tile:
        """Each operand follows one grid variable, so that neighbouring items share the other."""
        inner, kind, names = draft.extents[2], draft.pick("bf16", "f16", "bf16", "e4m3", "tf32"), []
        for side, (variable, extent) in enumerate(zip(self.variables, shape)):
            order = draft.pick(1, 1, -1)
            axes = [(variable, extent), (draft.scope.counters[-1], inner)][::order]
            tensor = draft.tensor(
                kind, [size * counter.count - draft.pick(0, 16) for counter, size in axes], "in"
            )
            text = f"{tensor.name}[{', '.join(counter.span(size) for counter, size in axes)}]"
            wanted = (inner, extent) if side else (extent, inner)
            names.append(draft.let(text + ".T" * (side == (order > 0)), kind, wanted, SMALL).name)
        return draft.let(" @ ".join(names), dtype, shape, SMALL * SMALL * inner)
