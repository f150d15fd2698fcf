"""ptxas neither spills nor serialises products in the kernels whose speed is promised."""

from __future__ import annotations

import re
import subprocess

import pytest

from environment import ROOT

GEMM = ROOT / "tests/conformance/gemm"
GEMMS = {
    "matmul": [],
    "matmul_kn": [],
    "matmul_km": [],
    "batched": [],
    "linear": ["-DACTIVATION=gelu", "-Dbias=true"],
    "swiglu": [],
}
ATTENTION = {"plain": "tests/conformance/attention/forward.tk", "library": "stdlib/attention.tk"}


@pytest.fixture
def faults(tkc, tmp_path):
    """Gives the lines of ptxas's reports that tell of slow code, over every tune choice."""

    def compile_each_choice(*arguments, arch="sm_90a"):
        command = [tkc, *arguments, f"--arch={arch}"]
        listing = subprocess.run([*command, "--list-choices"], capture_output=True, text=True, check=True)
        choices = re.findall(r"^\s*(\d+)\b", listing.stdout, re.MULTILINE)
        assert choices
        found = []
        for choice in choices:
            flags = ["--choice", choice, "--emit=cubin", "--ptxas-report", "-o", tmp_path / "out.cubin"]
            result = subprocess.run([*command, *flags], capture_output=True, text=True)
            report = result.stdout + result.stderr
            assert result.returncode == 0 and "bytes spill stores" in report, report
            slow = re.findall(r"^.*(?:\b[1-9]\d* bytes spill|\(C75\d\d\)).*$", report, re.MULTILINE)
            found += [f"choice {choice}: {line}" for line in slow]
        return found

    return compile_each_choice


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["aligned", "general"])
@pytest.mark.parametrize("name", GEMMS)
def test_gemm(faults, name, variant):
    source = GEMM / f"{name}.tk"
    element = ["-DF=bf16"] if "<F" in source.read_text() else []
    assert not faults(source, *element, *GEMMS[name], "--variant", variant)


@pytest.mark.slow
@pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
@pytest.mark.parametrize("d", [64, 128])
@pytest.mark.parametrize("name", ATTENTION)
def test_attention(faults, name, d, causal):
    defines = ["-DF=bf16", f"-DD={d}", f"-DCAUSAL={causal}"]
    assert not faults(ROOT / ATTENTION[name], "--kernel=attention", *defines, "--variant=aligned")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sliding_window", "soft_cap", "variable_length"])
def test_variants_of_attention(faults, name):
    assert not faults(ROOT / f"samples/attention/{name}.tk", "-DD=128", "--variant=aligned")


IN_TENSOR_MEMORY = {
    "matmul": [GEMM / "matmul.tk"],
    "linear": [GEMM / "linear.tk", *GEMMS["linear"]],
    "swiglu": [GEMM / "swiglu.tk"],
    **{name: [ROOT / f"tests/conformance/scaled/{name}.tk"] for name in ["fp8", "mxfp8", "nvfp4"]},
    **{
        f"{kernel}-{d}": [
            ROOT / ATTENTION["library"],
            f"--kernel={kernel}",
            "-DF=bf16",
            f"-DD={d}",
            "-DCAUSAL=true",
        ]
        for kernel in ["attention", "attention_backward"]
        for d in [64, 128]
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_100a", "sm_107a"])
@pytest.mark.parametrize("name", IN_TENSOR_MEMORY)
def test_in_tensor_memory(faults, name, arch):
    assert not faults(*IN_TENSOR_MEMORY[name], "--variant=aligned", arch=arch)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["matmul", "nvfp4"])
def test_general_kernels_in_tensor_memory(faults, name):
    assert not faults(*IN_TENSOR_MEMORY[name], "--variant=general", arch="sm_107a")


def test_a_spill_is_seen(faults, tmp_path):
    source = tmp_path / "crowded.tk"
    source.write_text(
        """kernel crowded(x: f32[N, 32, 512]) -> (y: f32[32, 512]) {
          grid i in range(1) with warps = 1 {
            var total = zeros(f32[32, 512])
            for n in range(N) { total += x[n] }
            y[:] = total
          }
        }"""
    )
    assert any("spill" in line for line in faults(source, "--variant=aligned"))
