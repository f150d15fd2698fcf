"""Which toolkit tkc picks. The toolkits here are stand-ins that only say their names."""

import shutil
from pathlib import Path

import pytest

from driver.command import Cli


def toolkit(folder: Path, version: str) -> str:
    """Laid out as NVIDIA's wheels are. Its nvcc fails, and its NVRTC cannot be loaded."""
    for name in "lib/libnvrtc.so.13", f"lib/libnvrtc-builtins.so.{version}", "bin/nvcc":
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("#!/bin/sh\nexit 1\n")
        (folder / name).chmod(0o755)
    return str(folder.resolve())


@pytest.mark.parametrize("output", ["axpy.ptx", "axpy.o"])
def test_the_first_that_knows_the_target_is_used(cli: Cli, output: str) -> None:
    old, new = toolkit(Path("old"), "13.0"), toolkit(Path("new"), "13.10")
    for arch, expected in ("sm_90a", old), ("sm_100a", old), ("rubin", new):
        assert f"`{expected}/" in cli(
            f"axpy.tk --arch {arch} -o {output}", status=1, CUDA_HOME=old, CUDA_PATH=new
        )


@pytest.mark.parametrize("output", ["axpy.ptx", "axpy.o"])
def test_an_old_one_is_refused_with_the_version_needed(cli: Cli, output: str) -> None:
    old = toolkit(Path("old"), "13.0")
    message = cli(f"axpy.tk --arch rubin -o {output}", status=1, TKC_CUDA_HOME=old)
    assert f"sm_107a needs CUDA 13.4 or later, but TKC_CUDA_HOME is CUDA 13.0, in `{old}`" in message


def test_a_toolkit_without_nvrtc_is_dated_by_its_header(cli: Cli) -> None:
    old = toolkit(Path("old"), "13.0")
    shutil.rmtree("old/lib")
    Path("old/include").mkdir()
    Path("old/include/cuda_runtime_api.h").write_text("#define CUDART_VERSION  12080\n")
    message = cli("axpy.tk --arch sm_100a -o axpy.o", status=1, TKC_CUDA_HOME=old)
    assert "sm_100a needs CUDA 12.9 or later, but TKC_CUDA_HOME is CUDA 12.8" in message


def test_nvrtc_is_one_whose_code_the_driver_loads_and_that_knows_the_card(mocked: Cli) -> None:
    """As where the wheel has brought CUDA 13, and PyTorch an NVRTC for the machine's older driver."""
    new, old = toolkit(Path("new"), "13.0"), toolkit(Path("old"), "12.8")
    run = "run axpy.tk -D M=8 -D N=8"
    mocked.environment |= {"CUDA_HOME": new, "CUDA_PATH": old}
    assert f"`{new}/" in mocked(run, status=1, MOCK_VERSION="13000")
    mocked.environment["MOCK_VERSION"] = "12040"
    assert f"`{old}/" in mocked(run, status=1)
    assert f"`{old}/" in mocked("doctor", status=1)
    assert f"`{new}/" in mocked(f"{run} --on sim", status=1)
    assert f"`{old}/" not in mocked(run, status=1, MOCK_CAPABILITY="103")
    message = mocked(run, status=1, TKC_CUDA_HOME=new)
    assert f"the driver is for CUDA 12.4, so it cannot load code from CUDA 13.0, in `{new}`" in message
    message = mocked(run, status=1, MOCK_CAPABILITY="110")
    assert "sm_110a needs CUDA 13.0 or later, but the driver is for CUDA 12.4" in message
