"""`tkc doctor` on this machine, and on machines with something wrong."""

import re
from pathlib import Path

import environment
from driver.command import Cli


def test_this_machine_is_well(cli: Cli, nvcc: Path) -> None:
    output = cli("doctor")
    assert re.search(r"ok +nvrtc +CUDA \d+\.\d+, /", output)
    assert re.search(r"ok +targets +.*sm_90a", output)
    assert f"a small matmul is right on {'gpu' if environment.has_gpu() else 'sim'}" in output


def test_no_toolkit(cli: Cli) -> None:
    output = cli("doctor", status=1, TKC_CUDA_HOME=str(cli.folder))
    assert re.search(r"problem +nvrtc +TKC_CUDA_HOME is .*\n +help: set it", output)
    assert "found 1 problem" in output and "matmul" not in output


def test_a_driver_that_is_older_than_the_toolkit(mocked: Cli) -> None:
    output = mocked("doctor", status=1, MOCK_VERSION="11080")
    assert "for CUDA 11.8" in output and "Mock Card: sm_90, 132 SMs, with `--arch sm_90a`" in output
    assert re.search(r"problem +nvrtc .*the driver is for CUDA 11.8\n +help: update the driver", output)


def test_cards_that_do_not_work(mocked: Cli) -> None:
    assert re.search(r"problem +run +gpu \(Mock Card.*wrong results", mocked("doctor", status=1))
    assert re.search(r"problem +driver +.*does not start", mocked("doctor", status=1, MOCK_INIT="803"))
    output = mocked("doctor", status=1, MOCK_CAPABILITY="61")
    assert "sm_61, 132 SMs, for which tkc has no target" in output and "is right on sim" in output


def test_a_cache_that_cannot_be_written_is_only_a_note(cli: Cli, nvcc: Path) -> None:
    output = cli("doctor", status=1, TKC_CACHE_DIR="axpy.tk/cache", TKC_CUDA_HOME=str(cli.folder))
    assert re.search(r"note +cache +cannot create .*so every run compiles", output)
