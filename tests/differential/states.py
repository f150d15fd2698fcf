"""Grids close to a recurrence: sums of products that an iteration also reads, scales, resets or hands on."""

from __future__ import annotations

from draft import SMALL, TOTAL, Shape, Tile
from expressions import convert, load, resized
from places import condition, index_mask
from statements import GridWriter

KINDS = ("bf16", "bf16", "bf16", "f16", "tf32", "e4m3")
FLAGS = ("loader", "persistent", "pair", "tensor_memory", "one_ring")


class StateWriter(GridWriter):
    def write(self) -> None:
        draft = self.draft
        draft.extents, draft.quirks = [draft.pick(64, 64, 128), 64, draft.pick(64, 32, 128, 48)], 0
        self.kind = draft.pick(*KINDS)
        ranges = [self.grid_range() for _ in range(draft.pick(1, 2))]
        hints = draft.hints(0.2, warps=(4, 8, 8, 16), ctas=(1, 2))
        hints = hints or draft.hints(0.06, **dict.fromkeys(FLAGS, (True, False)))
        with draft.block(f"grid {', '.join(ranges)}{hints}", *self.variables):
            self.recurrence()
        draft.readable += [output.tensor for output in self.outputs]

    def recurrence(self) -> None:
        draft = self.draft
        states = [self.variable() for _ in range(draft.pick(1, 2) if draft.depth == 2 else 1)]
        if draft.chance(0.25):  # An operand that one iteration leaves for the next.
            x = load(draft, (draft.extent(), draft.extent()), self.kind)
            draft.scope.tiles.append(Tile(draft.name("a"), x.dtype, x.shape, SMALL, mutable=True))
            draft.line(f"var {draft.scope.tiles[-1].name} = {x.name}")
        for _ in range(draft.pick(1, 1, 1, 2)):
            self.loop(states)
        for x in states:
            if draft.chance(0.7):
                self.observe(x)

    def variable(self) -> Tile:
        draft = self.draft
        x = Tile(draft.name("a"), "f32", (draft.extent(), draft.extent()), TOTAL, mutable=True)
        start = f"zeros(f32{list(x.shape)})"
        if draft.chance(0.3):
            start = (self.product(x.shape) if draft.chance(0.5) else load(draft, x.shape, "f32")).name
        draft.line(f"var {x.name} = {start}")
        draft.scope.tiles.append(x)
        return x

    def body(self, variables: list[Tile]) -> None:
        draft = self.draft
        others = {self.observe: 3, self.read_out: 2, self.rescale: 2, self.restart: 1, self.hand_on: 1.5}
        steps = [(self.add, x) for x in variables]
        for _ in range(draft.pick(0, 1, 1, 2, 3)):
            steps.append((draft.weighted({self.add: 2.0, **others}), draft.pick(*variables)))
        for step, x in draft.random.sample(steps, len(steps)):
            with self.maybe_skipped(variables, 0.12 * (draft.depth == 3)):
                step(x)
            self.maybe_jump(variables, 0.03)
        if draft.depth == 3 and draft.chance(0.15):
            self.recurrence() if draft.chance(0.5) else self.loop(variables[:1])

    def operand(self, shape: Shape, kind: str) -> Tile:
        draft = self.draft
        known = [x for x in draft.scope.tiles if x.shape in (shape, shape[::-1])]
        if known and draft.chance(0.4):
            x = draft.pick(*known, *(x for x in known if x.mutable))
        else:
            x = load(draft, draft.pick(shape, shape[::-1]), kind)
        if x.shape != shape or (shape[0] == shape[1] and draft.chance(0.3)):
            x = draft.let(f"{x.name}.T", x.dtype, shape, x.bound)
        return convert(draft, x, kind, SMALL)

    def product(self, shape: Shape) -> Tile:
        draft = self.draft
        kind, depth = draft.pick(*KINDS) if draft.chance(0.15) else self.kind, draft.extent()
        if draft.chance(0.15):
            scores = self.product((shape[0], depth))
            text = f"where({index_mask(draft, scores.shape)}, {scores.name}, 0)"
            a = convert(draft, draft.let(text, "f32", scores.shape, scores.bound), kind, SMALL)
        else:
            a = self.operand((shape[0], depth), kind)
        b = self.operand((depth, shape[1]), kind)
        hints = draft.hints(0.12, late=(True,), swap=(True, False))
        return draft.let(f"{a.name} @ {b.name}{hints}", "f32", shape, SMALL * SMALL * depth)

    def add(self, x: Tile) -> None:
        term = self.product(x.shape)
        self.draft.line(f"{x.name} {self.draft.pick('+=', '+=', '+=', '+=', '-=')} {term.name}")
        self.draft.scope.tiles.remove(term)  # With no other reader, it is added in place.

    def observe(self, x: Tile) -> None:
        """Stores it in a place of this iteration's own, so that every iteration is checked."""
        draft = self.draft
        if draft.chance(0.2):
            axis = draft.pick(0, 1)
            x = draft.let(f"amax({x.name}, {axis})", x.dtype, resized(x.shape, axis, 1), x.bound)
        of_grid, self.variables = self.variables, draft.scope.counters
        output = self.output(x.shape, "f32", TOTAL)
        self.variables = of_grid
        draft.line(f"{self.place(output)} = {x.name}")

    def read_out(self, x: Tile) -> None:
        draft = self.draft
        a, b = self.operand((draft.extent(), x.shape[0]), self.kind), convert(draft, x, self.kind, SMALL)
        shape, more = (a.shape[0], x.shape[1]), ""
        if draft.chance(0.4):
            more = f" {draft.pick('+', '-')} {self.product(shape).name}"
        self.observe(draft.let(f"{a.name} @ {b.name}{more}", "f32", shape, TOTAL))

    def rescale(self, x: Tile) -> None:
        draft = self.draft
        vector = load(draft, resized(x.shape, draft.pick(0, 1, 1), 1), "f32").name
        draft.line(f"{x.name} *= f32(where({draft.pick(f'{vector} > 1', condition(draft))}, -1, 1))")

    def restart(self, x: Tile) -> None:
        draft = self.draft
        with draft.block(f"if {condition(draft)}"):
            start = self.product(x.shape).name if draft.chance(0.5) else f"zeros(f32{list(x.shape)})"
            draft.line(f"{x.name} = {start}")

    def hand_on(self, x: Tile) -> None:
        draft = self.draft
        others = [y for y in draft.scope.tiles if y.mutable and y != x]
        if others and (y := draft.pick(*others)).bound == SMALL:
            draft.line(f"{y.name} = {self.operand(y.shape, y.dtype).name}")
        elif others and y.shape == x.shape:
            draft.line(draft.pick(f"{x.name}, {y.name} = {y.name}, {x.name}", f"{y.name} = {x.name}"))
        elif x.shape[0] == x.shape[1]:
            draft.line(f"{x.name} = {x.name}.T")
