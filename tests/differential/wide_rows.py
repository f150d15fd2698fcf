"""Grids close to norms and softmax: few wide rows, held across warps or a cluster."""

from __future__ import annotations

from draft import SMALL, TERM, TOTAL, Shape, Tile
from expressions import convert, detour, elementwise, reduced, scanned
from places import load
from statements import GridWriter

WIDTHS = (256, 768, 1000, 1024, 2048, 3001, 4096, 5120, 8192, 16384, 32768)


class RowWriter(GridWriter):
    def write(self) -> None:
        draft = self.draft
        width = draft.pick(*WIDTHS)
        self.rows = (draft.pick(*(n for n in (1, 1, 2, 3, 4, 10, 16) if n * width <= 32768)), width)
        draft.extents, draft.quirks = [width], draft.pick(0, 0, 0.3, 1)
        ranges = [self.grid_range() for _ in range(draft.pick(1, 1, 2))]
        hints = draft.hints(0.2, warps=(2, 4, 8, 16, 32), ctas=(1, 2), spread=(2, 2, 4, 8))
        with draft.block(f"grid {', '.join(ranges)}{hints}", *self.variables):
            if draft.chance(0.5):
                self.store(self.normalised())
            else:
                sums = [self.running(), self.running()]
                self.loop(sums)
                for x in sums:
                    self.store(x)
        draft.readable += [output.tensor for output in self.outputs]

    def shape(self) -> Shape:
        return self.rows

    def running(self) -> Tile:
        shape = self.draft.pick(self.rows, (1, self.rows[1]), (self.rows[0], 1))
        x = Tile(self.draft.name("a"), "f32", shape, TOTAL, mutable=True)
        self.draft.line(f"var {x.name} = zeros(f32{list(shape)})")
        return x

    def normalised(self) -> Tile:
        """A few steps, each of which is likely to take up the ones before."""
        draft = self.draft
        x = load(draft, self.rows, draft.pick("bf16", "bf16", "f16", "f32"))
        for _ in range(draft.pick(1, 2, 3)):
            rule = draft.weighted({reduced: 5, elementwise: 3, detour: 1, scanned: 0.5})
            x = convert(draft, rule(draft, self.rows, "f32", 0), "f32", TERM)
        return x

    def body(self, variables: list[Tile]) -> None:
        draft = self.draft
        y = convert(draft, self.normalised(), "f32", SMALL)
        for x in variables:
            axes = [axis for axis in (0, 1) if x.shape[axis] != self.rows[axis]]
            if draft.chance(0.3):
                draft.line(f"{x.name} = max({x.name}, {f'amax({y.name}, {axes[0]})' if axes else y.name})")
            else:
                draft.line(f"{x.name} += {f'sum({y.name}, {axes[0]})' if axes else y.name}")
        if draft.chance(0.5):
            self.store(y)
