"""No command replaces a file that the user did not name, an input, or a file that holds other data."""

import json
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from driver.command import Cli

OWN_WORK = "int my_own_work();\n"
RUN = "run axpy.tk -D M=2 -D N=4"


def files() -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "victim"),
    [
        ("axpy.tk -o axpy.cu", "axpy.h"),
        ("axpy.tk -o other.o", "other.h"),
        ("axpy.tk -o other.so", "other.h"),
        ("axpy.tk -o other.txt --emit cuda", "other.h"),
        ("headers .", "tk/status.h"),
        (f"{RUN} --on sim --dump .", "axpy.cu"),
        (f"{RUN} --on ref --out out=notes.txt", "notes.txt"),
        (f"{RUN} --on ref --out out=model.safetensors", "model.safetensors"),
        ("tune axpy.tk -D M=2 -D N=4", "axpy.tuning.jsonl"),
    ],
)
def test_a_file_with_other_contents_stops_the_command(cli: Cli, command: str, victim: str) -> None:
    Path(victim).parent.mkdir(exist_ok=True)
    Path(victim).write_text(OWN_WORK)
    before = files()
    assert f"{victim}`" in cli(command, status=1)
    assert files() == before


@pytest.mark.parametrize(
    ("first", "second", "later_victim"),
    [
        ("axpy.tk -o k.cu", "gemm.tk -o k.cu --choice 1", "k.h"),
        ("headers .", "headers .", "tk/status.h"),
        (f"{RUN} --on sim --dump .", f"{RUN} --on sim --dump . --choice 1", "axpy.ptx"),
        (f"{RUN} --on ref --out out=out.bin", f"{RUN} --on ref --out out=out.bin --seed 1", "out.bin"),
    ],
)
def test_what_tkc_wrote_is_replaced(cli: Cli, nvcc: Path, first: str, second: str, later_victim: str) -> None:
    cli(first)
    cli(second)
    Path(later_victim).write_text(OWN_WORK)
    cli(second, status=1)
    assert Path(later_victim).read_text() == OWN_WORK


def test_headers_of_another_version_are_replaced(cli: Cli) -> None:
    cli("headers .")
    current = files()
    Path("tk/status.h").write_text("// Other words.\nnamespace tk {}\n")
    cli("headers .")
    assert files() == current


@pytest.mark.parametrize(
    "command",
    [
        "k.tk --emit cuda -o ./lib.tk",
        "k.tk --emit ir -o k.tuning.jsonl",
        "k.tk -o k.cu --depfile k.tuning.jsonl",
        "k.tk -o k.cu --depfile ./k.cu",
        "k.tk -o k.cu --depfile k.h",
        "explain k.tk --html lib.tk",
        "explain k.tk --html k.tuning.jsonl",
    ],
)
def test_an_output_is_neither_an_input_nor_another_output(cli: Cli, command: str) -> None:
    Path("lib.tk").write_text("const A = 1\n")
    Path("k.tk").write_text('import "lib.tk"\nkernel k() { }\n')
    Path("k.tuning.jsonl").write_text('{"version": 2}\n')
    before = files()
    cli(command, status=2)
    assert files() == before


def safetensors(header: dict, data: bytes = bytes(8)) -> bytes:
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(begin: int, end: int) -> dict:
    return {"dtype": "U8", "shape": [end - begin], "data_offsets": [begin, end]}


WHOLE = safetensors({"a": entry(0, 4), "b": entry(4, 8)})


@pytest.mark.parametrize(
    "contents",
    [
        WHOLE[:-1],
        WHOLE[:20],
        WHOLE[:5],
        WHOLE + b"more",
        WHOLE.replace(b'"b"', b'"a"'),
        WHOLE.replace(b"{", b"[", 1),
        WHOLE.replace(b"dtype", b"dtipe", 1),
        safetensors({"a": entry(0, 8), "__metadata__": {"step": 7}}),
    ],
    ids=range(8),
)
def test_a_damaged_safetensors_file_is_left_alone(cli: Cli, contents: bytes) -> None:
    Path("model.safetensors").write_bytes(contents)
    message = cli(f"{RUN} --on ref --out out=model.safetensors", status=1)
    assert "cannot replace `model.safetensors`" in message and "ran axpy" not in message
    assert Path("model.safetensors").read_bytes() == contents


def test_an_archive_is_not_replaced_by_one_array(cli: Cli) -> None:
    np.savez("all.npz", a=np.ones(3), b=np.ones(3))
    assert "it is not an .npy file" in cli(f"{RUN} --on ref --out out=all.npz", status=1)
    assert list(np.load("all.npz")) == ["a", "b"]


def test_processes_add_to_one_safetensors_file_at_once(cli: Cli) -> None:
    names = [f"y{number}" for number in range(8)]
    for name in names:
        Path(f"{name}.tk").write_text(f"kernel k() -> ({name}: f32[200000] = 1) {{ }}")
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: cli(f"run {name}.tk --on ref --out {name}=all.safetensors"), names))
    contents = Path("all.safetensors").read_bytes()
    assert sorted(json.loads(contents[8 : 8 + struct.unpack_from("<Q", contents)[0]])) == names
