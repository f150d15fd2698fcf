"""The plain programs of the breadth suites agree with PyTorch, at small sizes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent / "breadth"
SUITES = sorted(path.parent for path in HERE.rglob("problems.py"))


@pytest.mark.slow
@pytest.mark.parametrize("suite", SUITES, ids=lambda path: path.name)
@pytest.mark.parametrize("options", [[], ["--simulate"]], ids=["ref", "sim"])
def test_a_suite_is_right(request, build_dir, suite, options):
    if options:
        request.getfixturevalue("nvcc")
    done = subprocess.run(
        [sys.executable, HERE / "run.py", "--check", "--suite", suite, *options],
        env=os.environ | {"PYTHONPATH": str(build_dir / "python")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
