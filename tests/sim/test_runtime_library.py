"""A program that nvcc built and linked against libtksim runs as it would on a card."""

import dataclasses
import math
import os
import subprocess
from ctypes import CFUNCTYPE, byref, c_int, c_uint64, c_void_p

import numpy as np
import pytest

import main_loop
from cuda_runtime import MAX_DYNAMIC_SHARED_BYTES, CudaError, LaunchConfig
from hand_written import KERNELS
from probes import HEADER


@pytest.fixture(scope="module")
def link(nvcc, build_dir, tmp_path_factory):
    def link(source, code):
        program, folder = tmp_path_factory.mktemp("program") / "main", build_dir / "lib"
        flags = [f"-gencode=arch=compute_90a,code={code}", "-lineinfo", "-cudart=none", "-cudadevrt=none"]
        libraries = [f"-L{folder}", "-ltksim", "-Xlinker", "-rpath", "-Xlinker", folder]
        subprocess.run([nvcc, *flags, source, *libraries, "-o", program], check=True)
        return program

    return link


def run(*command, **settings):
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | settings, check=False)


def collatz_steps(n):
    return 0 if n == 1 else 1 + collatz_steps(3 * n + 1 if n % 2 else n // 2)


@pytest.mark.slow
def test_ordinary_program(sim, link):
    program = link(KERNELS / "ordinary.cu", "compute_90a")
    expected = [
        f"7707077123457 is odd and has 6 of 7; {math.sin(2.5e6):.6f} {math.exp(2.5):8.3e} 2.7188 100%",
        f"collatz {sum(collatz_steps(i + 1) * (i % 4 + 1) for i in range(20 * 96))}",
        "locked 120",
        "rotated 10 20 30 0 50 60 70 40",
        "cudaSuccess",
    ]
    for seed in "012":
        result = run(program, TKSIM_SEED=seed)
        assert (result.stderr, result.stdout.splitlines()) == ("", expected)

    failed = run(program, "12")
    assert "ordinary.cu:23: error: the assertion `digit < 10` fails" in failed.stderr
    assert failed.stdout.endswith("cudaErrorLaunchFailure\n")


@pytest.mark.slow
def test_program_without_ptx_is_told_how_to_build(sim, link, tmp_path):
    source = tmp_path / "empty.cu"
    source.write_text("__global__ void k() {}\nint main() { k<<<1, 1>>>(); return cudaGetLastError(); }\n")
    result = run(link(source, "sm_90a"))
    assert result.returncode == 209
    assert "build it with `-gencode=arch=compute_90a,code=compute_90a`" in result.stderr


def test_a_fault_sticks_until_the_card_is_reset(sim):
    module = sim.load(HEADER + ".entry stop() { trap; }")
    with pytest.raises(CudaError, match=r"\[trap\]"):
        sim.launch(module, "stop", [])
    assert sim.library.cudaDeviceSynchronize() == sim.library.cudaGetLastError() == 719
    sim.call("cudaDeviceReset")
    assert sim.download(sim.upload(np.arange(3))).tolist() == [0, 1, 2]


def test_a_refused_launch_does_not_stick(sim):
    module = sim.load(HEADER + ".entry idle() { ret; }")
    with pytest.raises(CudaError, match="not a multiple of the cluster"):
        sim.launch(module, "idle", [], blocks=3, cluster=2)
    assert [sim.library.cudaGetLastError() for _ in range(2)] == [9, 0]
    sim.launch(module, "idle", [], blocks=4, cluster=2)


def test_oversized_shared_memory_needs_its_mode_and_its_card(sim, monkeypatch):
    def kernel_on(architecture):
        monkeypatch.setenv("TKSIM_ARCH", str(architecture))
        sim.reset(sms=0)
        module = sim.load(HEADER.replace("sm_90a", f"sm_{architecture}a") + ".entry k() { ret; }")
        kernel = c_void_p()
        sim.call("cudaLibraryGetKernel", byref(kernel), module, b"k")
        return module, kernel

    def attribute(number):
        value = c_int()
        sim.call("cudaDeviceGetAttribute", byref(value), number, 0)
        return value.value

    sm_count, oversized_bytes = 16, 150
    module, kernel = kernel_on(107)
    assert (attribute(sm_count), attribute(oversized_bytes)) == (224, 327 << 10)
    sim.launch(module, "k", [], shared_bytes=327 << 10)
    with pytest.raises(CudaError):
        sim.call("cudaFuncSetAttribute", kernel, MAX_DYNAMIC_SHARED_BYTES, 228 << 10)

    config = LaunchConfig((1, 1, 1), (32, 1, 1), 300 << 10)
    with pytest.raises(CudaError, match="so much shared memory"):
        sim.call("cudaLaunchKernelExC", byref(config), kernel, None)
    entry = c_void_p()
    sim.call(
        "cudaGetDriverEntryPointByVersion", b"cuFuncSetAttribute", byref(entry), 13040, c_uint64(0), None
    )
    assert CFUNCTYPE(c_int, c_void_p, c_int, c_int)(entry.value)(kernel, 17, 3) == 0
    sim.call("cudaLaunchKernelExC", byref(config), kernel, None)

    module, _ = kernel_on(100)
    assert attribute(sm_count) == 148
    with pytest.raises(CudaError, match="no device attribute 150"):
        attribute(oversized_bytes)
    with pytest.raises(CudaError, match="may have 232448"):
        sim.launch(module, "k", [], shared_bytes=228 << 10)


@pytest.mark.slow
def test_generated_launcher_runs_on_rubin(sim, tkc, build_dir, nvcc, monkeypatch, tmp_path):
    """Through nvcc, with more shared memory than a launch may have by default."""
    probe = "kernel k() -> (y: f32[8]) { grid n in tiles(8, 8) { y[n] = zeros(f32[8]) } }"
    tried = subprocess.run(
        [tkc, "-", "--arch=rubin", "--emit=ptx"], input=probe, capture_output=True, text=True
    )
    if "needs CUDA" in tried.stderr:
        pytest.skip("needs CUDA 13.4")
    tried.check_returncode()
    case = dataclasses.replace(main_loop.CASES["NVFP4, sm_107a"], stages=7)
    monkeypatch.setenv("TKSIM_ARCH", "107")
    sim.reset()
    main_loop.run_ours(sim, case, main_loop.build_ours(sim, build_dir, case, tmp_path), steps=9)
    assert sim.count("tcgen05.mma.cta_group::2.kind::mxf4nvf4") == 2 * 9
