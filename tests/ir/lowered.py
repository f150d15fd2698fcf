"""The kernels of programs.tk, and how to get their IR."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

PROGRAMS = Path(__file__).with_name("programs.tk")
TARGETS = ["sm_80", "sm_90a", "sm_100a"]
# On two SMs, these give a CTA several items, and take each ring round more than once.
SIZES = {
    "clustered": "M=512 N=256 K=320",
    "claimed": "M=256 N=128 K=320",
    "attention": "N=512",
    "tasks": "B=3 N=320",
    "reductions": "M=384",
    "spread": "B=3",
    "exits": "N=512",
    "sparse": "N=512",
}


def run(*command: str | Path, timeout: float = 60) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=timeout)


def lower(tkc: Path, source: Path, kernel: str, target: str) -> tuple[str, dict[str, str]]:
    """The CUDA of a kernel for aligned tensors, and its IR after each pass."""
    flags = ["--kernel", kernel, "--arch", target, "--variant", "aligned", "--print-after", "all"]
    done = run(tkc, source, *flags)
    assert done.returncode == 0, done.stderr[-2000:]
    dumps = re.findall(r"^# \w+ after (\S+)\n(kernel .*?^}\n)", done.stderr, re.DOTALL | re.MULTILINE)
    return done.stdout, dict(dumps)
