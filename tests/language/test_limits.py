"""Past a limit comes a quick error, and below the limits the cost is linear."""

from __future__ import annotations

import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from language.workspace import Workspace, confine


def in_grid(body: str, before: str = "") -> str:
    return f"{before}\nkernel k(x: i32, t: i32[4]) {{ grid _ in range(1) {{\n{body}\n}} }}"


def lines(pattern: str, count: int) -> str:
    return "\n".join(pattern.format(i=i, next=i + 1) for i in range(count)) + "\n"


NESTED: dict[str, Callable[[int], str]] = {
    "parentheses": lambda n: in_grid("let a = " + "(" * n + "x" + ")" * n),
    "tuples": lambda n: in_grid("let a = " + "(" * n + "x" + ",)" * n),
    "signs": lambda n: in_grid("let a = " + "- " * n + "x"),
    "nots": lambda n: in_grid("let a = " + "not " * n + "x > 0"),
    "powers": lambda n: in_grid("let a = x" + " ** 1" * n),
    "arguments": lambda n: in_grid("let a = " + "abs(" * n + "x" + ")" * n),
    "indices": lambda n: in_grid("let a = " + "t[" * n + "x" + "]" * n),
    "methods": lambda n: in_grid("let a = x" + ".abs()" * n),
    "conditionals": lambda n: in_grid("let a = " + "1 if x > 0 else " * n + "0"),
    "blocks": lambda n: in_grid("if x > 0 {\n" * n + "}\n" * n),
    "else ifs": lambda n: in_grid("if x > 0 { } else " * n + "{ }"),
    "grid variables": lambda n: "kernel k() { grid " + "_ in range(1), " * n + "i in range(1) { } }",
    "calls": lambda n: in_grid("let a = f0(x)", lines("fn f{i}(x) = f{next}(x)", n) + f"fn f{n}(x) = x"),
    "named tuples": lambda n: in_grid("let a0 = x\n" + lines("let a{next} = (a{i},)", n)),
}


@pytest.mark.parametrize("form", NESTED)
def test_nesting(tkc: Path, tmp_path: Path, form: str) -> None:
    workspace = Workspace(tkc, tmp_path)
    workspace.accepts(NESTED[form](250))
    for depth in 300, 100_000:
        messages = workspace.refuses(NESTED[form](depth))
        assert "[nesting-too-deep]" in messages
        assert messages.count("error:") == 1


DEEP_CALLS = lines("fn f{i}(x) = " + "abs(" * 200 + "f{next}(x)" + ")" * 200, 200) + "fn f200(x) = x"
DOUBLING_CALLS = lines("fn f{i}(x) = f{next}(x) + f{next}(x)", 60) + "fn f60(x) = x"

TOO_MUCH = {
    "nesting within calls": ("nesting-too-deep", in_grid("let a = f0(x)", DEEP_CALLS)),
    "constants defined last": ("nesting-too-deep", lines("const C{i} = C{next}", 10**5)),
    "one long unrolling": ("program-too-large", in_grid("const for i in range(10 ** 12) { }")),
    "empty unrolling": ("program-too-large", in_grid("const for _ in range(1000) {" * 4 + "}" * 4)),
    "operations": ("program-too-large", in_grid("var v = x\nconst for i in range(600000) { v += v * v }")),
    "doubling calls": ("program-too-large", in_grid("let a = f0(x)", DOUBLING_CALLS)),
    "doubling constants": ("program-too-large", DOUBLING_CALLS + "\nconst A = f0(0)"),
    "doubling tuples": ("program-too-large", "const A0 = 0\n" + lines("const A{next} = (A{i}, A{i})", 60)),
    "a huge power": ("constant-overflow", "const A = 3 ** (2 ** 63)"),
    "tune lines": ("too-many-choices", "kernel k() {\n" + lines("tune A{i} in 1, 2", 60) + "}"),
    "a long number": ("bad-number", "const A = " + "1" * 10**6),
    "a large file": ("file-too-large", "#" * (2**24 + 1)),
    "syntax errors": ("too-many-errors", in_grid("let = 1\n" * 10**5)),
    "unknown names": ("too-many-errors", in_grid(lines("let a{i} = b{i}", 10**5))),
}  # fmt: skip


@pytest.mark.parametrize("form", TOO_MUCH)
def test_refusal(tkc: Path, tmp_path: Path, form: str) -> None:
    name, source = TOO_MUCH[form]
    messages = Workspace(tkc, tmp_path).refuses(source)
    assert f"[{name}]" in messages
    assert len(messages) < 30_000


def unrolled(statement: str, before: str = "") -> str:
    """Fewer than a million times, so that what stops it is the size of its IR."""
    return in_grid(f"{before}\nconst for i in range(900000) {{ {statement} }}")


HUNDRED_CHOICES = "tune A in " + ", ".join(map(str, range(100)))
ENDLESS = "grid _ in range(1) {{ const for i in range(1000) {{ const for j in range(1000000) {{ }} }} }}"

AMPLIFIED = {
    "powers": unrolled("let a = x ** (2 ** 63 - 1)"),
    "a long text": unrolled('assert x > i, "' + "a" * 10**5 + '"'),
    "a long name": unrolled("let " + "a" * 10**4 + " = x + i"),
    "variables in deep loops": in_grid(
        lines("var a{i} = x", 50_000) + "for _ in range(x) {\n" * 250 + lines("a{i} += 1", 50_000) + "}" * 250
    ),
    "large choices": f"kernel k(x: i32) {{ {HUNDRED_CHOICES}\n"
    "grid _ in range(1) { const for i in range(5000) { print(x ** (2 ** 63 - 1)) } } }",
    "many kernels": lines("kernel k{i}() {{ " + ENDLESS + " }}", 100),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", AMPLIFIED)
def test_few_operations_that_take_much_room(tkc: Path, tmp_path: Path, form: str) -> None:
    result = Workspace(tkc, tmp_path).command("--emit=cuda", AMPLIFIED[form])
    assert result.returncode == 1
    assert result.stderr.count("error:") == result.stderr.count("[program-too-large]") == 1


def test_endless_standard_input(tkc: Path) -> None:
    with Path("/dev/zero").open("rb") as zeros:
        result = subprocess.run(
            [tkc, "check", "-"], stdin=zeros, capture_output=True, text=True, preexec_fn=confine
        )
    assert "[file-too-large]" in result.stderr


def test_kernels_share_the_constants_of_their_file(tkc: Path, tmp_path: Path) -> None:
    source = lines("const C{i} = {i}", 10**5) + lines("kernel k{i}() {{ require C{i} == {i} }}", 1000)
    result = Workspace(tkc, tmp_path).command("--emit=ir", source)
    assert result.returncode == 0
    assert result.stdout.count("kernel ") == 1000


N = 100_000

LARGE: dict[str, Callable[[], str]] = {
    "one sum": lambda: in_grid("let a = x" + " + x" * N),
    "one conjunction": lambda: in_grid("let a = True" + " and x > 0" * N),
    "locals": lambda: in_grid("let a0 = x\n" + lines("let a{next} = a{i} + 1", N)),
    "carried variables": lambda: in_grid(
        lines("var a{i} = x", N) + "for i in range(x) { if i > 0 {\n" + lines("a{i} += 1", N) + "} }"
    ),
    "loops": lambda: in_grid("var a = x\n" + "for i in range(x) { a += i }\n" * N),
    "constant branches": lambda: in_grid("if False { } else " * N + "{ }"),
    "constants and kernels": lambda: "const C0 = 0\n"
    + lines("const C{next} = C{i} + 1\nfn f{i}() = C{i}\nkernel k{i}() {{ require f{i}() == {i} }}", N // 5),
    "parameters": lambda: "kernel k(\n" + lines("x{i}: f32[N{i} + 1],", N // 2) + ") { }",
    "a file at the limit": lambda: "#" * 2**24,
    "operations near the limit": lambda: in_grid("var v = x\nconst for i in range(490000) { v += v * v }"),
}  # fmt: skip


@pytest.mark.parametrize("form", LARGE)
def test_large_program(tkc: Path, tmp_path: Path, form: str) -> None:
    Workspace(tkc, tmp_path).accepts(LARGE[form]())


@pytest.mark.parametrize(
    ("pattern", "refusal"),
    [
        ("fn f{i}(x) = x", None),
        ("fn f{i}(x) = f{next}(x)", "nesting-too-deep"),
        ("const C{i} = C{next}\nfn f{i}(x) = C{i}", "nesting-too-deep"),
    ],
)
def test_a_long_cycle_of_imports(tkc: Path, tmp_path: Path, pattern: str, refusal: str | None) -> None:
    count = 10_000
    for i in range(count):
        text = 'import "{next}.tk"\n' + pattern
        (tmp_path / f"{i}.tk").write_text(text.format(i=i, next=(i + 1) % count))
    workspace, source = Workspace(tkc, tmp_path), in_grid("let a = f0(x)", 'import "0.tk"')
    if refusal:
        assert f"[{refusal}]" in workspace.refuses(source)
    else:
        workspace.accepts(source)


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("tile-too-large", in_grid("let a = f(1024)", "fn f(n) = g(n + 1)\nfn g(n) = zeros(f32[n, n])")),
        ("tile-too-large", in_grid("let a = arange(2048)[:, None] + arange(1024)[None, :]")),
        ("tile-too-large", in_grid("let a = zeros(f32[2048, 1]) @ zeros(f32[1, 2048])")),
        ("tile-too-large", in_grid("const for i in range(40) { let a = arange(2 ** i) }")),
        ("bad-extent", "kernel k(x: f32[2 ** 31 - 2 ** 20 + 1]) { }"),
        ("file-too-large", 'import "large.tk"'),
    ],
)
def test_sizes_that_are_reached_by_steps(tkc: Path, tmp_path: Path, name: str, source: str) -> None:
    with (tmp_path / "large.tk").open("wb") as large:
        large.truncate(2**33)  # It takes no room, and must not be read whole.
    assert f"[{name}]" in Workspace(tkc, tmp_path).refuses(source)
