"""`tkc lsp`, as an editor drives it."""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

import pytest

from environment import ROOT

HELPERS = """# Twice as much.
fn double(x) = x + x
fn broken(x) = x @ 3
"""
SOURCE = """import "helpers.tk"
fn unused(p: T[R, C]) { let q = p * R; return sum(q, axis = 0) }
kernel product(a: bf16[M, K], b: bf16[N, K]) -> (c: f32[M, N]) {
  tune BM in 128, 64
  grid m in tiles(M, BM), n in tiles(N, 32) {
    var acc = zeros(f32[BM, 32])
    for k in tiles(K, 16) {
      acc += a[m, k] @ b[n, k].T
    }
    for k in range(2) { if k > M { break }; acc -= k }
    assert M > 0, "🙂é"; c[m, n] = double(acc).relu()
  }
}
"""


class Editor:
    def __init__(self, server: subprocess.Popen[bytes], uri: str) -> None:
        self.server, self.uri, self.text = server, uri, ""

    def write(self, body: bytes) -> None:
        assert self.server.stdin
        self.server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.server.stdin.flush()

    def send(self, method: str, params: Any, **more: Any) -> None:
        self.write(json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode())

    def read(self) -> Any:
        assert self.server.stdout
        length = int(self.server.stdout.readline().split(b":")[1])
        self.server.stdout.readline()
        return json.loads(self.server.stdout.read(length))

    def call(self, method: str, params: Any = None) -> Any:
        self.send(method, params, id=1)
        return self.read()

    def edit(self, text: str) -> Any:
        """Gives the diagnostics."""
        if self.text:
            change = {"textDocument": {"uri": self.uri}, "contentChanges": [{"text": text}]}
            self.send("textDocument/didChange", change)
        else:
            self.send("textDocument/didOpen", {"textDocument": {"uri": self.uri, "text": text}})
        self.text = text
        return self.read()["params"]["diagnostics"]

    def position(self, marked: str) -> dict[str, int]:
        """Of the `|` in a piece of the text."""
        lines = self.text[: self.text.index(marked.replace("|", "")) + marked.index("|")].split("\n")
        return {"line": len(lines) - 1, "character": len(lines[-1].encode("utf-16-le")) // 2}

    def ask(self, method: str, marked: str = "|") -> Any:
        params = {"textDocument": {"uri": self.uri}, "position": self.position(marked)}
        return self.call(f"textDocument/{method}", params)["result"]

    def hover(self, marked: str) -> str:
        return str(self.ask("hover", marked)["contents"]["value"])


@pytest.fixture
def editor(tkc: Path, tmp_path: Path) -> Iterator[Editor]:
    folder = tmp_path / "a folder"
    folder.mkdir()
    (folder / "helpers.tk").write_text(HELPERS)
    variables = os.environ | {"TKC_CACHE_DIR": str(tmp_path / "cache")}
    with subprocess.Popen(
        [tkc, "lsp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables
    ) as server:
        editor = Editor(server, (folder / "main.tk").as_uri())
        assert editor.call("initialize", {"capabilities": {}})["result"]["capabilities"]["hoverProvider"]
        editor.send("initialized", {})
        assert editor.edit(SOURCE) == []
        yield editor
        assert editor.call("shutdown")["result"] is None
        editor.send("exit", None)
        assert server.wait(timeout=60) == 0


def test_diagnostics_follow_the_text(editor: Editor) -> None:
    [found] = editor.edit(SOURCE.replace("double(acc)", "double(acx)"))
    assert (found["code"], found["severity"]) == ("unknown-name", 1) and "`acc`" in found["message"]
    assert found["range"] == {"start": editor.position("(|acx"), "end": editor.position("acx|")}

    [found] = editor.edit(SOURCE.replace("double(acc)", "broken(acc)"))
    assert found["range"]["start"] == editor.position("|broken")
    inside = found["relatedInformation"][0]["location"]
    assert inside["uri"].endswith("a%20folder/helpers.tk") and inside["range"]["start"]["line"] == 2
    assert editor.edit(SOURCE) == []


def test_saving_an_import_checks_its_users_again(editor: Editor, tmp_path: Path) -> None:
    helpers = tmp_path / "a folder/helpers.tk"
    helpers.write_text("")
    editor.send("textDocument/didSave", {"textDocument": {"uri": helpers.as_uri()}})
    assert editor.read()["params"]["diagnostics"][0]["code"] == "unknown-name"


def test_hover_gives_types_and_shapes(editor: Editor) -> None:
    both = "a tile of type f32[128, 32]\nor a tile of type f32[64, 32]\n"
    for place in "var |acc", "|acc +=", "double(a|cc)", "k] |@ b":
        assert both in editor.hover(place)
    assert "bf16[16, 32]" in editor.hover("].|T")
    assert "bf16[32, 16]" in editor.hover("b|[n, k]")
    assert "a tensor of type bf16[M, K]" in editor.hover("|a[m, k]")
    assert "a span of 16" in editor.hover("a[m, |k]")
    assert "the constant 128\nor the constant 64" in editor.hover("f32[|BM")
    assert "fn double(x) = x + x\n```\nTwice as much." in editor.hover("|double(")
    assert "zeros(" in editor.hover("|zeros")
    assert editor.ask("hover", "|  tune") is None


def test_constants_come_from_a_comment_or_are_assumed(editor: Editor) -> None:
    generic = (
        "kernel f<F, D>(x: F[M, D]) -> (y: F[M, D]) { grid m in tiles(M, 8) { let t = x[m]; y[m] = t } }"
    )
    assert all(found["severity"] == 4 for found in editor.edit(generic))
    assert "bf16[8, 128]\n```\nAssuming F = bf16, D = 128." in editor.hover("let |t")
    assert editor.edit("#   tkc run f.tk -D F=f16 -DD=40 -D M=3\n" + generic) == []
    assert "f16[8, 40]" in editor.hover("let |t") and "Assuming" not in editor.hover("let |t")


def test_definitions_and_references(editor: Editor) -> None:
    for use, declaration in [
        ("double(|acc)", "var |acc"),
        ("a[m, |k]", "for |k in tiles"),
        ("acc -= |k", "for |k in range"),
        ("tiles(|N", "bf16[|N"),
        ("b: bf16[N, |K]", "bf16[M, |K]"),
        ("p * |R", "T[|R"),
        ("sum(|q", "let |q"),
    ]:
        found = editor.ask("definition", use)
        assert (found["uri"], found["range"]["start"]) == (editor.uri, editor.position(declaration))
    assert editor.ask("definition", "|axis") is None
    assert editor.ask("definition", '"hel|pers')["uri"].endswith("/helpers.tk")
    assert editor.ask("definition", "|double(")["range"]["start"] == {"line": 1, "character": 3}
    found = editor.ask("definition", ".|relu")
    lines = Path(unquote(urlparse(found["uri"]).path)).read_text().splitlines()
    assert lines[found["range"]["start"]["line"]].startswith("fn relu(")
    assert [found["range"]["start"]["line"] for found in editor.ask("references", "a[m, |k]")] == [6, 7, 7]


def test_a_called_kernel_has_a_definition(editor: Editor) -> None:
    assert editor.edit(SOURCE + "kernel square(s: bf16[L, L]) { product(s, s) }\n") == []
    found = editor.ask("definition", "|product(s")
    assert found["range"]["start"] == editor.position("kernel |product")


def test_a_half_written_line_keeps_names_and_imports(editor: Editor) -> None:
    assert editor.edit(SOURCE.replace("acc -= k", "acc -= ")) != []
    names = {item["label"] for item in editor.ask("completion", "acc -= |")}
    assert {"acc", "k", "BM", "M", "unused", "double", "relu", "zeros"} <= names
    assert not {"q", "product", "_widen"} & names
    assert editor.ask("definition", "|double(")["uri"].endswith("/helpers.tk")
    assert editor.ask("formatting") == []


def test_symbols_and_formatting(editor: Editor) -> None:
    assert [symbol["name"] for symbol in editor.ask("documentSymbol")] == ["unused", "product"]
    assert editor.ask("formatting") == []
    editor.edit(SOURCE.replace(" += ", "+="))
    [change] = editor.ask("formatting")
    assert change["newText"] == SOURCE and change["range"]["end"] == {"line": 13, "character": 0}


def test_bad_messages_are_survived(editor: Editor) -> None:
    editor.write(b"{not json")
    editor.write(b"[" * 100_000)
    assert editor.call("workspace/unheardOf", {})["error"]["code"] == -32601
    assert (
        editor.call("textDocument/hover", {"textDocument": {"uri": "file:///no.tk"}})["error"]["code"]
        == -32602
    )
    for line, character in (-1, 0), (10**12, 0), (0, 10**12), (0, -5):
        params = {"textDocument": {"uri": editor.uri}, "position": {"line": line, "character": character}}
        assert "result" in editor.call("textDocument/hover", params)
    editor.uri, editor.text = "untitled:Untitled-1", ""
    assert editor.edit("const A = B")[0]["code"] == "unknown-name"


def test_every_prefix_of_a_program_can_be_asked_about(editor: Editor) -> None:
    text = (ROOT / "samples/attention.tk").read_text()
    for end in range(200, len(text), 23):
        editor.edit(text[:end])
        for method in "hover", "definition", "references", "completion":
            editor.ask(method, text[end - 9 : end - 2] + "|")
