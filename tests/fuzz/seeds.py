"""First inputs for each fuzzer, from the project's tests and manual, and words for it to insert."""

from __future__ import annotations

import io
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
TESTS = ROOT / "tests"


def compiled(tkc: Path, program: Path, *options: str) -> bytes:
    """Empty if the program needs constants, or the output needs a toolkit that is missing."""
    return subprocess.run([tkc, program, *options], capture_output=True, check=False).stdout


def programs(_: Path) -> Iterator[bytes]:
    for pattern in "*.tk", "*.cuh":
        for path in sorted(TESTS.rglob(pattern)):
            # One error hides the rest of a program, so the parts of a lit test go apart.
            for part in re.split(rb"(?m)^(?:#|//) ?--- .*\n", path.read_bytes()):
                yield re.sub(rb"(?m)^ *# .*\n", b"", part)


def ir_texts(tkc: Path) -> Iterator[bytes]:
    for path in sorted((TESTS / "conformance").glob("[lp]*/*.tk")):
        yield compiled(tkc, path, "--emit=ir")
    for arch in "sm_80", "sm_90a", "sm_100a":
        program = TESTS / "driver" / "programs" / "gemm.tk"
        yield compiled(tkc, program, "--arch", arch, "--choice=0", "--stop-after=finish")


def probed_modules() -> Iterator[bytes]:
    """A small kernel for each form of instruction on which the simulator is compared with a card."""
    sys.path.append(str(TESTS / "sim"))
    from probes import module_of
    from scalar_probes import scalar_probes
    from tile_probes import tile_probes

    for probe in *scalar_probes(), *tile_probes():
        yield module_of([probe]).encode()


def ptx_modules(tkc: Path) -> Iterator[bytes]:
    yield from probed_modules()
    gemm, lit = TESTS / "driver" / "programs" / "gemm.tk", TESTS / "lit" / "blackwell"
    cases = [(gemm, arch) for arch in ("sm_80", "sm_90a", "sm_100a")]
    for program, arch in *cases, (lit / "scales.tk", "sm_100a"), (lit / "several-pairs.tk", "sm_100a"):
        options = "--emit=ptx", "--variant=aligned", "--choice=0", "--line-info", "--arch", arch
        ptx = compiled(tkc, program, *options).decode()
        # One line of each instruction keeps a seed short, and so its mutations telling.
        seen: set[str] = set()
        kept = []
        for line in ptx.splitlines():
            opcode = re.match(r"\s*(?:@\S+ )?([a-z]\S*(?=\s.*;$)|\.loc\b)", line)
            if not line.lstrip().startswith("//") and not (opcode and opcode[1] in seen):
                kept.append(line)
            seen.add(opcode[1] if opcode else "")
        yield "\n".join(kept).encode()


def tensor_files(_: Path) -> Iterator[bytes]:
    for dtype in "<f4", ">f8", "<f2", "|b1", ">i2", "<u8":
        for array in np.arange(6).reshape(2, 3).T, np.zeros((0, 2)), np.array(1):
            file = io.BytesIO()
            np.save(file, array.astype(dtype))
            yield file.getvalue()
    for dtype, size in ("BF16", 8), ("F8_E4M3", 4), ("I64", 32), ("F4", 2):
        entry = {"dtype": dtype, "shape": [2, 2], "data_offsets": [0, size]}
        header = json.dumps({"__metadata__": {"a": "b"}, "x": entry}).encode()
        yield len(header).to_bytes(8, "little") + header + bytes(size)


def tuning_files(_: Path) -> Iterator[bytes]:
    for entry in re.findall(r"```json\n(.*?)```", (ROOT / "docs" / "tuning.md").read_text(), re.DOTALL):
        yield entry.replace("\n", "").encode() + b"\n"


SEEDS: dict[str, Callable[[Path], Iterator[bytes]]] = {
    "program": programs,
    "ir": ir_texts,
    "ptx": ptx_modules,
    "tensor": tensor_files,
    "tuning": tuning_files,
}

PARSERS = {
    "program": ["syntax/Tokens.def", "support/ElementType.cpp", "check/Builtins.cpp", "ir/Hints.def"],
    "ir": ["ir/*.def", "ir/Pars*.cpp", "support/ElementType.cpp"],
    "ptx": ["sim/ptx/*.cpp", "sim/isa/*.cpp"],
    "tensor": ["support/Npy.cpp", "support/Safetensors.cpp"],
    "tuning": ["tune/TuningFile.cpp", "tune/HintSettings.cpp", "ir/Hints.def"],
}
EDGES = [str(2**bits + step) for bits in (8, 16, 20, 31, 32, 63, 64) for step in (-1, 0)] + ["-1", "1e999"]


def dictionary(name: str) -> str:
    """In libFuzzer's format: the words that the parser's source quotes, and numbers at the edges of types."""
    words = set(EDGES)
    for pattern in PARSERS[name]:
        for path in (ROOT / "compiler").glob(pattern):
            words.update(re.findall(r'(?<!#include )"([^\s"\\]{1,40})"', path.read_text()))
    return "".join(f'"{word}"\n' for word in sorted(words) if word.isascii())
