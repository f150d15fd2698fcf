"""Grids and their statements. An item writes only its own part of a tensor, so there is no race."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from draft import EXACT, SMALL, TERM, TOTAL, Counter, Draft, Shape, Tensor, Tile
from expressions import NUMBERS, chained, convert, narrower, part, product, resized, tile
from places import condition, index_mask, integer

REGULAR = (16, 32, 32, 64, 64, 64, 64, 128, 128, 128, 192, 256)
IRREGULAR = (1, 2, 3, 5, 7, 8, 12, 17, 24, 33, 40, 48, 65, 72, 80, 96, 100, 136, 208)
JUMPS = ("break", "continue")


@dataclass(frozen=True)
class Output:
    """Where each item keeps one tile."""

    tensor: Tensor
    indices: list[str]  # Those that pick the item come first.
    shape: Shape
    shared_by_items: bool


class GridWriter:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.variables: list[Counter] = []
        self.outputs: list[Output] = []

    def write(self) -> None:
        draft = self.draft
        odd = draft.pick(0, 0.3, 0.8)
        draft.extents = [draft.pick(*(IRREGULAR if draft.chance(odd) else REGULAR)) for _ in range(3)]
        draft.extents[1:] = [min(extent, 128) for extent in draft.extents[1:]]
        draft.quirks = draft.pick(0, 0.3, 1, 2)
        ranges = [self.grid_range() for _ in range(draft.pick(1, 2, 2))]
        rank, either = len(ranges), (True, False)
        hints = draft.hints(
            0.1,
            warps=(1, 2, 3, 4, 4, 8, 8, 12, 16, 64),
            ctas=(1, 2, 3, 40),
            loader=either,
            persistent=either,
            dynamic=either,
            group=(1, 2, 3, 100),
            spread=(2, 4),
            **dict.fromkeys(["pair", "tensor_memory", "exclusive", "oversized", "early_release"], either),
            cluster=[tuple(draft.pick(1, 2, 2, 3) for _ in range(rank))],
            descending=[tuple(draft.pick(*either) for _ in range(rank))],
        )
        with draft.block(f"grid {', '.join(ranges)}{hints}", *self.variables):
            for _ in range(draft.pick(1, 1, 2, 3)):
                draft.weighted({self.store: 2, self.recurrence: 5, self.through_memory: 0.5})()
        draft.readable += [output.tensor for output in self.outputs]

    def counter(self, count: int, ragged: str | None) -> tuple[Counter, str]:
        draft = self.draft
        counter = Counter(draft.name("k"), count, draft.pick(None, draft.extent()))
        stop = f"min({ragged}, {count})" if ragged else draft.pick(f"{count}", f"zero + {count}")
        name, size, steps = counter.name, counter.size, f"range({stop})"
        start = draft.pick("16", "5", "two", "-32") if draft.chance(0.15) else None
        if size:
            end = f"({stop}) * {size} - {draft.pick(0, size // 2)}"
            steps = f"tiles({start}, {start} + {end}, {size})" if start else f"tiles({end}, {size})"
            counter = Counter(f"({name} - {start})", count, size) if start else counter
        elif start:
            step = draft.pick("1", "3", "two")
            steps = f"range({start}, {start} + ({stop}) * {step}, {step})"
            counter = Counter(f"(({name} - {start}) // {step})", count)
        return counter, f"{name} in " + (f"reversed({steps})" if draft.chance(0.15) else steps)

    def grid_range(self) -> str:
        draft, ragged = self.draft, None
        if self.variables and (draft.quirk(0.25) or draft.chance(0.06)):
            earlier = self.variables[0].ordinal
            ragged = draft.pick(earlier, f"{draft.tensor('i32', (8,), 'in').name}[{earlier}] + 1")
        counter, text = self.counter(
            draft.pick(1, 2, 3) if self.variables else draft.pick(1, 2, 3, 5), ragged
        )
        self.variables.append(counter)
        return text

    def shape(self) -> Shape:
        draft = self.draft
        rank = draft.weighted({1: 1, 2: 12, 3: 1.5, 4: 0.3})
        shape = (
            *(draft.pick(1, 2, 3) for _ in range(rank - 2)),
            *(draft.extent() for _ in range(min(rank, 2))),
        )
        return shape if math.prod(shape) <= 128 * 128 else (min(shape[-2], 128), shape[-1])

    def output(self, shape: Shape, dtype: str, bound: int, shared_by_items: bool = False) -> Output:
        """A grid variable gets an axis of its own, or steps along one of the tile's."""
        draft = self.draft
        indices, extents = [f"0:{extent}" for extent in shape], list(shape)
        stepping = dict(zip(draft.random.sample(range(len(shape)), len(shape)), self.variables))
        stepping = {axis: variable for axis, variable in stepping.items() if draft.chance(0.6)}
        for axis, variable in stepping.items():
            indices[axis] = variable.span(shape[axis])
            extents[axis] = variable.count * shape[axis] - draft.pick(0, shape[axis] // 3)
        for variable in self.variables:
            if variable not in stepping.values() and not shared_by_items:
                indices.insert(0, variable.ordinal)
                extents.insert(0, variable.count)
        role = draft.weighted({"inout": 6, "result": 1, "temp": 3 * (bound == SMALL)})
        self.outputs.append(
            Output(draft.tensor(dtype, extents, role, bound), indices, shape, shared_by_items)
        )
        return self.outputs[-1]

    def place(self, output: Output) -> str:
        """Sometimes a scatter, which permutes one axis of the item's part."""
        draft, indices = self.draft, [*output.indices]
        if draft.quirk(0.1):
            axis = draft.random.randrange(-len(output.shape), 0)
            extent, index = output.shape[axis], indices[axis]
            start = "0" if index.startswith("0:") else f"{index}.start"
            indices[axis] = f"{start} + (arange({extent}) + {integer(draft)}) % {extent}"
        return f"{output.tensor.name}[{', '.join(indices)}]"

    def store(self, x: Tile | None = None) -> None:
        draft = self.draft
        x = x or tile(draft, self.shape(), draft.weighted(NUMBERS), draft.pick(1, 2, 3))
        kind = draft.weighted({"plain": 6, "masked": 1, "view": 1, "add": 1, "atomic": 1.5, "cast": 1})
        if kind == "cast":
            self.store_as_other_type(x)
            return
        if kind in ("add", "atomic"):
            narrow = draft.depth == 2 and draft.chance(0.3)  # Few terms meet outside loops.
            dtype = draft.pick("bf16", "f16") if narrow else draft.pick("f32", "f32", "i32", "i64")
            x = convert(draft, x, dtype, SMALL if narrow else TERM)
            place = self.place(self.output(x.shape, x.dtype, TOTAL, kind == "atomic"))
            atomic = f"atomic_{draft.pick('add', 'add', 'add', 'max', 'min')}({place}, {x.name})"
            draft.line(atomic if kind == "atomic" else f"{place} += {x.name}")
            return
        dtype = x.dtype if x.dtype == "bool" else draft.pick(x.dtype, x.dtype, "bf16", "f32")
        output = self.output(x.shape, dtype, max(SMALL, 2 * x.bound))
        place = self.place(output)
        if kind == "view":  # Only the ends are cut, which keeps the items apart.
            ends = ", ".join(
                f":{extent} - {integer(draft)} * {draft.pick(0, 0, 1, 8)}" for extent in output.tensor.shape
            )
            name = draft.name("w")
            draft.line(f"view {name} = {output.tensor.name}[{ends}]")
            place = name + place[place.index("[") :]
        text = f"store({place}, {x.name}, mask = {index_mask(draft, x.shape)})"
        text = text if kind == "masked" else f"{place} = {x.name}"
        draft.line(text + draft.hints(0.08, late=(True, False), bulk=(True, False)))

    def store_as_other_type(self, x: Tile) -> None:
        """The cast may round, saturate or wrap."""
        draft = self.draft
        packed = ["e2m1"] * (x.shape[-1] % 2 == 0)
        dtype = draft.pick("u8", "u16", "u32", "u64", "i8", "bool", "e4m3", "e5m2", "tf32", *packed)
        output = self.output(x.shape, dtype, TOTAL)
        value = f"{x.name} > 0" if dtype == "bool" else f"{dtype}({x.name})"
        draft.line(f"{output.tensor.name}[{', '.join(output.indices)}] = {value}")

    def count_up(self) -> None:
        """Takes the old values of an atomic on the item's own place, or reads one element of it."""
        draft = self.draft
        x = tile(draft, self.shape(), draft.pick("i32", "f32"), 0, SMALL)
        output = self.output(x.shape, x.dtype, TOTAL)
        text = f"atomic_{draft.pick('add', 'max')}({self.place(output)}, {x.name})"
        old = draft.let(text, x.dtype, x.shape, TERM)
        last = ", ".join(str(extent - 1) for extent in x.shape)
        self.store(draft.let(f"{old.name} + {self.place(output)}[{last}]", x.dtype, x.shape, 2 * TERM))

    def through_memory(self) -> None:
        """Loads from and stores to a place that only this item uses, in either order."""
        draft = self.draft
        small = [o for o in self.outputs if o.tensor.bound == SMALL and not o.shared_by_items]
        if not small or draft.chance(0.3):
            small = [self.output(self.shape(), draft.pick("bf16", "bf16", "f16", "f32"), SMALL)]
        output = draft.pick(*small)
        for writes in draft.pick((True, False), (False, True), (True,), (False,)):
            if writes:
                x = tile(draft, output.shape, output.tensor.dtype, draft.pick(1, 2), SMALL)
                draft.line(f"{self.place(output)} = {x.name}")
            else:
                text = self.place(output) + draft.hints(0.5, bulk=(False,))  # A hint keeps the load.
                x = draft.let(text, output.tensor.dtype, output.shape, SMALL)
                self.consume(x)

    def consume(self, x: Tile) -> None:
        draft = self.draft
        if len(x.shape) == 2 and x.dtype != "f32" and draft.chance(0.6):
            b = tile(draft, (x.shape[1], draft.extent()), x.dtype, 0, SMALL)
            x = draft.let(f"{x.name} @ {b.name}", "f32", (x.shape[0], b.shape[1]), 9 * x.shape[1])
        self.store(x)

    def variable(self) -> Tile:
        draft = self.draft
        shape = self.shape()
        if draft.chance(0.25):
            shape = resized(shape, draft.random.randrange(len(shape)), 1)
        dtype = draft.weighted({"f32": 8, "i32": 1, "bf16": 1})
        x = Tile(draft.name("a"), dtype, shape, TOTAL if EXACT[dtype] > TOTAL else SMALL, mutable=True)
        start = f"zeros({dtype}{list(shape)})"
        if draft.chance(0.35):
            start = tile(draft, shape, dtype, draft.pick(0, 1), min(x.bound, TERM)).name
        draft.line(f"var {x.name} = {start}")
        draft.scope.tiles.append(x)
        return x

    def update(self, x: Tile) -> None:
        draft = self.draft
        depth, bound = draft.pick(0, 1, 1, 2), min(x.bound, TERM)
        kinds = {"assign": 1.0, "part": 0.7, "exchange": 0.7, "max": 0.7}
        kind = draft.weighted(kinds | ({"product": 6, "add": 2, "rescale": 2} if x.bound == TOTAL else {}))
        twins = [
            y for y in draft.scope.tiles if y.mutable and y != x and (y.dtype, y.shape) == (x.dtype, x.shape)
        ]
        if kind == "exchange" and twins:
            other = draft.pick(*twins).name
            draft.line(f"{x.name}, {other} = {other}, {x.name}")
        elif kind == "part":
            axis = draft.random.randrange(len(x.shape))
            extent = max(1, x.shape[axis] // draft.pick(2, 3, 4))
            indices, least = part(draft, x.shape, axis, extent)
            if least <= x.shape[axis]:
                y = tile(draft, resized(x.shape, axis, extent), x.dtype, depth, bound)
                draft.line(f"{x.name}[{indices}] = {y.name}")
        elif kind in ("product", "rescale"):
            if kind == "rescale":
                factor = tile(draft, narrower(draft, x.shape), x.dtype, draft.pick(0, 1)).name
                draft.line(f"{x.name} *= {x.dtype}(where({factor} > 2, -1, 1))")
            rule = tile if 1 in x.shape else draft.pick(product, product, chained)
            y = rule(draft, x.shape, x.dtype, depth)
            draft.line(f"{x.name} += {convert(draft, y, x.dtype, 4 * TERM).name}")
        else:
            y = tile(draft, x.shape, x.dtype, depth, bound)
            forms = {"add": f"{x.name} - {y.name}", "max": f"max({x.name}, {y.name})"}
            draft.line(f"{x.name} = {forms.get(kind, y.name)}")

    def recurrence(self) -> None:
        draft = self.draft
        variables = [self.variable() for _ in range(draft.pick(1, 1, 2, 2, 3))]
        if draft.chance(0.25):
            name = draft.name("a")
            draft.line(f"var {name} = {integer(draft)}")
            draft.scope.scalars.append(name)
        for _ in range(draft.pick(1, 1, 1, 2)):
            draft.pick(self.loop, self.loop, self.loop, self.loop, self.branch)(variables)
        for x in variables:
            self.store(x)

    def body(self, variables: list[Tile]) -> None:
        draft = self.draft
        nested = draft.depth > 3
        for x in draft.random.sample(variables, len(variables)):
            kind = draft.weighted(
                {"update": 30 if nested else 8, "branch": 1.2, "loop": 0.7 * (draft.depth < 4)}
            )
            if kind == "update":
                self.update(x)
            else:
                (self.loop if kind == "loop" else self.branch)([x])
            self.maybe_jump(variables, 0.05)
        if draft.scope.scalars and draft.chance(0.7):
            step = draft.pick("1", integer(draft), integer(draft), f"i32(amax({variables[0].name}))")
            name = draft.pick(*draft.scope.scalars)
            draft.line(f"{name} = ({name} + {step}) % {draft.pick(3, 4, 8)}")
        if draft.chance(0.15):
            self.through_memory()
        if draft.chance(0.04):
            self.count_up()
        if draft.chance(0.12):
            self.store(draft.pick(*draft.scope.tiles[-6:]) if draft.chance(0.5) else variables[0])

    def loop(self, variables: list[Tile]) -> None:
        draft = self.draft
        count = draft.pick(1, 2, 3, 4, 7) if draft.depth == 2 else draft.pick(2, 3)
        ragged = draft.pick(None, None, integer(draft), f"{integer(draft)} + 1")
        hints = draft.hints(0.25, stages=(1, 2, 2, 3, 5, 50), turns=(True, True, False), ahead=(True, False))
        if draft.chance(0.18):
            self.while_loop(variables, count, ragged, hints)
        elif count <= 3 and draft.chance(0.1):
            name = draft.name("k")
            with draft.block(f"const for {name} in range({count})", Counter(f"i32({name})", count)):
                self.iteration(variables, JUMPS)
        elif draft.chance(0.1):
            name, step = draft.name("a"), draft.pick("1", "16", "-3", "two")
            draft.line(f"var {name} = 0")
            with draft.block(
                f"for {draft.name('k')} in range({count}){hints}", Counter(f"({name} // {step})", count)
            ):
                self.iteration(variables, JUMPS)
                draft.line(f"{name} += {step}")
        else:
            counter, text = self.counter(count, ragged)
            with draft.block(f"for {text}{hints}", counter):
                self.iteration(variables, JUMPS)

    def while_loop(self, variables: list[Tile], count: int, ragged: str | None, hints: str) -> None:
        """It counts by ones or by spans, at either end of its body, and a flag may end it early."""
        draft = self.draft
        name, size = draft.name("k"), draft.pick(None, draft.extent())
        step, counts_first = size or 1, draft.chance(0.3)
        start = f"({name} - {step})" if counts_first else name
        counter = Counter(f"span({start}, {size})" if size else start, count, size)
        tests = [f"{name} < min({ragged or count}, {count}) * {step}"]
        draft.line(f"var {name} = 0")
        if flag := draft.chance(0.3) and draft.name("go"):
            draft.line(f"var {flag} = True")
            tests.insert(draft.pick(0, 1), flag)
        with draft.block(f"while {' and '.join(tests)}{hints}", counter):
            if counts_first:
                draft.line(f"{name} += {step}")
            self.iteration(variables, JUMPS if counts_first else ("break",))  # The count must go on.
            if flag:
                draft.line(f"{flag} = not {self.test(variables, 0.7)}")
            if not counts_first:
                draft.line(f"{name} += {step}")

    def iteration(self, variables: list[Tile], jumps: tuple[str, ...]) -> None:
        self.draft.scope.jumps = jumps
        self.maybe_jump(variables, 0.1)
        self.body(variables)
        self.maybe_jump(variables, 0.15)

    def test(self, variables: list[Tile], of_data: float) -> str:
        """A condition on scalars or, at those odds, on what a loop has summed so far."""
        draft, x = self.draft, variables[0]
        if x.bound == TOTAL and draft.chance(of_data):
            corner = f"{x.name}[{', '.join('0' * len(x.shape))}]"
            number = draft.pick(f"amax({x.name})", f"amin({x.name})", corner)
            test = f"i32({number}) % {draft.pick(2, 3, 4)} == 1"
            return f"({condition(draft)} {draft.pick('or', 'and')} {test})" if draft.chance(0.3) else test
        return condition(draft)

    def maybe_jump(self, variables: list[Tile], probability: float) -> None:
        draft = self.draft
        if draft.scope.jumps and draft.chance(probability):
            with draft.block(f"if {self.test(variables, 0.4)}"):
                draft.line(draft.pick(*draft.scope.jumps))

    @contextmanager
    def maybe_skipped(self, variables: list[Tile], probability: float) -> Iterator[None]:
        """Puts what is written within it under an `if`, at those odds."""
        draft = self.draft
        with draft.block(f"if {self.test(variables, 0.2)}") if draft.chance(probability) else nullcontext():
            yield

    def branch(self, variables: list[Tile]) -> None:
        draft = self.draft
        for header in [f"if {self.test(variables, 0.25)}", *["else"] * draft.chance(0.4)]:
            with draft.block(header):
                self.body(variables)
                if draft.scope.jumps and draft.chance(0.15):
                    draft.line(draft.pick(*draft.scope.jumps))
