"""The wheel, installed in a new environment outside the checkout.

`./dev wheel` gives the one for release, by --wheel. Without that, one is made from the finished build.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from docs.manual import examples_in

pytestmark = pytest.mark.slow
PIP = sys.executable, "-m", "pip", "--quiet"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("wheel")


@pytest.fixture(scope="module")
def run(folder):
    def run(*command, **variables):
        clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        result = subprocess.run(command, cwd=folder, env=clean | variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="module")
def wheel(pytestconfig, run, folder, source_dir, build_dir):
    if given := pytestconfig.getoption("--wheel"):
        return given.resolve()
    settings = "cmake.source-dir=tests/python/prebuilt", f"cmake.define.FINISHED_BUILD={build_dir}"
    options = "--no-deps", "--no-build-isolation", *(f"--config-settings={each}" for each in settings)
    run(*PIP, "wheel", *options, source_dir)
    (made,) = folder.glob("*.whl")
    return made


@pytest.fixture(scope="module")
def programs(pytestconfig, run, folder, wheel):
    """The `bin` folder of an environment that has the wheel."""
    venv.create(folder / "env", symlinks=True)
    install = *PIP, "--python", folder / "env/bin/python", "install"
    if pytestconfig.getoption("--wheel"):
        run(*install, "--no-compile", f"{wheel}[torch,jax]")
    else:  # PyTorch and the wheel's dependencies are borrowed, not downloaded again.
        run(*install, "--no-deps", "--no-index", wheel)
        (packages,) = folder.glob("env/lib/python*/site-packages")
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "env/bin"


def python_in(page):
    return "".join(each.text for each in examples_in(page) if each.language == "python")


def test_contents(wheel):
    name, version, python, abi, _ = wheel.stem.split("-")
    assert (name, python, abi) == ("tkc", "cp310", "abi3")
    contents = zipfile.ZipFile(wheel)
    assert {"tkc/py.typed", "tkc/include/tk/device.cuh", "tkc/stdlib/prelude.tk"} <= set(contents.namelist())
    assert b"Requires-Dist: nvidia-cuda-nvrtc" in contents.read(f"tkc-{version}.dist-info/METADATA")


def test_the_licences_of_the_code_that_it_holds(pytestconfig, wheel):
    if not pytestconfig.getoption("--wheel"):
        pytest.skip("only the wheel of ./dev wheel is for others")
    paths = (name.partition(".dist-info/licenses/")[2] for name in zipfile.ZipFile(wheel).namelist())
    assert {"llvmdev", "fmt", "cli11", "jaxlib"} <= {
        each.split("/")[0] for each in paths if "LICENSE" in each
    }


def test_the_python_of_the_readme(run, programs, wheel, source_dir):
    script = python_in(source_dir / "README.md") + "print(tkc.__version__, tkc.__file__)"
    shape, place = run(programs / "python", "-I", "-c", script).splitlines()
    assert shape == "torch.Size([1, 4, 100, 64])"
    assert place.startswith(f"{wheel.name.split('-')[1]} {programs.parent}/lib/")


def test_jax(run, programs, source_dir):
    if sys.version_info < (3, 11):
        pytest.skip("JAX needs Python 3.11")
    script = python_in(source_dir / "docs/jax.md") + "print(gradients.shape, total[0])"
    assert run(programs / "python", "-I", "-c", script) == "(3, 20, 64) 1.5\n"


def test_the_commands_of_the_readme(run, programs, folder, source_dir):
    (folder / "samples").mkdir()
    shutil.copy(source_dir / "samples/matmul.tk", folder / "samples")
    scripts = (each for each in examples_in(source_dir / "README.md") if each.language == "sh")
    commands = (shlex.split(line, comments=True) for each in scripts for line, _ in each.commands())
    output = "".join(run(programs / "tkc", *words[1:]) for words in commands if words[0] == "tkc")
    assert "check: c ok" in output
    assert "__global__" in (folder / "matmul.cu").read_text()


def test_the_module_finds_the_reader_of_cuda_headers(pytestconfig, run, programs, source_dir, build_dir):
    if not pytestconfig.getoption("--wheel") and not (build_dir / "bin/tkc-cuh").exists():
        pytest.skip("tkc-cuh was not built")
    load = f"import tkc; print(tkc.load({str(source_dir / 'samples/cpp/linear.tk')!r}))"
    assert "linear" in run(programs / "python", "-I", "-c", load, PATH="")
