#!/usr/bin/env python3
"""Counts the work in one K step of a GEMM, for tkc and for CuTe DSL, on Blackwell and on Rubin.

Each kernel multiplies one 256 x 256 tile with a pair of CTAs in the simulator, at two lengths of K.
The difference is what the main loop costs. No GPU is needed; `./dev calibrate` installs CuTe DSL.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "sim"))

import numpy as np

import environment
import shared_library
from cuda_runtime import Simulator
from cute_gemm import HOW_TO_INSTALL, compile_cases, dsl_version, run_gemm
from hand_written import expect_close
from shared_library import Tensor
from tensor_cases import Case, operands_of

CASES = {
    "bf16, sm_100a": Case(100, m=256, n=256, k=64, paired=True, stages=4),
    "NVFP4, sm_107a": Case(107, "e2m1", "e2m1", m=256, n=256, k=256, block=16, paired=True, stages=4),
}
# Both are multiples of the stages and of any likely unrolling.
SHORT, LONG = 12, 24
ROWS = {
    "MMAs": ["tcgen05.mma"],
    "Copies of scales": ["tcgen05.cp"],
    "TMA loads": ["cp.async.bulk"],
    "Commits": ["tcgen05.commit"],
    "Barrier waits": ["mbarrier.try_wait", "mbarrier.test_wait", "bar.sync", "barrier."],
    "Barrier arrivals": ["mbarrier.arrive", "mbarrier.expect_tx", "bar.arrive"],
    "Fences": ["fence", "tcgen05.fence"],
    "All PTX instructions": [""],
}
PROGRAM = """kernel product({parameters}) -> (c: f32[M, N]) {{
  require K % {case.k} == 0
  grid m in tiles(M, {rows}), n in tiles(N, {case.n}) with pair = True {{
    var acc = zeros(f32[{rows}, {case.n}])
    for k in tiles(K, {case.k}) with stages = {case.stages} {{
      acc += {left} @ {right}.T
    }}
    c[m, n] = acc
  }}
}}
"""


def program_for(case: Case) -> str:
    """Each CTA of the pair takes one item, which is half of the rows."""
    parameters, factors = [], []
    for name, element, rows in ("a", case.a, "m"), ("b", case.b, "n"):
        parameters.append(f"{name}: {element}[{rows.upper()}, K]")
        factors.append(f"{name}[{rows}, k]")
        if case.block:
            parameters.append(f"{name}_scales: e4m3[{rows.upper()}, K // {case.block}] blocked")
            factors[-1] = f"scaled({factors[-1]}, {name}_scales[{rows}, k // {case.block}])"
    return PROGRAM.format(
        parameters=", ".join(parameters), case=case, rows=case.m // 2, left=factors[0], right=factors[1]
    )


def build_ours(sim: Simulator, build_dir: Path, case: Case, folder: Path) -> shared_library.Kernel:
    source, unlinked, library = (folder / f"product{case.architecture}.{end}" for end in ("tk", "o", "so"))
    source.write_text(program_for(case))
    flags = [f"--arch=sm_{case.architecture}a", "--variant=aligned", "--nvcc-option=-no-compress"]
    subprocess.run([build_dir / "bin" / "tkc", source, "-o", unlinked, *flags], check=True)
    cxx = environment.find_tools(build_dir).cxx or sys.exit("error: no C++ compiler was found")
    subprocess.run(
        [cxx, "-shared", unlinked, sim.path, f"-Wl,-rpath,{sim.path.parent}", "-o", library], check=True
    )
    return shared_library.load(library, "product")


def run_ours(sim: Simulator, case: Case, kernel: shared_library.Kernel, steps: int) -> None:
    a, b = operands_of(case, case.m, case.n, case.k * steps)
    arguments = []
    for element, operand in (case.a, a), (case.b, b):
        arguments.append(Tensor(sim.upload(operand.stored).address, element, operand.values.shape))
        if case.block:
            arguments.append(
                Tensor(sim.upload(operand.blocked_scales()).address, "e4m3", operand.scales.shape)
            )
    c = sim.upload(np.full((case.m, case.n), np.nan, np.float32), "c")
    kernel(*arguments, Tensor(c.address, "f32", c.like.shape))
    expect_close("c", sim.download(c), a.values @ b.values.T, 1e-5)


def per_step(sim: Simulator, run: Callable[[int], None]) -> dict[str, float]:
    totals = []
    for steps in SHORT, LONG:
        # Two SMs leave no room to split K.
        sim.reset(sms=2)
        run(steps)
        counts = {row: sum(map(sim.count, prefixes)) for row, prefixes in ROWS.items()}
        totals.append({**counts, "Bytes loaded": sim.library.tksimBytesLoaded()})
    return {row: (totals[1][row] - totals[0][row]) / (LONG - SHORT) for row in totals[0]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, default=environment.DEFAULT_BUILD_DIR)
    build_dir = parser.parse_args().build_dir.resolve()
    if not dsl_version():
        sys.exit(f"error: this {HOW_TO_INSTALL}")
    sim, theirs = Simulator(build_dir), compile_cases(list(CASES.values()), build_dir)
    columns = {}
    with tempfile.TemporaryDirectory() as folder:
        for title, case in CASES.items():
            os.environ.update(TKSIM_ARCH=str(case.architecture), TKSIM_CHECK_TENSOR_FENCES="1")
            ours = build_ours(sim, build_dir, case, Path(folder))
            columns[f"{title}: tkc"] = per_step(sim, partial(run_ours, sim, case, ours))
            os.environ.update(TKSIM_CHECK_TENSOR_FENCES="0")
            columns[f"{title}: CuTe DSL"] = per_step(sim, partial(run_gemm, sim, case, theirs[case], 1))
    print("| For one K step |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for row in next(iter(columns.values())):
        print(f"| {row} |", " | ".join(f"{round(column[row], 1):g}" for column in columns.values()), "|")
    return 0


if __name__ == "__main__":
    sys.exit(main())
