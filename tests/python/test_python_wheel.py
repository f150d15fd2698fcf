"""The wheel, made from the finished build and installed in a new environment outside the checkout."""

import re
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest


@pytest.mark.slow
def test_the_wheel_runs_the_readme(source_dir, build_dir, tmp_path):
    def run(*command):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    settings = "cmake.source-dir=tests/python/prebuilt", f"cmake.define.FINISHED_BUILD={build_dir}"
    pip = sys.executable, "-m", "pip", "--quiet"
    run(
        *pip,
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        *(f"--config-settings={each}" for each in settings),
        source_dir,
    )
    (wheel,) = tmp_path.glob("tkc-*-cp310-abi3-linux_*.whl")
    contents = zipfile.ZipFile(wheel)
    assert {"tkc/py.typed", "tkc/include/tk/device.cuh", "tkc/stdlib/prelude.tk"} <= set(contents.namelist())
    version = wheel.name.split("-")[1]
    assert b"Requires-Dist: nvidia-cuda-nvrtc" in contents.read(f"tkc-{version}.dist-info/METADATA")

    venv.create(tmp_path / "env", symlinks=True)
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/tkc"
    run(*pip, "--python", python, "install", "--no-deps", "--no-index", wheel)
    # PyTorch and the wheel's dependencies are borrowed, not downloaded again.
    (packages,) = tmp_path.glob("env/lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    (example,) = re.findall(r"```python\n(.*?)```", (source_dir / "README.md").read_text(), re.DOTALL)
    output = run(python, "-I", "-c", example + "print(tkc.__version__, tkc.__file__)")
    assert output == f"torch.Size([1, 4, 100, 64])\n{version} {packages}/tkc/__init__.py\n"
    softmax = packages / "tkc/stdlib/softmax.tk", "--kernel=softmax", "-DF=f32", "-DM=4", "-DN=10"
    assert "check: y ok" in run(command, "run", *softmax, "--check")

    if (build_dir / "bin" / "tkc-cuh").exists():  # The module finds it without PATH.
        load = f"import tkc; tkc.load({str(source_dir / 'samples/cpp/linear.tk')!r}).linear"
        run(python, "-I", "-c", load)
