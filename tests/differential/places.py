"""Run-time integers, and the places in tensors that programs read."""

from __future__ import annotations

from draft import SMALL, Draft, Shape, Tensor, Tile


def along(vector: str, axis: int, rank: int) -> str:
    """Gives a rank-1 tile the other axes of a tile of that rank."""
    return f"{vector}[{', '.join(':' if each == axis else 'None' for each in range(rank))}]"


def integer(draft: Draft) -> str:
    """A run-time integer from 0 to 7."""
    counter = draft.pick(*draft.scope.counters[-3:]).ordinal
    if draft.scope.scalars and draft.chance(0.3):
        return draft.pick(*draft.scope.scalars)
    kind = draft.weighted({"counter": 6, "parameter": 1, "loaded": 1.5, "wrapped": 1.5})
    if kind == "loaded":
        return f"abs({source(draft, 'i32', (8,)).name}[{counter}] % 4)"
    if kind == "wrapped":
        other = draft.pick(*draft.scope.counters).ordinal
        return f"(({counter} * {draft.pick(1, 2, 3, -1)} + {other}) % {draft.pick(2, 3, 4, 5)})"
    return counter if kind == "counter" else draft.pick("zero", "two")


def condition(draft: Draft) -> str:
    return f"{integer(draft)} {draft.pick('<', '<=', '==', '!=', '>')} {draft.pick('1', '2', integer(draft))}"


def index_mask(draft: Draft, shape: Shape) -> str:
    """A comparison of positions, as in a causal mask."""

    def positions() -> str:
        axis = draft.random.randrange(len(shape))
        counter = draft.pick(*draft.scope.counters[-2:])
        return along(f"{counter.span(shape[axis])}.index", axis, len(shape))

    right = draft.pick(positions(), f"{positions()} + {integer(draft)}", f"{integer(draft)} * 13 + 5")
    return f"({positions()} {draft.pick('<', '<=', '>', '>=', '>=', '!=', '==')} {right})"


def source(draft: Draft, dtype: str, shape: Shape, bound: int = SMALL) -> Tensor:
    """A tensor to read, often one that is read already or that an earlier grid wrote."""
    known = [t for t in draft.readable if (t.dtype, len(t.shape)) == (dtype, len(shape)) and t.bound <= bound]
    if known and draft.chance(0.5):
        return draft.pick(*known)
    return draft.tensor(dtype, shape, "in")


def axis_index(draft: Draft, size: int) -> str:
    kind = draft.weighted({"tiled": 7, "fixed": 2, "shifted": draft.quirks})
    if kind == "tiled":
        return draft.pick(*draft.scope.counters[-2:], draft.scope.counters[0]).span(size)
    if kind == "fixed":
        start = 1 if draft.quirk(0.15) else draft.pick(0, 0, 16)
        return f"{start}:{start + size}"
    return f"span({integer(draft)} * {draft.pick(1, 3, 8, 16, -16)} + {draft.pick(0, -1, -16, 5)}, {size})"


def window(draft: Draft, tensor: str, extents: Shape) -> str:
    """A view with run-time bounds, which may be empty or reach outside."""
    cuts = [":"] * len(extents)
    for _ in range(draft.pick(1, 1, 2)):
        axis = draft.random.randrange(len(extents))
        low = f"{integer(draft)} * {draft.pick(0, 1, 8, 16)} - {draft.pick(0, 0, 0, 3, 16)}"
        cuts[axis] = f"{low}:{extents[axis]} - {integer(draft)} * {draft.pick(1, 8, 16, -3)}"
    name = draft.name("w")
    draft.line(f"view {name} = {tensor}[{', '.join(cuts)}]")
    return name


def viewed(draft: Draft, dtype: str, extents: Shape, depth: int = 2) -> str:
    """A tensor of about these extents, or a view: a window, one place of an axis, or a transpose."""
    kind = draft.weighted({"whole": 8, "window": 1.2, "place": 0.4, "turned": 0.4 * (len(extents) > 1)})
    if depth == 0 or kind == "whole":
        return source(draft, dtype, extents).name
    if kind == "window":
        return window(draft, viewed(draft, dtype, extents, depth - 1), extents)
    if kind == "place":
        text = f"{viewed(draft, dtype, (3, *extents), depth - 1)}[{integer(draft)}]"
    else:
        text = f"{viewed(draft, dtype, (*extents[:-2], extents[-1], extents[-2]), depth - 1)}[:].T"
    name = draft.name("w")
    draft.line(f"view {name} = {text}")
    return name


def written_out(draft: Draft, shape: Shape, tensor: Tensor) -> Tile:
    """As in Triton: a tile of indices for each axis, and a mask that mostly repeats the bounds."""
    axes = draft.random.sample(range(len(shape)), len(shape))
    starts = [f"{integer(draft)} * {draft.pick(1, 16, 16)} - {draft.pick(0, 0, 16)}" for _ in shape]
    indices = [along(f"({start} + arange({shape[d]}))", d, len(shape)) for start, d in zip(starts, axes)]
    tests = [
        f"({index} {draft.pick('<', '<', '<', '<=')} {tensor.name}.shape[{draft.pick(axis, axis, axis, 0)}])"
        for axis, index in enumerate(indices)
    ]
    tests += [f"({draft.pick(*indices)} {draft.pick('>=', '>=', '>')} 0)"] * draft.chance(0.3)
    text = (
        f"load({tensor.name}[{', '.join(indices)}], fill = {draft.pick(0, 0, 1)}, mask = {' & '.join(tests)})"
    )
    return draft.let(text, tensor.dtype, shape, SMALL)


def load(draft: Draft, shape: Shape, dtype: str) -> Tile:
    rank = len(shape)
    indices = [axis_index(draft, size) for size in shape]
    extents = [size * draft.pick(2, 3, 4) - draft.pick(0, 0, 1, size // 2) for size in shape]
    if dtype != "bool" and draft.chance(0.06):
        return written_out(draft, shape, source(draft, dtype, tuple(extents)))
    if draft.quirk(0.12):
        axis = draft.random.randrange(rank)
        table = source(draft, "i32", (shape[axis],)).name
        indices[axis] = f"{table}[0:{shape[axis]}] % 5 * 3 - 1 + arange({shape[axis]})"
    elif rank > 1 and draft.quirk(0.06):  # Two tiles of indices pair up, or one has two axes.
        axis = draft.random.randrange(rank - 1)
        rows, columns = shape[axis : axis + 2]
        table = f"{source(draft, 'i32', (rows, columns)).name}[0:{rows}, 0:{columns}]"
        pair = [f"{table} + arange({rows})[:, None]", f"arange({columns})[None, :] * {draft.pick(1, 1, 2)}"]
        kept = draft.pick(1, 2)
        indices[axis : axis + 2], extents[axis : axis + 2] = pair[:kept], extents[axis : axis + kept]
    if draft.chance(0.25):
        axis = draft.pick(0, 0, draft.random.randrange(rank + 1))
        axis *= not any("[None, :]" in index for index in indices)  # A pair stays side by side.
        indices.insert(axis, integer(draft))
        extents.insert(axis, 3)
    text = f"{viewed(draft, dtype, tuple(extents))}[{', '.join(indices)}]"
    if dtype != "bool" and draft.quirk(0.15):
        mask = f", mask = {draft.pick(index_mask(draft, shape), condition(draft))}"
        fill = draft.pick(0, 1, 2 if dtype.startswith("u") else -2)
        text = f"load({text}, fill = {fill}{draft.pick('', mask)})"
    if draft.chance(0.08):
        text = f"{draft.pick('shared', 'registers')}({text})"
    return draft.let(
        text + draft.hints(0.05, bulk=(True, False), prefetch=(True, False)), dtype, shape, SMALL
    )
