"""The fuzzers are built apart from the rest, so a change to the build could break them unseen."""

import subprocess

import pytest

import run_fuzzers


@pytest.mark.slow
def test_their_build_configures(build_dir, tmp_path):
    run_fuzzers.configure(build_dir, tmp_path)
    targets = subprocess.check_output(["cmake", "--build", tmp_path, "--target", "help"], text=True)
    assert all(f"fuzz_{name}:" in targets for name in run_fuzzers.SEEDS)
