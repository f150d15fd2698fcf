"""Compiles the GEMM of cute_kernels.py, and runs it in the simulator."""

from __future__ import annotations

import dataclasses
import hashlib
import importlib.metadata
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cuda_runtime import Simulator
from hand_written import expect_close
from tensor_cases import Case, Operand, operands_of

SOURCE = Path(__file__).with_name("cute_kernels.py")
HOW_TO_INSTALL = "needs CuTe DSL, which `./dev calibrate` installs"


def dsl_version() -> str | None:
    try:
        return importlib.metadata.version("nvidia-cutlass-dsl")
    except importlib.metadata.PackageNotFoundError:
        return None


def compile_cases(cases: Sequence[Case], build_dir: Path) -> dict[Case, str]:
    """The PTX of each. One process compiles all that a target lacks, since the DSL is slow to load."""
    folder = build_dir.resolve() / "sim-tests" / "cute"
    folder.mkdir(parents=True, exist_ok=True)
    stamp = f"{dsl_version()} {SOURCE.read_text()}"
    paths = {
        case: folder / f"{hashlib.sha256(f'{stamp}{case!r}'.encode()).hexdigest()[:16]}.ptx" for case in cases
    }
    for architecture in sorted({case.architecture for case in cases}):
        missing = [case for case in cases if case.architecture == architecture and not paths[case].exists()]
        words = [
            word for case in missing for word in (json.dumps(dataclasses.asdict(case)), str(paths[case]))
        ]
        if missing:
            environment = {**os.environ, "CUTE_DSL_ARCH": f"sm_{architecture}a"}
            with tempfile.TemporaryDirectory() as scratch:
                subprocess.run([sys.executable, SOURCE, *words], env=environment, cwd=scratch, check=True)
    return {case: path.read_text() for case, path in paths.items()}


# The DSL's host code writes tensor maps in the card's own format, so these two make them again.
def operand_map(
    sim: Simulator, case: Case, element: str, operand: Operand, rows: int, mn_major: bool
) -> np.ndarray:
    bits, (lines, row_bytes) = (
        case.bits_of(element),
        np.ascontiguousarray(operand.stored).view(np.uint8).shape,
    )
    span = min(128, (rows if mn_major else case.k) * bits // 8)
    swizzle = "128 in atoms of 32" if mn_major and bits == 32 else span
    box = (span * 8 // bits, case.k if mn_major else rows)
    address = sim.upload(operand.stored).address
    return sim.tensor_map(f"u{bits}", address, (row_bytes * 8 // bits, lines), (row_bytes,), box, swizzle)


def scale_map(sim: Simulator, case: Case, operand: Operand, rows: int, sharers: int) -> np.ndarray:
    """Each of the blocks that share a box loads a part of it, and sends that to all."""
    atoms = operand.blocked_scales()
    box = [256, case.k // case.block // 4, -(-rows // 128)]
    extents, strides = [256, atoms.shape[1], atoms.shape[0]], [512, 512 * atoms.shape[1]]
    if box[1] == 1:  # CuTe then puts K last.
        box[1:], extents[1:], strides = box[:0:-1], extents[:0:-1], strides[::-1]
    box[max(axis for axis, extent in enumerate(box) if extent > 1)] //= sharers
    return sim.tensor_map("u16", sim.upload(atoms).address, extents, strides, box)


def run_gemm(sim: Simulator, case: Case, ptx: str, tiles: int, steps: int) -> None:
    """Multiplies a column of tiles, and checks the result."""
    blocks = 2 if case.paired else 1
    m, k = case.m * tiles, case.k * steps
    a, b = operands_of(case, m, case.n, k)
    arguments = [
        operand_map(sim, case, case.a, a, case.m // blocks, case.a_is_km),
        operand_map(sim, case, case.b, b, case.n // blocks, case.b_is_kn),
    ]
    stage_bytes = (case.m * case.bits_of(case.a) + case.n * case.bits_of(case.b)) * case.k // 8 // blocks
    if case.block:
        arguments += [scale_map(sim, case, a, 128, 1), scale_map(sim, case, b, case.n, blocks)]
        stage_bytes += (128 + 256) * case.k // case.block
    c = sim.upload(np.full((m, case.n), np.nan, np.float32), "c")
    (symbol,) = re.findall(r"\.entry (\w+)", ptx)
    shared_bytes = 1024 + case.stages * stage_bytes
    sim.launch(
        sim.load(ptx), symbol, [*arguments, c, np.int32(steps)], tiles * blocks, 192, shared_bytes, blocks
    )
    expect_close("c", sim.download(c), a.values @ b.values.T, 1e-5)
