"""Writes a program whose grids pass tiles between ranks.

Every tensor is [ranks, M, N], and holds whole numbers that are exact in any type. No grid reads what it
writes, and its stores reach each element once, so there is no race.
"""

from __future__ import annotations

import random
from typing import TypeVar

from draft import SMALL, Tensor

T = TypeVar("T")
PEERS = ("rank", "(rank + 1) % ranks", "ranks - 1 - rank", "(rank + ranks - 1) % ranks")


class AcrossWriter:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.ranks = self.pick(2, 2, 3, 3, 4, 5, 8)
        self.shape = self.ranks, self.pick(1, 17, 64, 72, 130), self.pick(8, 33, 64, 72)
        self.tensors: dict[str, tuple[Tensor, bool]] = {}  # With whether it lies across.
        self.filled: set[str] = set()
        self.lines: list[str] = []
        self.declare("inout", across=True)

    def pick(self, *options: T) -> T:
        return self.random.choice(options)

    def declare(self, role: str, across: bool, dtype: str | None = None, filled: bool = False) -> str:
        name = f"t{len(self.tensors)}"
        shape = self.shape if across else (self.ranks, *self.shape)
        tensor = Tensor(name, dtype or self.pick("bf16", "bf16", "f32", "i32"), shape, SMALL, role, [])
        self.tensors[name] = tensor, across
        self.filled |= {name} if filled else set()
        return name

    def source(self, across: bool | None = None, dtype: str | None = None, but: str = "") -> str:
        """Most often the latest that suits."""
        names = [
            name
            for name, (tensor, lies_across) in self.tensors.items()
            if across in (None, lies_across) and dtype in (None, tensor.dtype) and name != but
        ]
        if not names:
            return self.declare(self.pick("in", "inout"), across is not False, dtype)
        return self.pick(names[-1], self.pick(*names))

    def destination(self, across: bool, sources: list[str], dtype: str | None = None) -> str:
        """A new one is filled, since a grid may write only a part."""
        old = [
            name
            for name, (tensor, lies_across) in self.tensors.items()
            if lies_across == across and tensor.role != "in" and name not in sources
            if dtype in (None, tensor.dtype)
        ]
        if old and self.pick(True, False):
            return self.pick(*old)
        return self.declare(self.pick("temp", "result"), across, dtype, filled=True)

    def store(self, name: str, slice_: str, value: str) -> str:
        return f"{name}[{slice_}, m, n] = {self.tensors[name][0].dtype}(bounded({value}))"

    def grid(self, body: list[str], by_rank: bool = False, rows: tuple[int, ...] = (8, 16, 64)) -> None:
        ranges = [f"m in tiles(M, {self.pick(*rows)})", f"n in tiles(N, {self.pick(32, 64)})"]
        if by_rank:
            ranges.insert(self.pick(0, 0, 1, 2), "r in range(ranks)")
        lines = [f"grid {', '.join(ranges)} {{", *(f"  {line}" for line in body), "}"]
        if self.random.random() < 0.15:
            lines = [f"if M {self.pick('>', '<=')} 20 {{", *(f"  {line}" for line in lines), "}"]
        self.lines += lines

    def permute(self) -> None:
        x, z = self.source(), self.source()
        value = f"f32({x}[{self.pick(*PEERS, '0')}, m + {self.pick(0, 0, 3)}, n])"
        value += f" - f32({z}[{self.pick(*PEERS, 'rank + 1')}, m, n]) + rank % 2"
        self.grid([self.store(self.destination(True, [x, z]), self.pick(*PEERS), value)])

    def gather(self, dtype: str | None = None) -> str:
        x = self.source(across=True)
        y = self.destination(False, [x], dtype)
        value = f"f32({x}[{self.pick('r', 'r', '(r + rank) % ranks')}, m + {self.pick(0, 0, 5)}, n])"
        self.grid([self.store(y, "r", value)], by_rank=True)
        return y

    def reduce(self) -> None:
        x = self.source(across=True)
        body = ["var total = zeros(f32[m.size, n.size])", self.pick("", "const ") + "for r in range(ranks) {"]
        body += [f"  total += f32({x}[r, m, n])", "}"]
        self.grid([*body, self.store(self.destination(self.pick(True, False), [x]), "rank", "total")])

    def add(self) -> None:
        """The sums are not bounded, so they are of a type that products do not read."""
        x = self.source()
        y = self.destination(True, [x], self.pick("f32", "i32"))
        value = f"{self.tensors[y][0].dtype}(bounded(f32({x}[r, m, n])))"
        self.grid([f"atomic_add({y}[{self.pick('r', '0', PEERS[1])}, m, n], {value})"], by_rank=True)

    def multiply(self) -> None:
        w = self.source(dtype="bf16")
        x = self.pick(lambda: self.gather("bf16"), lambda: self.source(dtype="bf16"))()
        across, sums = self.pick((False, False), (False, False), (True, False), (True, True))
        y = self.destination(across, [x, w], "f32" if sums else None)
        by_rank = sums or not across
        rows = f"{x}[{'r' if by_rank else self.pick(*PEERS)}, m + {self.pick(0, 0, 9)}, k]"
        body = ["var acc = zeros(f32[m.size, n.size])", "for k in tiles(N, 32) {"]
        body += [f"  acc += {rows} @ {w}[{self.pick(*PEERS)}, n, k].T", "}"]
        last = self.store(y, "r" if by_rank else self.pick(*PEERS), "acc")
        self.grid([*body, f"atomic_add({y}[r, m, n], acc)" if sums else last], by_rank, rows=(64, 128))

    def declaration(self, name: str) -> str:
        tensor, across = self.tensors[name]
        return f" {name}: {tensor.dtype}[ranks, M, N]{' across' * across}{' = 0' * (name in self.filled)}"

    def write(self) -> str:
        for _ in range(self.pick(1, 2, 2, 3)):
            self.pick(self.permute, self.permute, self.gather, self.reduce, self.add, self.multiply)()
        last = list(self.tensors.values())[-1][0]
        last.role = "result" if last.role == "temp" else last.role

        def those(*roles: str) -> list[str]:
            return [name for name, (tensor, _) in self.tensors.items() if tensor.role in roles]

        parameters = [
            " inout" * (name in those("inout")) + self.declaration(name) for name in those("in", "inout")
        ]
        results = f" -> ({','.join(map(self.declaration, those('result')))})" if those("result") else ""
        body = "".join(
            f"  {line}\n" for line in [f"temp{self.declaration(name)}" for name in those("temp")] + self.lines
        )
        bounded = f"fn bounded(x) = f32((i32(x) + {SMALL}) % {2 * SMALL + 1} - {SMALL})\n"
        return f"{bounded}kernel k({','.join(parameters)}){results} {{\n{body}}}\n"


def generate_across(seed: int) -> tuple[str, list[Tensor], int]:
    """A program, the tensors of all its ranks, and how many those are."""
    writer = AcrossWriter(seed)
    text = writer.write()
    return text, [tensor for tensor, _ in writer.tensors.values() if tensor.role != "temp"], writer.ranks
