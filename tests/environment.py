"""What this machine and a build folder offer to the tests. lit and pytest share it."""

from __future__ import annotations

import ctypes
import functools
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DEFAULT_BUILD_DIR = Path(os.environ.get("TKC_BUILD_DIR", ROOT / "build"))
# glibc then overwrites what is freed, so that a use of an erased op crashes every time.
POISONED_HEAP = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165"}


@dataclass(frozen=True)
class Tools:
    """The programs that CMake found. A build folder copied to another machine may lack them."""

    llvm_tools: Path | None
    llvm_test_tools: Path | None  # FileCheck and `not`, which conda-forge keeps apart.
    cxx: Path | None
    nvcc: Path | None


def find_tools(build_dir: Path) -> Tools:
    record = build_dir / "test-environment.json"
    found = json.loads(record.read_text()) if record.exists() else {}

    def locate(key: str, *fallbacks: str) -> Path | None:
        candidates = [found.get(key), *map(shutil.which, fallbacks)]
        return next((Path(path) for path in candidates if path and os.path.exists(path)), None)

    return Tools(
        locate("llvm_tools"),
        locate("llvm_test_tools"),
        locate("cxx", "c++"),
        locate("nvcc", "nvcc", "/usr/local/cuda/bin/nvcc"),
    )


@functools.cache
def has_gpu() -> bool:
    """Asks the CUDA driver, since nvidia-smi also lists cards that this process may not use."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int(0)
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 < count.value
