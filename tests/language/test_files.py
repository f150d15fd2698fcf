"""Source files as editors save them."""

from __future__ import annotations

import subprocess
from pathlib import Path

import numpy as np
import pytest

from language.workspace import Workspace

PROGRAM = """# Größe: 漢字, “quoted”.
kernel copy(x: f32[N])
\t-> (y: f32[N]) {
\tgrid n in tiles(N, 64) {
\t\ty[n] = x[n] +  # ünïcode
\t\t\t1
\t}
}"""

SAVED = {
    "no final newline": PROGRAM.encode(),
    "CRLF": (PROGRAM + "\n").replace("\n", "\r\n").encode(),
    "CR": PROGRAM.replace("\n", "\r").encode(),
    "byte order mark": PROGRAM.encode("utf-8-sig"),
    "form feed": (PROGRAM + "\n\f\n").encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_is_read_with_the_right_places(tkc: Path, tmp_path: Path, form: str) -> None:
    workspace = Workspace(tkc, tmp_path)
    workspace.accepts(SAVED[form])
    assert workspace.refuses(SAVED[form].replace(b"x[n]", b"z[n]")).startswith("test.tk:5:10: error: ")


@pytest.mark.parametrize("source", [b"", b"\n\n", b"# nothing", b"\xef\xbb\xbf"])
def test_may_be_empty(tkc: Path, tmp_path: Path, source: bytes) -> None:
    Workspace(tkc, tmp_path).accepts(source)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (PROGRAM.encode("utf-16"), "UTF-16"),
        (PROGRAM.encode("utf-16-le"), "UTF-16"),
        (PROGRAM.encode("utf-16-be"), "UTF-16"),
        ("# Größe".encode("latin-1"), "Latin-1"),
        (b"\x7fELF\x02\x01\x01\x00", "binary"),
        ("import \u201cother.tk\u201d".encode(), "curly quote"),
        ("const\u00a0A = 1".encode(), "no-break space"),
        ("const A\u200b = 1".encode(), "invisible"),
        (b"const A = 1\x1b", "control character"),
    ],
)
def test_names_the_cause_once(tkc: Path, tmp_path: Path, source: bytes, cause: str) -> None:
    messages = Workspace(tkc, tmp_path).refuses(source)
    assert cause in messages.splitlines()[0]
    assert messages.splitlines()[0].endswith(("[bad-encoding]", "[stray-character]"))
    assert messages.count("error:") == 1


@pytest.mark.parametrize("name", ["my kernels", "Größe 漢字", "a=b,c", "it's #1 $(x)", "caf\udce9", "100%"])
def test_paths_are_only_paths(tkc: Path, tmp_path: Path, name: str) -> None:
    folder = tmp_path / name
    (folder / name).mkdir(parents=True)
    (folder / name / "one.tk").write_text("const ONE = 1")
    program = folder / f"{name}.tk"
    program.write_text('import "one.tk"\n' + PROGRAM.replace("\t1", "\tONE"), encoding="utf-8")
    x, y = folder / f"{name}.npy", folder / f"{name} 2.npy"
    np.save(x, np.arange(3, dtype="f4"))
    command: list[str | Path] = [program, "-I", folder / name]
    subprocess.run([tkc, "run", *command, "--on=ref", "--in", f"x={x}", "--out", f"y={y}"], check=True)
    assert np.load(y).tolist() == [1, 2, 3]
    subprocess.run([tkc, *command, "-o", program.with_suffix(".cu")], check=True)
    assert "tk::Status copy(" in program.with_suffix(".h").read_text()
