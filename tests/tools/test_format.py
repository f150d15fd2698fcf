"""`tkc fmt` on the repository's own programs, on scrambled copies of them, and on awkward files."""

import random
import re
import subprocess
from pathlib import Path

import pytest

from environment import ROOT

PROGRAMS = sorted(path for top in ("stdlib", "samples", "tests") for path in (ROOT / top).rglob("*.tk"))
TOKEN = re.compile(
    r"""\#[^\r\n]* | "(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)*' | 0[xX]\w+
      | (?:\d[\d_]*\.?|\.\d)(?:[eE][-+]|\w)* | \w+ | -> | \*\* | // | << | >> | [-+*/<>=!]= | \S""",
    re.VERBOSE,
)


def fmt(tkc: Path, *arguments: str | Path, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    done = subprocess.run([tkc, "fmt", *arguments], input=stdin, capture_output=True)
    assert done.returncode in (0, 1), done.stderr
    return done


def words(text: str) -> list[list[str]]:
    """The tokens and comments of each line that has any."""
    return [[word.rstrip() for word in TOKEN.findall(line)] for line in text.splitlines() if line.strip()]


def scramble(text: str, chance: random.Random) -> str:
    def space() -> str:
        return chance.choice([" ", "   ", "\t"])

    return "".join(
        space() + "".join(word + space() for word in line) + "\n" * chance.randint(1, 3)
        for line in words(text)
    )


def test_every_program_keeps_its_words_and_settles(tkc: Path, tmp_path: Path) -> None:
    chance, texts = random.Random(0), {}
    for number, program in enumerate(PROGRAMS):
        text = program.read_bytes().decode(errors="surrogateescape")
        texts[tmp_path / f"{number}-{program.name}"] = text
        texts[tmp_path / f"{number}-scrambled-{program.name}"] = scramble(text, chance)
    for path, text in texts.items():
        path.write_bytes(text.encode(errors="surrogateescape"))
    refused = set(
        re.findall(r"(?m)^(/\S+\.tk):\d+:\d+: error", fmt(tkc, tmp_path).stderr.decode(errors="replace"))
    )
    assert 0 < len(refused) < len(texts) / 2  # The tests of syntax errors, and those of several files in one.
    for path, text in texts.items():
        now = path.read_bytes().decode(errors="surrogateescape")
        assert now == text if str(path) in refused else words(now) == words(text), path
    assert fmt(tkc, "--check", *(path for path in texts if str(path) not in refused)).stderr == b""


def test_scrambling_is_undone_and_the_ir_is_the_same(tkc: Path) -> None:
    text = (ROOT / "samples/attention.tk").read_text()
    result = fmt(tkc, "-", stdin=scramble(text, random.Random(1)).encode()).stdout
    assert [line for line in result.decode().splitlines() if line] == [
        line for line in text.splitlines() if line
    ]
    command: list[str | Path] = [tkc, "-", "--emit", "ir", "-D", "D=64"]
    before, after = (subprocess.check_output(command, input=each) for each in (text.encode(), result))
    assert before == after


def test_the_library_and_the_samples_are_formatted(tkc: Path) -> None:
    assert fmt(tkc, "--check", ROOT / "stdlib", ROOT / "samples").stderr.decode() == ""


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", ""),
        ("\n\n  # only\t\n\n", "# only\n"),
        ("fn f(x,y=-1)=- -x**2--y", "fn f(x, y = -1) = - -x ** 2 - -y\n"),
        ("fn f(x)=x [ : , 1 :: 2 , - 1 : ] . T", "fn f(x) = x[:, 1::2, -1:].T\n"),
        ("fn f(x)=(x,) if not(x<1)else 1 .exp()", "fn f(x) = (x,) if not (x < 1) else 1 .exp()\n"),
        ("kernel k < A=(1<2),B > (x:f32[A]blocked){ }", "kernel k<A = (1 < 2), B>(x: f32[A] blocked) {}\n"),
        (
            "fn f(){\n\n# a\nlet x=1;return x# b\n# c\n\n}",
            "fn f() {\n  # a\n  let x = 1; return x  # b\n  # c\n}\n",
        ),
        ("fn f(x){\nif x{x()}\nelse{x()}\n}", "fn f(x) {\n  if x { x() }\n  else { x() }\n}\n"),
        (
            "fn f(x){\nwhile x{\nif x{continue}\nbreak}\n}",
            "fn f(x) {\n  while x {\n    if x { continue }\n    break }\n}\n",
        ),
        ("fn f(x)=x+\n# a\nx if x\nelse x", "fn f(x) = x +\n    # a\n    x if x\n    else x\n"),
        ("fn f(x)=g(x,\n          x)", "fn f(x) = g(x,\n            x)\n"),
        ("fn f(x)=g(\nx,h(\nx,\n),\n# a\n)", "fn f(x) = g(\n    x, h(\n        x,\n    ),\n    # a\n)\n"),
        ("const A=1     # é\r\nconst B=2\n", "const A = 1     # é\r\nconst B = 2\r\n"),
    ],
)
def test_style(tkc: Path, before: str, after: str) -> None:
    for text in before, after:
        done = fmt(tkc, "-", stdin=text.encode())
        assert (done.stdout.decode(), done.stderr) == (after, b"")


def test_files(tkc: Path, tmp_path: Path) -> None:
    texts = {
        "bad.tk": "fn f(x)=(",
        "good.tk": "const A = 1\n",
        "messy.tk": "const A=1",
        ".git/x.tk": "const A=1",
    }
    (tmp_path / ".git").mkdir()
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "messy.tk").chmod(0o640)
    untouched = (tmp_path / "good.tk").stat().st_ino

    checked = fmt(tkc, "--check", tmp_path)
    assert checked.returncode == 1
    assert re.search(r"(?s)messy.tk:1:8: error: .*\[not-formatted\].*`const A = 1`", checked.stderr.decode())
    assert {name: (tmp_path / name).read_text() for name in texts} == texts

    done = fmt(tkc, tmp_path / "missing.tk", tmp_path)
    assert done.returncode == 1 and b"bad.tk:1:" in done.stderr and b"missing.tk" in done.stderr
    assert {name: (tmp_path / name).read_text() for name in texts} == texts | {"messy.tk": "const A = 1\n"}
    assert (tmp_path / "messy.tk").stat().st_mode & 0o777 == 0o640
    assert (tmp_path / "good.tk").stat().st_ino == untouched
