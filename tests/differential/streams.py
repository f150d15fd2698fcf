"""Grids without products that mostly move data: windows, strides, small planes, scatters and scans."""

from __future__ import annotations

import math

from draft import SMALL, TERM, TOTAL, Shape, Tile
from expressions import convert, elementwise, reduced, resized, scanned
from places import along, index_mask, integer, load, viewed
from statements import GridWriter

TYPES = ("f32", "f32", "bf16", "f16", "i8", "i32", "i64")


class StreamWriter(GridWriter):
    def write(self) -> None:
        draft = self.draft
        width = draft.pick(8, 32, 64, 96, 128, 128, 256, 520, 1024, 4096)
        height = draft.pick(*(n for n in (1, 2, 5, 16, 32, 128) if n * width <= 4096))
        self.rows = (width,) if height == 1 and draft.chance(0.7) else (height, width)
        draft.extents, draft.quirks = [height, width], draft.pick(0, 0, 1, 2)
        ranges = [self.grid_range() for _ in range(draft.pick(1, 2))]
        hints = draft.hints(0.12, warps=(1, 2, 3, 8, 16), persistent=(True, False), spread=(2,))
        steps = (self.windows, self.interleaved, self.planes, self.scatter, self.lines, self.running)
        with draft.block(f"grid {', '.join(ranges)}{hints}", *self.variables):
            for _ in range(draft.pick(1, 2, 2)):
                if draft.chance(0.25):
                    counter, text = self.counter(draft.pick(2, 3), draft.pick(None, integer(draft)))
                    with draft.block(f"for {text}", counter):
                        draft.pick(*steps, self.scatter)()
                else:
                    draft.pick(*steps)()
        draft.readable += [output.tensor for output in self.outputs]

    def shape(self) -> Shape:
        return self.rows

    def windows(self) -> None:
        """Sums loads that start a few elements apart, and that may skip elements and rows."""
        draft, rank = self.draft, len(self.rows)
        dtype, step = draft.pick(*TYPES), draft.pick(1, 1, 2, 2, 3, 4)
        extents = tuple(step * size * 2 - draft.pick(0, 3, size // 2) for size in self.rows)
        tensor, fill = viewed(draft, dtype, tuple(max(1, n) for n in extents)), draft.pick(0, 2)
        spans = [draft.pick(*draft.scope.counters).span(size) for size in self.rows]
        row_step, terms = draft.pick(1, step), []
        for _ in range(draft.pick(1, 2, 3, 5)):
            shifts = [draft.pick(0, 0, 1) for _ in spans[1:]] + [draft.pick(-9, -2, -1, 0, 0, 1, 2, 3, 8)]
            indices = [f"{span} + {shift}" for span, shift in zip(spans, shifts)]
            if step > 1 and row_step == 1:
                indices[-1] = f"{step} * {spans[-1]}.index + {shifts[-1]}"
            elif step > 1:
                indices = [
                    f"{step} * {along(f'{s}.index', d, rank)} + {shifts[d]}" for d, s in enumerate(spans)
                ]
            text = f"load({tensor}[{', '.join(indices)}], fill = {fill})"
            terms.append(f"{len(terms) + 1} * f32({draft.let(text, dtype, self.rows, SMALL).name})")
        self.store(draft.let(" + ".join(terms), "f32", self.rows, 15 * SMALL))

    def interleaved(self) -> None:
        """Stores tiles to every few columns, mostly so that they fill the rows."""
        draft = self.draft
        dtype, step, width = draft.pick(*TYPES), draft.pick(2, 2, 3, 4), self.rows[-1]
        output = self.output(resized(self.rows, len(self.rows) - 1, step * width), dtype, SMALL)
        *rows, columns = output.indices
        start = "0" if columns.startswith("0:") else f"{columns}.start"
        for offset in draft.random.sample(range(step), step - draft.chance(0.2)):
            x = load(draft, self.rows, dtype)
            place = ", ".join([*rows, f"{start} + {step} * arange({width}) + {offset}"])
            draft.line(f"{output.tensor.name}[{place}] = {x.name}")
            if draft.chance(0.1):
                whole = f"{output.tensor.name}[{', '.join(output.indices)}]"
                self.store(draft.let(whole, dtype, output.shape, SMALL))

    def planes(self) -> None:
        """Moves short rows of a constant length, whole."""
        draft = self.draft
        plane = draft.pick((3,), (6,), (49,), (7, 7), (14, 14), (2, 3))
        count, dtype = (
            draft.pick(*(n for n in (10, 16, 64, 512) if n * math.prod(plane) < 4000)),
            draft.pick(*TYPES),
        )
        quirks, draft.quirks = draft.quirks, 100  # So that the rows are not rounded up.
        source = draft.tensor(dtype, (2 * count - draft.pick(0, 1, 4), *plane), "in")
        target = draft.tensor(
            dtype, (*(v.count for v in self.variables), count - draft.pick(0, 3), *plane), "inout", TERM
        )
        draft.quirks = quirks
        for tensor in (source, target):
            tensor.shape = (*tensor.shape[: -len(plane)], *plane)
            tensor.extents[-len(plane) :] = map(str, plane)
        shape, span = (count, *plane), draft.pick(*draft.scope.counters).span(count)
        x = draft.let(f"{source.name}[{span} - {draft.pick(0, 0, 8, 1)}]", dtype, shape, SMALL)
        x = convert(draft, draft.pick(elementwise, elementwise, reduced)(draft, shape, dtype, 0), dtype, 100)
        draft.line(f"{target.name}[{', '.join(v.ordinal for v in self.variables)}, 0:{count}] = {x.name}")

    def scatter(self) -> None:
        """Atomics on a few bins, or on rows of them, which all items may share."""
        draft = self.draft
        dtype = draft.pick("f32", "f32", "i32", "i64", "bf16", "f16")
        name = (
            draft.pick("max", "min")
            if dtype.endswith("16")
            else draft.pick("add", "add", "add", "max", "min")
        )
        x = convert(draft, load(draft, self.rows, dtype), dtype, SMALL)
        if draft.chance(0.3):
            x = draft.let(f"where({index_mask(draft, self.rows)}, {x.name}, 1)", dtype, self.rows, SMALL)
        bins, kind = draft.pick(3, 16, 50, 700, 9000), draft.pick("i32", "i32", "i64", "i8")

        def scattered(shape: Shape) -> str:
            spread = along(f"arange({shape[-1]})", len(shape) - 1, len(shape))
            return f"{kind}({load(draft, shape, 'i32').name} * 5 + {spread} % {draft.pick(7, 100)})"

        form = draft.pick("bins", "bins", "pairs", "rows", "place")
        if form == "place":
            indices, extents = [f"0:{n}" for n in self.rows], [*self.rows]
        elif form == "pairs":
            indices, extents = (
                [scattered(self.rows), scattered(self.rows)],
                [draft.pick(5, 20), min(bins, 700)],
            )
        elif form == "rows" and len(self.rows) == 2:
            columns = f"span({draft.pick('0', '-8', integer(draft))}, {self.rows[1]})"
            indices, extents = [scattered(self.rows[:1]), columns], [draft.pick(3, 9), self.rows[1]]
        else:
            indices, extents = [scattered(self.rows)], [bins]
        if draft.chance(0.4):
            indices, extents = [integer(draft), *indices], [3, *extents]
        tensor = draft.tensor(dtype, extents, draft.pick("inout", "inout", "result"), TOTAL)
        for _ in range(draft.pick(1, 1, 2)):
            draft.line(f"atomic_{name}({tensor.name}[{', '.join(indices)}], {x.name})")

    def lines(self) -> None:
        """Takes single lines out of a tile and puts them back, as a sorting network does."""
        draft, size = self.draft, math.prod(self.rows)
        x = load(draft, self.rows, draft.pick(*TYPES))
        for _ in range(draft.pick(1, 2, 3)):
            count = draft.pick(*(n for n in (2, 2, 4, 5) if size % n == 0))
            gap = draft.pick(*(n for n in (1, 2, 4, 8, 32, 128, 512) if size % (n * count) == 0))
            parts = draft.let(
                f"reshape({x.name}, ({size // (gap * count)}, {count}, {gap}))",
                x.dtype,
                (size // (gap * count), count, gap),
                SMALL,
            )
            lines = [f"{parts.name}[:, {i}:{i + 1}]" for i in draft.random.choices(range(count), k=count)]
            lines[0] = draft.pick(lines[0], f"amax({parts.name}, 1)")
            x = draft.let(f"reshape(concat(({', '.join(lines)}), 1), {self.rows})", x.dtype, self.rows, SMALL)
        self.store(x)

    def running(self) -> None:
        """A scan, whose first or last line is kept."""
        draft = self.draft
        x = scanned(draft, self.rows, "f32", 0)
        self.store(x)
        cuts = [draft.pick(":", ":", "0:1", f"{n - 1}:", f"{n // 2}:{n // 2 + 1}") for n in self.rows]
        shape = tuple(n if cut == ":" else 1 for n, cut in zip(self.rows, cuts))
        line = draft.let(f"{x.name}[{', '.join(cuts)}]", x.dtype, shape, x.bound)
        whole = Tile(draft.name("a"), x.dtype, x.shape, x.bound)
        draft.line(f"var {whole.name} = {x.name}")
        draft.line(f"{whole.name}[{', '.join(cuts)}] = -{line.name}")
        self.store(draft.pick(line, whole))
