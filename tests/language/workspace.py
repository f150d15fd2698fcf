"""Checks and interprets programs that a test writes."""

from __future__ import annotations

import resource
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

# Far more than any of these needs, and far less than quadratic work on the large ones would take.
CPU_SECONDS = 10
MEMORY_BYTES = 2 << 30


def confine() -> None:
    """Limits time on the CPU and not on the clock, so that a busy machine fails no test."""
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))


@dataclass
class Workspace:
    tkc: Path
    folder: Path

    def command(self, verb: str, source: str | bytes, *options: str) -> subprocess.CompletedProcess[str]:
        (self.folder / "test.tk").write_bytes(source.encode() if isinstance(source, str) else source)
        return subprocess.run(
            [self.tkc, verb, "test.tk", *options],
            cwd=self.folder,
            capture_output=True,
            encoding="utf-8",
            preexec_fn=confine,
        )

    def accepts(self, source: str | bytes) -> None:
        result = self.command("check", source)
        assert (result.returncode, result.stderr) == (0, "")

    def refuses(self, source: str | bytes) -> str:
        """Gives the messages."""
        result = self.command("check", source)
        assert result.returncode == 1, result.stderr[:2000]
        return result.stderr

    def run(self, source: str, outputs: list[str], **inputs: np.ndarray) -> list[np.ndarray]:
        options = ["--on", "ref"]
        for name, array in inputs.items():
            np.save(self.folder / f"{name}.npy", array)
            options += ["--in", f"{name}={name}.npy"]
        for name in outputs:
            options += ["--out", f"{name}={name}.npy"]
        result = self.command("run", source, *options)
        assert result.returncode == 0, result.stderr + source
        return [np.load(self.folder / f"{name}.npy") for name in outputs]
