"""Grids with an online softmax. Its weights are a few powers of two, so every sum is exact."""

from __future__ import annotations

from draft import TOTAL, Tile
from expressions import convert, tile
from pipelines import PipelineWriter
from places import condition, index_mask, load


class SoftmaxWriter(PipelineWriter):
    def recurrence(self) -> None:
        draft = self.draft
        rows, columns = draft.extents[0], draft.pick(64, 64, 128, 80, 32, draft.extents[2])
        self.held = load(draft, (rows, draft.extents[2]), draft.pick("bf16", "bf16", "f16"))
        shapes = (rows, 1), (rows, 1), (rows, columns)
        states = [Tile(draft.name("a"), "f32", shape, TOTAL, mutable=True) for shape in shapes]
        for x in states:
            draft.line(f"var {x.name} = zeros(f32{list(x.shape)})")
        # If no result shows the maximum, it may be guessed. Some rows then leap far above the past.
        self.leap = draft.pick(None, "0.0", f"where(span(0, {rows}).rows % 3 == 0, 60.0, 0.0)")
        self.loops(states)
        top, total, weighted = (x.name for x in states)
        if self.leap:
            for x in states[1:]:
                self.store(draft.let(f"round({x.name} * exp2({top} - {self.leap}))", "f32", x.shape, TOTAL))
            return
        self.store(draft.let(f"{weighted} * 8 + {top}", "f32", shapes[2], TOTAL))
        self.store(draft.let(f"{total} * 8", "f32", shapes[1], TOTAL))

    def body(self, variables: list[Tile]) -> None:
        draft = self.draft
        if draft.depth < 4 and draft.chance(0.12):
            draft.pick(self.loop, self.branch)(variables)
            return
        top, total, weighted = (x.name for x in variables)
        (rows, columns), keys, kind = variables[2].shape, draft.extents[1], self.held.dtype
        # Vectors on both sides of the keys, whose ring they share if the keys are also the values.
        terms = [load(draft, (1, keys), "i32").name for _ in range(draft.pick(0, 0, 1))]
        other = convert(draft, tile(draft, (draft.extents[2], keys), kind, 0), kind, 3).name
        terms += [load(draft, (1, keys), "i32").name for _ in range(draft.pick(0, 0, 1))]
        scores = f"f32(({' + '.join([f'i32({self.held.name} @ {other})', *terms])}) % 4)"
        if self.leap:
            scores = f"({scores} + {self.leap} * f32({condition(draft)}))"
        if draft.chance(0.7):
            scores = f"where({index_mask(draft, (rows, keys))}, {scores}, -inf)"
        s = draft.let(scores + draft.hints(0.1, swap=(True, False)), "f32", (rows, keys), 3).name
        if draft.chance(0.15):  # A bias, which only some iterations load.
            biased = draft.name("a")
            draft.line(f"var {biased} = {s}")
            with draft.block(f"if {condition(draft)}"):
                draft.line(f"{biased} = min({biased}, abs({load(draft, (rows, keys), 'f32').name}))")
            s = biased
        self.maybe_jump([Tile(f"max({s}, 0.0)", "f32", (rows, keys), TOTAL)], 0.1)
        new = draft.let(f"max({top}, rowmax({s}))", "f32", (rows, 1), 3).name
        fade = draft.let(f"exp2({top} - {new})", "f32", (rows, 1), 1).name
        weights = draft.let(f"exp2({s} - {new})", "f32", (rows, keys), 1).name
        del draft.scope.tiles[-4:]  # They are not all integers.
        draft.line(f"{top} = {new}")
        draft.line(f"{total} = {total} * {fade} + rowsum({weights})")
        with self.maybe_skipped(variables, 0.15):
            are_keys = columns == draft.extents[2] and draft.chance(0.7)
            values = f"{other}.T" if are_keys else load(draft, (keys, columns), kind).name
            text = f"{weighted} = {weighted} * {fade} + {kind}({weights}) @ {values}"
            draft.line(text + draft.hints(0.3, late=(True, False)))
