"""numbers.cuh and maths.cuh as device code. tests/unit/numbers checks their values on the host."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
INCLUDE = f"-I{HERE.parents[1]}/runtime/include"

# The most PTX instructions that each may take, moves of constants aside.
BUDGETS = {
    "tk::exp2(x)": 1,
    "tk::exp(x)": 2,
    "tk::log(x)": 2,
    "tk::sqrt(x)": 1,
    "tk::tanh(x)": 5,
    "tk::erf(x)": 9,  # The assembler folds `abs` into its users.
    "tk::sin(x)": 32,
    "tk::pow(x, 3)": 2,
    "tk::max(x, 0.0F)": 1,
    "tk::from_bits<float>(tk::cast_pair<tk::bf16>(x, x))": 1,
    "tk::from_bits<float>(tk::floordiv(tk::bitcast<int>(x), 64))": 1,
    "tk::from_bits<float>(tk::mod(tk::bitcast<int>(x), 64))": 1,
}


def test_common_functions_are_short_and_straight(nvcc: Path, tmp_path: Path) -> None:
    source = tmp_path / "functions.cu"
    kernels = [
        f'extern "C" __global__ void f{number}(float x, float *y) {{ *y = {call}; }}'
        for number, call in enumerate(BUDGETS)
    ]
    source.write_text("\n".join(['#include "tk/maths.cuh"', *kernels]))
    ptx = subprocess.check_output([nvcc, INCLUDE, "-arch=sm_90a", "--ptx", source, "-o", "-"], text=True)
    assert ".local" not in ptx
    assert "bra" not in ptx
    bodies = ptx.split(".entry")[1:]
    assert len(bodies) == len(BUDGETS)
    for (call, budget), body in zip(BUDGETS.items(), bodies):
        opcodes = re.findall(r"^\s*([a-z]\w*)\.\S+\s+%", body, re.MULTILINE)
        work = [opcode for opcode in opcodes if opcode not in ("ld", "cvta", "mov")]
        assert 0 < len(work) <= budget, f"{call} takes {work}"


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_100a"])
def test_everything_assembles(nvcc: Path, tmp_path: Path, arch: str) -> None:
    command = [nvcc, INCLUDE, f"-arch={arch}", "-Werror=all-warnings", "--cubin", HERE / "on_device.cu"]
    subprocess.run([*map(str, command), "-o", tmp_path / "out.cubin"], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["80", "90a"])
def test_values_in_the_simulator(nvcc: Path, build_dir: Path, tmp_path: Path, arch: str) -> None:
    program, libraries = tmp_path / "simulated", build_dir / "lib"
    flags = ["-DSIMULATED", f"-gencode=arch=compute_{arch},code=compute_{arch}", "--no-compress"]
    flags += ["-cudart=none", "-cudadevrt=none", f"-L{libraries}", "-ltksim", f"-Xlinker=-rpath={libraries}"]
    subprocess.run([nvcc, INCLUDE, *flags, HERE / "on_device.cu", "-o", program], check=True)
    subprocess.run([program], check=True)


def test_hosts_need_only_cpp17(cxx: Path) -> None:
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only", "-xc++", "-"]
    source = (
        '#include "tk/maths.cuh"\nauto x = tk::cast<tk::bf16>(tk::cdiv(tk::cast<tk::u8>(tk::erf(1)), {}));'
    )
    subprocess.run([cxx, INCLUDE, *flags], input=source, text=True, check=True)


@pytest.mark.gpu
def test_values_on_the_gpu(nvcc: Path, tmp_path: Path) -> None:
    program = tmp_path / "on_device"
    subprocess.run([nvcc, INCLUDE, "-O2", "-arch=native", HERE / "on_device.cu", "-o", program], check=True)
    subprocess.run([program], check=True)
