"""Other CMake projects build against the installed package, and run on libtksim or a card."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PROJECT = Path(__file__).parent / "project"


def run(*command: str | Path, status: int = 0, **variables: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def prefix(build_dir: Path, nvcc: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Installed in one place and moved to another."""
    if not shutil.which("cmake") or not (build_dir / "bin" / "tkc-cuh").exists():
        pytest.skip("needs CMake and tkc-cuh")
    folder = tmp_path_factory.mktemp("package")
    run("cmake", "--install", build_dir, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "tkc prefix")


@pytest.fixture(scope="module")
def configure(prefix: Path, nvcc: Path, cxx: Path):
    def configure(source: Path, build: Path, *options: str, status: int = 0) -> str:
        settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DTKC_NVCC={nvcc}", f"-DCMAKE_CXX_COMPILER={cxx}"]
        return run("cmake", "-S", source, "-B", build, *settings, *options, status=status)

    return configure


@pytest.fixture(scope="module")
def sample(configure, source_dir: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    build = tmp_path_factory.mktemp("sample")
    configure(source_dir / "samples" / "cpp", build)
    run("cmake", "--build", build)
    return build / "linear"


@pytest.mark.parametrize("arch", ["80", "90"])
def test_the_sample_in_the_simulator(sample: Path, prefix: Path, arch: str) -> None:
    output = run(sample, LD_LIBRARY_PATH=str(prefix / "lib"), LD_PRELOAD="libtksim.so", TKSIM_ARCH=arch)
    assert output == "linear: 0 of 14400 elements are wrong\n"


@pytest.mark.gpu
def test_the_sample_on_the_gpu(sample: Path) -> None:
    assert run(sample) == "linear: 0 of 14400 elements are wrong\n"


def test_dispatch_namespaces_and_rebuilds(configure, tmp_path: Path) -> None:
    source, build = Path(shutil.copytree(PROJECT, tmp_path / "my prøject")), tmp_path / "my build"
    configure(source, build, "-GNinja")

    def compilations(*options: str) -> int:
        return run("cmake", "--build", build, "--", *options).count("Compiling the kernels")

    assert compilations() == 2
    assert run(build / "app", TKSIM_ARCH="90") == "1010 on 90\n1020 on 90\n"
    refusal = "offset: it was compiled for sm_90a, but device 0 is sm_80"
    assert run(build / "app", TKSIM_ARCH="80") == f"1010 on 80\n{refusal}\n"
    assert compilations() == 0

    watched = (build / "tkc/kernels/one/offset.d").read_text()
    assert all(name in watched for name in ("lib/base.tk", "lib/scale.cuh", "lib/factor.h"))
    (source / "lib" / "factor.h").write_text("constexpr int kFactor = 30;\n")
    assert compilations() == 2
    assert run(build / "app", TKSIM_ARCH="90") == "1030 on 90\n1060 on 90\n"

    tuning = source / "kernels" / "offset.tuning.jsonl"
    tuning.write_text("damaged\n")
    os.utime(tuning, (0, 0))
    assert f"{tuning}:1:" in run("cmake", "--build", build, "--", "tkc/kernels/by/two/offset.o")


def test_from_c_with_the_static_runtime(configure, tmp_path: Path) -> None:
    (tmp_path / "k.tk").write_text("kernel k<D>(x: f32[D]) { }\nkernel other<E>() { }")
    (tmp_path / "named.jsonl").write_text("damaged\n")
    (tmp_path / "main.c").write_text(
        '#include "k.h"\n#include <stdio.h>\n'
        "int main(void) { tk_report report; tk_k(NULL, 0, NULL, &report); puts(report.message); }"
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(p C)\nfind_package(tkc REQUIRED)\n"
        "add_executable(app main.c)\n"
        "tkc_add_kernels(app SOURCES k.tk KERNEL k DEFINES D=4 TUNING named.jsonl RUNTIME static)"
    )
    configure(tmp_path, tmp_path / "build")
    assert "named.jsonl:1:" in run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build" / "app").startswith("k: ")
    assert "cudart" not in run("ldd", tmp_path / "build" / "app")


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ("tkc_add_kernels(other SOURCES a.tk)", "there is no target `other`"),
        ("tkc_add_kernels(app a.tk)", "unknown arguments: a.tk"),
        ("tkc_add_kernels(app SOURCES a.tk RUNTIME fast)", "not `fast`"),
        ("tkc_add_kernels(app SOURCES a.tk sub/a.tk)", "its own NAMESPACE"),
    ],
)
def test_mistakes(configure, tmp_path: Path, calls: str, message: str) -> None:
    lines = ["cmake_minimum_required(VERSION 3.22)", "project(p NONE)", "find_package(tkc REQUIRED)"]
    (tmp_path / "CMakeLists.txt").write_text("\n".join([*lines, "add_executable(app)", calls, ""]))
    assert message in " ".join(configure(tmp_path, tmp_path / "build", status=1).split())
