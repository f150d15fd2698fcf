"""What programs compute, against models written in Python."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

from language.workspace import Workspace

EXTREMES = {
    "i32": (np.int32, [-(2**31), -(2**31) + 2, -5, -1, 0, 2, 7, 11, 2**31 - 3, 2**31 - 1]),
    "u32": (np.uint32, [0, 2, 7, 2**31, 2**32 - 1]),
    "i64": (np.int64, [-(2**63), -(2**32), -3, 0, 2, 7, 2**32, 2**32 + 3, 2**63 - 1]),
    "u64": (np.uint64, [0, 2, 7, 2**32 + 1, 2**64 - 1]),
}


@pytest.mark.parametrize("element", EXTREMES)
def test_nested_views_never_wrap(tkc: Path, tmp_path: Path, element: str) -> None:
    source = f"""
    kernel views(x: i32[N], bounds: {element}[CASES, 4]) -> (seen: i32[CASES, 12], extents: i32[CASES]) {{
      grid c in range(CASES) {{
        view outer = x[bounds[c, 0]:bounds[c, 1]]
        view inner = outer[bounds[c, 2]:bounds[c, 3]]
        seen[c] = load(inner[span(-2, 12)], fill = -1)
        extents[c] = outer.shape[0]
      }}
    }}"""
    dtype, values = EXTREMES[element]
    cases = list(itertools.product(values, repeat=4))
    x = np.arange(1, 10, dtype=np.int32)

    def extent(lo: int, hi: int) -> int:
        return min(max(hi - lo, 0), 2**31 - 1)

    def read(j: int, lo: int, hi: int, inner_lo: int, inner_hi: int) -> int:
        i = inner_lo + j
        inside = 0 <= j < inner_hi - inner_lo and 0 <= i < extent(lo, hi) and 0 <= lo + i < len(x)
        return x[lo + i] if inside else -1

    seen, extents = Workspace(tkc, tmp_path).run(
        source, ["seen", "extents"], x=x, bounds=np.array(cases, dtype)
    )
    np.testing.assert_array_equal(seen, [[read(j, *case) for j in range(-2, 10)] for case in cases])
    np.testing.assert_array_equal(extents, [extent(lo, hi) for lo, hi, _, _ in cases])


def test_spans_from_wide_integers_never_wrap(tkc: Path, tmp_path: Path) -> None:
    source = """
    kernel spans(x: i32[N], starts: i64[CASES]) -> (seen: i32[CASES, 3, 4] = 0) {
      grid c in range(CASES) {
        seen[c, 0] = x[span(starts[c], 4)]
        seen[c, 1] = x[span(0, 4) + starts[c]]
        for n in tiles(starts[c], starts[c] + 1, 4) { seen[c, 2] = x[n] }
      }
    }"""
    starts = [-(2**40), -(2**32), -2, 0, 3, 2**32, 2**32 + 1, 2**60]
    (seen,) = Workspace(tkc, tmp_path).run(
        source, ["seen"], x=np.arange(1, 6, dtype=np.int32), starts=np.array(starts)
    )
    expected = [[[i + 1 if 0 <= i < 5 else 0 for i in range(start, start + 4)]] * 3 for start in starts]
    np.testing.assert_array_equal(seen, expected)


def test_ranges_reach_the_ends_of_i32(tkc: Path, tmp_path: Path) -> None:
    source = """
    kernel ranges(bounds: i32[CASES, 3]) -> (seen: i32[CASES, 2, 8] = 0) {
      grid c in range(CASES) {
        var up, down = 0, 0
        for i in range(bounds[c, 0], bounds[c, 1], bounds[c, 2]) { seen[c, 0, up] = i; up += 1 }
        for i in reversed(range(bounds[c, 0], bounds[c, 1], bounds[c, 2])) { seen[c, 1, down] = i; down += 1 }
      }
    }"""
    top = 2**31 - 1
    cases = [
        (-top - 1, top, top),
        (top - 3, top, 2),
        (top, -top - 1, 1),
        (-7, 9, 3),
        (4, 4, 1),
        (-top, top, 2**30),
    ]
    (seen,) = Workspace(tkc, tmp_path).run(source, ["seen"], bounds=np.array(cases, np.int32))
    expected = [[([*order(range(*case))] + [0] * 8)[:8] for order in (list, reversed)] for case in cases]
    np.testing.assert_array_equal(seen, expected)


class RandomProgram:
    """Nested loops and branches over a few variables, in .tk and in Python."""

    VARIABLES = "abcde"

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.tk: list[str] = []
        self.python: list[str] = []
        self.block(0, [*self.VARIABLES])

    def emit(self, depth: int, tk: str, python: str | None = None) -> None:
        self.tk.append(tk)
        self.python.append(" " * depth + (tk if python is None else python))

    def condition(self, names: list[str]) -> str:
        x, y, z = self.random.choices(names, k=3)
        return self.random.choice([f"{x} < {y}", f"{x} % 2 == 0", f"{x} != 0 and {y} // {x} > 0 or {z} < 9"])

    def value(self, names: list[str]) -> str:
        x, y = self.random.choices(names, k=2)
        return self.random.choice([x, f"({x} * 3 + {y}) % 101", f"{x} if {self.condition(names)} else {y}"])

    def block(self, depth: int, names: list[str]) -> None:
        for _ in range(self.random.randint(1, 4) if depth else 8):
            self.statement(depth, names)

    def nested(self, depth: int, tk: str, python: str, names: list[str]) -> None:
        self.emit(depth, tk + " {", python + ":")
        self.block(depth + 1, names)
        self.emit(depth, "}", "")

    def statement(self, depth: int, names: list[str]) -> None:
        x, y = self.random.sample(self.VARIABLES, 2)
        fresh = f"n{len(self.tk)}"
        kind = self.random.randrange(7 if depth < 4 else 2)
        if kind == 0:
            self.emit(depth, f"{x} = {self.value(names)}")
        elif kind == 1:
            self.emit(depth, f"{x}, {y} = {self.value(names)}, {x}")
        elif kind in (2, 3):
            header = f"if {self.condition(names)}"
            self.nested(depth, header, header, names)
            if kind == 3:
                test = self.condition(names)
                self.nested(depth, f"else if {test}", f"elif {test}", names)
                self.nested(depth, "else", "else", names)
        elif kind == 4:
            header = f"for {fresh} in reversed(range({x} % 3))"
            self.nested(depth, header, header, [*names, fresh])
        elif kind == 5:
            self.nested(depth, f"const for {fresh} in range(2)", f"for {fresh} in range(2)", names)
        else:
            self.emit(depth, f"var {fresh} = 0", f"{fresh} = 0")
            self.emit(depth, f"while {fresh} < {x} % 4 {{", f"while {fresh} < {x} % 4:")
            self.emit(depth + 1, f"{fresh} += 1")
            self.block(depth + 1, [*names, fresh])
            self.emit(depth, "}", "")


@pytest.mark.parametrize("seed", range(30))
def test_variables_flow_as_in_python(tkc: Path, tmp_path: Path, seed: int) -> None:
    program = RandomProgram(seed)
    body = "\n".join(program.tk)
    source = f"""
    kernel flow(first: i32[CASES, 5]) -> (last: i32[CASES, 5]) {{
      grid row in range(CASES) {{
        var a, b, c, d, e = first[row, 0], first[row, 1], first[row, 2], first[row, 3], first[row, 4]
        {body}
        const for i in range(5) {{ last[row, i] = (a, b, c, d, e)[i] }}
      }}
    }}"""
    first = np.random.default_rng(seed).integers(0, 50, (20, 5), np.int32)
    expected = []
    for row in first.tolist():
        state = dict(zip(program.VARIABLES, row))
        exec("\n".join(program.python), state)
        expected.append([state[name] for name in program.VARIABLES])
    np.testing.assert_array_equal(Workspace(tkc, tmp_path).run(source, ["last"], first=first)[0], expected)


@pytest.mark.parametrize("operator", ["+", "-", "*", "//", "%", "&", "|", "^", "<", "==", "<<", ">>", "**"])
def test_integer_constants_are_pythons(tkc: Path, tmp_path: Path, operator: str) -> None:
    values = [-(2**63), -(2**32), -7, -1, 0, 1, 3, 63, 64, 2**32, 2**63, 2**64 - 1]
    small = operator in ("<<", ">>", "**")
    pairs = [(a, b) for a in values for b in values if (0 <= b <= 64 if small else b != 0)]
    results = {f"({a}) {operator} ({b})": eval(f"({a}) {operator} ({b})") for a, b in pairs}
    exact = {text: result for text, result in results.items() if -(2**63) <= result < 2**64}
    workspace = Workspace(tkc, tmp_path)
    workspace.accepts(
        "kernel k() {\n" + "".join(f"require ({text}) == {n}\n" for text, n in exact.items()) + "}"
    )
    if inexact := [text for text in results if text not in exact][:50]:
        messages = workspace.refuses("".join(f"const C{i} = {text}\n" for i, text in enumerate(inexact)))
        assert messages.count("[constant-overflow]") == len(inexact)


def sigmoid(x: float) -> float:
    return (1 + math.tanh(x / 2)) / 2


ACTIVATIONS: dict[str, Callable[[float], float]] = {
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
    "softplus": lambda x: float(np.logaddexp(0, x)),
    "gelu": lambda x: x / 2 * math.erfc(-x / math.sqrt(2)),
    "gelu_tanh": lambda x: x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_are_accurate_and_round_once(tkc: Path, tmp_path: Path, name: str) -> None:
    source = f"""
    kernel activate(x: f32[N]) -> (y: f32[N], same: bool[N]) {{
      grid n in tiles(N, 256) {{
        y[n] = {name}(x[n])
        let narrow = bf16(x[n])
        require {name}(narrow).dtype == bf16 and {name}(n.index).dtype == f32
        same[n] = {name}(narrow) == bf16({name}(f32(narrow)))
      }}
    }}"""
    far = 10.0 ** np.arange(-30, 31)
    x = np.concatenate([np.linspace(-30, 30, 2001), far, -far]).astype(np.float32)
    y, same = Workspace(tkc, tmp_path).run(source, ["y", "same"], x=x)
    np.testing.assert_allclose(y, [ACTIVATIONS[name](value) for value in x.tolist()], rtol=1e-6, atol=1e-6)
    assert same.all()


def test_triangles_take_any_rank_and_type(tkc: Path, tmp_path: Path) -> None:
    source = """
    kernel triangles(x: i32[2, 3, 4, 5]) -> (lower: i32[2, 3, 4, 5], upper: bool[3, 4, 5]) {
      grid _ in range(1) {
        lower[:] = tril(x[:], -1)
        upper[:] = triu(x[0] > 0, diagonal = x[0, 0, 0, 0])
      }
    }"""
    x = np.arange(1, 121, dtype=np.int32).reshape(2, 3, 4, 5)
    lower, upper = Workspace(tkc, tmp_path).run(source, ["lower", "upper"], x=x)
    np.testing.assert_array_equal(lower, np.tril(x, -1))
    np.testing.assert_array_equal(upper, np.triu(x[0] > 0, 1))


def test_an_update_reads_before_its_amount_writes(tkc: Path, tmp_path: Path) -> None:
    source = """
    fn overwrite(t) { t[0] = 100; return 1 }
    kernel order(inout t: i32[1]) { grid _ in range(1) { t[0] += overwrite(t) } }"""
    assert Workspace(tkc, tmp_path).run(source, ["t"], t=np.array([5], np.int32))[0] == [6]


def test_ranges_may_be_written_as_methods(tkc: Path, tmp_path: Path) -> None:
    source = """kernel k() -> (y: i32[1]) { grid _ in (1).range() {
      var digits = 0
      for s in (7).tiles(3).reversed() { digits = 10 * digits + s.start }
      y[0] = digits
    } }"""
    assert Workspace(tkc, tmp_path).run(source, ["y"])[0].tolist() == [630]
