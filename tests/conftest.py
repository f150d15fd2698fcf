"""Fixtures and marks for every pytest test."""

from __future__ import annotations

import subprocess
from pathlib import Path

import pytest

import environment


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--build-dir", type=Path, default=environment.DEFAULT_BUILD_DIR, help="CMake's build folder"
    )
    parser.addoption("--wheel", type=Path, help="the wheel to install and check, with its dependencies")
    parser.addoption("--every-gradient", action="store_true", help="simulates every derived backward kernel")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.get_closest_marker("gpu") and not environment.has_gpu():
            item.add_marker(pytest.mark.skip("needs a GPU"))


@pytest.fixture(scope="session")
def source_dir() -> Path:
    return environment.ROOT


@pytest.fixture(scope="session")
def build_dir(request: pytest.FixtureRequest) -> Path:
    return Path(request.config.getoption("--build-dir")).resolve()


@pytest.fixture(scope="session")
def tkc(build_dir: Path) -> Path:
    program = build_dir / "bin" / "tkc"
    if not program.exists():
        pytest.fail(f"{program} is missing; run ./dev build", pytrace=False)
    return program


@pytest.fixture(scope="session")
def nvcc(build_dir: Path) -> Path:
    return environment.find_tools(build_dir).nvcc or pytest.skip("needs the CUDA toolkit")


@pytest.fixture(scope="session")
def cxx(build_dir: Path) -> Path:
    return environment.find_tools(build_dir).cxx or pytest.skip("needs a C++ compiler")


@pytest.fixture(scope="session")
def mock_folder(nvcc: Path, cxx: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """For LD_LIBRARY_PATH: it holds a libcuda that runs nothing, and prints what it is asked."""
    folder = tmp_path_factory.mktemp("driver")
    source, headers = environment.ROOT / "tests/driver/MockDriver.cpp", nvcc.resolve().parents[1] / "include"
    flags = ["-std=c++17", "-shared", "-fPIC", f"-I{headers}"]
    subprocess.run([cxx, *flags, source, "-o", folder / "libcuda.so.1"], check=True)
    return folder
