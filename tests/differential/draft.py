"""A program while it is being written: its tensors, its lines and the names in scope.

Every number in a program is an integer, and every value carries a bound on its magnitude. The
generator keeps each sum below what its type holds exactly, so no order of summing changes a result.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

Shape = tuple[int, ...]
T = TypeVar("T")

SMALL = 3  # Bounds the inputs. Every type holds these integers.
TERM = 1 << 12  # Bounds what is added to an accumulator.
TOTAL = 1 << 22  # Bounds an accumulator: no program adds a thousand terms to one.
EXACT = {"f32": 1 << 24, "tf32": 2048, "f16": 2048, "bf16": 256, "e4m3": 16, "e5m2": 8, "e2m1": 4}
EXACT |= {"i8": 127, "i16": 32767, "i32": 1 << 24, "i64": 1 << 24}
EXACT |= {"i4": 7}
STORAGE = ("e4m3", "e5m2", "e2m1", "i4")
HALF_BYTES = ("e2m1", "i4", "u4")


@dataclass(frozen=True)
class Tile:
    name: str
    dtype: str
    shape: Shape
    bound: int
    mutable: bool = False


@dataclass(frozen=True)
class Counter:
    """A grid or loop variable. It counts from 0 to below `count`, in spans if it has a `size`."""

    name: str
    count: int
    size: int | None = None

    @property
    def ordinal(self) -> str:
        return f"({self.name}.start // {self.size})" if self.size else self.name

    def span(self, size: int) -> str:
        return self.name if size == self.size else f"span({self.ordinal} * {size}, {size})"


@dataclass
class Tensor:
    name: str
    dtype: str
    shape: Shape
    bound: int
    role: str  # "in", "inout", "result" or "temp"
    extents: list[str]
    blocked: bool = False

    @property
    def values(self) -> Sequence[int]:
        """Those from which an input is drawn."""
        if self.dtype == "e8m0" or self.blocked:
            return (1, 2)
        return range(0 if self.dtype.startswith(("u", "bool")) else -SMALL, SMALL + 1)


@dataclass
class Scope:
    tiles: list[Tile] = field(default_factory=list)
    counters: list[Counter] = field(default_factory=list)
    scalars: list[str] = field(default_factory=list)  # Variables from 0 to 7.
    jumps: tuple[str, ...] = ()  # Those that the innermost loop allows: "break" and "continue".


class Draft:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.lines: list[str] = []
        self.tensors: list[Tensor] = []
        self.readable: list[Tensor] = []  # Those that the current grid does not write.
        self.scope = Scope()
        self.extents: list[int] = []  # The current grid's few tile extents, so that shapes meet.
        self.quirks = 1.0  # Scales the odds of whatever keeps an access off the fast paths.
        self.more_rules: dict[Callable[[Draft, Shape, str, int], Tile], float] = {}
        self.depth = 1
        self.names = 0

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def quirk(self, probability: float) -> bool:
        return self.chance(probability * self.quirks)

    def pick(self, *choices: T) -> T:
        return self.random.choice(choices)

    def weighted(self, weights: dict[T, float]) -> T:
        return self.random.choices(list(weights), list(weights.values()))[0]

    def extent(self) -> int:
        return self.pick(*self.extents)

    def name(self, prefix: str) -> str:
        self.names += 1
        return f"{prefix}{self.names}"

    def hints(self, probability: float, **choices: Sequence[object]) -> str:
        chosen = [f"{hint} = {self.pick(*of)}" for hint, of in choices.items() if self.chance(probability)]
        return " with " + ", ".join(chosen) if chosen else ""

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    def let(self, text: str, dtype: str, shape: Shape, bound: int) -> Tile:
        """The comment tells the reducer what could stand in for the value."""
        tile = Tile(self.name("v"), dtype, shape, bound)
        self.line(f"let {tile.name} = {text}  # {dtype}{list(shape)}")
        self.scope.tiles.append(tile)
        return tile

    @contextmanager
    def block(self, header: str, *counters: Counter) -> Iterator[None]:
        outer = self.scope
        self.scope = Scope([*outer.tiles], [*outer.counters, *counters], [*outer.scalars], outer.jumps)
        self.line(header + " {")
        self.depth += 1
        yield
        self.depth -= 1
        self.line("}")
        self.scope = outer

    def tensor(self, dtype: str, shape: Sequence[int], role: str, bound: int = SMALL) -> Tensor:
        """Half of the tensors have run-time extents, and most have rows that a bulk copy can move."""
        if not self.quirk(0.25):
            multiple = 32 if dtype in HALF_BYTES else 16
            shape = (*shape[:-1], -(-shape[-1] // multiple) * multiple)
        elif dtype in HALF_BYTES:
            shape = (*shape[:-1], shape[-1] + shape[-1] % 2)
        fixed = role in ("temp", "result") or self.chance(0.5)
        if not fixed and dtype not in (*HALF_BYTES, "e8m0") and self.chance(0.06):
            shape = [self.pick(0, 1, extent) for extent in shape]
        extents = [str(extent) if fixed else self.name("N") for extent in shape]
        self.tensors.append(Tensor(self.name("t"), dtype, tuple(shape), bound, role, extents))
        if role == "in":
            self.readable.append(self.tensors[-1])
        return self.tensors[-1]

    def text(self) -> str:
        def declared(*roles: str) -> list[str]:
            return [
                f"{'inout ' * (t.role == 'inout')}{t.name}: {t.dtype}[{', '.join(t.extents)}]"
                + " blocked" * t.blocked
                for t in self.tensors
                if t.role in roles
            ]

        head = ["kernel generated(", *(f"    {text}," for text in declared("in", "inout"))]
        head += [
            "    zero: i32 = 0, two: i32 = 2) -> (",
            *(f"    {text} = 1," for text in declared("result")),
        ]
        head += ["    unwritten: i32[1] = 0) {", *(f"  temp {text} = 0" for text in declared("temp"))]
        return "\n".join([*head, *self.lines, "}", ""])
