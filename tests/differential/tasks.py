"""Grids cut into tasks: each keeps a state, and reads those of the tasks with higher numbers."""

from __future__ import annotations

from draft import SMALL, TOTAL, Tile
from expressions import convert, load
from places import condition
from statements import GridWriter


class TaskWriter(GridWriter):
    def write(self) -> None:
        draft = self.draft
        draft.extents, draft.quirks = [draft.pick(64, 64, 32, 48)], draft.pick(0, 0, 0.2)
        shape = (draft.extents[0], draft.extents[0])
        ranges = [self.grid_range(), self.grid_range()]
        hints = draft.hints(0.25, ctas=(1, 2), persistent=(False,), dynamic=(True,), one_ring=(True, False))
        self.hinted = draft.chance(0.75)  # Or else the planner may find a cut.
        with draft.block(f"grid {', '.join(ranges)}{hints}", *self.variables):
            states = [Tile(draft.name("a"), "f32", shape, TOTAL, True) for _ in range(draft.pick(2, 2, 3, 4))]
            for x in states:
                draft.line(f"var {x.name} = zeros(f32{list(shape)})")
            self.states = states
            self.loop(states)
            for x in states[: draft.pick(1, len(states), len(states))]:
                self.store(x)
        draft.readable += [output.tensor for output in self.outputs]

    def body(self, variables: list[Tile]) -> None:
        draft = self.draft
        for x in draft.random.sample(variables, len(variables)):
            if draft.depth < 4 and draft.chance(0.15):
                self.loop([x, *(y for y in variables if y is not x and draft.chance(0.5))])
            elif draft.chance(0.15):
                with draft.block(f"if {condition(draft)}"):
                    self.advance(x)
            else:
                self.advance(x)

    def advance(self, x: Tile) -> None:
        draft, task = self.draft, self.states.index(x)
        kind = draft.pick("bf16", "bf16", "f16", "tf32")
        a, b = (self.operand(task, kind) for _ in range(2))
        hints = draft.hints(0.2, swap=(True, False))
        if self.hinted:
            hints += f"{',' if hints else ' with'} task = {task}"
        term = draft.let(f"{a.name} @ {b.name}{hints}", "f32", x.shape, SMALL * SMALL * x.shape[0])
        draft.line(f"{x.name} += {term.name}")
        if draft.chance(0.15):
            self.store(term)

    def operand(self, task: int, kind: str) -> Tile:
        """A load, or a state of this task or a higher one: whole, turned, or reduced and stretched."""
        draft, source = self.draft, self.draft.pick(*self.states[task:])
        if draft.chance(0.4):
            return load(draft, source.shape, kind)
        name, other = source.name, load(draft, source.shape, "f32").name
        reduced = f"amax({name}, {draft.pick(0, 1, None)})"
        text = draft.pick(name, name, f"{name}.T", f"{other} + {reduced}", f"{name} - {reduced}")
        return convert(draft, draft.let(text, "f32", source.shape, 2 * TOTAL), kind, SMALL)
